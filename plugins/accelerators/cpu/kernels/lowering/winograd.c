/* Winograd's F(2x2, 3x3) (Lavin and Gray, 2016): 16 multiplications for a tile of 2 by 2 pixels, in
 * place of 36. Along each axis, with pixels d, taps g and results y:
 *
 *   v = (d0 - d2, d1 + d2, d2 - d1, d1 - d3)
 *   u = (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
 *   y = (m0 + m1 + m2, m1 - m2 - m3), where m = u v
 *
 * The gradients take the transposes of these maps. All factors are powers of two, and a result
 * draws only on the pixels under its own window, so it is as accurate as the direct sum. Larger
 * tiles have neither property. */
#include "plugins/accelerators/cpu/kernels/lowering/lowering.h"

typedef struct vec4 {
    vec at[4];
} vec4;

INLINE vec4 source_map(vec d0, vec d1, vec d2, vec d3)
{
    return (vec4){{d0 - d2, d1 + d2, d2 - d1, d1 - d3}};
}

INLINE vec4 filter_map(vec g0, vec g1, vec g2)
{
    return (vec4){{g0, (g0 + g2 + g1) * 0.5F, (g0 + g2 - g1) * 0.5F, g2}};
}

INLINE vec4 filter_map_transposed(vec4 u)
{
    const vec mean = (u.at[1] + u.at[2]) * 0.5F;
    return (vec4){{u.at[0] + mean, (u.at[1] - u.at[2]) * 0.5F, mean + u.at[3]}};
}

INLINE vec4 result_map(vec4 m)
{
    return (vec4){{m.at[0] + m.at[1] + m.at[2], m.at[1] - m.at[2] - m.at[3]}};
}

INLINE vec4 result_map_transposed(vec y0, vec y1)
{
    return (vec4){{y0, y0 + y1, y0 - y1, -y1}};
}

/* Row i of the 4 by 4 terms. */

INLINE vec4 row_load(terms from, int i, int64_t offset)
{
    const float *row = from.data + 4 * i * from.step + offset;
    return (vec4){{vec_load(row), vec_load(row + from.step), vec_load(row + 2 * from.step),
                   vec_load(row + 3 * from.step)}};
}

INLINE void row_store(terms to, int i, int64_t offset, vec4 row)
{
    UNROLL
    for (int j = 0; j < 4; j++)
        vec_store(to.data + (4 * i + j) * to.step + offset, row.at[j]);
}

/* Column j of four rows. */
INLINE vec4 column_of(const vec4 rows[4], int j)
{
    return (vec4){{rows[0].at[j], rows[1].at[j], rows[2].at[j], rows[3].at[j]}};
}

INLINE vec4 source_row(const float *const pixels[4], int64_t c, int64_t left)
{
    return source_map(vec_load_n(pixels[0] + c, left), vec_load_n(pixels[1] + c, left),
                      vec_load_n(pixels[2] + c, left), vec_load_n(pixels[3] + c, left));
}

/* The map down the columns is spelled out a row at a time, so that 16 registers are enough. */
INLINE void source_vector(const float *const pixels[16], int64_t c, int64_t left, terms to)
{
    const vec4 d1 = source_row(pixels + 4, c, left), d2 = source_row(pixels + 8, c, left);
    UNROLL
    for (int i = 0; i < 4; i++) {
        vec4 row = i % 3 ? d1 : source_row(pixels + 4 * i, c, left);
        UNROLL
        for (int j = 0; j < 4; j++)
            row.at[j] = source_map(row.at[j], d1.at[j], d2.at[j], row.at[j]).at[i];
        row_store(to, i, c, row);
    }
}

static void source(const image_tile *tile, const float *x, const float *zeros, terms to)
{
    const window_axis rows = tile->of->rows, columns = tile->of->columns;
    const int64_t count = tile->channels.end - tile->channels.begin;
    const float *pixels[16];
    UNROLL
    for (int i = 0; i < 16; i++) {
        const int64_t row = tile->row - rows.padding + i / 4;
        const int64_t column = tile->column - columns.padding + i % 4;
        const int inside = is_within(row, rows.source) && is_within(column, columns.source);
        pixels[i] = inside ? x + source_offset(tile, row, column) : zeros;
    }
    int64_t c = 0;
    for (; c + LANES <= count; c += LANES)
        source_vector(pixels, c, LANES, to);
    if (c < count)
        source_vector(pixels, c, count - c, to);
}

/* The offsets of the tile's pixels, or -1 for those past the result's edge. */
INLINE void result_offsets(const image_tile *tile, int64_t offsets[4])
{
    UNROLL
    for (int i = 0; i < 4; i++) {
        const int64_t row = tile->row + i / 2, column = tile->column + i % 2;
        const int inside = row < tile->of->rows.result && column < tile->of->columns.result;
        offsets[i] = inside ? result_offset(tile, row, column) : -1;
    }
}

static void result(const image_tile *tile, terms from, const float *bias, float *y, int add)
{
    const int64_t count = tile->channels.end - tile->channels.begin;
    int64_t offsets[4];
    result_offsets(tile, offsets);
    for (int64_t k = 0; k < count; k += LANES) {
        const vec shift = bias ? vec_load_n(bias + k, count - k) : (vec){0};
        vec4 rows[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            rows[i] = result_map(row_load(from, i, k));
        UNROLL
        for (int i = 0; i < 4; i++)
            if (offsets[i] >= 0)
                vec_update(y + offsets[i] + k, result_map(column_of(rows, i % 2)).at[i / 2] + shift,
                           count - k, add);
    }
}

static void result_gradient(const image_tile *tile, const float *dy, terms to, int64_t panel_step)
{
    const int64_t count = tile->channels.end - tile->channels.begin;
    int64_t offsets[4];
    result_offsets(tile, offsets);
    for (int64_t k = 0; k < round_up(count, PANEL); k += LANES) {
        vec y[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            y[i] = offsets[i] >= 0 && k < count ? vec_load_n(dy + offsets[i] + k, count - k)
                                                : (vec){0};
        const vec4 left = result_map_transposed(y[0], y[2]),
                   right = result_map_transposed(y[1], y[3]);
        UNROLL
        for (int i = 0; i < 4; i++)
            row_store(to, i, panel_offset(k, panel_step),
                      result_map_transposed(left.at[i], right.at[i]));
    }
}

static void filter(int64_t taps, terms from, terms to)
{
    (void)taps;
    for (int64_t k = 0; k < PANEL; k += LANES) {
        vec4 columns[3];
        UNROLL
        for (int j = 0; j < 3; j++) {
            const float *top = from.data + j * from.step + k;
            columns[j] = filter_map(vec_load(top), vec_load(top + 3 * from.step),
                                    vec_load(top + 6 * from.step));
        }
        UNROLL
        for (int i = 0; i < 4; i++)
            row_store(to, i, k, filter_map(columns[0].at[i], columns[1].at[i], columns[2].at[i]));
    }
}

static void filter_gradient(int64_t taps, terms from, terms to)
{
    (void)taps;
    for (int64_t k = 0; k < PANEL; k += LANES) {
        vec4 rows[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            rows[i] = filter_map_transposed(row_load(from, i, k));
        UNROLL
        for (int tap = 0; tap < 9; tap++)
            vec_store(to.data + tap * to.step + k,
                      filter_map_transposed(column_of(rows, tap % 3)).at[tap / 3]);
    }
}

const lowering PER_ISA(winograd) = {.tile_side = 2,
                                    .products = 16,
                                    .sum_product = 5,
                                    .source = source,
                                    .result = result,
                                    .result_gradient = result_gradient,
                                    .filter = filter,
                                    .filter_gradient = filter_gradient};
