/* Matrix products and attention. */
#include "plugins/models/pt2/operators/operators.h"

static levin_node lower_linear(lowering *self)
{
    levin_node weight = tensor_argument(self, "weight");
    const levin_node x = input_argument(self), bias = optional_tensor(self, "bias");
    if (rank_of(self, weight) == 1)
        weight = emit_unsqueeze(self, weight, 0);
    if (bias && (rank_of(self, bias) != 1 || size_of(self, bias, 0) != size_of(self, weight, 0)))
        return FORMULA(self, "$0 + bias", as_result(self, EMIT(self, linear, x, weight, 0)));
    return as_result(self, EMIT(self, linear, x, weight, bias));
}

static int is_fixed_matrix(lowering *self, levin_node x)
{
    const levin_shape shape = shape_of(self, x);
    return shape.rank == 2 && !levin_dim_is_symbolic(shape.sizes[0]) &&
           !levin_dim_is_symbolic(shape.sizes[1]);
}

/* As torch.matmul, but a vector's axis of size 1 stays. */
static levin_node product(lowering *self, levin_node a, levin_node b)
{
    a = emit_cast(self, a, LEVIN_F32);
    b = emit_cast(self, b, LEVIN_F32);
    a = rank_of(self, a) == 1 ? emit_unsqueeze(self, a, 0) : a;
    b = rank_of(self, b) == 1 ? emit_unsqueeze(self, b, 1) : b;
    return is_fixed_matrix(self, b) ? EMIT(self, linear, a, emit_transpose(self, b, 0, 1), 0)
                                    : EMIT(self, matmul, a, b);
}

static levin_node lower_matmul(lowering *self)
{
    const levin_node other = FORMULA(self, "other ?? mat2 ?? vec ?? tensor", 0);
    return as_result(self, product(self, input_argument(self), other));
}

static levin_node lower_add_product(lowering *self)
{
    const levin_node a = FORMULA(self, "mat1 ?? batch1 ?? mat", 0);
    const levin_node b = FORMULA(self, "mat2 ?? batch2 ?? vec", 0);
    const levin_node addend = input_argument(self);
    const double alpha = real_argument(self, "alpha", 1), beta = real_argument(self, "beta", 1);
    if (alpha == 1 && beta == 1 && is_fixed_matrix(self, b) && rank_of(self, addend) == 1 &&
        size_of(self, addend, 0) == size_of(self, b, 1))
        return EMIT(self, linear, a, emit_transpose(self, b, 0, 1), addend);
    return FORMULA(self, beta == 0 ? "(alpha ?? 1) * $0" : "(beta ?? 1) * self + (alpha ?? 1) * $0",
                   as_result(self, product(self, a, b)));
}

static levin_node lower_vecdot(lowering *self)
{
    const levin_node products = FORMULA(self, "x * y", 0);
    return emit_reduce(self, LEVIN_REDUCE_SUM, products,
                       1U << axis_argument(self, "dim", -1, products));
}

static levin_node lower_outer(lowering *self)
{
    return FORMULA(self, "$0 * vec2", emit_unsqueeze(self, input_argument(self), 1));
}

static levin_node lower_bilinear(lowering *self)
{
    const levin_node weight = tensor_argument(self, "weight"),
                     left = tensor_argument(self, "input1");
    const int32_t last = rank_of(self, left) - 1;
    levin_node rows =
        EMIT(self, linear, tensor_argument(self, "input2"), emit_merge(self, weight, 0, 2), 0);
    rows = emit_regroup(self, rows, last, 1,
                        SIZES(size_of(self, weight, 0), size_of(self, weight, 1)));
    rows = FORMULA(self, "$0 * $1", rows, emit_unsqueeze(self, left, last));
    return FORMULA(self, "$0 + (bias ?? 0)", emit_reduce(self, LEVIN_REDUCE_SUM, rows, 2U << last));
}

static levin_node lower_cross(lowering *self)
{
    const levin_node a = input_argument(self), b = tensor_argument(self, "other");
    if (!self->rule->variant && !find_argument(self, "dim"))
        refuse(self, "needs its `dim`.");
    const int32_t axis = axis_argument(self, "dim", -1, a);
    const levin_node next = emit_vector(self, LEVIN_I64, 3, (const int64_t[]){1, 2, 0});
    const levin_node next_a = emit_take(self, a, axis, next);
    const levin_node shifted =
        FORMULA(self, "self * $0 - $1 * other", emit_take(self, b, axis, next), next_a);
    return emit_take(self, shifted, axis, next);
}

/* An operand of attention as [N,H,rows,columns], where N stands for the result's leading axes. */
static levin_node with_heads(lowering *self, levin_node x, const levin_shape *result, int is_mask)
{
    if (!x || (is_mask && rank_of(self, x) <= 2))
        return x;
    while (rank_of(self, x) < result->rank)
        x = emit_unsqueeze(self, x, 0);
    const int32_t leading = result->rank < 4 ? result->rank - 2 : result->rank - 3;
    levin_shape shape = shape_of(self, x);
    if (!is_mask || leading > 1)
        memcpy(shape.sizes, result->sizes, (size_t)leading * sizeof *shape.sizes);
    x = emit_merge(self, emit_expand(self, x, &shape), 0, leading);
    return result->rank < 4 ? emit_unsqueeze(self, x, 1) : x;
}

static levin_node lower_attention(lowering *self)
{
    const levin_shape result = result_shape(self, 0);
    checked_axis(self, -2, result.rank);
    levin_attention attention = {.struct_size = sizeof attention};
    attention.queries = with_heads(self, tensor_argument(self, "query"), &result, 0);
    attention.keys = with_heads(self, tensor_argument(self, "key"), &result, 0);
    attention.values = with_heads(self, tensor_argument(self, "value"), &result, 0);
    attention.mask = with_heads(self, optional_tensor(self, "attn_mask"), &result, 1);
    attention.causal = (int32_t)integer_argument(self, "is_causal", 0);
    attention.scale = real_argument(self, "scale", 0);
    attention.dropout = real_argument(self, "dropout_p", 0);
    ignore_arguments(self, "enable_gqa");
    if (attention.scale == 0 && find_argument(self, "scale"))
        attention.queries = FORMULA(self, "$0 * 0", attention.queries);
    if (attention.dropout > 0 && self->is_evaluation)
        refuse(self, "has dropout. Call module.eval() before this export.");
    self->training_layers += attention.dropout > 0;
    return as_result(self, EMIT(self, attention, &attention));
}

static const operator_rule RULES[] = {
    {"linear", .lower = lower_linear},
    {"bilinear", .lower = lower_bilinear},
    {"matmul linalg_matmul mm bmm mv dot vdot", .lower = lower_matmul},
    {"addmm baddbmm addmv", .lower = lower_add_product},
    {"linalg_vecdot", .lower = lower_vecdot},
    {"outer", .lower = lower_outer},
    {"cross", .lower = lower_cross},
    {"linalg_cross", lower_cross, .variant = 1},
    {"scaled_dot_product_attention", .lower = lower_attention},
};

OPERATOR_FAMILY(PRODUCTS, "Products and attention", RULES);
