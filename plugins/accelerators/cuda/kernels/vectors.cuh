/* The operations on vectors. One launch takes many vectors, which are cut into chunks of one size.
 */
#pragma once

#include "common.cuh"

/* Calls `body` with each of this thread's quads: its vector, its offset and the floats left. */
template <typename Body> DEVICE void for_each_vector_quad(const vectors_arguments &a, Body body)
{
    for (int32_t chunk = (int32_t)blockIdx.x, at = 0; chunk < a.chunks;
         chunk += (int32_t)gridDim.x) {
        while (at + 1 < a.count && a.vectors[at + 1].first_chunk <= chunk)
            at++;
        const vector_operands v = a.vectors[at];
        const int64_t begin = (int64_t)(chunk - v.first_chunk) * VECTOR_CHUNK;
        const int64_t end = minimum<int64_t>(v.count, begin + VECTOR_CHUNK);
        for (int64_t offset = begin + threadIdx.x * QUAD; offset < end; offset += BLOCK * QUAD)
            body(v, offset, v.count - offset);
    }
}

DEVICE void store_output(const vector_operands &v, int64_t offset, int64_t left, quad values)
{
    store(v.to + offset, left, values);
    if (!v.rounded)
        return;
    uint16_t *to = v.rounded + offset;
    if (left >= QUAD && (uintptr_t)to % sizeof(packed_quad) == 0) {
        *(packed_quad *)to = pack_quad(values);
        return;
    }
    EACH_OF_QUAD (i)
        if (i < left)
            to[i] = (uint16_t)pack_bf16x2(values.at[i], 0);
}

/* to = scale from + keep to. A term whose factor is 0 is not read. */
KERNEL(scale_add, vectors)
{
    for_each_vector_quad(a, [&](const vector_operands &v, int64_t offset, int64_t left) {
        const quad x = v.scale != 0 ? load(v.from + offset, left) : quad{};
        quad y = v.keep != 0 ? load(v.to + offset, left) : quad{};
        EACH_OF_QUAD (i)
            y.at[i] = v.scale * x.at[i] + v.keep * y.at[i];
        store_output(v, offset, left, y);
    });
}

/* Each block leaves its sum in `sums`. */
KERNEL(sum_squares, vectors)
{
    double sum = 0;
    for_each_vector_quad(a, [&](const vector_operands &v, int64_t offset, int64_t left) {
        const quad x = load(v.from + offset, left);
        EACH_OF_QUAD (i)
            sum += (double)x.at[i] * x.at[i];
    });
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        a.sums[blockIdx.x] = sum;
}

KERNEL(total, total)
{
    double sum = 0;
    for_each_index(a.count, [&](int64_t index) { sum += a.sums[index]; });
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        *a.to += sum;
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

/* g = factor from + decay w; m += (1 - beta1) (g - m); v = beta2 v + (1 - beta2) g^2;
 * w = keep w - scale m / (correction sqrt(v) + epsilon). */
KERNEL(adam, vectors)
{
    const update_settings s = a.settings;
    const float factor = *s.factor;
    for_each_vector_quad(a, [&](const vector_operands &v, int64_t offset, int64_t left) {
        const quad gradients = load(v.from + offset, left);
        quad weights = load(v.to + offset, left);
        quad first = load(v.first + offset, left), second = load(v.second + offset, left);
        EACH_OF_QUAD (i) {
            const float gradient = gradients.at[i] * factor + v.decay * weights.at[i];
            first.at[i] += (gradient - first.at[i]) * s.first_rate;
            second.at[i] = second.at[i] * s.beta2 + s.second_rate * gradient * gradient;
            const float denominator = sqrtf(second.at[i]) * s.correction + s.epsilon;
            weights.at[i] = weights.at[i] * v.keep - v.scale * (first.at[i] / denominator);
        }
        store(v.first + offset, left, first);
        store(v.second + offset, left, second);
        store_output(v, offset, left, weights);
    });
}

/* g = factor from + decay w; v = momentum v + g; w -= scale (nesterov ? g + momentum v : v). */
KERNEL(sgd, vectors)
{
    const update_settings s = a.settings;
    const float factor = *s.factor;
    for_each_vector_quad(a, [&](const vector_operands &v, int64_t offset, int64_t left) {
        const quad gradients = load(v.from + offset, left);
        quad weights = load(v.to + offset, left), velocity = load_if(v.first, offset, left);
        EACH_OF_QUAD (i) {
            const float gradient = gradients.at[i] * factor + v.decay * weights.at[i];
            velocity.at[i] = s.momentum * velocity.at[i] + gradient;
            weights.at[i] -=
                v.scale * (s.nesterov ? gradient + s.momentum * velocity.at[i] : velocity.at[i]);
        }
        if (v.first)
            store(v.first + offset, left, velocity);
        store_output(v, offset, left, weights);
    });
}
