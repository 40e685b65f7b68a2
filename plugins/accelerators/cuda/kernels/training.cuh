/* Losses, the gradient's norm, and the optimizers. */
#pragma once

#include "common.cuh"

#include <float.h>

/* loss = logsumexp(x) - x[label], by an online softmax in one pass over the logits. */
KERNEL(cross_entropy_forward, cross_entropy)
{
    for_each_row(a.rows, [&](int64_t row) {
        const float *logits = a.logits + row * a.columns;
        float best = -FLT_MAX, sum = 0;
        int argmax_at = INT32_MAX;
        for_each_column(a.columns, [&](int64_t column, int64_t left) {
            const quad x = load(logits + column, left, -INFINITY);
            const float before = best;
            EACH_OF_QUAD (i)
                if (x.at[i] > best) {
                    best = x.at[i];
                    argmax_at = (int)column + i;
                }
            sum *= expf(before - best);
            EACH_OF_QUAD (i)
                sum += expf(x.at[i] - best);
        });
        const float maximum = warp_max(best);
        const float lse = logf(warp_sum(sum * expf(best - maximum)));
        const int64_t label = a.labels[row];
        const bool beaten = __ballot_sync(ALL_LANES, best == maximum && argmax_at < label) != 0;
        if (lane() != 0)
            return;
        const float chosen = label >= 0 && label < a.columns ? logits[label] : NAN;
        a.losses[row] = lse - (chosen - maximum);
        a.hits[row] = chosen == maximum && !beaten;
        if (a.statistics) {
            a.statistics[2 * row] = maximum;
            a.statistics[2 * row + 1] = lse;
        }
    });
}

/* dx = softmax(x) - onehot(label). */
KERNEL(cross_entropy_backward, cross_entropy)
{
    for_each_quad(a.rows, a.columns, [&](int64_t row, int64_t column) {
        const int64_t offset = row * a.columns + column, label = a.labels[row];
        const float maximum = a.statistics[2 * row], lse = a.statistics[2 * row + 1];
        quad x = load(a.logits + offset, a.columns - column);
        EACH_OF_QUAD (i)
            x.at[i] = expf(x.at[i] - maximum - lse) - (float)(column + i == label);
        store(a.to + offset, a.columns - column, x, a.accumulate);
    });
}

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
