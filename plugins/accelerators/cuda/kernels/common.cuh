/* Loads, stores, loops and sums that the kernels share. Every sum has a fixed order. */
#pragma once

#include "arguments.h"

#include <math.h>

#define KERNEL(name, kind) extern "C" __global__ void name(const kind##_arguments a)
#define ALL_LANES 0xffffffffu

/* Unrolled loops, so that the arrays that they index stay in registers. */
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared.
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define EACH_OF_QUAD(i) EACH (i, QUAD)
#define EACH_HALVING(i, count) UNROLL for (int i = (count) / 2; i; i /= 2)
// NOLINTEND(bugprone-macro-parentheses)

struct alignas(16) quad {
    float at[QUAD];
};

struct alignas(8) packed_quad {
    uint32_t low, high;
};

template <typename T> DEVICE T minimum(T a, T b)
{
    return a < b ? a : b;
}

DEVICE int lane()
{
    return (int)(threadIdx.x % WARP);
}

DEVICE int warp()
{
    return (int)(threadIdx.x / WARP);
}

/* Dividing in 64 bits takes several times as long, and is seldom needed. */
DEVICE int64_t divide(int64_t a, int64_t b)
{
    return (a | b) >> 32 ? a / b : (int64_t)((uint32_t)a / (uint32_t)b);
}

/* Reads up to four floats, of which `left` remain in the row; in one access where it can. */
DEVICE quad load(const float *from, int64_t left, float padding = 0)
{
    if (left >= QUAD && (uintptr_t)from % sizeof(quad) == 0)
        return *(const quad *)from;
    quad values;
    EACH_OF_QUAD (i)
        values.at[i] = i < left ? from[i] : padding;
    return values;
}

DEVICE quad load_if(const float *base, int64_t offset, int64_t left)
{
    return base ? load(base + offset, left) : quad{};
}

DEVICE void store(float *to, int64_t left, quad values, bool accumulate = false)
{
    if (accumulate) {
        const quad before = load(to, left);
        EACH_OF_QUAD (i)
            values.at[i] += before.at[i];
    }
    if (left >= QUAD && (uintptr_t)to % sizeof(quad) == 0) {
        *(quad *)to = values;
        return;
    }
    EACH_OF_QUAD (i)
        if (i < left)
            to[i] = values.at[i];
}

DEVICE packed_quad pack_quad(quad values)
{
    return {pack_bf16x2(values.at[0], values.at[1]), pack_bf16x2(values.at[2], values.at[3])};
}

/* Grid-stride loops. */

template <typename Body> DEVICE void for_each_index(int64_t count, Body body)
{
    for (int64_t index = (int64_t)blockIdx.x * BLOCK + threadIdx.x; index < count;
         index += (int64_t)gridDim.x * BLOCK)
        body(index);
}

/* A whole warp takes each row. */
template <typename Body> DEVICE void for_each_row(int64_t rows, Body body)
{
    for (int64_t row = (int64_t)blockIdx.x * BLOCK_WARPS + warp(); row < rows;
         row += (int64_t)gridDim.x * BLOCK_WARPS)
        body(row);
}

/* An all-reduce over each aligned group of `lanes` lanes. */
template <int lanes = WARP, typename T> DEVICE T warp_sum(T value)
{
    EACH_HALVING (distance, lanes)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <int lanes = WARP> DEVICE float warp_max(float value)
{
    EACH_HALVING (distance, lanes)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

DEVICE double block_sum(double value)
{
    __shared__ double sums[BLOCK_WARPS];
    value = warp_sum(value);
    __syncthreads(); /* An earlier call may still be reading. */
    if (lane() == 0)
        sums[warp()] = value;
    __syncthreads();
    double sum = 0;
    for (int i = 0; i < BLOCK_WARPS; i++)
        sum += sums[i];
    return sum;
}
