/* Products with very few rows, as in generating text. Reading B is all of their time, so they
 * stream it once and pack nothing. */
#include "plugins/accelerators/cpu/kernels/gemm.h"

/* B's rows or columns are cut into this many parts, which are read side by side. Each is then one
 * long run of memory, which the processor prefetches well. */
enum { STREAMS = 8 };

/* Adjacent elements of B, from element `at` on. */
INLINE vec b_load(const int narrow, const gemm_args *gemm, int64_t at, int64_t left)
{
    return elements_load(narrow, narrow ? (const void *)gemm->b_bf16 : gemm->b.data, at, left);
}

/* B's columns are contiguous, so each element of C is a dot product. */
INLINE void dot_columns(const int narrow, const gemm_args *gemm, cpu_range columns)
{
    const int64_t depth = gemm->depth, apart = divide_up(columns.end - columns.begin, STREAMS);
    for (int64_t j = columns.begin; j < columns.begin + apart; j++) {
        int64_t starts[STREAMS];
        UNROLL
        for (int s = 0; s < STREAMS; s++)
            starts[s] = min_i64(j + s * apart, columns.end - 1) * gemm->b.col_step;
        for (int64_t i = 0; i < gemm->rows; i++) {
            const int64_t row = i * gemm->a.row_step;
            vec sums[STREAMS] = {0};
            for (int64_t k = 0; k < depth; k += LANES) {
                const vec a = gemm->a_bf16 ? vec_load_bf16(gemm->a_bf16 + row + k, depth - k)
                                           : vec_load_n(gemm->a.data + row + k, depth - k);
                UNROLL
                for (int s = 0; s < STREAMS; s++)
                    sums[s] = vec_fma(a, b_load(narrow, gemm, starts[s] + k, depth - k), sums[s]);
            }
            float *c = gemm->c + i * gemm->columns + j;
            UNROLL
            for (int s = 0; s < STREAMS; s++)
                if (j + s * apart < columns.end)
                    c[s * apart] = gemm->add ? c[s * apart] + vec_sum(sums[s]) : vec_sum(sums[s]);
        }
    }
}

/* Adds row `k` of each of B's first `count` parts to row `i` of C. */
INLINE void add_rows(const int narrow, const int count, const gemm_args *gemm, int64_t i, int64_t k,
                     cpu_range columns)
{
    const int64_t apart = gemm->depth / STREAMS;
    vec factors[STREAMS];
    UNROLL
    for (int s = 0; s < count; s++) {
        const int64_t at = i * gemm->a.row_step + k + s * apart;
        factors[s] = vec_splat(gemm->a_bf16 ? float_of_bf16(gemm->a_bf16[at]) : gemm->a.data[at]);
    }
    float *c = gemm->c + i * gemm->columns;
    const int64_t step = gemm->b.row_step;
    for (int64_t j = columns.begin; j < columns.end; j += LANES) {
        const int64_t left = columns.end - j;
        vec sum = {0};
        UNROLL
        for (int s = 0; s < count; s++)
            sum = vec_fma(factors[s], b_load(narrow, gemm, (k + s * apart) * step + j, left), sum);
        vec_update(c + j, sum, left, gemm->add || k > 0);
    }
}

INLINE void multiply(const int narrow, const gemm_args gemm, cpu_range columns)
{
    if (gemm.b.col_step != 1) {
        dot_columns(narrow, &gemm, columns);
        return;
    }
    for (int64_t k = 0; k < gemm.depth / STREAMS; k++)
        for (int64_t i = 0; i < gemm.rows; i++)
            add_rows(narrow, STREAMS, &gemm, i, k, columns);
    for (int64_t k = gemm.depth / STREAMS * STREAMS; k < gemm.depth; k++)
        for (int64_t i = 0; i < gemm.rows; i++)
            add_rows(narrow, 1, &gemm, i, k, columns);
}

void gemm_thin_task(const gemm_args *gemm, cpu_task task)
{
    const cpu_range columns = task_range(task, gemm->columns, LINE_FLOATS);
    if (gemm->b_bf16)
        multiply(1, *gemm, columns);
    else
        multiply(0, *gemm, columns);
    if (gemm->epilogue)
        gemm->epilogue(gemm->context, (cpu_range){0, gemm->rows}, columns);
}
