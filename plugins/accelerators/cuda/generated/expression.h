/* Builds an element-wise program in place, for a layer that is made of instructions:
 *
 *   expression e = {0};
 *   const int x = expression_load(&e, from);
 *   expression_store(self, &e, to, expression_apply(&e, LEVIN_FN_MULTIPLY, x, x), accumulate);
 *
 * A value is the number of its step. All views have one shape. */
#ifndef LEVIN_CUDA_EXPRESSION_H
#define LEVIN_CUDA_EXPRESSION_H

#include "plugins/accelerators/cuda/gpu.h"

/* As LEVIN_FN_UNIFORM, but of `random_key` itself, which is how the dropout layer draws. */
enum { FN_UNIFORM_OF_KEY = LEVIN_FN_STORE + 1 };

typedef struct expression {
    levin_view inputs[LEVIN_OP_INPUTS];
    levin_step steps[LEVIN_MAX_STEPS];
    int input_count, step_count;
    uint64_t random_key;
} expression;

int expression_load(expression *self, levin_view from);
int expression_constant(expression *self, int32_t type, double value);
int expression_real(expression *self, double value);
int expression_cast(expression *self, int x, int32_t type);
/* `y` is -1 for a function of one argument. */
int expression_apply(expression *self, int32_t function, int x, int y);
int expression_where(expression *self, int condition, int yes, int no);
/* levin_random_uniform(key, `positions.start` plus each element's offset). */
int expression_uniform(expression *self, uint64_t key, levin_view positions);
/* Runs to (+)= value, and empties the expression. */
void expression_store(gpu *device, expression *self, levin_view to, int value, int accumulate);

#endif
