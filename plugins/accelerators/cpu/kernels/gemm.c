#include "plugins/accelerators/cpu/kernels/gemm.h"

/* Widens the block at (row, column) of a matrix of bfloat16s with the steps of `m`. The result, in
 * `room`, has its contiguous axis in the same direction. */
static matrix widen(float *room, const uint16_t *data, matrix m, cpu_range rows, cpu_range columns)
{
    const int by_rows = m.col_step == 1;
    const cpu_range lines = by_rows ? rows : columns, along = by_rows ? columns : rows;
    const int64_t length = along.end - along.begin, step = by_rows ? m.row_step : m.col_step;
    for (int64_t line = lines.begin; line < lines.end; line++) {
        const uint16_t *from = data + line * step + along.begin;
        float *to = room + (line - lines.begin) * length;
        for (int64_t i = 0; i < length; i += LANES) {
            __builtin_prefetch(from + 8 * step + i, 0, 2);
            vec_store_n(to + i, vec_load_bf16(from + i, length - i), length - i);
        }
    }
    return by_rows ? (matrix){room, length, 1} : (matrix){room, 1, length};
}

INLINE void microkernel(const int rows, const int vectors, const matrix *a, const float *panel,
                        int64_t depth, float *c, int64_t c_stride, int64_t columns, int add)
{
    vec sums[TILE_ROWS][2] = {0};
    const float *column = a->data;
    const int64_t row_step = a->row_step, col_step = a->col_step;
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++, column += col_step, panel += PANEL)
    {
        const vec b[2] = {vec_load(panel), vec_load(panel + LANES)};
        UNROLL
        for (int i = 0; i < rows; i++) {
            const vec factor = vec_splat(column[i * row_step]);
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
                vec_update(c + i * c_stride + j * LANES, sums[i][j], columns - j * LANES, add);
    }
}

/* Edge tiles. Not inlined, so that their variants cost the full tile no registers. */
__attribute__((noinline)) static void partial_tile(const matrix *a, const float *panel,
                                                   int64_t depth, float *c, int64_t c_stride,
                                                   int64_t rows, int64_t columns, int add)
{
    for (matrix rest = *a; rows > 0;) {
        const int64_t taken = rows >= TILE_ROWS ? TILE_ROWS : min_i64(rows, 4);
        if (taken == TILE_ROWS && columns <= LANES)
            microkernel(TILE_ROWS, 1, &rest, panel, depth, c, c_stride, columns, add);
        else if (taken == TILE_ROWS)
            microkernel(TILE_ROWS, 2, &rest, panel, depth, c, c_stride, columns, add);
        else if (taken == 4)
            microkernel(4, 2, &rest, panel, depth, c, c_stride, columns, add);
        else if (taken == 3)
            microkernel(3, 2, &rest, panel, depth, c, c_stride, columns, add);
        else if (taken == 2)
            microkernel(2, 2, &rest, panel, depth, c, c_stride, columns, add);
        else
            microkernel(1, 2, &rest, panel, depth, c, c_stride, columns, add);
        rows -= taken;
        c += taken * c_stride;
        rest = submatrix(rest, taken, 0);
    }
}

void gemm_tile(const matrix *a, const float *panel, int64_t depth, float *c, int64_t c_stride,
               int64_t rows, int64_t columns, int add)
{
    if (rows >= TILE_ROWS && columns >= PANEL)
        microkernel(TILE_ROWS, 2, a, panel, depth, c, c_stride, PANEL, add);
    else
        partial_tile(a, panel, depth, c, c_stride, min_i64(rows, TILE_ROWS), columns, add);
}

/* Memory to prefetch, as strided runs of floats. A few lines are requested before each tile,
 * which hides their latency behind the arithmetic. */
typedef struct prefetch_queue {
    const float *run;
    int64_t runs, length, stride, done;
} prefetch_queue;

INLINE void prefetch_some(prefetch_queue *next, int64_t lines)
{
    for (; lines > 0 && next->runs > 0; lines--) {
        __builtin_prefetch(next->run + next->done, 0, 2);
        next->done += LINE_FLOATS;
        if (next->done >= next->length)
            *next = (prefetch_queue){next->run + next->stride, next->runs - 1, next->length,
                                     next->stride};
    }
}

/* The block of the GEMM that one packed piece of B covers. */
typedef struct block {
    const gemm_args *gemm;
    cpu_range rows, columns;
    int64_t first, depth; /* Along the reduction axis. */
    const float *panels;
} block;

static void multiply_strip(const block *self, matrix a, int64_t top, int64_t height,
                           prefetch_queue next)
{
    const gemm_args *gemm = self->gemm;
    const int64_t stride = gemm->columns, columns = self->columns.end - self->columns.begin;
    const int64_t rows = min_i64(height, self->rows.end - top);
    const int64_t lines =
        divide_up(next.runs * divide_up(next.length, LINE_FLOATS), divide_up(columns, PANEL));
    float *c = gemm->c + top * stride + self->columns.begin;
    for (int64_t j = 0; j < columns; j += PANEL) {
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            UNROLL
            for (int line = 0; line < PANEL; line += LINE_FLOATS)
                __builtin_prefetch(c + i * stride + j + line, 1);
        }
        prefetch_some(&next, lines);
        gemm_tile(&a, self->panels + j * self->depth, self->depth, c + j, stride, rows, columns - j,
                  gemm->add || self->first);
    }
    if (gemm->epilogue && self->first + self->depth == gemm->depth)
        gemm->epilogue(gemm->context, (cpu_range){top, top + rows}, self->columns);
}

static void multiply_rows(const block *self)
{
    for (int64_t top = self->rows.begin, height; top < self->rows.end; top += height) {
        const matrix a = submatrix(self->gemm->a, top, self->first);
        const int64_t left = self->rows.end - top;
        /* A tile of fewer than 4 rows takes as long as one of 4, so 8 rows are not cut as 6 + 2. */
        height = left > TILE_ROWS && left <= 8 ? 4 : TILE_ROWS;
        const prefetch_queue next = {a.data + height * a.row_step,
                                     min_i64(TILE_ROWS, left - height), self->depth, a.row_step};
        multiply_strip(self, a, top, height, next);
    }
}

/* Packs some columns of a transposed A into column-major strips. */
static void pack_strips(float *strips, matrix a, int64_t rows, cpu_range columns)
{
    for (int64_t k = columns.begin; k < columns.end; k++) {
        const float *from = a.data + k * a.col_step;
        float *to = strips + k * TILE_ROWS;
        int64_t i = 0;
        for (; i + TILE_ROWS <= rows; i += TILE_ROWS, to += STRIP_FLOATS)
            memcpy(to, from + i, sizeof(float[TILE_ROWS]));
        for (; i < rows; i++)
            *to++ = from[i];
    }
}

/* A transposed A would cost a cache line per step of a tile, so it is packed, double-buffered:
 * after each strip is multiplied, a piece of the next BLOCK_ROWS rows is packed. */
static void multiply_transposed_rows(const block *self, float *strips)
{
    enum { STRIPS = BLOCK_ROWS / TILE_ROWS };
    float *back = strips + STRIPS * STRIP_FLOATS;
    const matrix a = submatrix(self->gemm->a, 0, self->first);
    const int64_t end = self->rows.end;
    pack_strips(strips, submatrix(a, self->rows.begin, 0),
                min_i64(BLOCK_ROWS, end - self->rows.begin), (cpu_range){0, self->depth});
    for (int64_t top = self->rows.begin; top < end; top += BLOCK_ROWS) {
        const int64_t later = max_i64(0, min_i64(BLOCK_ROWS, end - top - BLOCK_ROWS));
        const matrix source = submatrix(a, later ? top + BLOCK_ROWS : top, 0);
        for (int i = 0; i < STRIPS && top + i * TILE_ROWS < end; i++) {
            const cpu_range piece = task_range((cpu_task){i, STRIPS}, later ? self->depth : 0, 1);
            multiply_strip(self, (matrix){strips + i * STRIP_FLOATS, 1, TILE_ROWS},
                           top + i * TILE_ROWS, TILE_ROWS,
                           (prefetch_queue){source.data + piece.begin * a.col_step,
                                            piece.end - piece.begin, later + LINE_FLOATS - 1,
                                            a.col_step});
            pack_strips(back, source, later, piece);
        }
        float *front = strips;
        strips = back;
        back = front;
    }
}

static void multiply_bf16_rows(const block *self, float *room)
{
    const cpu_range depth = {self->first, self->first + self->depth};
    for (int64_t top = self->rows.begin; top < self->rows.end; top += BLOCK_ROWS) {
        const cpu_range rows = {top, min_i64(top + BLOCK_ROWS, self->rows.end)};
        const matrix a = widen(room, self->gemm->a_bf16, self->gemm->a, rows, depth);
        for (int64_t i = top; i < rows.end; i += TILE_ROWS)
            multiply_strip(self, submatrix(a, i - top, 0), i, TILE_ROWS, (prefetch_queue){0});
    }
}

/* A block size of at most `most` that divides `count` evenly, so that the last block is not
 * tiny. */
static int64_t even_step(int64_t count, int64_t most, int64_t unit)
{
    return round_up(divide_up(count, divide_up(count, most)), unit);
}

static void multiply_blocks(const gemm_args *gemm, cpu_range rows, cpu_range columns,
                            float *scratch)
{
    float *panels = scratch, *strips = panels + BLOCK_DEPTH * BLOCK_COLUMNS;
    const int64_t deep = even_step(gemm->depth, BLOCK_DEPTH, LINE_FLOATS);
    /* A shallow block can be wider, which writes C in longer runs. */
    const int64_t wide =
        even_step(columns.end - columns.begin, BLOCK_DEPTH / deep * BLOCK_COLUMNS, PANEL);
    for (int64_t j = columns.begin; j < columns.end; j += wide) {
        for (int64_t k = 0; k < gemm->depth; k += deep) {
            const block each = {
                gemm,  rows, {j, min_i64(j + wide, columns.end)}, k, min_i64(deep, gemm->depth - k),
                panels};
            if (gemm->b_bf16)
                gemm_pack_bf16(panels, gemm->b_bf16 + k * gemm->b.row_step + j * gemm->b.col_step,
                               gemm->b, each.depth, each.columns.end - j);
            else
                gemm_pack(panels, submatrix(gemm->b, k, j), each.depth, each.columns.end - j);
            if (gemm->a_bf16)
                multiply_bf16_rows(&each, strips);
            else if (gemm->a.col_step == 1)
                multiply_rows(&each);
            else
                multiply_transposed_rows(&each, strips);
        }
    }
}

/* C' has room for this many rows, in the scratch memory that a block of FEW_ROWS leaves free. */
enum { FEW_ROWS = 64, TRANSPOSED_ROWS = (BLOCK_COLUMNS - FEW_ROWS) * BLOCK_DEPTH / FEW_ROWS };

/* Few rows do not pay for packing a weight. If its columns are contiguous, it can instead be read
 * in place, as the first factor of C' = B' A'. The sums and their order are the same. */
static int is_better_transposed(const gemm_args *gemm)
{
    enum { MOST_PADDING = 12 }; /* Packing costs about as much as so many more rows. */
    return gemm->rows <= FEW_ROWS && round_up(gemm->rows, PANEL) - gemm->rows <= MOST_PADDING &&
           min_i64(gemm->columns, gemm->depth) >= 2 * FEW_ROWS && gemm->b.col_step != 1 &&
           !gemm->add && !gemm->a_bf16 && !gemm->b_bf16;
}

/* to[i][j] = from[j][i], where `from` is dense. */
static void transpose(float *to, int64_t stride, const float *from, int64_t rows, int64_t columns)
{
    for (int64_t i = 0; i < rows; i += 8) {
        int64_t j = 0;
        for (; i + 8 <= rows && j + 8 <= columns; j += 8)
            transpose_block(to + i * stride + j, stride, from + j * rows + i, rows);
        for (; j < columns; j++)
            for (int64_t row = i; row < min_i64(i + 8, rows); row++)
                to[row * stride + j] = from[j * rows + row];
    }
}

static void multiply_transposed(const gemm_args *gemm, cpu_range rows, cpu_range columns,
                                float *scratch)
{
    const int64_t height = rows.end - rows.begin;
    const int64_t step = even_step(columns.end - columns.begin, TRANSPOSED_ROWS, BLOCK_ROWS);
    for (int64_t j = columns.begin; j < columns.end; j += step) {
        const int64_t width = min_i64(step, columns.end - j);
        const gemm_args swapped = {width,
                                   height,
                                   gemm->depth,
                                   matrix_transposed(submatrix(gemm->b, 0, j)),
                                   matrix_transposed(submatrix(gemm->a, rows.begin, 0)),
                                   scratch + FEW_ROWS * BLOCK_DEPTH};
        multiply_blocks(&swapped, (cpu_range){0, width}, (cpu_range){0, height}, scratch);
        transpose(gemm->c + rows.begin * gemm->columns + j, gemm->columns, swapped.c, height,
                  width);
        if (gemm->epilogue)
            gemm->epilogue(gemm->context, rows, (cpu_range){j, j + width});
    }
}

/* Tasks form a grid over C. Returns the height that minimises packing and reading. */
static int grid_height(const gemm_args *gemm, int tasks)
{
    int best = 1;
    int64_t best_cost = INT64_MAX;
    for (int height = 1; height <= tasks; height++) {
        if (tasks % height)
            continue;
        const int64_t rows = round_up(divide_up(gemm->rows, height), TILE_ROWS);
        const int64_t columns = round_up(divide_up(gemm->columns, tasks / height), PANEL);
        /* The cost in multiplications: packing an element is about eight, and reading one two. */
        const int64_t cost = (rows + 8) * columns + 2 * rows * divide_up(columns, BLOCK_COLUMNS);
        if (cost < best_cost) {
            best_cost = cost;
            best = height;
        }
    }
    return best;
}

void gemm_task(const void *context, cpu_task task)
{
    const gemm_args *gemm = context;
    if (gemm_is_thin(gemm)) {
        gemm_thin_task(gemm, task);
        return;
    }
    const int height = grid_height(gemm, task.count), width = task.count / height;
    const cpu_range rows =
        task_range((cpu_task){task.index / width, height}, gemm->rows, TILE_ROWS);
    const cpu_range columns =
        task_range((cpu_task){task.index % width, width}, gemm->columns, PANEL);
    if (rows.begin == rows.end || columns.begin == columns.end)
        return;
    if (is_better_transposed(gemm))
        multiply_transposed(gemm, rows, columns, task.scratch);
    else
        multiply_blocks(gemm, rows, columns, task.scratch);
}

void gemm_run(const thread_pool *threads, const gemm_args *gemm)
{
    if (gemm->depth > 0)
        parallel_run(threads, task_count(threads, gemm_cycles(gemm)), gemm_task, gemm);
    else if (!gemm->add)
        floats_clear(gemm->c, gemm->rows * gemm->columns);
}
