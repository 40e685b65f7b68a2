/* Operators that join, repeat, reorder or pad elements. */
#include "plugins/models/pt2/operators/operators.h"
#include "sdk/support/integers.h"

enum { JOIN_CAT, JOIN_STACK, JOIN_HSTACK, JOIN_VSTACK };

static levin_node lower_join(lowering *self)
{
    const int32_t kind = self->rule->variant;
    const levin_shape result = result_shape(self, 0);
    const int64_t fallback = kind == JOIN_HSTACK && result.rank > 1;
    const int32_t axis = checked_axis(self, integer_argument(self, "dim", fallback), result.rank);
    const uint32_t count = list_length(self, "tensors");
    levin_node *parts = allocate(self, count, sizeof *parts);
    for (uint32_t i = 0; i < count; i++) {
        const levin_node part = tensor_item(self, "tensors", i);
        if (part)
            parts[i] = emit_cast(self, part, result.type);
        if (part && kind != JOIN_CAT && rank_of(self, part) < result.rank)
            parts[i] = emit_unsqueeze(self, parts[i], axis);
    }
    return emit_concatenate(self, count, parts, axis);
}

static levin_node lower_repeat(lowering *self)
{
    const levin_shape result = result_shape(self, 0);
    levin_node x = input_argument(self);
    while (rank_of(self, x) < result.rank)
        x = emit_unsqueeze(self, x, 0);
    for (int32_t axis = 0; axis < result.rank; axis++)
        x = emit_repeat(self, x, axis,
                        size_divide(self, result.sizes[axis], size_of(self, x, axis)), 1);
    return x;
}

static levin_node lower_repeat_interleave(lowering *self)
{
    levin_node x = tensor_argument(self, "self");
    if (!find_argument(self, "dim"))
        x = emit_merge(self, x, 0, rank_of(self, x));
    ignore_arguments(self, "output_size");
    return emit_repeat(self, x, axis_argument(self, "dim", 0, x), size_argument(self, "repeats", 1),
                       0);
}

static levin_node flip(lowering *self, levin_node x, int32_t axis)
{
    const levin_dim size = size_of(self, x, axis);
    const levin_node last = emit_integer(self, size_subtract(self, size, 1));
    return emit_take(self, x, axis, FORMULA(self, "$0 - $1", last, emit_arange(self, size)));
}

static levin_node lower_flip(lowering *self)
{
    levin_node x = input_argument(self);
    for (uint32_t i = 0; i < list_length(self, "dims"); i++)
        x = flip(self, x, checked_axis(self, integer_item(self, "dims", i), rank_of(self, x)));
    return x;
}

static levin_node lower_flip_axis(lowering *self)
{
    return flip(self, input_argument(self), self->rule->variant);
}

static levin_node lower_rot90(lowering *self)
{
    levin_node x = input_argument(self);
    const int32_t a = checked_axis(self, spatial_item(self, "dims", 0, 0), rank_of(self, x));
    const int32_t b = checked_axis(self, spatial_item(self, "dims", 1, 1), rank_of(self, x));
    for (int64_t turns = integer_argument(self, "k", 1) & 3; turns > 0; turns--)
        x = emit_transpose(self, flip(self, x, b), a, b);
    return x;
}

static levin_node roll(lowering *self, levin_node x, int32_t axis, levin_dim shift)
{
    const levin_dim size = size_of(self, x, axis);
    if (levin_dim_is_symbolic(size) || levin_dim_is_symbolic(shift)) {
        const levin_node places = emit_arange(self, size), amount = emit_integer(self, shift);
        return emit_take(
            self, x, axis,
            FORMULA(self, "mod($0 - $1, $2)", places, amount, emit_integer(self, size)));
    }
    const int64_t wrapped = (shift % fixed_size_of(self, x, axis) + size) % size;
    if (wrapped == 0)
        return x;
    const levin_node parts[] = {emit_slice(self, x, axis, size - wrapped, wrapped, 1),
                                emit_slice(self, x, axis, 0, size - wrapped, 1)};
    return emit_concatenate(self, 2, parts, axis);
}

static levin_node lower_roll(lowering *self)
{
    levin_node x = input_argument(self);
    if (list_length(self, "dims") == 0)
        x = roll(self, emit_merge(self, x, 0, rank_of(self, x)), 0, size_item(self, "shifts", 0));
    for (uint32_t i = 0; i < list_length(self, "dims"); i++)
        x = roll(self, x, checked_axis(self, integer_item(self, "dims", i), rank_of(self, x)),
                 size_item(self, "shifts", i));
    return as_result(self, x);
}

/* Each element's column minus its row, in a matrix. */
static levin_node diagonal_numbers(lowering *self, levin_dim rows, levin_dim columns)
{
    const levin_node row = emit_along(self, emit_arange(self, rows), 0, 2);
    return FORMULA(self, "$0 - $1", emit_arange(self, columns), row);
}

static levin_node lower_triangle(lowering *self)
{
    const levin_node x = input_argument(self);
    return FORMULA(self, self->rule->formula,
                   diagonal_numbers(self, size_of(self, x, -2), size_of(self, x, -1)));
}

static levin_node embed_diagonal(lowering *self, levin_node x, int64_t offset)
{
    const int32_t last = checked_axis(self, -1, rank_of(self, x));
    x = emit_pad(self, x, last, max_i64(offset, 0), max_i64(-offset, 0), 0);
    const levin_node numbers = diagonal_numbers(self, size_of(self, x, -1), size_of(self, x, -1));
    const levin_node rows = emit_unsqueeze(self, x, last);
    return FORMULA(self, "where($0 == $1, $2, 0)", numbers, emit_integer(self, offset), rows);
}

static levin_node lower_diag(lowering *self)
{
    const levin_node x = input_argument(self);
    const int64_t offset = integer_argument(self, "diagonal", 0);
    return rank_of(self, x) == 1 ? embed_diagonal(self, x, offset)
                                 : emit_diagonal(self, x, offset, 0, 1);
}

static levin_node lower_diag_embed(lowering *self)
{
    return embed_diagonal(self, input_argument(self), integer_argument(self, "offset", 0));
}

/* Pads with the elements at the positions that a formula gives for position $0 of $1. */
static levin_node pad_from_inside(lowering *self, levin_node x, int32_t axis, levin_dim before,
                                  levin_dim after, const char *formula)
{
    const levin_dim size = size_of(self, x, axis);
    const levin_node places =
        emit_arange(self, size_add(self, size_add(self, before, size), after));
    const levin_node shifted = FORMULA(self, "$0 - $1", places, emit_integer(self, before));
    return emit_take(self, x, axis, FORMULA(self, formula, shifted, emit_integer(self, size)));
}

static const char REFLECT[] = "$1 - 1 - abs($1 - 1 - abs($0))";
static const char REPLICATE[] = "max(0, min($0, $1 - 1))";

static levin_node lower_pad(lowering *self)
{
    const char *amounts = find_argument(self, "pad") ? "pad" : "padding";
    const char *formula = text_argument_is(self, "mode", "reflect")     ? REFLECT
                          : text_argument_is(self, "mode", "replicate") ? REPLICATE
                          : text_argument_is(self, "mode", "circular")  ? "mod($0, $1)"
                                                                        : self->rule->formula;
    const double value = real_argument(self, "value", 0);
    levin_node x = input_argument(self);
    for (uint32_t i = 0; i < list_length(self, amounts) / 2; i++) {
        const int32_t axis = checked_axis(self, -1 - (int64_t)i, rank_of(self, x));
        const levin_dim before = size_item(self, amounts, 2 * i);
        const levin_dim after = size_item(self, amounts, 2 * i + 1);
        if (before || after)
            x = formula ? pad_from_inside(self, x, axis, before, after, formula)
                        : emit_pad(self, x, axis, before, after, value);
    }
    return x;
}

/* Splits the last three axes into the given five, and puts those in the given order. */
static levin_node shuffle_pixels(lowering *self, const levin_shape *sizes, const int32_t *order)
{
    levin_node x = input_argument(self);
    x = emit_merge(self, x, 0, rank_of(self, x) - 3);
    x = emit_regroup(self, x, 1, 3, sizes);
    return as_result(self, emit_permute(self, x, order));
}

static levin_node lower_pixel_shuffle(lowering *self)
{
    const levin_node x = input_argument(self);
    const int64_t r = integer_argument(self, "upscale_factor", 1);
    const levin_dim channels = size_divide(self, size_of(self, x, -3), r * r);
    return shuffle_pixels(self, SIZES(channels, r, r, size_of(self, x, -2), size_of(self, x, -1)),
                          (const int32_t[]){0, 1, 4, 2, 5, 3});
}

static levin_node lower_pixel_unshuffle(lowering *self)
{
    const levin_node x = input_argument(self);
    const int64_t r = integer_argument(self, "downscale_factor", 1);
    const levin_dim height = size_divide(self, size_of(self, x, -2), r);
    const levin_dim width = size_divide(self, size_of(self, x, -1), r);
    return shuffle_pixels(self, SIZES(size_of(self, x, -3), height, r, width, r),
                          (const int32_t[]){0, 1, 3, 5, 2, 4});
}

static levin_node lower_channel_shuffle(lowering *self)
{
    levin_node x = input_argument(self);
    const int64_t groups = integer_argument(self, "groups", 1);
    x = emit_regroup(self, x, 1, 1, SIZES(groups, size_divide(self, size_of(self, x, 1), groups)));
    return as_result(self, emit_transpose(self, x, 1, 2));
}

static levin_node lower_broadcast(lowering *self)
{
    const int is_grid = self->rule->variant;
    const int swaps = text_argument_is(self, "indexing", "xy") && self->node->result_count > 1;
    for (uint32_t i = 0; i < self->node->result_count; i++) {
        const levin_shape shape = result_shape(self, i);
        levin_node x = tensor_item(self, "tensors", i);
        if (is_grid)
            x = emit_along(self, x, (int32_t)(swaps && i < 2 ? 1 - i : i), shape.rank);
        set_result(self, i, emit_expand(self, x, &shape));
    }
    return 0;
}

static const operator_rule RULES[] = {
    {"cat concat concatenate", lower_join, .variant = JOIN_CAT},
    {"stack", lower_join, .variant = JOIN_STACK},
    {"hstack column_stack", lower_join, .variant = JOIN_HSTACK},
    {"vstack", lower_join, .variant = JOIN_VSTACK},
    {"repeat tile", lower_repeat, .flags = RULE_BY_SHAPE},
    {"repeat_interleave", .lower = lower_repeat_interleave},
    {"broadcast_tensors", .lower = lower_broadcast},
    {"meshgrid", lower_broadcast, .variant = 1},
    {"flip", .lower = lower_flip},
    {"flipud", lower_flip_axis, .variant = 0},
    {"fliplr", lower_flip_axis, .variant = 1},
    {"rot90", .lower = lower_rot90},
    {"roll", .lower = lower_roll},
    {"tril", lower_triangle, .formula = "where($0 <= (diagonal ?? 0), self, 0)"},
    {"triu", lower_triangle, .formula = "where($0 >= (diagonal ?? 0), self, 0)"},
    {"fill_diagonal_", lower_triangle, .formula = "where($0 == 0, fill_value, self)"},
    {"diag", .lower = lower_diag},
    {"diag_embed", .lower = lower_diag_embed},
    {"pad constant_pad_nd", .lower = lower_pad},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", lower_pad, .formula = REFLECT},
    {"replication_pad1d replication_pad2d replication_pad3d", lower_pad, .formula = REPLICATE},
    {"pixel_shuffle", .lower = lower_pixel_shuffle},
    {"pixel_unshuffle", .lower = lower_pixel_unshuffle},
    {"channel_shuffle", .lower = lower_channel_shuffle},
};

OPERATOR_FAMILY(REARRANGING, "Joining, reordering and padding", RULES);
