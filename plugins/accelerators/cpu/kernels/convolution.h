/* A convolution fused with the max pool after it, and any ReLU between. The large image between
 * the two never exists, and backward visits only the pixels that won their window. */
#ifndef LEVIN_CPU_CONVOLUTION_H
#define LEVIN_CPU_CONVOLUTION_H

#include "plugins/accelerators/cpu/kernels/kernels.h"

#define convolution_backward IN_SET(convolution_backward)
#define convolution_backward_scratch IN_SET(convolution_backward_scratch)

enum { IMAGE, FILTERS, BIAS };
enum { LARGEST_POOL = 4 };

/* Forward saves a byte for each output: the winner's place in its window, row by row; or this,
 * if the ReLU stopped it. */
enum { NO_WINNER = 255 };

typedef struct geometry {
    int64_t channels, height, width; /* Of the input. */
    int64_t filters, filter_height, filter_width;
    int64_t stride, padding, pool;
    int64_t windows, windows_across; /* The output's pixels. */
    int64_t places;                  /* In a window. */
    int64_t span;                    /* Floats under one row of a filter; they are adjacent. */
    int64_t pitch;                   /* Floats in a row of the padded image. */
    int64_t padded; /* Floats in that image, with room to read a vector too many. */
    int64_t place_offsets[LARGEST_POOL * LARGEST_POOL];
} geometry;

static inline geometry geometry_of(const levin_op *op)
{
    const int64_t *image = op->inputs[IMAGE].shape, *filters = op->inputs[FILTERS].shape;
    geometry g = {image[1],   image[2],    image[3],    filters[0], filters[2],
                  filters[3], op->ints[0], op->ints[1], op->ints[2]};
    g.windows_across = op->output.shape[3];
    g.windows = op->output.shape[2] * g.windows_across;
    g.places = g.pool * g.pool;
    g.span = g.filter_width * g.channels;
    g.pitch = (g.width + 2 * g.padding) * g.channels;
    g.padded = round_up((g.height + 2 * g.padding) * g.pitch + LANES, LINE_FLOATS);
    for (int64_t place = 0; place < g.places; place++)
        g.place_offsets[place] =
            g.stride * (place / g.pool * g.pitch + place % g.pool * g.channels);
    return g;
}

/* Where the patch under a window's first place begins in the padded image. */
static inline int64_t window_offset(const geometry *g, int64_t window)
{
    const int64_t row = window / g->windows_across, column = window % g->windows_across;
    return g->stride * g->pool * (row * g->pitch + column * g->channels);
}

/* Where one of the image's own rows begins in the padded image. */
static inline int64_t row_offset(const geometry *g, int64_t row)
{
    return (row + g->padding) * g->pitch + g->padding * g->channels;
}

/* Leaves the border as it is, which the caller has cleared. */
static inline void image_pad(const geometry *g, const levin_op *op, int64_t sample, float *padded)
{
    const int64_t length = g->width * g->channels;
    const float *image = (const float *)op->inputs[IMAGE].data + sample * g->height * length;
    for (int64_t row = 0; row < g->height; row++)
        floats_put(padded + row_offset(g, row), image + row * length, length, 0);
}

static inline int convolution_parts(const cpu_team *team, const levin_op *op, const geometry *g)
{
    const int64_t cycles =
        levin_tensor_count(&op->output) * (8 + g->filter_height * g->span / LANES);
    return (int)max_i64(1, min_i64(team_parts(team, cycles), op->output.shape[0]));
}

cpu_scratch convolution_backward_scratch(const levin_op *op);
void convolution_backward(const cpu_team *team, const levin_op *op);

#endif
