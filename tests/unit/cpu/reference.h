/* Each operation's forward pass, written plainly, in complex doubles. Give an input a tiny
 * imaginary part, and the output's is the derivative in that direction: exact, with no difference
 * taken, and with ties decided by the real parts alone. So no backward pass needs writing twice. */
#ifndef LEVIN_TESTS_CPU_REFERENCE_H
#define LEVIN_TESTS_CPU_REFERENCE_H

#include <complex.h>
#include <levin/operation.h>

typedef double complex number;

/* `op` gives the shapes and any indices. Values are in memory order, NULL for an absent input. A
 * loss gives its sum. */
void reference_forward(const levin_op *op, number *const inputs[LEVIN_OP_INPUTS], number *output);

#endif
