#include "plugins/accelerators/cpu/kernels/matrix.h"

static void pack_rows(float *panels, matrix b, int64_t depth, int64_t columns)
{
    /* A few rows at a time: each is read from end to end, and each panel written in runs. */
    enum { ROWS = 8 };
    for (int64_t top = 0; top < depth; top += ROWS) {
        const int64_t bottom = smaller(top + ROWS, depth);
        for (int64_t j = 0; j < columns; j += PANEL) {
            const int64_t left = columns - j;
            for (int64_t k = top; k < bottom; k++) {
                const float *from = b.data + k * b.down + j;
                float *to = panels + j * depth + k * PANEL;
                __builtin_prefetch(from + ROWS * b.down, 0, 2);
                vec_store(to, vec_read(from, left));
                vec_store(to + LANES, left > LANES ? vec_read(from + LANES, left - LANES) : (vec){0});
            }
        }
    }
}

static void pack_columns(float *panels, matrix b, int64_t depth, int64_t columns)
{
    for (int64_t j = 0; j < round_up(columns, PANEL); j += 8) {
        float *to = panels + j / PANEL * PANEL * depth + j % PANEL;
        int64_t k = 0;
        for (; j + 8 <= columns && k + 8 <= depth; k += 8) {
            const float *from = b.data + j * b.across + k;
            UNROLL
            for (int i = 0; i < 4; i++)
                __builtin_prefetch(from + (8 + i + (k & 8) / 2) * b.across, 0, 2);
            transpose_block(to + k * PANEL, PANEL, from, b.across);
        }
        for (; k < depth; k++)
            for (int64_t i = 0; i < 8; i++)
                to[k * PANEL + i] = j + i < columns ? b.data[(j + i) * b.across + k] : 0;
    }
}

void matrix_pack(float *panels, matrix b, int64_t depth, int64_t columns)
{
    (b.across == 1 ? pack_rows : pack_columns)(panels, b, depth, columns);
}

INLINE void tile_of(const int rows, const int vectors, const matrix *a, const float *panel,
                    int64_t depth, float *c, int64_t c_stride, int64_t columns, int add)
{
    vec sums[TILE_ROWS][2] = {0};
    const float *column = a->data;
    const int64_t down = a->down, across = a->across;
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++, column += across, panel += PANEL)
    {
        const vec b[2] = {vec_load(panel), vec_load(panel + LANES)};
        UNROLL
        for (int i = 0; i < rows; i++) {
            const vec factor = vec_all(column[i * down]);
            UNROLL
            for (int j = 0; j < vectors; j++)
                sums[i][j] = vec_fma(factor, b[j], sums[i][j]);
        }
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < vectors; j++)
            if (j * LANES < columns)
                vec_put(c + i * c_stride + j * LANES, sums[i][j], columns - j * LANES, add);
    }
}

/* Apart from the whole tile, so that its many variants cost that one no registers. */
__attribute__((noinline)) static void partial_tile(const matrix *a, const float *panel,
                                                   int64_t depth, float *c, int64_t c_stride,
                                                   int64_t rows, int64_t columns, int add)
{
    for (matrix rest = *a; rows > 0;) {
        const int64_t taken = rows >= TILE_ROWS ? TILE_ROWS : rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
        if (taken == TILE_ROWS && columns <= LANES)
            tile_of(TILE_ROWS, 1, &rest, panel, depth, c, c_stride, columns, add);
        else if (taken == TILE_ROWS)
            tile_of(TILE_ROWS, 2, &rest, panel, depth, c, c_stride, columns, add);
        else if (taken == 4)
            tile_of(4, 2, &rest, panel, depth, c, c_stride, columns, add);
        else if (taken == 2)
            tile_of(2, 2, &rest, panel, depth, c, c_stride, columns, add);
        else
            tile_of(1, 2, &rest, panel, depth, c, c_stride, columns, add);
        rows -= taken;
        c += taken * c_stride;
        rest = matrix_from(rest, taken, 0);
    }
}

void matrix_tile(const matrix *a, const float *panel, int64_t depth, float *c, int64_t c_stride,
                 int64_t rows, int64_t columns, int add)
{
    if (rows >= TILE_ROWS && columns >= PANEL)
        tile_of(TILE_ROWS, 2, a, panel, depth, c, c_stride, PANEL, add);
    else
        partial_tile(a, panel, depth, c, c_stride, smaller(rows, TILE_ROWS), columns, add);
}

/* A transposed left factor would take a cache line for each step of a tile, all in a few sets. */
static void gather_rows(float *to, matrix a, int64_t rows, int64_t depth)
{
    for (int64_t k = 0; k < depth; k++) {
        const float *from = a.data + k * a.across;
        for (int64_t i = 0; i < rows; i += LINE_FLOATS)
            __builtin_prefetch(from + 16 * a.across + i, 0, 3);
        floats_put(to + k * BLOCK_ROWS, from, rows, 0);
    }
}

/* What one set of panels covers. */
typedef struct block {
    cpu_range columns, depths;
    const float *panels;
} block;

static void multiply_strip(const matrix_product *product, const block *part, matrix a,
                           cpu_range rows)
{
    const int64_t depth = part->depths.end - part->depths.begin, stride = product->columns;
    const int64_t count = rows.end - rows.begin, columns = part->columns.end - part->columns.begin;
    float *c = product->c + rows.begin * stride + part->columns.begin;
    for (int64_t j = 0; j < columns; j += PANEL) {
        /* This tile's part of the result, and a little of the next strip's left factor. */
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            UNROLL
            for (int line = 0; line < PANEL; line += LINE_FLOATS) {
                __builtin_prefetch(c + i * stride + j + line, 1, 3);
                __builtin_prefetch(a.data + (TILE_ROWS + i) * a.down + j + line, 0, 2);
            }
        }
        matrix_tile(&a, part->panels + j * depth, depth, c + j, stride, count, columns - j,
                    product->add || part->depths.begin);
    }
    if (product->finish && part->depths.end == product->depth)
        product->finish(product->context, rows, part->columns);
}

static void multiply_block(const matrix_product *product, const block *part, cpu_range rows,
                           float *gathered)
{
    for (int64_t top = rows.begin; top < rows.end; top += BLOCK_ROWS) {
        const int64_t bottom = smaller(top + BLOCK_ROWS, rows.end);
        matrix a = matrix_from(product->a, top, part->depths.begin);
        if (a.across != 1) {
            gather_rows(gathered, a, bottom - top, part->depths.end - part->depths.begin);
            a = (matrix){gathered, 1, BLOCK_ROWS};
        }
        for (int64_t i = top; i < bottom; i += TILE_ROWS)
            multiply_strip(product, part, matrix_from(a, i - top, 0),
                           (cpu_range){i, smaller(i + TILE_ROWS, bottom)});
    }
}

/* Equal steps of at most `most`, so that no block is a sliver. */
static int64_t even_step(int64_t count, int64_t most, int64_t unit)
{
    return round_up(divide_up(count, divide_up(count, most)), unit);
}

/* Threads form a grid over the result, and never wait for each other. This chooses its height, so
 * that they copy and read the least. */
static int grid_height(const matrix_product *product, int parts)
{
    int best = 1;
    int64_t least = INT64_MAX;
    for (int height = 1; height <= parts; height++) {
        if (parts % height)
            continue;
        const int64_t rows = round_up(divide_up(product->rows, height), TILE_ROWS);
        const int64_t columns = round_up(divide_up(product->columns, parts / height), PANEL);
        /* In multiplications: packing an element costs about eight, fetching one about two. */
        const int64_t cost = (rows + 8) * columns + 2 * rows * divide_up(columns, BLOCK_COLUMNS);
        if (cost < least) {
            least = cost;
            best = height;
        }
    }
    return best;
}

static void multiply_part(const void *context, cpu_part part)
{
    const matrix_product *product = context;
    const int height = grid_height(product, part.count), width = part.count / height;
    const cpu_range rows =
        part_range((cpu_part){part.index / width, height}, product->rows, TILE_ROWS);
    const cpu_range columns =
        part_range((cpu_part){part.index % width, width}, product->columns, PANEL);
    if (rows.begin == rows.end || columns.begin == columns.end)
        return;
    float *panels = part.scratch, *gathered = panels + BLOCK_DEPTH * BLOCK_COLUMNS;
    const int64_t deep = even_step(product->depth, BLOCK_DEPTH, LINE_FLOATS);
    const int64_t wide = even_step(columns.end - columns.begin, BLOCK_COLUMNS, PANEL);
    for (int64_t j = columns.begin; j < columns.end; j += wide) {
        for (int64_t k = 0; k < product->depth; k += deep) {
            const block each = {{j, smaller(j + wide, columns.end)},
                                {k, smaller(k + deep, product->depth)},
                                panels};
            matrix_pack(panels, matrix_from(product->b, k, j), each.depths.end - k,
                        each.columns.end - j);
            multiply_block(product, &each, rows, gathered);
        }
    }
}

void matrix_multiply(const cpu_team *team, const matrix_product *product)
{
    const int64_t count = product->rows * product->columns;
    if (product->depth > 0)
        team_run(team, team_parts(team, count * product->depth / PANEL), multiply_part, product);
    else if (!product->add)
        floats_clear(product->c, count);
}
