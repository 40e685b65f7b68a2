/* Running totals, differences, sorting and searching along one axis. */
#include "plugins/models/pt2/operators/operators.h"

enum { MAX_DIFFERENCES = 64 };

static levin_node lower_cumsum(lowering *self)
{
    const levin_node x = emit_cast(self, input_argument(self), result_shape(self, 0).type);
    return EMIT(self, cumsum, x, axis_argument(self, "dim", 0, x));
}

/* A running total by the rule's formula, in log2(n) rounds, as Hillis and Steele do it. */
static levin_node lower_scan(lowering *self)
{
    levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dim", 0, x);
    const int64_t size = fixed_size_of(self, x, axis);
    for (int64_t shift = 1; shift < size; shift *= 2) {
        const levin_node earlier = emit_slice(self, x, axis, 0, size - shift, 1);
        const levin_node later = emit_slice(self, x, axis, shift, size - shift, 1);
        const levin_node parts[] = {emit_slice(self, x, axis, 0, shift, 1),
                                    FORMULA(self, self->rule->formula, earlier, later)};
        x = emit_concatenate(self, 2, parts, axis);
    }
    return x;
}

static levin_node lower_diff(lowering *self)
{
    const levin_node parts[] = {optional_tensor(self, "prepend"), input_argument(self),
                                optional_tensor(self, "append")};
    const int32_t axis = axis_argument(self, "dim", -1, parts[1]);
    levin_node x = emit_concatenate(self, 3, parts, axis);
    const int64_t rounds = integer_argument(self, "n", 1);
    if (rounds > MAX_DIFFERENCES)
        refuse(self, "is supported for an `n` of at most %d.", MAX_DIFFERENCES);
    for (int64_t i = 0; i < rounds; i++) {
        const levin_dim count = size_subtract(self, size_of(self, x, axis), 1);
        const levin_node later = emit_slice(self, x, axis, 1, count, 1);
        x = FORMULA(self, "$0 - $1", later, emit_slice(self, x, axis, 0, count, 1));
    }
    return x;
}

static levin_node order_of(lowering *self, levin_node x, int32_t axis, int64_t descending)
{
    ignore_arguments(self, "stable sorted keepdim");
    if (shape_of(self, x).type == LEVIN_BOOL)
        x = emit_cast(self, x, LEVIN_I64);
    return EMIT(self, argsort, descending ? emit_unary(self, LEVIN_FN_NEGATE, x) : x, axis);
}

/* Returns the elements at `count` places of the order from `start` on, and sets their positions. */
static levin_node pick(lowering *self, levin_node x, int32_t axis, int64_t descending,
                       levin_dim start, levin_dim count)
{
    const levin_node order = order_of(self, x, axis, descending);
    const levin_node positions = emit_slice(self, order, axis, start, count, 1);
    set_result(self, 1, as_result(self, positions));
    return as_result(self, EMIT(self, gather, x, axis, positions));
}

static levin_node lower_argsort(lowering *self)
{
    const levin_node x = input_argument(self);
    return order_of(self, x, axis_argument(self, "dim", -1, x),
                    integer_argument(self, "descending", 0));
}

static levin_node lower_sort(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dim", -1, x);
    return pick(self, x, axis, integer_argument(self, "descending", 0), 0, size_of(self, x, axis));
}

static levin_node lower_topk(lowering *self)
{
    const levin_node x = input_argument(self);
    return pick(self, x, axis_argument(self, "dim", -1, x), integer_argument(self, "largest", 1), 0,
                size_argument(self, "k", 1));
}

static levin_node lower_kthvalue(lowering *self)
{
    const levin_node x = input_argument(self);
    return pick(self, x, axis_argument(self, "dim", -1, x), 0, integer_argument(self, "k", 1) - 1,
                1);
}

static levin_node lower_median(lowering *self)
{
    levin_node x = input_argument(self);
    if (!find_argument(self, "dim"))
        x = emit_merge(self, x, 0, rank_of(self, x));
    const int32_t axis = axis_argument(self, "dim", 0, x);
    return pick(self, x, axis, 0, (fixed_size_of(self, x, axis) - 1) / 2, 1);
}

/* Counts, for each element of x, the items of a list for which the formula holds. */
static levin_node count_items(lowering *self, levin_node x, levin_node list, const char *formula)
{
    const int32_t rank = rank_of(self, x);
    const levin_node holds = FORMULA(self, formula, emit_unsqueeze(self, x, rank), list);
    return emit_reduce(self, LEVIN_REDUCE_SUM, holds, 1U << rank);
}

static levin_node lower_search(lowering *self)
{
    const int is_bucketize = self->rule->variant;
    levin_node sorted = tensor_argument(self, is_bucketize ? "boundaries" : "sorted_sequence");
    if (rank_of(self, sorted) > 1)
        sorted = emit_unsqueeze(self, sorted, rank_of(self, sorted) - 1);
    const int right =
        text_argument_is(self, "side", "right") | (int)integer_argument(self, "right", 0);
    ignore_arguments(self, "out_int32");
    return count_items(self, tensor_argument(self, "self"), sorted, right ? "$1 <= $0" : "$1 < $0");
}

static levin_node lower_isin(lowering *self)
{
    const levin_node set = FORMULA(self, "test_elements ?? test_element", 0);
    const levin_node matches = count_items(
        self, input_argument(self), emit_merge(self, set, 0, rank_of(self, set)), "$0 == $1");
    ignore_arguments(self, "assume_unique");
    return FORMULA(self, "where(invert ?? 0, $0 == 0, $0 != 0)", matches);
}

static const operator_rule RULES[] = {
    {"cumsum", .lower = lower_cumsum},
    {"cumprod", lower_scan, .formula = "$0 * $1"},
    {"logcumsumexp", lower_scan, .formula = "logaddexp($0, $1)"},
    {"cummax", lower_scan, .formula = "where($0 > $1, $0, $1)"},
    {"cummin", lower_scan, .formula = "where($0 < $1, $0, $1)"},
    {"diff", .lower = lower_diff},
    {"argsort", .lower = lower_argsort},
    {"sort", .lower = lower_sort},
    {"topk", .lower = lower_topk},
    {"kthvalue", .lower = lower_kthvalue},
    {"median", .lower = lower_median},
    {"searchsorted", .lower = lower_search},
    {"bucketize", lower_search, .variant = 1},
    {"isin", .lower = lower_isin},
};

OPERATOR_FAMILY(SCANS, "Running totals, sorting and searching", RULES);
