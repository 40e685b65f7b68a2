/* Views, and the copies and conversions that are sometimes views. */
#include "plugins/models/pt2/operators/operators.h"
#include "sdk/support/integers.h"

static const program_value *input_value(lowering *self)
{
    input_argument(self);
    if (self->node->arguments->kind != ARGUMENT_VALUE)
        refuse(self, "needs a tensor.");
    return self->node->arguments->value;
}

static int keeps_type(lowering *self)
{
    const element_type from = input_value(self)->type, to = result_value(self, 0)->type;
    return from.kind == to.kind && from.size == to.size;
}

static levin_node lower_view(lowering *self)
{
    if (!keeps_type(self) || input_value(self)->is_complex != result_value(self, 0)->is_complex)
        refuse(self, "reads a tensor's bits as another type, which is not supported.");
    return as_result(self, input_argument(self));
}

/* A copy is contiguous, and a view is contiguous only if its base is. */
static levin_node lower_view_or_copy(lowering *self)
{
    if (input_value(self)->is_contiguous != result_value(self, 0)->is_contiguous)
        self->viewed = NULL;
    return lower_view(self);
}

static levin_node lower_conversion(lowering *self)
{
    if (input_value(self)->is_complex != result_value(self, 0)->is_complex)
        refuse(self, "converts between real and complex numbers, which is not supported.");
    if (!keeps_type(self) || integer_argument(self, "copy", 0))
        self->viewed = NULL;
    return input_argument(self);
}

static levin_node lower_detach(lowering *self)
{
    return emit_detach(self, input_argument(self));
}

static levin_node lower_permute(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t rank = rank_of(self, x);
    int32_t axes[LEVIN_MAX_AXES] = {0};
    for (int32_t i = 0; i < rank; i++)
        axes[i] = self->rule->variant
                      ? rank - 1 - i
                      : checked_axis(self, integer_item(self, "dims", (uint32_t)i), rank);
    ignore_arguments(self, "dims");
    return emit_permute(self, x, axes);
}

static levin_node lower_transpose(lowering *self)
{
    const int64_t a = integer_argument(self, "dim0", integer_argument(self, "axis0", -2));
    const int64_t b = integer_argument(self, "dim1", integer_argument(self, "axis1", -1));
    return emit_transpose(self, input_argument(self), (int32_t)a, (int32_t)b);
}

static levin_node lower_movedim(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t rank = rank_of(self, x);
    int32_t axes[LEVIN_MAX_AXES] = {0};
    uint32_t moved = 0, filled = 0;
    for (uint32_t i = 0; i < list_length(self, "source"); i++) {
        const int32_t to = checked_axis(self, integer_item(self, "destination", i), rank);
        axes[to] = checked_axis(self, integer_item(self, "source", i), rank);
        moved |= 1U << axes[to];
        filled |= 1U << to;
    }
    for (int32_t axis = 0; axis < rank; axis++) {
        if (!(filled >> axis & 1)) {
            axes[axis] = __builtin_ctz(~moved);
            moved |= 1U << axes[axis];
        }
    }
    return emit_permute(self, x, axes);
}

static levin_node lower_expand(lowering *self)
{
    const levin_shape shape = result_shape(self, 0);
    return emit_expand(self, input_argument(self), &shape);
}

/* Where a Python slice starts: one that starts before the axis starts at 0. */
static levin_dim slice_start(lowering *self, levin_node x, int32_t axis)
{
    const levin_dim start = position_argument(self, "start", size_of(self, x, axis));
    return levin_dim_is_symbolic(start) ? start : max_i64(start, 0);
}

static levin_node lower_slice(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dim", 0, x);
    return emit_slice(self, x, axis, slice_start(self, x, axis), result_shape(self, 0).sizes[axis],
                      integer_argument(self, "step", 1));
}

static levin_node lower_slice_scatter(lowering *self)
{
    const levin_node x = input_argument(self), values = tensor_argument(self, "src");
    const int32_t axis = axis_argument(self, "dim", 0, x);
    return EMIT(self, slice_scatter, x, values, axis, slice_start(self, x, axis),
                size_of(self, values, axis), integer_argument(self, "step", 1));
}

static levin_node lower_select(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dim", 0, x);
    const levin_dim position = position_argument(self, "index", size_of(self, x, axis));
    const levin_node values = optional_tensor(self, "src");
    if (values)
        return EMIT(self, slice_scatter, x, emit_unsqueeze(self, values, axis), axis, position, 1,
                    1);
    return emit_select(self, x, axis, position);
}

/* The results follow one another along the axis, in their declared sizes. */
static levin_node lower_split(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dim", 0, x);
    levin_dim start = 0;
    for (uint32_t i = 0; i < self->node->result_count; i++) {
        const levin_shape shape = result_shape(self, i);
        const levin_dim count = shape.rank < rank_of(self, x) ? 1 : shape.sizes[axis];
        if (count != 0)
            set_result(self, i,
                       emit_reshape(self, emit_slice(self, x, axis, start, count, 1), &shape));
        start = size_add(self, start, count);
    }
    if (start != size_of(self, x, axis))
        refuse(self, "is not supported for parts that overlap.");
    return 0;
}

static levin_node lower_diagonal(lowering *self)
{
    const levin_node x = input_argument(self);
    return emit_diagonal(self, x, integer_argument(self, "offset", 0),
                         axis_argument(self, "dim1", 0, x), axis_argument(self, "dim2", 1, x));
}

enum { SHAPED_VIEW = RULE_VIEW | RULE_BY_SHAPE | RULE_COMPLEX };

static const operator_rule RULES[] = {
    {"view view_as _unsafe_view alias squeeze unsqueeze unflatten atleast_1d atleast_2d atleast_3d",
     lower_view, .flags = SHAPED_VIEW},
    {"reshape reshape_as flatten ravel contiguous", lower_view_or_copy, .flags = SHAPED_VIEW},
    {"to type_as positive requires_grad_", lower_conversion, .flags = SHAPED_VIEW},
    {"clone lift_fresh lift_fresh_copy", .formula = "self", .flags = RULE_COMPLEX},
    {"_to_copy", .formula = "self"},
    {"copy", .formula = "src", .flags = RULE_BY_SHAPE},
    {"detach", lower_detach, .flags = RULE_VIEW | RULE_NO_GRADIENT | RULE_COMPLEX},
    {"permute", lower_permute, .flags = RULE_VIEW},
    {"t numpy_T matrix_H", lower_permute, .variant = 1, .flags = RULE_VIEW},
    {"transpose swapaxes swapdims mT mH adjoint", lower_transpose, .flags = RULE_VIEW},
    {"movedim moveaxis", lower_movedim, .flags = RULE_VIEW},
    {"expand expand_as broadcast_to", lower_expand, .flags = SHAPED_VIEW},
    {"slice narrow", lower_slice, .flags = SHAPED_VIEW},
    {"slice_scatter", lower_slice_scatter, .flags = RULE_BY_SHAPE},
    {"select", lower_select, .flags = RULE_VIEW | RULE_COMPLEX},
    {"select_scatter", .lower = lower_select},
    {"split split_with_sizes chunk tensor_split unbind unsafe_split unsafe_chunk", lower_split,
     .flags = SHAPED_VIEW},
    {"diagonal", lower_diagonal, .flags = RULE_VIEW},
};

OPERATOR_FAMILY(VIEWS, "Views and copies", RULES);
