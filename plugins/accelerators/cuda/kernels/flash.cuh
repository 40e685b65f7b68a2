/* Attention on tensor cores, a tile at a time, after FlashAttention-2 (Dao, 2023). Scores live only
 * in registers. The backward pass is two kernels, one for the queries and then one for the keys and
 * values: that forms the scores twice, but needs no atomic sums.
 *
 * A block owns a tile of tokens of one head, and each of its four warps owns 16 of them. Of a
 * warp's 16 by 8n result, a lane holds [n][i]: row lane / 4 + 8 (i / 2), column
 * 8n + 2 (lane % 4) + i % 2. D is the heads' width, padded with zeros in shared memory. */
#pragma once

#include "common.cuh"

constexpr float LOG2_E = 1.4426950408889634f;
constexpr int TILE_PARTS = FLASH_TILE / 8;

DEVICE int fragment_row(int i)
{
    return warp() * 16 + lane() / 4 + i / 2 * 8;
}

DEVICE int fragment_column(int n, int i)
{
    return n * 8 + lane() % 4 * 2 + i % 2;
}

DEVICE int tile_count(int tokens)
{
    return (tokens + FLASH_TILE - 1) / FLASH_TILE;
}

DEVICE float fast_exp(float x)
{
    return fast_exp2(x * LOG2_E);
}

/* The XOR swizzle, which spreads the 16-byte chunks of eight rows over the memory banks. */
template <int D> DEVICE uint16_t *swizzle(uint16_t *tile, int row, int column)
{
    return tile + row * D + ((column / 8) ^ (row % 8)) * 8;
}

/* Shared memory holds pairs of tiles: 0 and 1 are a double buffer, and 2 is the block's own. */
template <int D> DEVICE uint16_t *tile_pair(int index)
{
    return dynamic_shared() + index * 2 * FLASH_TILE * D;
}

/* A tile of one head's tokens. */
struct tile_index {
    int sample, head, tile;
};

DEVICE tile_index tile_of_block(int heads, int tokens)
{
    const int tiles = tile_count(tokens), block = (int)blockIdx.x;
    return {block / tiles / heads, block / tiles % heads, block % tiles};
}

/* Later queries see more keys, and blocks with the most work should come first. */
DEVICE tile_index queries_of_block(const flash_arguments &a)
{
    tile_index own = tile_of_block(a.q.heads, a.q.tokens);
    own.tile = tile_count(a.q.tokens) - 1 - own.tile;
    return own;
}

DEVICE tile_index keys_for(const flash_arguments &a, tile_index queries, int tile)
{
    return {queries.sample, queries.head / (a.q.heads / a.k.heads), tile};
}

DEVICE int key_tiles_for(const flash_arguments &a, tile_index queries)
{
    return a.causal ? minimum(queries.tile + 1, tile_count(a.k.tokens)) : tile_count(a.k.tokens);
}

/* Rows past the end repeat the last token, and are masked or never stored. */
DEVICE int token_at(const head_tensor &tensor, tile_index at, int row)
{
    return minimum(at.tile * FLASH_TILE + row, tensor.tokens - 1);
}

DEVICE uint16_t *head_at(const head_tensor &tensor, tile_index at)
{
    return tensor.data + at.sample * tensor.sample_stride + at.head * tensor.head_stride;
}

DEVICE uint16_t *row_at(const head_tensor &tensor, tile_index at, int row)
{
    return head_at(tensor, at) + token_at(tensor, at, row) * tensor.token_stride;
}

/* A query's place among the statistics. */
DEVICE int64_t query_index(const flash_arguments &a, tile_index at, int row)
{
    return ((int64_t)at.sample * a.q.heads + at.head) * a.q.tokens + token_at(a.q, at, row);
}

/* A thread moves 16 bytes of every few rows. Unrolled, the addresses would fill many registers. */
template <int D> DEVICE void fetch(uint16_t *to, const head_tensor &from, tile_index at)
{
    const int column = (int)threadIdx.x % (D / 8) * 8;
    const uint16_t *first = head_at(from, at) + column;
    NO_UNROLL
    for (int row = (int)threadIdx.x / (D / 8); row < FLASH_TILE; row += FLASH_BLOCK / (D / 8)) {
        const uint16_t *source = first + token_at(from, at, row) * from.token_stride;
        uint16_t *chunk = swizzle<D>(to, row, column);
        if (from.aligned && column < from.width)
            cp_async(chunk, source);
        else
            EACH (i, 8)
                chunk[i] = column + i < from.width ? source[i] : 0;
    }
}

template <int D>
DEVICE void fetch_pair(uint16_t *to, const head_tensor &first, const head_tensor &second,
                       tile_index at)
{
    fetch<D>(to, first, at);
    fetch<D>(to + FLASH_TILE * D, second, at);
}

template <int D>
DEVICE void store_tile(const head_tensor &to, tile_index at, const float (&values)[D / 8][4],
                       float scale)
{
    EACH (half, 2) {
        if (at.tile * FLASH_TILE + fragment_row(2 * half) >= to.tokens)
            continue;
        uint16_t *row = row_at(to, at, fragment_row(2 * half));
        EACH (n, D / 8) {
            const int column = fragment_column(n, 0);
            const uint32_t pair =
                pack_bf16x2(values[n][2 * half] * scale, values[n][2 * half + 1] * scale);
            if (to.aligned && column < to.width) {
                *(uint32_t *)(row + column) = pair;
                continue;
            }
            EACH (i, 2)
                if (column + i < to.width)
                    row[column + i] = (uint16_t)(pair >> 16 * i);
        }
    }
}

/* sums[16,8N] += (the warp's rows of `own`) other' */
template <int D, int N>
DEVICE void add_dot_products(float (&sums)[N][4], uint16_t *own, uint16_t *other)
{
    EACH (k, D / 16) {
        uint32_t left[4], right[4];
        ldmatrix(left, swizzle<D>(own, warp() * 16 + lane() % 16, k * 16 + lane() / 16 * 8));
        EACH (n, N / 2) {
            ldmatrix(right, swizzle<D>(other, n * 16 + lane() % 8 + lane() / 16 * 8,
                                       k * 16 + lane() / 8 % 2 * 8));
            mma(sums[2 * n], left, right[0], right[1]);
            mma(sums[2 * n + 1], left, right[2], right[3]);
        }
    }
}

/* sums[16,D] += weights[16,8N] other */
template <int D, int N>
DEVICE void add_weighted_rows(float (&sums)[D / 8][4], const float (&weights)[N][4],
                              uint16_t *other)
{
    EACH (k, N / 2) {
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

/* Turns dot products into scores: scale q k' + mask, and minus infinity in the columns that a row
 * does not see or that are past the end. With `by_key`, a row is a key and a column a query. The
 * first `skipped` columns of the tile are not among the scores. */
template <bool by_key, int N>
DEVICE void to_scores(const flash_arguments &a, float (&scores)[N][4], tile_index queries,
                      int key_tile, int skipped = 0)
{
    const int first_row = (by_key ? key_tile : queries.tile) * FLASH_TILE;
    const int first_column = (by_key ? queries.tile : key_tile) * FLASH_TILE + skipped;
    const int rows = (by_key ? a.k : a.q).tokens, columns = (by_key ? a.q : a.k).tokens;
    EACH (n, N)
        EACH (i, 4)
            scores[n][i] *= a.scale;
    if (!a.mask && first_column + 8 * N <= columns && !(a.causal && key_tile == queries.tile))
        return;
    const int64_t step = a.mask_strides[by_key ? 2 : 3];
    EACH (half, 2) {
        const int row = minimum(first_row + fragment_row(2 * half), rows - 1);
        const int first_seen = a.causal && by_key ? row : 0;
        const int end = a.causal && !by_key ? minimum(row + 1, columns) : columns;
        int column = first_column + fragment_column(0, 0);
        int64_t offset = queries.sample * a.mask_strides[0] + queries.head * a.mask_strides[1] +
                         row * a.mask_strides[by_key ? 3 : 2] + column * step;
        EACH (n, N) {
            EACH (i, 2) {
                float &score = scores[n][2 * half + i];
                const bool seen = column + i >= first_seen && column + i < end;
                score = !seen ? -INFINITY : a.mask ? score + a.mask[offset + i * step] : score;
            }
            column += 8;
            offset += 8 * step;
        }
    }
}

/* What to subtract from a row's scores. If all are minus infinity, their exponentials are 0. */
DEVICE float finite_shift(float shift)
{
    return shift == -INFINITY ? 0 : shift;
}

/* The online softmax: exponentiates one tile of scores, and rescales the running sums and output
 * to the new maximum. */
template <int D>
DEVICE void online_softmax(float (&scores)[TILE_PARTS][4], float (&maxima)[2], float (&sums)[2],
                           float (&output)[D / 8][4])
{
    EACH (half, 2) {
        float maximum = maxima[half];
        EACH (n, TILE_PARTS)
            maximum = fmaxf(maximum, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
        maximum = warp_max<4>(maximum);
        const float shift = finite_shift(maximum), rescale = fast_exp(maxima[half] - shift);
        maxima[half] = maximum;
        sums[half] *= rescale;
        EACH (i, 2) {
            EACH (n, TILE_PARTS) {
                float &score = scores[n][2 * half + i];
                score = fast_exp(score - shift);
                sums[half] += score;
            }
            EACH (n, D / 8)
                output[n][2 * half + i] *= rescale;
        }
    }
}

/* Y = softmax(scores) V. */
template <int D> DEVICE void flash_forward(const flash_arguments &a)
{
    const tile_index own = queries_of_block(a);
    const int tiles = key_tiles_for(a, own);
    fetch<D>(tile_pair<D>(2), a.q, own);
    fetch_pair<D>(tile_pair<D>(0), a.k, a.v, keys_for(a, own, 0));
    float output[D / 8][4] = {}, maxima[2] = {-INFINITY, -INFINITY}, sums[2] = {};
    for (int other = 0; other < tiles; other++) {
        cp_async_wait();
        __syncthreads();
        if (other + 1 < tiles)
            fetch_pair<D>(tile_pair<D>((other + 1) % 2), a.k, a.v, keys_for(a, own, other + 1));
        uint16_t *keys = tile_pair<D>(other % 2);
        float scores[TILE_PARTS][4] = {};
        add_dot_products<D>(scores, tile_pair<D>(2), keys);
        to_scores<false>(a, scores, own, other);
        online_softmax<D>(scores, maxima, sums, output);
        add_weighted_rows<D>(output, scores, keys + FLASH_TILE * D);
    }
    EACH (half, 2) {
        const float sum = warp_sum<4>(sums[half]), inverse = sum == 0 ? 0 : 1 / sum;
        const int row = fragment_row(2 * half);
        if (own.tile * FLASH_TILE + row < a.q.tokens && lane() % 4 == 0)
            a.log_sums[query_index(a, own, row)] = maxima[half] + logf(sum);
        EACH (n, D / 8)
            EACH (i, 2)
                output[n][2 * half + i] *= inverse;
    }
    store_tile<D>(a.y, own, output, 1);
}

/* What a query contributes to dS = exp(scores - shift) (dY V' - dot), with dot = rowsum(dY Y). */
struct alignas(8) query_terms {
    float shift, dot;
};

/* Four lanes share each row, and one of them leaves the result for flash_keys. */
DEVICE query_terms terms_of(const flash_arguments &a, tile_index own, int row)
{
    const uint16_t *output = row_at(a.y, own, row), *gradient = row_at(a.dy, own, row);
    float dot = 0;
    for (int column = lane() % 4; column < a.y.width; column += 4)
        dot += __uint_as_float((uint32_t)output[column] << 16) *
               __uint_as_float((uint32_t)gradient[column] << 16);
    const int64_t index = query_index(a, own, row);
    const query_terms terms = {finite_shift(a.log_sums[index]), warp_sum<4>(dot)};
    if (own.tile * FLASH_TILE + row < a.q.tokens && lane() % 4 == 0)
        ((query_terms *)a.query_terms)[index] = terms;
    return terms;
}

/* dQ = scale dS K. */
template <int D> DEVICE void flash_queries(const flash_arguments &a)
{
    const tile_index own = queries_of_block(a);
    const int tiles = key_tiles_for(a, own);
    uint16_t *queries = tile_pair<D>(2);
    fetch_pair<D>(queries, a.q, a.dy, own);
    fetch_pair<D>(tile_pair<D>(0), a.k, a.v, keys_for(a, own, 0));
    query_terms terms[2];
    EACH (half, 2)
        terms[half] = terms_of(a, own, fragment_row(2 * half));
    float sums[D / 8][4] = {};
    for (int other = 0; other < tiles; other++) {
        cp_async_wait();
        __syncthreads();
        if (other + 1 < tiles)
            fetch_pair<D>(tile_pair<D>((other + 1) % 2), a.k, a.v, keys_for(a, own, other + 1));
        uint16_t *keys = tile_pair<D>(other % 2);
        float scores[TILE_PARTS][4] = {}, dscores[TILE_PARTS][4] = {};
        add_dot_products<D>(scores, queries, keys);
        to_scores<false>(a, scores, own, other);
        add_dot_products<D>(dscores, queries + FLASH_TILE * D, keys + FLASH_TILE * D);
        EACH (n, TILE_PARTS)
            EACH (i, 4)
                dscores[n][i] = fast_exp(scores[n][i] - terms[i / 2].shift) *
                                (dscores[n][i] - terms[i / 2].dot);
        add_weighted_rows<D>(sums, dscores, keys);
    }
    store_tile<D>(a.dq, own, sums, a.scale);
}

/* dK = scale dS' Q and dV = P' dY, summed over the group's heads in order. */
template <int D> DEVICE void flash_keys(const flash_arguments &a)
{
    const tile_index own = tile_of_block(a.k.heads, a.k.tokens);
    const int repeats = a.q.heads / a.k.heads, tiles = tile_count(a.q.tokens);
    const int first_tile = a.causal ? own.tile : 0;
    const int steps = first_tile < tiles ? repeats * (tiles - first_tile) : 0;
    uint16_t *keys = tile_pair<D>(2);
    tile_index next = {own.sample, own.head * repeats, first_tile};
    /* A double buffer like the tiles'. Each pair of threads fetches one query's two terms. */
    __shared__ query_terms terms[2][FLASH_TILE];
    const auto next_term = [&] {
        return a.query_terms[query_index(a, next, (int)threadIdx.x / 2) * 2 + threadIdx.x % 2];
    };
    if (steps) {
        fetch_pair<D>(keys, a.k, a.v, own);
        fetch_pair<D>(tile_pair<D>(0), a.q, a.dy, next);
        ((float *)terms[0])[threadIdx.x] = next_term();
    }
    float key_sums[D / 8][4] = {}, value_sums[D / 8][4] = {};
    for (int step = 0; step < steps; step++) {
        const tile_index other = next;
        if (++next.tile == tiles)
            next = {own.sample, other.head + 1, first_tile};
        cp_async_wait();
        __syncthreads();
        if (step + 1 < steps)
            fetch_pair<D>(tile_pair<D>((step + 1) % 2), a.q, a.dy, next);
        const float term = step + 1 < steps ? next_term() : 0;
        /* Wide heads take half of the queries at a time, to stay within the registers. */
        constexpr int N = D > 64 ? TILE_PARTS / 2 : TILE_PARTS;
        NO_UNROLL
        for (int first = 0; first < FLASH_TILE; first += 8 * N) {
            uint16_t *queries = tile_pair<D>(step % 2) + first * D;
            uint16_t *gradients = queries + FLASH_TILE * D;
            float weights[N][4] = {}, dscores[N][4] = {};
            add_dot_products<D>(weights, keys, queries);
            to_scores<true>(a, weights, other, own.tile, first);
            add_dot_products<D>(dscores, keys + FLASH_TILE * D, gradients);
            EACH (n, N)
                EACH (i, 4) {
                    const query_terms query = terms[step % 2][first + fragment_column(n, i)];
                    weights[n][i] = fast_exp(weights[n][i] - query.shift);
                    dscores[n][i] = weights[n][i] * (dscores[n][i] - query.dot);
                }
            add_weighted_rows<D>(value_sums, weights, gradients);
            add_weighted_rows<D>(key_sums, dscores, queries);
        }
        ((float *)terms[(step + 1) % 2])[threadIdx.x] = term;
    }
    store_tile<D>(a.dk, own, key_sums, a.scale);
    store_tile<D>(a.dv, own, value_sums, 1);
}

/* `blocks` is how many must fit in a multiprocessor's registers. */
#define FLASH_KERNEL(name, width, blocks)                                                          \
    extern "C" __global__ void __launch_bounds__(FLASH_BLOCK, blocks)                              \
        name##_##width(const flash_arguments a)                                                    \
    {                                                                                              \
        name<width>(a); /* NOLINT(bugprone-macro-parentheses): a template */                       \
    }

FLASH_KERNEL(flash_forward, 64, 3)
FLASH_KERNEL(flash_forward, 128, 2)
FLASH_KERNEL(flash_queries, 64, 3)
FLASH_KERNEL(flash_queries, 128, 2)
FLASH_KERNEL(flash_keys, 64, 2)
FLASH_KERNEL(flash_keys, 128, 2)
