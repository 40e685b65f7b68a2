/* Convolutions lowered to GEMMs, a cache block at a time.
 *
 * The result is cut into square tiles. For each tile and channel, the source pixels under it are
 * turned into a few terms, and so is each filter. The terms of a block form matrices V and U:
 *
 *   forward:          M[tile, output] = V[tile, input] U[input, output], and M gives the result
 *   weight gradient:  dU = V' dM, where dM comes from dy, and dU gives dweight
 *
 * With im2col a tile is a pixel, the terms are the taps, and they lengthen the sum of one product.
 * With Winograd's algorithm each term has a product of its own. The input gradient is the forward
 * direction, applied to dy with the filters flipped and transposed. */
#ifndef LEVIN_CPU_LOWERING_H
#define LEVIN_CPU_LOWERING_H

#include "plugins/accelerators/cpu/convolution_kernel.h"
#include "plugins/accelerators/cpu/kernels/gemm.h"

typedef struct window_axis {
    int64_t source, result, taps, stride, padding, dilation;
} window_axis;

/* A convolution of dense channels-last images. */
typedef struct correlation {
    int64_t samples, inputs, outputs;
    window_axis rows, columns;
} correlation;

/* A tile, by its first pixel in the result, and the channels to handle. */
typedef struct image_tile {
    const correlation *of;
    int64_t sample, row, column;
    cpu_range channels;
} image_tile;

/* Runs of floats, one for each term or tap, that start `step` apart. */
typedef struct terms {
    float *data;
    int64_t step;
} terms;

typedef struct lowering {
    int64_t tile_side;
    int64_t products;    /* 1, or the number of terms. */
    int64_t sum_product; /* The one whose dM is the sum of the tile's dy. */
    /* x -> a row of V. It may write up to a vector past each term. `zeros` has a pixel's length. */
    void (*source)(const image_tile *tile, const float *x, const float *zeros, terms to);
    /* A row of M -> y (+)= the result + bias. The bias may be NULL. */
    void (*result)(const image_tile *tile, terms from, const float *bias, float *y, int add);
    /* dy -> a row of dM, in panels that are `panel_step` apart and end in zeros. */
    void (*result_gradient)(const image_tile *tile, const float *dy, terms to, int64_t panel_step);
    /* The taps of PANEL filters -> their terms in U; and the terms in dU -> the taps' gradients. */
    void (*filter)(int64_t taps, terms from, terms to);
    void (*filter_gradient)(int64_t taps, terms from, terms to);
} lowering;

extern const lowering PER_ISA(im2col), PER_ISA(winograd);

static inline int is_within(int64_t index, int64_t size)
{
    return index >= 0 && index < size;
}

/* The offsets of the tile's first channel in a pixel of its sample. */

static inline int64_t source_offset(const image_tile *tile, int64_t row, int64_t column)
{
    const correlation *of = tile->of;
    return ((tile->sample * of->rows.source + row) * of->columns.source + column) * of->inputs +
           tile->channels.begin;
}

static inline int64_t result_offset(const image_tile *tile, int64_t row, int64_t column)
{
    const correlation *of = tile->of;
    return ((tile->sample * of->rows.result + row) * of->columns.result + column) * of->outputs +
           tile->channels.begin;
}

/* The offset of a column in a row of panels. */
static inline int64_t panel_offset(int64_t column, int64_t panel_step)
{
    return column / PANEL * panel_step + column % PANEL;
}

#endif
