/* Interpolation and adaptive pooling, one axis at a time. Each output element is a weighted sum of
 * a few input elements, its taps, whose positions and weights are constants. Coordinates are
 * computed in single precision, as in PyTorch, so that they round to the same neighbours. */
#include "plugins/models/pt2/operators/operators.h"
#include "sdk/support/integers.h"

#include <math.h>

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, LINEAR_ANTIALIASED, CUBIC_ANTIALIASED };
enum { MAX_TAPS = 1 << 22 };

/* Tap k of output i is at k * outputs + i. */
typedef struct taps {
    int64_t inputs, outputs, width;
    int64_t *positions;
    float *weights;
} taps;

static taps taps_new(lowering *self, int64_t inputs, int64_t outputs, double width)
{
    if (!(outputs >= 1 && width >= 1 && width * (double)outputs <= MAX_TAPS))
        refuse(self, "needs a fixed output size, and at most %d taps along an axis.", MAX_TAPS);
    taps table = {inputs, outputs, (int64_t)width, NULL, NULL};
    table.positions = allocate(self, (size_t)(table.width * outputs), sizeof *table.positions);
    table.weights = allocate(self, (size_t)(table.width * outputs), sizeof *table.weights);
    return table;
}

/* A position beyond an edge takes the edge's element. */
static void set_tap(taps *table, int64_t output, int64_t tap, double position, double weight)
{
    table->positions[tap * table->outputs + output] =
        (int64_t)fmax(0, fmin(position, (double)table->inputs - 1));
    table->weights[tap * table->outputs + output] = (float)weight;
}

static levin_node apply_taps(lowering *self, levin_node x, int32_t axis, const taps *table,
                             int32_t reduction)
{
    const int64_t count = table->width * table->outputs;
    x = emit_take(self, x, axis, emit_vector(self, LEVIN_I64, count, table->positions));
    if (table->width == 1)
        return x;
    if (reduction == LEVIN_REDUCE_SUM) {
        const levin_node weights = emit_vector(self, LEVIN_F32, count, table->weights);
        x = FORMULA(self, "$0 * $1", x, emit_along(self, weights, axis, rank_of(self, x)));
    }
    x = emit_regroup(self, x, axis, 1, SIZES(table->width, table->outputs));
    return emit_reduce(self, reduction, x, 1U << axis);
}

levin_node emit_adaptive(lowering *self, levin_node x, int32_t axis, int64_t size,
                         int32_t reduction)
{
    const int64_t inputs = fixed_size_of(self, x, axis);
    taps table = taps_new(self, inputs, size, ceil((double)inputs / (double)size) + 1);
    for (int64_t i = 0; i < size; i++) {
        const int64_t first = i * inputs / size;
        const int64_t count = ((i + 1) * inputs + size - 1) / size - first;
        for (int64_t k = 0; k < table.width; k++)
            set_tap(&table, i, k, (double)(first + min_i64(k, count - 1)),
                    k < count ? 1 / (double)count : 0);
    }
    return apply_taps(self, x, axis, &table,
                      reduction == REDUCE_MEAN ? LEVIN_REDUCE_SUM : reduction);
}

/* The weight of an input at that distance: a triangle, or Keys' cubic with the parameter a. */
static double filter(int32_t mode, double distance)
{
    const double d = fabs(distance), a = mode == CUBIC ? -0.75 : -0.5;
    if (mode == LINEAR || mode == LINEAR_ANTIALIASED)
        return fmax(0, 1 - d);
    return d < 1   ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? (((d - 5) * d + 8) * d - 4) * a
                   : 0;
}

static void set_interpolating_taps(taps *table, int32_t mode, float scale, int aligns_corners)
{
    for (int64_t i = 0; i < table->outputs; i++) {
        float source = aligns_corners ? scale * (float)i : scale * ((float)i + 0.5F) - 0.5F;
        source = mode == LINEAR ? fmaxf(source, 0) : source;
        const double first = floorf(source) - (mode == CUBIC ? 1.0 : 0.0);
        for (int64_t k = 0; k < table->width; k++)
            set_tap(table, i, k, first + (double)k, filter(mode, first + (double)k - source));
    }
}

/* The filter widens with the scale, and its weights within the input sum to 1. */
static void set_antialiased_taps(taps *table, int32_t mode, float scale, double support)
{
    for (int64_t i = 0; i < table->outputs; i++) {
        const double centre = scale * ((double)i + 0.5);
        const double first = fmax(0, floor(centre - support + 0.5));
        const double end = fmin((double)table->inputs, floor(centre + support + 0.5));
        double total = 0;
        for (int64_t k = 0; k < table->width; k++) {
            const double at = first + (double)k;
            const double weight =
                at < end ? filter(mode, (at + 0.5 - centre) / fmaxf(scale, 1)) : 0;
            set_tap(table, i, k, at, weight);
            total += weight;
        }
        for (int64_t k = 0; k < table->width && total != 0; k++)
            table->weights[k * table->outputs + i] /= (float)total;
    }
}

static levin_node nearest(lowering *self, levin_node x, int32_t axis, int64_t outputs, float scale)
{
    const int64_t inputs = fixed_size_of(self, x, axis);
    const float offset = self->rule->variant == NEAREST_EXACT ? 0.5F : 0;
    taps table = taps_new(self, inputs, outputs, 1);
    int repeats_evenly = outputs % inputs == 0;
    for (int64_t i = 0; i < outputs; i++) {
        set_tap(&table, i, 0, floorf(((float)i + offset) * scale), 1);
        repeats_evenly = repeats_evenly && table.positions[i] == i / (outputs / inputs);
    }
    return repeats_evenly ? emit_repeat(self, x, axis, outputs / inputs, 0)
                          : apply_taps(self, x, axis, &table, LEVIN_REDUCE_SUM);
}

/* `factor` is the user's scale factor, or 0. */
static levin_node resample(lowering *self, levin_node x, int32_t axis, int64_t outputs,
                           double factor)
{
    const int32_t mode = self->rule->variant;
    const int aligns_corners = integer_argument(self, "align_corners", 0) != 0;
    if (size_of(self, x, axis) == outputs)
        return x;
    const int64_t inputs = fixed_size_of(self, x, axis);
    const float scale = aligns_corners ? (float)(inputs - 1) / fmaxf((float)outputs - 1, 1)
                        : factor > 0   ? (float)(1 / factor)
                                       : (float)inputs / (float)outputs;
    if (mode == NEAREST || mode == NEAREST_EXACT)
        return nearest(self, x, axis, outputs, scale);

    const double radius = mode == LINEAR || mode == LINEAR_ANTIALIASED ? 1 : 2;
    const double support = radius * fmaxf(scale, 1);
    taps table =
        taps_new(self, inputs, outputs, mode <= CUBIC ? 2 * radius : 2 * ceil(support) + 1);
    if (mode <= CUBIC)
        set_interpolating_taps(&table, mode, scale, aligns_corners);
    else
        set_antialiased_taps(&table, mode, scale, support);
    return apply_taps(self, x, axis, &table, LEVIN_REDUCE_SUM);
}

static levin_node lower_upsample(lowering *self)
{
    const levin_shape result = result_shape(self, 0);
    const int has_factors = list_length(self, "scale_factors") > 0;
    levin_node x = input_argument(self);
    ignore_arguments(self, "output_size");
    for (int32_t axis = result.rank - 1; axis >= 2; axis--)
        x = resample(self, x, axis, result.sizes[axis],
                     has_factors ? real_item(self, "scale_factors", (uint32_t)axis - 2) : 0);
    return x;
}

static const operator_rule RULES[] = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", lower_upsample,
     .variant = NEAREST},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
     lower_upsample, .variant = NEAREST_EXACT},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", lower_upsample,
     .variant = LINEAR},
    {"upsample_bicubic2d", lower_upsample, .variant = CUBIC},
    {"_upsample_bilinear2d_aa", lower_upsample, .variant = LINEAR_ANTIALIASED},
    {"_upsample_bicubic2d_aa", lower_upsample, .variant = CUBIC_ANTIALIASED},
};

OPERATOR_FAMILY(RESAMPLING, "Interpolation", RULES);
