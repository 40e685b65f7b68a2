/* The softmax of attention, for scores that products have left in memory. A warp takes each row. */
#pragma once

#include "common.cuh"

/* In place, P = softmax(scale products + mask). With `gradients`, also in place, their gradient
 * scale P (dP - rowsum(P dP)). */
KERNEL(attention_weights, attention_weights)
{
    for_each_row(a.rows, [&](int64_t row) {
        const int64_t batch = divide(row, a.queries), query = row - batch * a.queries;
        const int64_t sample = divide(batch, a.heads), head = batch - sample * a.heads;
        const int64_t seen = a.causal ? minimum(query + 1, a.keys) : a.keys;
        const int64_t mask =
            sample * a.mask_strides[0] + head * a.mask_strides[1] + query * a.mask_strides[2];
        float *weights = a.products + row * a.stride;
        const auto score = [&](int64_t key) {
            return fmaf(a.scale, weights[key], a.mask ? a.mask[mask + key * a.mask_strides[3]] : 0);
        };
        float maximum = -INFINITY, sum = 0;
        for (int64_t key = lane(); key < seen; key += WARP)
            maximum = fmaxf(maximum, score(key));
        maximum = warp_max(maximum);
        /* If all the scores are minus infinity, all the weights are 0. */
        const float shift = maximum == -INFINITY ? 0 : maximum;
        for (int64_t key = lane(); key < seen; key += WARP)
            sum += expf(score(key) - shift);
        sum = warp_sum(sum);
        const float inverse = sum == 0 ? 0 : 1 / sum;
        for (int64_t key = lane(); key < a.keys; key += WARP)
            weights[key] = key < seen ? expf(score(key) - shift) * inverse : 0;
        if (a.log_sums && lane() == 0)
            a.log_sums[sample * a.log_sum_strides[0] + head * a.log_sum_strides[1] + query] =
                maximum + logf(sum);
        if (!a.gradients)
            return;
        float *gradients = a.gradients + row * a.stride, dot = 0;
        for (int64_t key = lane(); key < seen; key += WARP)
            dot += weights[key] * gradients[key];
        dot = warp_sum(dot);
        for (int64_t key = lane(); key < a.keys; key += WARP)
            gradients[key] = key < seen ? a.scale * weights[key] * (gradients[key] - dot) : 0;
    });
}
