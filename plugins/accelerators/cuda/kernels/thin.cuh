/* y = a b + c, for a few rows of floats and bfloat16 weights, which cuBLASLt cannot mix. A warp
 * takes each column, so the weights are read once. */
#pragma once

#include "packs.cuh"

KERNEL(thin_product, thin_product)
{
    for_each_row(a.columns, [&](int64_t column) {
        float sums[THIN_ROWS] = {};
        for (int64_t k = lane() * PACK; k < a.depth; k += WARP * PACK) {
            const int left = (int)(a.depth - k);
            const pack weights = load_pack({(void *)a.b, a.b_stride, true}, column, (int)k, left);
            EACH (row, THIN_ROWS) {
                const pack values = load_pack({(void *)a.a, a.a_stride, false}, row, (int)k,
                                              row < a.rows ? left : 0);
                EACH (i, PACK)
                    sums[row] += values.at[i] * weights.at[i];
            }
        }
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
