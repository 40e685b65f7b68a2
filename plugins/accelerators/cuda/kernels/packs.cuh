/* Packs of 8 neighbouring elements, which a thread moves in 16-byte accesses whether they are real
 * or bfloat16; and teams of threads, which share a row. Every sum has a fixed order. */
#pragma once

#include "common.cuh"

/* A kernel whose registers must leave room for a second block. */
#define DENSE_KERNEL(name, kind)                                                                   \
    extern "C" __global__ void __launch_bounds__(BLOCK, 2) name(const kind##_arguments a)

#define EACH_OF_PACK(i) EACH (i, PACK)

struct alignas(16) pack {
    float at[PACK];
};

struct alignas(16) words {
    uint32_t at[4];
};

/* A pack as it is in memory. Nothing waits for a `fetch` until the result is widened, so a thread
 * can have many under way. */
struct raw_pack {
    words low, high;
};

DEVICE char *address_of(const matrix &m, int64_t row, int column)
{
    return (char *)m.data + (row * m.stride + column) * (m.bf16 ? 2 : 4);
}

DEVICE bool is_whole_and_aligned(const char *address, int left)
{
    return left >= PACK && (uintptr_t)address % sizeof(words) == 0;
}

/* `left` elements remain in the row. Those after them are 0, as are all of an absent matrix. */
DEVICE raw_pack fetch(const matrix &from, int64_t row, int column, int left)
{
    raw_pack raw = {};
    if (!from.data || left <= 0)
        return raw;
    const char *address = address_of(from, row, column);
    if (is_whole_and_aligned(address, left)) {
        raw.low = ((const words *)address)[0];
        if (!from.bf16)
            raw.high = ((const words *)address)[1];
    } else if (from.bf16) {
        EACH_OF_PACK(i)
        raw.low.at[i / 2] |= (i < left ? (uint32_t)((const uint16_t *)address)[i] : 0)
                             << i % 2 * 16;
    } else {
        EACH_OF_PACK(i)
        (i < 4 ? raw.low : raw.high).at[i % 4] = i < left ? ((const uint32_t *)address)[i] : 0;
    }
    return raw;
}

DEVICE pack widen(const raw_pack &raw, bool bf16)
{
    pack values;
    EACH_OF_PACK(i)
    {
        const uint32_t pair = raw.low.at[i / 2], whole = (i < 4 ? raw.low : raw.high).at[i % 4];
        values.at[i] = __uint_as_float(!bf16 ? whole : i % 2 ? pair & 0xffff0000U : pair << 16);
    }
    return values;
}

DEVICE pack load_pack(const matrix &from, int64_t row, int column, int left)
{
    return widen(fetch(from, row, column, left), from.bf16);
}

DEVICE matrix as_row(const float *vector)
{
    return {(void *)vector, 0, false};
}

DEVICE pack load_pack(const float *vector, int column, int left)
{
    return load_pack(as_row(vector), 0, column, left);
}

DEVICE pack padded(pack values, int left, float padding)
{
    if (left < PACK)
        EACH_OF_PACK(i)
    values.at[i] = i < left ? values.at[i] : padding;
    return values;
}

DEVICE pack operator+(pack a, const pack &b)
{
    EACH_OF_PACK(i)
    a.at[i] += b.at[i];
    return a;
}

/* Does nothing if the matrix is absent. */
DEVICE void store_pack(const matrix &to, int64_t row, int column, int left, pack values,
                       bool accumulate = false)
{
    if (!to.data)
        return;
    if (accumulate)
        values = values + load_pack(to, row, column, left);
    char *address = address_of(to, row, column);
    if (is_whole_and_aligned(address, left) && to.bf16) {
        words narrow;
        EACH (i, 4)
            narrow.at[i] = pack_bf16x2(values.at[2 * i], values.at[2 * i + 1]);
        *(words *)address = narrow;
    } else if (is_whole_and_aligned(address, left)) {
        *(pack *)address = values;
    } else if (to.bf16) {
        EACH_OF_PACK(i)
        if (i < left)
            ((uint16_t *)address)[i] = (uint16_t)pack_bf16x2(values.at[i], 0);
    } else {
        EACH_OF_PACK(i)
        if (i < left)
            ((float *)address)[i] = values.at[i];
    }
}

/* A team is an aligned group of threads, whose size is a power of 2. The whole block must call
 * these two. */

/* An all-reduce within each team. */
template <typename T, typename Combine> DEVICE T within_team(int team, T value, Combine combine)
{
    for (int distance = minimum<int>(team, WARP) / 2; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    if (team <= WARP)
        return value;
    __shared__ T parts[BLOCK_WARPS];
    __syncthreads(); /* An earlier call may still be reading. */
    if (lane() == 0)
        parts[warp()] = value;
    __syncthreads();
    const int warps = team / WARP, first = warp() & -warps;
    value = parts[first];
    for (int i = 1; i < warps; i++)
        value = combine(value, parts[first + i]);
    return value;
}

template <typename T> DEVICE T team_sum(int team, T value)
{
    return within_team(team, value, [](T a, T b) { return a + b; });
}

/* Sums the values of the threads that have the same rank in their teams, for the first team. */
template <typename T> DEVICE T across_teams(int team, T value)
{
    __shared__ T parts[BLOCK / 2];
    const int thread = (int)threadIdx.x;
    for (int half = BLOCK / 2; half >= team; half /= 2) {
        __syncthreads(); /* The last round may still be reading. */
        if (thread >= half && thread < 2 * half)
            parts[thread - half] = value;
        __syncthreads();
        if (thread < half)
            value = value + parts[thread];
    }
    return value;
}

/* The second stage of a column sum, for thread 0. `partials` has a row for each split of the
 * matrix's rows, and in it an entry for each block. */
template <typename T> DEVICE T sum_of_splits(const void *partials, int64_t splits)
{
    T sum = {};
    for (int64_t split = threadIdx.x; split < splits; split += BLOCK)
        sum = sum + ((const T *)partials)[split * gridDim.x + blockIdx.x];
    return across_teams(1, sum);
}

/* A thread's share of its team's row. The first HELD packs stay in registers from one sweep over
 * the row to the next, and any others are read again. */
struct row_share {
    int64_t row;
    int columns; /* None, past the last row. */
    int first, step;
};

template <typename Body> DEVICE void for_each_team_row(const row_teams &shape, Body body)
{
    const int teams = BLOCK / shape.team, thread = (int)threadIdx.x;
    for (int64_t first = (int64_t)blockIdx.x * teams; first < shape.rows;
         first += (int64_t)gridDim.x * teams) {
        const int64_t row = first + thread / shape.team;
        body(row_share{row, row < shape.rows ? shape.columns : 0, thread % shape.team * PACK,
                       shape.team * PACK});
    }
}

struct pack_place {
    int slot; /* HELD if it is not held. */
    int column, left;
};

template <typename Body> DEVICE void sweep(const row_share &share, Body body)
{
    int column = share.first;
    EACH (slot, HELD) {
        if (column < share.columns)
            body(pack_place{slot, column, share.columns - column});
        column += share.step;
    }
    for (; column < share.columns; column += share.step)
        body(pack_place{HELD, column, share.columns - column});
}

struct held_row {
    matrix from;
    int64_t row;
    raw_pack held[HELD];
};

DEVICE held_row hold(const matrix &from, const row_share &share)
{
    held_row made = {from, share.row};
    EACH (slot, HELD) {
        const int column = share.first + slot * share.step;
        made.held[slot] = fetch(from, share.row, column, share.columns - column);
    }
    return made;
}

DEVICE pack pack_of(const held_row &x, const pack_place &at)
{
    return widen(at.slot < HELD ? x.held[at.slot] : fetch(x.from, x.row, at.column, at.left),
                 x.from.bf16);
}
