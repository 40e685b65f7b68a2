/* Causal attention on tensor cores, a tile at a time, after FlashAttention-2 (Dao, 2023). Scores
 * live only in registers. The backward pass is two kernels, one for the queries and one for the
 * keys and values: that forms the scores twice, but needs no atomic sums.
 *
 * A block owns a tile of tokens of one head, and each of its four warps owns 16 of them. Of a
 * warp's 16 by 8n result, a lane holds [n][i]: row lane / 4 + 8 (i / 2), column
 * 8n + 2 (lane % 4) + i % 2. D is the head's width, padded. */
#pragma once

#include "common.cuh"

constexpr float LOG2_E = 1.4426950408889634f;
constexpr int TILE_PARTS = FLASH_TILE / 8;
enum { QUERIES, KEYS, VALUES };

DEVICE int fragment_row(int i)
{
    return warp() * 16 + lane() / 4 + i / 2 * 8;
}

DEVICE int fragment_column(int n, int i)
{
    return n * 8 + lane() % 4 * 2 + i % 2;
}

/* The XOR swizzle, which spreads the 16-byte chunks of eight rows over the memory banks. */
template <int D> DEVICE uint16_t *swizzle(uint16_t *tile, int row, int column)
{
    return tile + row * D + ((column / 8) ^ (row % 8)) * 8;
}

template <int D> struct head_view {
    const flash_arguments &a;
    int tiles, tile, head;
    int64_t sample;

    /* Blocks with the most work come first. */
    __device__ head_view(const flash_arguments &arguments, bool last_first) : a(arguments)
    {
        tiles = (a.tokens + FLASH_TILE - 1) / FLASH_TILE;
        tile = last_first ? tiles - 1 - blockIdx.x % tiles : blockIdx.x % tiles;
        head = blockIdx.x / tiles % a.heads;
        sample = blockIdx.x / tiles / a.heads;
    }

    /* Of this head's first token, in an array of [samples, tokens, parts, heads, width]. */
    __device__ int64_t start(int parts, int part, int width) const
    {
        return ((sample * a.tokens * parts + part) * a.heads + head) * width;
    }

    __device__ int64_t row_index(int token) const
    {
        return (sample * a.heads + head) * a.tokens + minimum(token, a.tokens - 1);
    }

    /* Rows past the end repeat the last token, and are masked or never stored. */
    __device__ void fetch(uint16_t *to, const uint16_t *from, int parts, int part, int which) const
    {
        from += start(parts, part, D);
        EACH (round, FLASH_TILE * D / 8 / FLASH_BLOCK) {
            const int index = round * FLASH_BLOCK + (int)threadIdx.x;
            const int row = index / (D / 8), column = index % (D / 8) * 8;
            const int64_t token = minimum(which * FLASH_TILE + row, a.tokens - 1);
            cp_async(swizzle<D>(to, row, column), from + token * parts * a.heads * D + column);
        }
    }

    __device__ void fetch_keys_and_values(uint16_t *to, int which) const
    {
        fetch(to, a.qkv, 3, KEYS, which);
        fetch(to + FLASH_TILE * D, a.qkv, 3, VALUES, which);
    }

    __device__ void fetch_queries_and_gradients(uint16_t *to, int which) const
    {
        fetch(to, a.qkv, 3, QUERIES, which);
        fetch(to + FLASH_TILE * D, a.packed_gradient, 1, 0, which);
    }

    __device__ void store(float *to, int parts, int part, const float (&values)[D / 8][4],
                          float scale, bool accumulate) const
    {
        to += start(parts, part, a.width);
        EACH (i, 4) {
            const int64_t token = tile * FLASH_TILE + fragment_row(i);
            float *row = to + token * parts * a.heads * a.width;
            EACH (n, D / 8) {
                const int column = fragment_column(n, i);
                if (token < a.tokens && column < a.width)
                    row[column] = values[n][i] * scale + (accumulate ? row[column] : 0);
            }
        }
    }
};

/* Shared memory holds pairs of tiles: 0 and 1 are a double buffer, and 2 is the block's own. */
template <int D> DEVICE uint16_t *tile_pair(int index)
{
    return dynamic_shared() + index * 2 * FLASH_TILE * D;
}

/* sums[16,64] += (the warp's rows of `own`) other' */
template <int D>
DEVICE void add_dot_products(float (&sums)[TILE_PARTS][4], uint16_t *own, uint16_t *other)
{
    EACH (k, D / 16) {
        uint32_t left[4], right[4];
        ldmatrix(left, swizzle<D>(own, warp() * 16 + lane() % 16, k * 16 + lane() / 16 * 8));
        EACH (n, TILE_PARTS / 2) {
            ldmatrix(right, swizzle<D>(other, n * 16 + lane() % 8 + lane() / 16 * 8,
                                       k * 16 + lane() / 8 % 2 * 8));
            mma(sums[2 * n], left, right[0], right[1]);
            mma(sums[2 * n + 1], left, right[2], right[3]);
        }
    }
}

/* sums[16,D] += weights[16,64] other */
template <int D>
DEVICE void add_weighted_rows(float (&sums)[D / 8][4], const float (&weights)[TILE_PARTS][4],
                              uint16_t *other)
{
    EACH (k, TILE_PARTS / 2) {
        uint32_t left[4], right[4];
        EACH (i, 4)
            left[i] = pack_bf16x2(weights[2 * k + i / 2][i % 2 * 2],
                                  weights[2 * k + i / 2][i % 2 * 2 + 1]);
        EACH (n, D / 16) {
            ldmatrix_trans(right,
                           swizzle<D>(other, k * 16 + lane() % 16, n * 16 + lane() / 16 * 8));
            mma(sums[2 * n], left, right[0], right[1]);
            mma(sums[2 * n + 1], left, right[2], right[3]);
        }
    }
}

/* The online softmax: exponentiates one tile of scores, and rescales the running sums and output
 * to the new maximum. */
template <int D>
DEVICE void online_softmax(float (&scores)[TILE_PARTS][4], float scale, float (&maxima)[2],
                           float (&sums)[2], float (&output)[D / 8][4])
{
    EACH (half, 2) {
        float maximum = -INFINITY;
        EACH (n, TILE_PARTS)
            maximum = fmaxf(maximum, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
        maximum = fmaxf(maxima[half], warp_max<4>(maximum) * scale);
        const float rescale = fast_exp2(maxima[half] - maximum);
        maxima[half] = maximum;
        sums[half] *= rescale;
        EACH (i, 2) {
            EACH (n, TILE_PARTS) {
                float &score = scores[n][2 * half + i];
                score = fast_exp2(score * scale - maximum);
                sums[half] += score;
            }
            EACH (n, D / 8)
                output[n][2 * half + i] *= rescale;
        }
    }
}

DEVICE void apply_causal_mask(float (&scores)[TILE_PARTS][4])
{
    EACH (n, TILE_PARTS)
        EACH (i, 4)
            if (fragment_column(n, i) > fragment_row(i))
                scores[n][i] = -INFINITY;
}

/* Y = softmax(scale Q K') V. */
template <int D> DEVICE void flash_forward(const flash_arguments &a)
{
    const head_view<D> view(a, true);
    view.fetch(tile_pair<D>(2), a.qkv, 3, QUERIES, view.tile);
    view.fetch_keys_and_values(tile_pair<D>(0), 0);
    float output[D / 8][4] = {}, maxima[2] = {-INFINITY, -INFINITY}, sums[2] = {};
    for (int other = 0; other <= view.tile; other++) {
        cp_async_wait();
        __syncthreads();
        if (other < view.tile)
            view.fetch_keys_and_values(tile_pair<D>((other + 1) % 2), other + 1);
        uint16_t *keys = tile_pair<D>(other % 2);
        float scores[TILE_PARTS][4] = {};
        add_dot_products<D>(scores, tile_pair<D>(2), keys);
        if (other == view.tile)
            apply_causal_mask(scores);
        online_softmax<D>(scores, a.scale * LOG2_E, maxima, sums, output);
        add_weighted_rows<D>(output, scores, keys + FLASH_TILE * D);
    }
    EACH (half, 2) {
        const float sum = warp_sum<4>(sums[half]), inverse = 1 / sum;
        const int token = view.tile * FLASH_TILE + fragment_row(2 * half);
        if (a.lse && token < a.tokens && lane() % 4 == 0)
            a.lse[view.row_index(token)] = maxima[half] + log2f(sum);
        EACH (n, D / 8)
            EACH (i, 2)
                output[n][2 * half + i] *= inverse;
    }
    view.store(a.output, 1, 0, output, 1, false);
}

struct alignas(8) row_stat {
    float lse, mean;
};

/* A warp converts one row of dY to bf16, and computes rowsum(dY Y). */
KERNEL(flash_prepare, flash)
{
    for_each_row((int64_t)a.samples * a.tokens * a.heads, [&](int64_t row) {
        float mean = 0;
        for_each_column(a.padded, [&](int64_t column, int64_t) {
            const int64_t offset = row * a.width + column, left = a.width - column;
            const packed_quad bits = pack_quad(load(a.output_gradient + offset, left));
            *(packed_quad *)(a.packed_gradient + row * a.padded + column) = bits;
            const quad gradient = unpack_quad(bits), output = load(a.output + offset, left);
            EACH_OF_QUAD (i)
                mean += gradient.at[i] * output.at[i];
        });
        mean = warp_sum(mean);
        const int64_t position = divide(row, a.heads), sample = divide(position, a.tokens);
        const int64_t head = row - position * a.heads, token = position - sample * a.tokens;
        const int64_t index = (sample * a.heads + head) * a.tokens + token;
        if (lane() == 0)
            ((row_stat *)a.row_stats)[index] = {a.lse[index], mean};
    });
}

/* dQ = scale dS K, where dS = P (dY V' - rowsum(dY Y)). */
template <int D> DEVICE void flash_queries(const flash_arguments &a)
{
    const head_view<D> view(a, true);
    uint16_t *queries = tile_pair<D>(2);
    view.fetch_queries_and_gradients(queries, view.tile);
    view.fetch_keys_and_values(tile_pair<D>(0), 0);
    row_stat terms[2];
    EACH (half, 2)
        terms[half] =
            ((const row_stat *)
                 a.row_stats)[view.row_index(view.tile * FLASH_TILE + fragment_row(2 * half))];
    float sums[D / 8][4] = {};
    for (int other = 0; other <= view.tile; other++) {
        cp_async_wait();
        __syncthreads();
        if (other < view.tile)
            view.fetch_keys_and_values(tile_pair<D>((other + 1) % 2), other + 1);
        uint16_t *keys = tile_pair<D>(other % 2);
        float scores[TILE_PARTS][4] = {}, dscores[TILE_PARTS][4] = {};
        add_dot_products<D>(scores, queries, keys);
        add_dot_products<D>(dscores, queries + FLASH_TILE * D, keys + FLASH_TILE * D);
        if (other == view.tile)
            apply_causal_mask(scores);
        EACH (n, TILE_PARTS)
            EACH (i, 4)
                dscores[n][i] = fast_exp2(scores[n][i] * (a.scale * LOG2_E) - terms[i / 2].lse) *
                                (dscores[n][i] - terms[i / 2].mean);
        add_weighted_rows<D>(sums, dscores, keys);
    }
    view.store(a.qkv_gradient, 3, QUERIES, sums, a.scale, a.accumulate);
}

/* dK = scale dS' Q and dV = P' dY. Scores are transposed here: a row is a key. */
template <int D> DEVICE void flash_keys(const flash_arguments &a)
{
    const head_view<D> view(a, false);
    uint16_t *keys = tile_pair<D>(2);
    view.fetch_keys_and_values(keys, view.tile);
    view.fetch_queries_and_gradients(tile_pair<D>(view.tile % 2), view.tile);
    const row_stat *terms = (const row_stat *)a.row_stats + view.row_index(0);
    float key_sums[D / 8][4] = {}, value_sums[D / 8][4] = {};
    for (int other = view.tile; other < view.tiles; other++) {
        cp_async_wait();
        __syncthreads();
        if (other + 1 < view.tiles)
            view.fetch_queries_and_gradients(tile_pair<D>((other + 1) % 2), other + 1);
        uint16_t *queries = tile_pair<D>(other % 2), *gradients = queries + FLASH_TILE * D;
        float weights[TILE_PARTS][4] = {}, dscores[TILE_PARTS][4] = {};
        add_dot_products<D>(weights, keys, queries);
        add_dot_products<D>(dscores, keys + FLASH_TILE * D, gradients);
        EACH (n, TILE_PARTS)
            EACH (i, 4) {
                const int query = other * FLASH_TILE + fragment_column(n, i);
                const row_stat term = terms[minimum(query, a.tokens - 1)];
                const bool seen =
                    query >= view.tile * FLASH_TILE + fragment_row(i) && query < a.tokens;
                const float score = weights[n][i] * (a.scale * LOG2_E) - term.lse;
                weights[n][i] = fast_exp2(seen ? score : -INFINITY);
                dscores[n][i] = weights[n][i] * (dscores[n][i] - term.mean);
            }
        add_weighted_rows<D>(value_sums, weights, gradients);
        add_weighted_rows<D>(key_sums, dscores, queries);
    }
    view.store(a.qkv_gradient, 3, KEYS, key_sums, a.scale, a.accumulate);
    view.store(a.qkv_gradient, 3, VALUES, value_sums, 1, a.accumulate);
}

#define FLASH_KERNEL(name, width)                                                                  \
    extern "C" __global__ void __launch_bounds__(FLASH_BLOCK)                                      \
        name##_##width(const flash_arguments a)                                                    \
    {                                                                                              \
        name<width>(a); /* NOLINT(bugprone-macro-parentheses): a template */                       \
    }

FLASH_KERNEL(flash_forward, 64)
FLASH_KERNEL(flash_forward, 128)
FLASH_KERNEL(flash_queries, 64)
FLASH_KERNEL(flash_queries, 128)
FLASH_KERNEL(flash_keys, 64)
FLASH_KERNEL(flash_keys, 128)
