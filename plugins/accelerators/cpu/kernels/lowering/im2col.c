/* im2col, for any window: a row of V is the patch under one pixel of the result, tap by tap. */
#include "plugins/accelerators/cpu/kernels/lowering/lowering.h"

INLINE void copy_run(float *to, const float *from, int64_t count)
{
    if (count < LANES) {
        vec_store(to, vec_load_n(from, count));
        return;
    }
    for (int64_t i = 0; i < count - LANES; i += LANES)
        vec_store(to + i, vec_load(from + i));
    vec_store(to + count - LANES, vec_load(from + count - LANES));
}

static void source(const image_tile *tile, const float *x, const float *zeros, terms to)
{
    const window_axis rows = tile->of->rows, columns = tile->of->columns;
    const int64_t count = tile->channels.end - tile->channels.begin;
    const int64_t top = tile->row * rows.stride - rows.padding;
    const int64_t left = tile->column * columns.stride - columns.padding;
    /* Copying a filter's row as one run matters for images of a few channels. */
    const int is_run = count == tile->of->inputs && columns.dilation == 1 && left >= 0 &&
                       left + columns.taps <= columns.source;
    const int64_t corner = source_offset(tile, top, left), pixel = tile->of->inputs;
    for (int64_t i = 0; i < rows.taps; i++, to.data += columns.taps * count) {
        const int64_t row = top + i * rows.dilation;
        const int64_t first = corner + i * rows.dilation * columns.source * pixel;
        if (is_run && is_within(row, rows.source)) {
            copy_run(to.data, x + first, columns.taps * count);
            continue;
        }
        for (int64_t j = 0; j < columns.taps; j++) {
            const int64_t column = left + j * columns.dilation;
            const int inside = is_within(row, rows.source) && is_within(column, columns.source);
            copy_run(to.data + j * count, inside ? x + first + j * columns.dilation * pixel : zeros,
                     count);
        }
    }
}

static void result(const image_tile *tile, terms from, const float *bias, float *y, int add)
{
    const int64_t count = tile->channels.end - tile->channels.begin;
    y += result_offset(tile, tile->row, tile->column);
    for (int64_t k = 0; k < count; k += LANES) {
        const vec sum = vec_load(from.data + k);
        vec_update(y + k, bias ? sum + vec_load_n(bias + k, count - k) : sum, count - k, add);
    }
}

static void result_gradient(const image_tile *tile, const float *dy, terms to, int64_t panel_step)
{
    const int64_t count = tile->channels.end - tile->channels.begin;
    dy += result_offset(tile, tile->row, tile->column);
    for (int64_t k = 0; k < round_up(count, PANEL); k += LANES)
        vec_store(to.data + panel_offset(k, panel_step),
                  k < count ? vec_load_n(dy + k, count - k) : (vec){0});
}

static void copy_taps(int64_t taps, terms from, terms to)
{
    for (int64_t tap = 0; tap < taps; tap++)
        copy_run(to.data + tap * to.step, from.data + tap * from.step, PANEL);
}

const lowering PER_ISA(im2col) = {.tile_side = 1,
                                  .products = 1,
                                  .source = source,
                                  .result = result,
                                  .result_gradient = result_gradient,
                                  .filter = copy_taps,
                                  .filter_gradient = copy_taps};
