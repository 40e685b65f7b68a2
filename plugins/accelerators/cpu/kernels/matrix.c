#include "plugins/accelerators/cpu/kernels/matrix.h"

static void pack_rows(float *panels, matrix b, int64_t depth, int64_t columns)
{
    /* A few rows at a time: each is read from end to end, and each panel written in runs. */
    enum { ROWS = 8 };
    for (int64_t top = 0; top < depth; top += ROWS) {
        const int64_t bottom = min_i64(top + ROWS, depth);
        for (int64_t j = 0; j < columns; j += PANEL) {
            const int64_t left = columns - j;
            for (int64_t k = top; k < bottom; k++) {
                const float *from = b.data + k * b.down + j;
                float *to = panels + j * depth + k * PANEL;
                __builtin_prefetch(from + ROWS * b.down, 0, 2);
                vec_store(to, vec_read(from, left));
                vec_store(to + LANES,
                          left > LANES ? vec_read(from + LANES, left - LANES) : (vec){0});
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
        partial_tile(a, panel, depth, c, c_stride, min_i64(rows, TILE_ROWS), columns, add);
}

/* Memory that will be read next, as runs of floats. Asking for a little of it before each tile
 * hides its latency behind the arithmetic. */
typedef struct lookahead {
    const float *run;
    int64_t runs, length, stride, done;
} lookahead;

INLINE void look_ahead(lookahead *next, int64_t lines)
{
    for (; lines > 0 && next->runs > 0; lines--) {
        __builtin_prefetch(next->run + next->done, 0, 2);
        next->done += LINE_FLOATS;
        if (next->done >= next->length)
            *next =
                (lookahead){next->run + next->stride, next->runs - 1, next->length, next->stride};
    }
}

/* What one set of panels covers. */
typedef struct block {
    const matrix_product *product;
    cpu_range rows, columns;
    int64_t first, depth; /* Along the axis that is summed. */
    const float *panels;
} block;

static void multiply_strip(const block *self, matrix a, int64_t top, lookahead next)
{
    const matrix_product *product = self->product;
    const int64_t stride = product->columns, columns = self->columns.end - self->columns.begin;
    const int64_t rows = min_i64(TILE_ROWS, self->rows.end - top);
    const int64_t lines =
        divide_up(next.runs * divide_up(next.length, LINE_FLOATS), divide_up(columns, PANEL));
    float *c = product->c + top * stride + self->columns.begin;
    for (int64_t j = 0; j < columns; j += PANEL) {
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            UNROLL
            for (int line = 0; line < PANEL; line += LINE_FLOATS)
                __builtin_prefetch(c + i * stride + j + line, 1);
        }
        look_ahead(&next, lines);
        matrix_tile(&a, self->panels + j * self->depth, self->depth, c + j, stride, rows,
                    columns - j, product->add || self->first);
    }
    if (product->finish && self->first + self->depth == product->depth)
        product->finish(product->context, (cpu_range){top, top + rows}, self->columns);
}

static void multiply_rows(const block *self)
{
    for (int64_t top = self->rows.begin; top < self->rows.end; top += TILE_ROWS) {
        const matrix a = matrix_from(self->product->a, top, self->first);
        const int64_t left = self->rows.end - top;
        const lookahead next = {a.data + TILE_ROWS * a.down, min_i64(TILE_ROWS, left - TILE_ROWS),
                                self->depth, a.down};
        multiply_strip(self, a, top, next);
    }
}

/* Copies some columns of a transposed left factor into strips, each of them column-major. */
static void gather(float *strips, matrix a, int64_t rows, cpu_range columns)
{
    for (int64_t k = columns.begin; k < columns.end; k++) {
        const float *from = a.data + k * a.across;
        float *to = strips + k * TILE_ROWS;
        int64_t i = 0;
        for (; i + TILE_ROWS <= rows; i += TILE_ROWS, to += STRIP_FLOATS)
            memcpy(to, from + i, sizeof(float[TILE_ROWS]));
        for (; i < rows; i++)
            *to++ = from[i];
    }
}

/* Read in place, a transposed left factor would cost a cache line for each step of a tile. So its
 * rows are gathered, a bundle of strips at a time, and a piece of the next bundle after each strip.
 */
static void multiply_transposed_rows(const block *self, float *strips)
{
    enum { STRIPS = BLOCK_ROWS / TILE_ROWS };
    float *coming = strips + STRIPS * STRIP_FLOATS;
    const matrix a = matrix_from(self->product->a, 0, self->first);
    const int64_t end = self->rows.end;
    gather(strips, matrix_from(a, self->rows.begin, 0), min_i64(BLOCK_ROWS, end - self->rows.begin),
           (cpu_range){0, self->depth});
    for (int64_t top = self->rows.begin; top < end; top += BLOCK_ROWS) {
        const int64_t later = max_i64(0, min_i64(BLOCK_ROWS, end - top - BLOCK_ROWS));
        const matrix source = matrix_from(a, later ? top + BLOCK_ROWS : top, 0);
        for (int i = 0; i < STRIPS && top + i * TILE_ROWS < end; i++) {
            const cpu_range piece = part_range((cpu_part){i, STRIPS}, later ? self->depth : 0, 1);
            multiply_strip(self, (matrix){strips + i * STRIP_FLOATS, 1, TILE_ROWS},
                           top + i * TILE_ROWS,
                           (lookahead){source.data + piece.begin * a.across,
                                       piece.end - piece.begin, later + LINE_FLOATS - 1, a.across});
            gather(coming, source, later, piece);
        }
        float *spent = strips;
        strips = coming;
        coming = spent;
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
    float *panels = part.scratch, *strips = panels + BLOCK_DEPTH * BLOCK_COLUMNS;
    const int64_t deep = even_step(product->depth, BLOCK_DEPTH, LINE_FLOATS);
    const int64_t wide = even_step(columns.end - columns.begin, BLOCK_COLUMNS, PANEL);
    for (int64_t j = columns.begin; j < columns.end; j += wide) {
        for (int64_t k = 0; k < product->depth; k += deep) {
            const block each = {product,
                                rows,
                                {j, min_i64(j + wide, columns.end)},
                                k,
                                min_i64(deep, product->depth - k),
                                panels};
            matrix_pack(panels, matrix_from(product->b, k, j), each.depth, each.columns.end - j);
            if (product->a.across == 1)
                multiply_rows(&each);
            else
                multiply_transposed_rows(&each, strips);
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
