/* Element-wise rules, written as formulas:
 *
 *     slope = negative_slope ?? 0.01; where(self > 0, self, slope * self)
 *
 * A name is an earlier assignment, `pi`, `inf`, or an argument of the node at hand as the
 * operator's schema calls it; $0 to $9 are the operands that the caller passes. An argument that
 * was left out makes every expression that uses it absent, and `a ?? b` is b if a is absent.
 * From loose to tight, the other operators are | & (== != < <= > >=) (+ -) (* /). The functions
 * are listed in functions.c. Arithmetic on plain numbers emits no node. */
#ifndef LEVIN_PT2_FORMULA_H
#define LEVIN_PT2_FORMULA_H

#include "plugins/models/pt2/lowering/lowering.h"

term formula_evaluate(lowering *self, const char *formula, const term *operands, size_t count);

/* For operands that are nodes, of which 0 is absent. Refuses an absent result. */
#define FORMULA(self, formula, ...)                                                                \
    formula_node(self, formula, (const levin_node[]){__VA_ARGS__},                                 \
                 LEVIN_COUNT(((levin_node[]){__VA_ARGS__})))
levin_node formula_node(lowering *self, const char *formula, const levin_node *nodes, size_t count);

/* functions.c */

enum { FORMULA_MAX_OPERANDS = 10 };

/* Applies a LEVIN_FN_* of two operands. */
term formula_binary(lowering *self, int32_t function, term a, term b);
term formula_call(lowering *self, levin_bytes name, const term *operands, size_t count);

#endif
