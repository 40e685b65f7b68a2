/* Short names for the calls of levin/tensor.h, on a graph named `g`, for data that has sequences.
 */
#ifndef LEVIN_TESTS_COMPILER_SHORTHAND_H
#define LEVIN_TESTS_COMPILER_SHORTHAND_H

#include "tests/unit/compiler/rig.h"

#define B LEVIN_DIM_BATCH
#define T LEVIN_DIM_LENGTH

#define OP(name, ...) g->ops->name(g, __VA_ARGS__)
#define UNARY(function, x) OP(unary, LEVIN_FN_##function, x)
#define BINARY(function, a, b) OP(binary, LEVIN_FN_##function, a, b)
#define SIZES(...)                                                                                 \
    (int32_t) LEVIN_COUNT(((levin_dim[]){__VA_ARGS__})), (levin_dim[])                             \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define RESHAPE(x, ...) OP(reshape, x, SIZES(__VA_ARGS__))
#define PERMUTE(x, ...) OP(permute, x, (int32_t[]){__VA_ARGS__})
#define SUM(x, axes) OP(reduce, LEVIN_REDUCE_SUM, x, axes)
#define MEAN(x) OP(mean, x, LEVIN_ALL_AXES)
#define LOSS(x) OP(output, LEVIN_OUTPUT_LOSS, "loss", x)

/* A learned [B,T,8]. */
static inline levin_node hidden(levin_graph *g)
{
    return levin_linear_layer(g, "hidden", OP(field, RIG_X), 8);
}

#endif
