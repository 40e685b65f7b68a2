/* Element-wise kernels and GEMM epilogues. arguments.h gives their formulas. */
#pragma once

#include "common.cuh"

#include <levin/random.h>

constexpr float GELU_SCALE = 0.7978845608028654f, GELU_CUBIC = 0.044715f;

DEVICE float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

/* (1 + tanh u) / 2 = sigmoid(2u). */
DEVICE float gelu_gate(float x)
{
    return sigmoid(2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x));
}

DEVICE float activate(int code, float x)
{
    switch (code) {
    case LEVIN_OP_RELU:
        return x < 0 ? 0 : x;
    case LEVIN_OP_GELU:
        return x * gelu_gate(x);
    case LEVIN_OP_SILU:
        return x * sigmoid(x);
    case LEVIN_OP_TANH:
        return tanhf(x);
    case LEVIN_OP_SIGMOID:
        return sigmoid(x);
    default:
        return x;
    }
}

DEVICE float activate_backward(int code, float x, float gradient)
{
    if (code == LEVIN_OP_RELU)
        return x <= 0 ? 0 : gradient;
    if (code == LEVIN_OP_TANH) {
        const float y = tanhf(x);
        return gradient * (1 - y * y);
    }
    const float gate = code == LEVIN_OP_GELU ? gelu_gate(x) : sigmoid(x);
    const float slope = gate * (1 - gate);
    if (code == LEVIN_OP_SIGMOID)
        return gradient * slope;
    const float inner = code == LEVIN_OP_GELU ? 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x) : 1;
    return gradient * (gate + x * slope * inner);
}

KERNEL(to_bf16, to_bf16)
{
    for_each_quad(a.padded_rows, a.to.stride, [&](int64_t row, int64_t column) {
        const int64_t left = row < a.rows ? a.columns - column : 0;
        store(a.to, row, column, left, load(a.from + row * a.columns + column, left));
    });
}

KERNEL(epilogue, epilogue)
{
    for_each_quad(a.rows, a.columns, [&](int64_t row, int64_t column) {
        const int64_t left = a.columns - column, offset = row * a.columns + column;
        quad values = load(a.from, row, column, left);
        const quad bias = load_if(a.bias, column, left);
        const quad residual = load_if(a.residual, offset, left);
        EACH_OF_QUAD (i)
            values.at[i] = activate(a.activation, values.at[i] + bias.at[i]) + residual.at[i];
        store(a.to + offset, left, values);
    });
}

KERNEL(epilogue_backward, epilogue_backward)
{
    const int64_t column = stripe_column(), left = a.columns - column;
    quad sums = {};
    if (left > 0 || column < a.to.stride) {
        const quad bias = load_if(a.bias, column, left);
        for_each_split_row(a.rows, [&](int64_t row) {
            quad values = load(a.gradient + row * a.columns + column, left);
            if (a.activation) {
                const quad from = load(a.from, row, column, left);
                EACH_OF_QUAD (i)
                    if (i < left)
                        values.at[i] =
                            activate_backward(a.activation, from.at[i] + bias.at[i], values.at[i]);
            }
            if (a.to.data)
                store(a.to, row, column, left, values);
            EACH_OF_QUAD (i)
                sums.at[i] += values.at[i];
        });
    }
    if (a.sums)
        store_split_sums(a.sums, a.columns, sums, a.accumulate);
}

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

KERNEL(activation_backward, activation)
{
    for_each_quad(1, a.count, [&](int64_t, int64_t offset) {
        const int64_t left = a.count - offset;
        const quad input = load(a.input + offset, left);
        quad values = load(a.gradient + offset, left);
        EACH_OF_QUAD (i)
            values.at[i] = activate_backward(a.activation, input.at[i], values.at[i]);
        store(a.to + offset, left, values, a.accumulate);
    });
}

KERNEL(dropout, dropout)
{
    for_each_quad(1, a.count, [&](int64_t, int64_t offset) {
        quad values = load(a.from + offset, a.count - offset);
        EACH_OF_QUAD (i) {
            const bool dropped = levin_random_uniform(a.key, a.first + offset + i) < a.probability;
            values.at[i] = dropped ? 0 : values.at[i] * a.scale;
        }
        store(a.to + offset, a.count - offset, values, a.accumulate);
    });
}

KERNEL(binary, binary)
{
    for_each_quad(a.rows, a.columns, [&](int64_t row, int64_t column) {
        const int64_t left = a.columns - column, offset = row * a.columns + column;
        quad x = load(a.left + offset, left);
        const quad y = load(a.right + column, left);
        EACH_OF_QUAD (i)
            x.at[i] = a.multiply ? x.at[i] * y.at[i] : a.scale * x.at[i] + a.scale_right * y.at[i];
        store(a.to + offset, left, x, a.accumulate);
    });
}

KERNEL(strided_copy, strided_copy)
{
    for_each_index(a.count, [&](int64_t index) {
        int64_t from = 0, to = 0;
        EACH (axis, LEVIN_MAX_RANK) {
            if (axis >= a.rank)
                continue;
            const int64_t outer = divide(index, a.shape[axis]);
            from += (index - outer * a.shape[axis]) * a.from_strides[axis];
            to += (index - outer * a.shape[axis]) * a.to_strides[axis];
            index = outer;
        }
        a.to[to] = a.accumulate ? a.to[to] + a.from[from] : a.from[from];
    });
}
