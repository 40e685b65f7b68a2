/* Losses, the gradient's norm, and the optimizers. */
#pragma once

#include "common.cuh"

KERNEL(squares, squares)
{
    double sum = 0;
    for_each_quad(1, a.count, [&](int64_t, int64_t offset) {
        const quad x = load(a.left + offset, a.count - offset);
        const quad y = load_if(a.right, offset, a.count - offset);
        EACH_OF_QUAD (i) {
            const double difference = x.at[i] - y.at[i];
            sum += difference * difference;
        }
    });
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        a.sums[blockIdx.x] = sum;
}

KERNEL(total, total)
{
    double sum = 0, hits = 0;
    for_each_index(a.count, [&](int64_t index) {
        sum += a.sums[index];
        hits += a.hits ? a.hits[index] : 0;
    });
    sum = block_sum(sum);
    hits = block_sum(hits);
    if (threadIdx.x != 0)
        return;
    *a.to += sum;
    levin_totals *totals = (levin_totals *)a.to;
    if (a.weight != 0)
        totals->weight += a.weight;
    if (a.hits) {
        totals->correct += hits;
        totals->judged += a.weight;
    }
}

/* factor = min(1, clip / (sqrt(squares) / weight + 1e-6)) / weight. */
KERNEL(gradient_scale, gradient_scale)
{
    const double weight = *a.weight;
    double factor = weight != 0 ? 1 / weight : 0;
    if (weight != 0 && a.clip > 0) {
        const double shrink = a.clip / (sqrt(*a.squares) / weight + 1e-6);
        factor *= shrink >= 1 ? 1 : shrink;
    }
    *a.to = (float)factor;
}

/* m += (1 - beta1) (g - m); v = beta2 v + (1 - beta2) g^2; w = shrink w - step_size m /
 * (correction sqrt(v) + epsilon). */
KERNEL(adam, adam)
{
    const float factor = *a.factor;
    for_each_quad(1, a.count, [&](int64_t, int64_t offset) {
        const int64_t left = a.count - offset;
        const quad gradients = load(a.gradients + offset, left);
        quad weights = load(a.weights + offset, left);
        quad first = load(a.first + offset, left), second = load(a.second + offset, left);
        EACH_OF_QUAD (i) {
            const float gradient = gradients.at[i] * factor + a.decay * weights.at[i];
            first.at[i] += (gradient - first.at[i]) * a.first_rate;
            second.at[i] = second.at[i] * a.beta2 + a.second_rate * gradient * gradient;
            const float denominator = sqrtf(second.at[i]) * a.correction + a.epsilon;
            weights.at[i] = weights.at[i] * a.shrink - a.step_size * (first.at[i] / denominator);
        }
        store(a.first + offset, left, first);
        store(a.second + offset, left, second);
        store(a.weights + offset, left, weights);
    });
}

/* v = momentum v + g; w -= rate (nesterov ? g + momentum v : v). */
KERNEL(sgd, sgd)
{
    const float factor = *a.factor;
    for_each_quad(1, a.count, [&](int64_t, int64_t offset) {
        const int64_t left = a.count - offset;
        const quad gradients = load(a.gradients + offset, left);
        quad weights = load(a.weights + offset, left), velocity = load_if(a.velocity, offset, left);
        EACH_OF_QUAD (i) {
            const float gradient = gradients.at[i] * factor + a.decay * weights.at[i];
            velocity.at[i] = a.momentum * velocity.at[i] + gradient;
            weights.at[i] -=
                a.rate * (a.nesterov ? gradient + a.momentum * velocity.at[i] : velocity.at[i]);
        }
        if (a.velocity)
            store(a.velocity + offset, left, velocity);
        store(a.weights + offset, left, weights);
    });
}
