#include "plugins/models/pt2/operators/operators.h"

/* Reduces over `dim`, in the result's shape. */
static levin_node reduce_as_asked(lowering *self, int32_t reduction, levin_node x)
{
    ignore_arguments(self, "keepdim");
    return as_result(self, emit_reduce(self, reduction, x, axes_argument(self, "dim", x)));
}

/* The rule's formula, if it has one, is applied to each element first. */
static levin_node lower_reduction(lowering *self)
{
    const char *formula = self->rule->formula;
    const levin_node x = FORMULA(self, formula ? formula : "self", 0);
    const int to_real = result_shape(self, 0).type == LEVIN_F32;
    return reduce_as_asked(self, self->rule->variant, to_real ? emit_cast(self, x, LEVIN_F32) : x);
}

static levin_node lower_all(lowering *self)
{
    const levin_node zeros = FORMULA(self, "self == 0", 0);
    return FORMULA(self, "$0 == 0", reduce_as_asked(self, LEVIN_REDUCE_SUM, zeros));
}

static levin_node lower_any(lowering *self)
{
    const levin_node others = FORMULA(self, "self != 0", 0);
    return FORMULA(self, "$0 != 0", reduce_as_asked(self, LEVIN_REDUCE_SUM, others));
}

static levin_node lower_nanmean(lowering *self)
{
    const levin_node numbers = FORMULA(self, "where(self != self, 0, self)", 0);
    const levin_node sum = reduce_as_asked(self, LEVIN_REDUCE_SUM, numbers);
    const levin_node count =
        reduce_as_asked(self, LEVIN_REDUCE_SUM, FORMULA(self, "self == self", 0));
    return FORMULA(self, "$0 / $1", sum, count);
}

static levin_node lower_position_of_extreme(lowering *self)
{
    levin_node x = input_argument(self);
    if (!find_argument(self, "dim"))
        x = emit_merge(self, x, 0, rank_of(self, x));
    return reduce_as_asked(self, self->rule->variant, x);
}

/* torch.max and torch.min: of two tensors, of all elements, or with positions along an axis. */
static levin_node lower_extreme(lowering *self)
{
    const int is_max = self->rule->variant == LEVIN_REDUCE_MAX;
    const levin_node x = input_argument(self);
    if (find_argument(self, "other"))
        return FORMULA(self, is_max ? "max(self, other)" : "min(self, other)", 0);
    if (!find_argument(self, "dim"))
        return reduce_as_asked(self, self->rule->variant, x);
    const int32_t axis = axis_argument(self, "dim", 0, x);
    const levin_node positions = emit_reduce_keeping(
        self, is_max ? LEVIN_REDUCE_ARGMAX : LEVIN_REDUCE_ARGMIN, x, 1U << axis);
    ignore_arguments(self, "keepdim");
    set_result(self, 1, as_result(self, positions));
    return as_result(self, EMIT(self, gather, x, axis, positions));
}

static levin_node lower_aminmax(lowering *self)
{
    const levin_node x = input_argument(self);
    set_result(self, 1, reduce_as_asked(self, LEVIN_REDUCE_MAX, x));
    return reduce_as_asked(self, LEVIN_REDUCE_MIN, x);
}

/* The variance or, for variant 1, the standard deviation; and the mean. */
static levin_node lower_spread(lowering *self)
{
    const levin_node x = input_argument(self);
    const levin_shape shape = shape_of(self, x);
    const uint32_t axes = axes_argument(self, "dim", x);
    levin_dim count = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count = size_multiply(self, count, axes >> axis & 1 ? shape.sizes[axis] : 1);
    const levin_node mean = emit_reduce_keeping(self, REDUCE_MEAN, x, axes);
    const levin_node squares = FORMULA(self, "d = self - $0; d * d", mean);
    const levin_node variance =
        FORMULA(self, "$0 / ($1 - (correction ?? unbiased ?? 1))",
                reduce_as_asked(self, LEVIN_REDUCE_SUM, squares), emit_integer(self, count));
    set_result(self, 1, as_result(self, mean));
    return self->rule->variant ? FORMULA(self, "root($0, 2)", variance) : variance;
}

static levin_node lower_vector_norm(lowering *self)
{
    const levin_node x = input_argument(self);
    const double p = real_argument(self, "ord", real_argument(self, "p", 2));
    ignore_arguments(self, "keepdim");
    return as_result(self, emit_norm(self, x, p, axes_argument(self, "dim", x)));
}

/* torch.linalg.norm, which is a matrix norm over two axes if it is given an order. */
static levin_node lower_linalg_norm(lowering *self)
{
    const levin_node x = input_argument(self);
    const int is_matrix = self->rule->variant;
    const int32_t rank = rank_of(self, x);
    const uint32_t axes = is_matrix && !find_argument(self, "dim") ? axes_between(rank - 2, rank)
                                                                   : axes_argument(self, "dim", x);
    ignore_arguments(self, "keepdim");
    if (!find_argument(self, "ord") || text_argument_is(self, "ord", "fro"))
        return as_result(self, emit_norm(self, x, 2, axes));
    if (__builtin_popcount(axes) != 1)
        refuse(self, "is supported for vectors, and for the Frobenius norm of matrices.");
    return lower_vector_norm(self);
}

static levin_node lower_cosine_similarity(lowering *self)
{
    const levin_node x1 = tensor_argument(self, "x1"), x2 = tensor_argument(self, "x2");
    const levin_shape a = shape_of(self, x1), b = shape_of(self, x2);
    const levin_shape shape = broadcast_sizes(self, &a, &b);
    const uint32_t axes = 1U << checked_axis(self, integer_argument(self, "dim", 1), shape.rank);
    levin_node units[] = {x1, x2};
    for (int i = 0; i < 2; i++) {
        const levin_node norm = emit_norm(self, emit_expand(self, units[i], &shape), 2, axes);
        units[i] = FORMULA(self, "$0 / at_least($1, eps ?? 1e-8)", units[i], norm);
    }
    return emit_reduce(self, LEVIN_REDUCE_SUM, FORMULA(self, "$0 * $1", units[0], units[1]), axes);
}

static levin_node distance(lowering *self, levin_node difference)
{
    const uint32_t last = 1U << checked_axis(self, -1, rank_of(self, difference));
    ignore_arguments(self, "keepdim compute_mode");
    return as_result(self, emit_norm(self, difference, real_argument(self, "p", 2), last));
}

static levin_node lower_pairwise_distance(lowering *self)
{
    return distance(self, FORMULA(self, "x1 - x2 + (eps ?? 1e-6)", 0));
}

static levin_node lower_cdist(lowering *self)
{
    const levin_node a = tensor_argument(self, "x1"), b = tensor_argument(self, "x2");
    const levin_node rows = emit_unsqueeze(self, a, rank_of(self, a) - 1);
    return distance(self,
                    FORMULA(self, "$0 - $1", rows, emit_unsqueeze(self, b, rank_of(self, b) - 2)));
}

static levin_node lower_dist(lowering *self)
{
    const levin_node difference = FORMULA(self, "self - other", 0);
    return distance(self, emit_merge(self, difference, 0, rank_of(self, difference)));
}

static levin_node lower_trace(lowering *self)
{
    return emit_reduce(self, LEVIN_REDUCE_SUM, emit_diagonal(self, input_argument(self), 0, 0, 1),
                       1);
}

static const operator_rule RULES[] = {
    {"sum", lower_reduction, .variant = LEVIN_REDUCE_SUM},
    {"nansum", lower_reduction, "where(self != self, 0, self)", .variant = LEVIN_REDUCE_SUM},
    {"count_nonzero", lower_reduction, "self != 0", .variant = LEVIN_REDUCE_SUM},
    {"mean", lower_reduction, .variant = REDUCE_MEAN},
    {"nanmean", .lower = lower_nanmean},
    {"prod", lower_reduction, .variant = LEVIN_REDUCE_PRODUCT},
    {"amax", lower_reduction, .variant = LEVIN_REDUCE_MAX},
    {"amin", lower_reduction, .variant = LEVIN_REDUCE_MIN},
    {"aminmax", .lower = lower_aminmax},
    {"logsumexp special_logsumexp", lower_reduction, .variant = LEVIN_REDUCE_LOGSUMEXP},
    {"max", lower_extreme, .variant = LEVIN_REDUCE_MAX},
    {"min", lower_extreme, .variant = LEVIN_REDUCE_MIN},
    {"argmax", lower_position_of_extreme, .variant = LEVIN_REDUCE_ARGMAX},
    {"argmin", lower_position_of_extreme, .variant = LEVIN_REDUCE_ARGMIN},
    {"all", .lower = lower_all},
    {"any", .lower = lower_any},
    {"var var_mean", .lower = lower_spread},
    {"std std_mean", lower_spread, .variant = 1},
    {"norm linalg_vector_norm frobenius_norm", .lower = lower_vector_norm},
    {"linalg_norm", .lower = lower_linalg_norm},
    {"linalg_matrix_norm", lower_linalg_norm, .variant = 1},
    {"cosine_similarity", .lower = lower_cosine_similarity},
    {"pairwise_distance", .lower = lower_pairwise_distance},
    {"cdist", .lower = lower_cdist},
    {"dist", .lower = lower_dist},
    {"trace", .lower = lower_trace},
};

OPERATOR_FAMILY(REDUCTIONS, "Reductions and distances", RULES);
