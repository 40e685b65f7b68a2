/* Sampling an image or a volume at the points of a grid. A point's coordinates run from -1 to 1,
 * and name the last spatial axis first. */
#include "plugins/models/pt2/operators/operators.h"

enum { BILINEAR, NEAREST };
enum { ZEROS, BORDER, REFLECTION };

static int32_t spatial_axes(lowering *self, int32_t rank)
{
    if (rank != 4 && rank != 5)
        refuse(self, "needs two or three spatial axes.");
    return rank - 2;
}

static levin_node lower_affine_grid(lowering *self)
{
    const levin_shape shape = result_shape(self, 0);
    const int32_t spatial = spatial_axes(self, shape.rank);
    levin_node theta = input_argument(self);
    for (int32_t i = 0; i < spatial; i++)
        theta = emit_unsqueeze(self, theta, 1);
    ignore_arguments(self, "size");
    levin_node grid = emit_select(self, theta, shape.rank, spatial);
    for (int32_t i = 0; i < spatial; i++) {
        const levin_dim size = shape.sizes[spatial - i];
        const levin_node parts[] = {
            grid, emit_select(self, theta, shape.rank, i), emit_integer(self, size),
            emit_along(self, emit_arange(self, size), spatial - i, shape.rank)};
        grid = formula_node(self, "$0 + $1 * ((2 * $3 + 1 - $2) / max($2 - align_corners, 1))",
                            parts, 4);
    }
    return grid;
}

/* A coordinate in elements, brought within the axis unless the padding is zeros. */
static levin_node position_of(lowering *self, levin_node coordinate, levin_node size)
{
    const int64_t padding = integer_argument(self, "padding_mode", ZEROS);
    levin_node at = FORMULA(self, "($0 * ($1 - align_corners) + $1 - 1) / 2", coordinate, size);
    if (padding == REFLECTION)
        at = FORMULA(self,
                     "low = (align_corners - 1) / 2; span = max($1 - align_corners, 1); "
                     "low + span - abs(span - mod($0 - low, 2 * span))",
                     at, size);
    return padding == ZEROS ? at : FORMULA(self, "between($0, 0, $1 - 1)", at, size);
}

/* The weighted elements at one corner of each point's cell; bit i picks the far side of axis i. */
static levin_node sample_corner(lowering *self, levin_node x, const levin_node *positions,
                                int32_t spatial, int corner)
{
    const int is_nearest = integer_argument(self, "interpolation_mode", BILINEAR) == NEAREST;
    levin_node index = 0, weight = 0;
    for (int32_t i = 0; i < spatial; i++) {
        const levin_node size = emit_integer(self, size_of(self, x, 2 + i));
        const int is_far = corner >> i & 1;
        const levin_node at = FORMULA(self,
                                      is_nearest ? "round($0)"
                                      : is_far   ? "floor($0) + 1"
                                                 : "floor($0)",
                                      positions[i]);
        const levin_node share = FORMULA(self,
                                         is_nearest ? "1"
                                         : is_far   ? "$0 - floor($0)"
                                                    : "1 - ($0 - floor($0))",
                                         positions[i]);
        const levin_node inside = FORMULA(self, "$0 >= 0 & $0 < $1", at, size);
        const levin_node own =
            emit_cast(self, FORMULA(self, "where($0, $1, 0)", inside, at), LEVIN_I64);
        index = FORMULA(self, "($0 * $1 ?? 0) + $2", index, size, own);
        weight = FORMULA(self, "($0 ?? 1) * where($1, $2, 0)", weight, inside, share);
    }
    return FORMULA(self, "$0 * $1", EMIT(self, gather, emit_merge(self, x, 2, spatial), 2, index),
                   weight);
}

static levin_node lower_grid_sample(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t spatial = spatial_axes(self, rank_of(self, x));
    const int64_t mode = integer_argument(self, "interpolation_mode", BILINEAR);
    if (mode != BILINEAR && mode != NEAREST)
        refuse(self, "is not supported in bicubic mode.");
    const levin_node points =
        emit_unsqueeze(self, emit_merge(self, tensor_argument(self, "grid"), 1, spatial), 1);
    levin_node positions[3], sum = 0;
    for (int32_t i = 0; i < spatial; i++) {
        const levin_node size = emit_integer(self, size_of(self, x, 2 + i));
        positions[i] = position_of(self, emit_select(self, points, 3, spatial - 1 - i), size);
    }
    for (int corner = 0; corner < (mode == NEAREST ? 1 : 1 << spatial); corner++)
        sum = FORMULA(self, "($0 ?? 0) + $1", sum,
                      sample_corner(self, x, positions, spatial, corner));
    return as_result(self, sum);
}

static const operator_rule RULES[] = {
    {"affine_grid_generator", .lower = lower_affine_grid},
    {"grid_sampler", .lower = lower_grid_sample},
};

OPERATOR_FAMILY(GRIDS, "Sampling on a grid", RULES);
