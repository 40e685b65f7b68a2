/* Layer and RMS norm. Each direction makes one pass over rows that a team can hold. */
#pragma once

#include "packs.cuh"

DEVICE pack weight_of(const norm_arguments &a, const pack_place &at)
{
    return a.weight ? load_pack(a.weight, at.column, at.left) : padded({}, 0, 1);
}

/* y = xhat weight + bias, where xhat = (x - mean) scale and scale = 1 / sqrt(variance + epsilon).
 * An addend is added to x first. */
KERNEL(norm_forward, norm)
{
    const float columns = (float)a.shape.columns;
    for_each_team_row(a.shape, [&](const row_share &share) {
        const held_row first = hold(a.x, share), second = hold(a.addend, share);
        const auto input = [&](const pack_place &at) {
            return pack_of(first, at) + pack_of(second, at);
        };
        float mean = 0, squares = 0;
        if (a.centres) {
            sweep(share, [&](const pack_place &at) {
                const pack x = input(at);
                EACH_OF_PACK(i)
                mean += x.at[i];
            });
            mean = team_sum(a.shape.team, mean) / columns;
        }
        sweep(share, [&](const pack_place &at) {
            const pack x = padded(input(at), at.left, mean);
            EACH_OF_PACK(i)
            squares += (x.at[i] - mean) * (x.at[i] - mean);
        });
        const float scale = 1 / sqrtf(team_sum(a.shape.team, squares) / columns + a.epsilon);
        sweep(share, [&](const pack_place &at) {
            const pack weight = weight_of(a, at), bias = load_pack(a.bias, at.column, at.left);
            pack x = input(at);
            store_pack(a.sum, share.row, at.column, at.left, x);
            EACH_OF_PACK(i)
            x.at[i] = (x.at[i] - mean) * scale * weight.at[i] + bias.at[i];
            store_pack(a.to, share.row, at.column, at.left, x);
            store_pack(a.copy, share.row, at.column, at.left, x);
        });
        if (share.first != 0 || !share.columns || !a.scales)
            return;
        a.scales[share.row] = scale;
        if (a.centres)
            a.means[share.row] = mean;
    });
}

/* The column sums of dy xhat and of dy, which are the gradients of a weight and of a bias. */
struct parameter_sums {
    pack weight, bias;
};
static_assert(sizeof(parameter_sums) == PARAMETER_SUMS_BYTES);

DEVICE parameter_sums operator+(const parameter_sums &a, const parameter_sums &b)
{
    return {a.weight + b.weight, a.bias + b.bias};
}

DEVICE parameter_sums parameter_terms(const pack &dy, pack xhat)
{
    EACH_OF_PACK(i)
    xhat.at[i] *= dy.at[i];
    return {xhat, dy};
}

DEVICE pack normalised(pack x, float mean, float scale)
{
    EACH_OF_PACK(i)
    x.at[i] = (x.at[i] - mean) * scale;
    return x;
}

/* dx = scale (g - mean(g) - xhat mean(g xhat)) + addend, where g = dy weight. Each block also
 * leaves the parameter sums of its rows. */
DENSE_KERNEL(norm_backward, norm)
{
    const int team = a.shape.team;
    const int64_t packs = (a.shape.columns + PACK - 1) / PACK;
    parameter_sums *partials = (parameter_sums *)a.partials, sums[HELD] = {};
    for_each_team_row(a.shape, [&](const row_share &share) {
        const held_row input = hold(a.x, share), gradient = hold(a.gradient, share);
        const float mean = a.centres && share.columns ? a.means[share.row] : 0;
        const float scale = share.columns ? a.scales[share.row] : 0;
        float average = 0, along = 0;
        sweep(share, [&](const pack_place &at) {
            const parameter_sums terms =
                parameter_terms(pack_of(gradient, at), normalised(pack_of(input, at), mean, scale));
            const pack weight = weight_of(a, at);
            EACH_OF_PACK(i)
            {
                average += terms.bias.at[i] * weight.at[i];
                along += terms.weight.at[i] * weight.at[i];
            }
            if (at.slot < HELD) {
                sums[at.slot] = sums[at.slot] + terms;
            } else if (partials) { /* The team is the whole block. */
                parameter_sums &sum = partials[blockIdx.x * packs + at.column / PACK];
                sum = share.row == blockIdx.x ? terms : sum + terms;
            }
        });
        if (!a.to.data && !a.copy.data)
            return;
        const held_row addend = hold(a.addend, share);
        average = a.centres ? team_sum(team, average) / (float)a.shape.columns : 0;
        along = team_sum(team, along) / (float)a.shape.columns;
        sweep(share, [&](const pack_place &at) {
            const pack xhat = normalised(pack_of(input, at), mean, scale);
            const pack dy = pack_of(gradient, at), weight = weight_of(a, at);
            pack dx = pack_of(addend, at);
            EACH_OF_PACK(i)
            dx.at[i] += (dy.at[i] * weight.at[i] - average - xhat.at[i] * along) * scale;
            store_pack(a.to, share.row, at.column, at.left, dx);
            store_pack(a.copy, share.row, at.column, at.left, dx);
        });
    });
    if (!partials)
        return;
    EACH (slot, HELD) {
        const parameter_sums sum = across_teams(team, sums[slot]);
        const int64_t index = threadIdx.x + slot * team;
        if ((int)threadIdx.x < team && index < packs)
            partials[blockIdx.x * packs + index] = sum;
    }
}

/* Adds up the splits' parameter sums, of a norm or a batch norm. A block has one pack. */
KERNEL(parameter_gradients, parameter_gradients)
{
    const parameter_sums sum = sum_of_splits<parameter_sums>(a.partials, a.splits);
    const int column = (int)blockIdx.x * PACK, left = a.columns - column;
    if (threadIdx.x != 0)
        return;
    store_pack(as_row(a.weight), 0, column, left, sum.weight, a.adds_to_weight);
    store_pack(as_row(a.bias), 0, column, left, sum.bias, a.adds_to_bias);
}
