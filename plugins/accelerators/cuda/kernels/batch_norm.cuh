/* Batch norm of a matrix whose columns are the channels, with a residual and a ReLU. Each direction
 * makes one pass for its column sums, and one for its result. The grid is stripes of columns, each
 * as wide as a team, by splits of the rows; so a thread keeps to one pack of channels. */
#pragma once

#include "norm.cuh"

DEVICE int first_channel(const row_teams &shape)
{
    return (int)(blockIdx.x * shape.team + threadIdx.x % shape.team) * PACK;
}

/* With the type as a constant, and DEPTH rows under way at once. */
template <bool BF16, int DEPTH, int INPUTS, typename Body>
DEVICE void stream_rows(const row_teams &shape, const matrix (&inputs)[INPUTS], Body body)
{
    const int column = first_channel(shape), left = shape.columns - column;
    const int64_t teams = BLOCK / shape.team, step = gridDim.y * teams;
    for (int64_t first = blockIdx.y * teams + threadIdx.x / shape.team;
         first < shape.rows && left > 0; first += DEPTH * step) {
        raw_pack raw[DEPTH][INPUTS];
        EACH (i, DEPTH)
            EACH (input, INPUTS)
                raw[i][input] = fetch({inputs[input].data, shape.columns, BF16}, first + i * step,
                                      column, first + i * step < shape.rows ? left : 0);
        EACH (i, DEPTH) {
            pack values[INPUTS];
            EACH (input, INPUTS)
                values[input] = widen(raw[i][input], BF16);
            if (first + i * step < shape.rows)
                body(first + i * step, values);
        }
    }
}

/* Gives `body` this thread's pack of each input, for each of its rows. */
template <int INPUTS, typename Body>
DEVICE void for_each_pixel(const batch_norm_arguments &a, const matrix (&inputs)[INPUTS], Body body)
{
    constexpr int DEPTH = INPUTS <= 2 ? 2 : 1;
    if (a.x.bf16)
        stream_rows<true, 2 * DEPTH>(a.shape, inputs, body);
    else
        stream_rows<false, DEPTH>(a.shape, inputs, body);
}

template <typename T> DEVICE void store_partial(const batch_norm_arguments &a, T mine)
{
    const int64_t packs = (a.shape.columns + PACK - 1) / PACK;
    const int index = first_channel(a.shape) / PACK;
    mine = across_teams(a.shape.team, mine);
    if ((int)threadIdx.x < a.shape.team && index < packs)
        ((T *)a.partials)[blockIdx.y * packs + index] = mine;
}

/* Of `count` values: their mean, and the sum of their squared distances from it. */
struct moments {
    pack mean, squares;
    float count;
};
static_assert(sizeof(moments) == MOMENTS_BYTES);

/* Chan's parallel form of Welford's algorithm, which loses nothing to a large mean. */
DEVICE moments operator+(moments a, const moments &b)
{
    const float share = b.count / fmaxf(a.count + b.count, 1), both = a.count * share;
    EACH_OF_PACK(i)
    {
        const float distance = b.mean.at[i] - a.mean.at[i];
        a.mean.at[i] += distance * share;
        a.squares.at[i] += b.squares.at[i] + distance * (distance * both);
    }
    a.count += b.count;
    return a;
}

KERNEL(batch_norm_moments, batch_norm)
{
    moments mine = {};
    for_each_pixel(a, {a.x}, [&](int64_t, const pack *x) { mine = mine + moments{*x, {}, 1}; });
    store_partial(a, mine);
}

/* The mean and the biased variance, from the splits' moments. A block has one pack. */
KERNEL(batch_norm_statistics, batch_norm)
{
    moments all = sum_of_splits<moments>(a.partials, a.splits);
    const int column = (int)blockIdx.x * PACK, left = a.shape.columns - column;
    if (threadIdx.x != 0)
        return;
    EACH_OF_PACK(i)
    all.squares.at[i] /= (float)a.shape.rows;
    store_pack(as_row(a.mean), 0, column, left, all.mean);
    store_pack(as_row(a.variance), 0, column, left, all.squares);
}

/* A thread's channels. scale = 1 / sqrt(variance + epsilon), and factor = scale weight. */
struct channels {
    int column, left;
    pack mean, scale, factor, bias;
};

DEVICE channels channels_of(const batch_norm_arguments &a)
{
    const int column = first_channel(a.shape), left = a.shape.columns - column;
    channels c = {column,
                  left,
                  load_pack(a.mean, column, left),
                  load_pack(a.variance, column, left),
                  load_pack(a.weight, column, left),
                  load_pack(a.bias, column, left)};
    EACH_OF_PACK(i)
    {
        c.scale.at[i] = 1 / sqrtf(c.scale.at[i] + a.epsilon);
        c.factor.at[i] *= c.scale.at[i];
    }
    return c;
}

/* An explicit FMA, so that the backward pass finds the same sign. */
DEVICE float affine(const channels &c, const pack &x, int i)
{
    return fmaf(x.at[i] - c.mean.at[i], c.factor.at[i], c.bias.at[i]);
}

/* y = relu((x - mean) factor + bias + addend). */
KERNEL(batch_norm_forward, batch_norm)
{
    const channels c = channels_of(a);
    for_each_pixel(a, {a.x, a.addend}, [&](int64_t row, const pack *in) {
        pack y;
        EACH_OF_PACK(i)
        {
            const float sum = affine(c, in[0], i) + in[1].at[i];
            y.at[i] = a.rectifies && sum < 0 ? 0 : sum;
        }
        store_pack(a.to, row, c.column, c.left, y);
    });
}

/* g = dy where the ReLU's result is positive, and otherwise 0; and its parameter sums. The result
 * is computed again unless it is given, in which case g is stored. */
KERNEL(batch_norm_sums, batch_norm)
{
    const channels c = channels_of(a);
    parameter_sums sums = {};
    for_each_pixel(a, {a.x, a.gradient, a.addend, a.result}, [&](int64_t row, const pack *in) {
        pack g = in[1] + in[2], centred;
        EACH_OF_PACK(i)
        {
            const float y = a.result.data ? in[3].at[i] : affine(c, in[0], i);
            g.at[i] = a.rectifies && y <= 0 ? 0 : g.at[i];
            centred.at[i] = in[0].at[i] - c.mean.at[i];
        }
        sums = sums + parameter_terms(g, centred);
        store_pack(a.to, row, c.column, c.left, g);
    });
    EACH_OF_PACK(i)
    sums.weight.at[i] *= c.scale.at[i];
    store_partial(a, sums);
}

/* dx = factor (g - mean(g) - xhat mean(g xhat)), where xhat = (x - mean) scale. */
KERNEL(batch_norm_backward, batch_norm)
{
    const channels c = channels_of(a);
    pack average = load_pack(a.bias_gradient, c.column, c.left);
    pack along = load_pack(a.weight_gradient, c.column, c.left);
    EACH_OF_PACK(i)
    {
        average.at[i] /= (float)a.shape.rows;
        along.at[i] *= c.scale.at[i] / (float)a.shape.rows;
    }
    for_each_pixel(a, {a.x, a.gradient}, [&](int64_t row, const pack *in) {
        pack dx;
        EACH_OF_PACK(i)
        {
            const float g = a.rectifies && affine(c, in[0], i) <= 0 ? 0 : in[1].at[i];
            const float centred = in[0].at[i] - c.mean.at[i];
            dx.at[i] = c.factor.at[i] * (g - average.at[i] - centred * along.at[i]);
        }
        store_pack(a.to, row, c.column, c.left, dx);
    });
}
