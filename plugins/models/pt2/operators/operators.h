/* The rules for ATen's operators, in a file for each family. To add an operator, add its rule there
 * and a case to tests/reference/operator_cases.py, and run `make operator-list`. */
#ifndef LEVIN_PT2_OPERATORS_H
#define LEVIN_PT2_OPERATORS_H

#include "plugins/models/pt2/lowering/arguments.h"
#include "plugins/models/pt2/lowering/formula.h"

typedef struct operator_family {
    const char *title; /* In the manual. */
    const operator_rule *rules;
    size_t count;
} operator_family;

#define OPERATOR_FAMILY(name, title, rules)                                                        \
    const operator_family name = {title, rules, LEVIN_COUNT(rules)}

extern const operator_family ARITHMETIC, ACTIVATIONS, REDUCTIONS, SCANS, VIEWS, REARRANGING,
    CREATION, RANDOMNESS, INDEXING, SUBSCRIPTS, PRODUCTS, CONTRACTIONS, CONVOLUTION, POOLING,
    RESAMPLING, GRIDS, NORMALIZATION, RECURRENT, LOSSES, COMPLEX, PYTHON_NUMBERS;

/* Ends with NULL. */
extern const operator_family *const OPERATOR_FAMILIES[];

/* Fills `self->rules`. */
void index_rules(lowering *self);
/* The rule for a target such as "aten.add_.Tensor", or NULL. */
const operator_rule *find_rule(const lowering *self, const char *target, int *in_place);

/* What one family borrows from another. */

/* complex.c. The product of the arguments `self` and `other`. */
levin_node emit_complex_product(lowering *self);
/* convolution.c. As Tensor.unfold, for `count` windows of `size` elements, `dilation` apart. */
levin_node emit_windows(lowering *self, levin_node x, int32_t axis, levin_dim count, int64_t stride,
                        levin_dim size, int64_t dilation);
/* indexing.c. Overwrites along an axis. Where positions repeat, their values are averaged, and each
 * gets the whole gradient, as in PyTorch. */
levin_node emit_overwrite(lowering *self, levin_node x, int32_t axis, levin_node index,
                          levin_node values);
/* pooling.c. Gives a tensor with `spatial` axes both a batch and a channel axis. */
levin_node emit_batched(lowering *self, levin_node x, int32_t spatial);
/* pooling.c. Reads `stride`, `padding` and `dilation`. */
levin_window window_argument(lowering *self, int32_t spatial);
/* resampling.c. Adaptive pooling of one axis, by REDUCE_MEAN or LEVIN_REDUCE_MAX. */
levin_node emit_adaptive(lowering *self, levin_node x, int32_t axis, int64_t size,
                         int32_t reduction);

#endif
