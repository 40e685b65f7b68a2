/* Packs the GEMM's B into panels. `narrow` says that its elements are bfloat16s. */
#include "plugins/accelerators/cpu/kernels/gemm.h"

INLINE float element_load(const int narrow, const void *data, int64_t at)
{
    return narrow ? float_of_bf16(((const uint16_t *)data)[at]) : ((const float *)data)[at];
}

INLINE void element_prefetch(const int narrow, const void *data, int64_t at)
{
    __builtin_prefetch((const char *)data + at * (narrow ? 2 : 4), 0, 2);
}

INLINE void pack_rows(const int narrow, float *panels, const void *data, int64_t step,
                      int64_t depth, int64_t columns)
{
    /* Copying a few rows at a time keeps both reads and writes sequential. */
    enum { ROWS = 8 };
    for (int64_t top = 0; top < depth; top += ROWS) {
        const int64_t bottom = min_i64(top + ROWS, depth);
        for (int64_t j = 0; j < columns; j += PANEL) {
            const int64_t left = columns - j;
            for (int64_t k = top; k < bottom; k++) {
                const int64_t at = k * step + j;
                float *to = panels + j * depth + k * PANEL;
                element_prefetch(narrow, data, at + ROWS * step);
                vec_store(to, elements_load(narrow, data, at, left));
                vec_store(to + LANES, left > LANES
                                          ? elements_load(narrow, data, at + LANES, left - LANES)
                                          : (vec){0});
            }
        }
    }
}

/* Transposes 8 rows of 16 bfloat16s, as pairs that are then split. */
INLINE void transpose_pairs(float *to, const uint16_t *from, int64_t step)
{
    typedef uint32_t pairs __attribute__((vector_size(32)));
    float transposed[8 * 8];
    transpose_block(transposed, 8, (const float *)from, step / 2);
    UNROLL
    for (int k = 0; k < 8; k++) {
        pairs both;
        memcpy(&both, transposed + 8 * k, sizeof both);
        const pairs even = both << 16, odd = both & 0xffff0000U;
        memcpy(to + 2 * k * PANEL, &even, sizeof even);
        memcpy(to + (2 * k + 1) * PANEL, &odd, sizeof odd);
    }
}

INLINE void pack_columns(const int narrow, float *panels, const void *data, int64_t step,
                         int64_t depth, int64_t columns)
{
    const int64_t chunk = narrow ? 16 : 8;
    const int is_paired = !narrow || ((uintptr_t)data % sizeof(float) == 0 && step % 2 == 0);
    for (int64_t j = 0; j < round_up(columns, PANEL); j += 8) {
        float *to = panels + j / PANEL * PANEL * depth + j % PANEL;
        int64_t k = 0;
        for (; is_paired && j + 8 <= columns && k + chunk <= depth; k += chunk) {
            const int64_t at = j * step + k;
            UNROLL
            for (int i = 0; i < 4; i++)
                element_prefetch(narrow, data, at + (8 + i + (k & chunk ? 4 : 0)) * step);
            if (narrow)
                transpose_pairs(to + k * PANEL, (const uint16_t *)data + at, step);
            else
                transpose_block(to + k * PANEL, PANEL, (const float *)data + at, step);
        }
        for (; k < depth; k++)
            for (int64_t i = 0; i < 8; i++)
                to[k * PANEL + i] =
                    j + i < columns ? element_load(narrow, data, (j + i) * step + k) : 0;
    }
}

void gemm_pack(float *panels, matrix b, int64_t depth, int64_t columns)
{
    if (b.col_step == 1)
        pack_rows(0, panels, b.data, b.row_step, depth, columns);
    else
        pack_columns(0, panels, b.data, b.col_step, depth, columns);
}

void gemm_pack_bf16(float *panels, const uint16_t *data, matrix b, int64_t depth, int64_t columns)
{
    if (b.col_step == 1)
        pack_rows(1, panels, data, b.row_step, depth, columns);
    else
        pack_columns(1, panels, data, b.col_step, depth, columns);
}
