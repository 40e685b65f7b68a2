/* Element-wise kernels and GEMM epilogues. arguments.h gives their formulas. */
#pragma once

#include "common.cuh"

KERNEL(scale_add, scale_add)
{
    for_each_quad(a.rows, a.columns, [&](int64_t row, int64_t column) {
        const int64_t left = a.columns - column;
        float *to = a.to + row * a.columns + column;
        const quad x = a.a != 0 ? load(a.from + row * a.from_stride + column, left) : quad{};
        quad y = a.b != 0 ? load(to, left) : quad{};
        EACH_OF_QUAD (i) /* A plain copy keeps the sign of a zero. */
            y.at[i] = a.b != 0 ? a.a * x.at[i] + a.b * y.at[i] : a.a * x.at[i];
        store(to, left, y);
    });
}
