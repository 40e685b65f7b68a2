/* y = a b + c, for a few rows of floats and bfloat16 weights, which cuBLASLt cannot mix. A warp
 * takes each column, so the weights are read once. */
#pragma once

#include "common.cuh"

DEVICE quad load_bf16(const uint16_t *from, int64_t left)
{
    if (left >= QUAD && (uintptr_t)from % sizeof(packed_quad) == 0)
        return unpack_quad(*(const packed_quad *)from);
    quad values;
    EACH_OF_QUAD (i)
        values.at[i] = i < left ? __uint_as_float((uint32_t)from[i] << 16) : 0;
    return values;
}

KERNEL(thin_product, thin_product)
{
    for_each_row(a.columns, [&](int64_t column) {
        float sums[THIN_ROWS] = {};
        for_each_column(a.depth, [&](int64_t k, int64_t left) {
            const quad weights = load_bf16(a.b + column * a.b_stride + k, left);
            EACH (row, THIN_ROWS) {
                const quad values = row < a.rows ? load(a.a + row * a.a_stride + k, left) : quad{};
                EACH_OF_QUAD (i)
                    sums[row] += values.at[i] * weights.at[i];
            }
        });
        EACH (row, THIN_ROWS) {
            if (row >= a.rows)
                continue;
            const float sum = warp_sum(sums[row]);
            if (lane() == 0)
                a.y[row * a.y_stride + column] =
                    sum + (a.c ? a.c[row * a.c_strides[0] + column * a.c_strides[1]] : 0);
        }
    });
}
