/* A convolution fused with an optional ReLU and a max pool. The unpooled image is never stored,
 * and backward visits only the pixel that was each window's maximum. */
#ifndef LEVIN_CPU_CONVOLUTION_H
#define LEVIN_CPU_CONVOLUTION_H

#include "plugins/accelerators/cpu/kernels/kernels.h"

#define convolution_backward PER_ISA(convolution_backward)
#define convolution_backward_scratch PER_ISA(convolution_backward_scratch)

enum { IMAGE, FILTERS, BIAS };
enum { MAX_POOL_SIZE = 4 };

/* Forward saves a byte for each output: the row-major position of the maximum in its window, or
 * NO_ARGMAX if the ReLU zeroed it. */
enum { NO_ARGMAX = 255 };

typedef struct geometry {
    int64_t channels, height, width; /* Of the input. */
    int64_t filters, filter_height, filter_width;
    int64_t stride, padding, pool;
    int64_t windows, windows_across; /* The output's pixels. */
    int64_t pool_area;               /* Pixels in a window. */
    int64_t span;                    /* Floats under one row of a filter; they are adjacent. */
    int64_t pitch;                   /* Floats in a row of the padded image. */
    int64_t padded;                  /* Floats in the padded image, plus one vector of slack. */
    int64_t pool_offsets[MAX_POOL_SIZE * MAX_POOL_SIZE];
} geometry;

static inline geometry geometry_of(const levin_op *op)
{
    const int64_t *image = op->inputs[IMAGE].shape, *filters = op->inputs[FILTERS].shape;
    geometry g = {image[1],   image[2],    image[3],    filters[0], filters[2],
                  filters[3], op->ints[0], op->ints[1], op->ints[2]};
    g.windows_across = op->output.shape[3];
    g.windows = op->output.shape[2] * g.windows_across;
    g.pool_area = g.pool * g.pool;
    g.span = g.filter_width * g.channels;
    g.pitch = (g.width + 2 * g.padding) * g.channels;
    g.padded = round_up((g.height + 2 * g.padding) * g.pitch + LANES, LINE_FLOATS);
    for (int64_t place = 0; place < g.pool_area; place++)
        g.pool_offsets[place] = g.stride * (place / g.pool * g.pitch + place % g.pool * g.channels);
    return g;
}

/* The offset in the padded image of the patch for a window's first pixel. */
static inline int64_t window_offset(const geometry *g, int64_t window)
{
    const int64_t row = window / g->windows_across, column = window % g->windows_across;
    return g->stride * g->pool * (row * g->pitch + column * g->channels);
}

/* The offset in the padded image of an input row. */
static inline int64_t row_offset(const geometry *g, int64_t row)
{
    return (row + g->padding) * g->pitch + g->padding * g->channels;
}

/* Copies one sample into `padded`, whose border the caller has zeroed. */
static inline void image_pad(const geometry *g, const levin_op *op, int64_t sample, float *padded)
{
    const int64_t length = g->width * g->channels;
    const float *image = (const float *)op->inputs[IMAGE].data + sample * g->height * length;
    for (int64_t row = 0; row < g->height; row++)
        floats_store(padded + row_offset(g, row), image + row * length, length, 0);
}

static inline int convolution_tasks(const thread_pool *threads, const levin_op *op,
                                    const geometry *g)
{
    const int64_t cycles =
        levin_tensor_count(&op->output) * (8 + g->filter_height * g->span / LANES);
    return (int)max_i64(1, min_i64(task_count(threads, cycles), op->output.shape[0]));
}

cpu_scratch convolution_backward_scratch(const levin_op *op);
void convolution_backward(const thread_pool *threads, const levin_op *op);

#endif
