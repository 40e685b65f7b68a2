/* Softmax; and cross-entropy with its gradient, which is a softmax less the label. Each makes one
 * pass over rows that a team can hold, and may write over them. */
#pragma once

#include "packs.cuh"

#include <float.h>

/* A row of bfloat16 that is too long for registers, such as a vocabulary's logits, is held in
 * shared memory. A thread reads only what it has copied, so no barrier is needed. */
struct staged_row {
    matrix from;
    int64_t row;
};

/* The team is the whole block. Rows are aligned, and padded to whole packs. */
DEVICE staged_row stage(const matrix &from, const row_share &share)
{
    const uint16_t *row = (const uint16_t *)from.data + share.row * from.stride;
    const int columns = minimum<int>(share.columns, STAGED);
    for (int column = share.first; column < columns; column += share.step)
        cp_async(dynamic_shared() + column, row + column);
    cp_async_wait();
    return {{from.data, from.stride, true}, share.row};
}

DEVICE pack pack_of(const staged_row &x, const pack_place &at)
{
    if (at.column >= STAGED)
        return load_pack(x.from, x.row, at.column, at.left);
    return widen({*(const words *)(dynamic_shared() + at.column), {}}, true);
}

template <typename Row>
DEVICE pack logits_of(const softmax_arguments &a, const Row &row, const pack_place &at)
{
    const pack x = pack_of(row, at);
    return padded(a.bias ? x + load_pack(a.bias, at.column, at.left) : x, at.left, -INFINITY);
}

DEVICE float exp_of_difference(float x, float maximum)
{
    return fast_exp2((x - maximum) * (float)M_LOG2E);
}

struct softmax_scale {
    float maximum, sum;
    int best_column; /* Of this thread's first pack that has its largest element. */
};

/* The online algorithm, which rescales the sum whenever the maximum rises. */
template <typename Row>
DEVICE softmax_scale scale_of(const softmax_arguments &a, const row_share &share, const Row &row)
{
    softmax_scale mine = {-FLT_MAX, 0, share.first};
    sweep(share, [&](const pack_place &at) {
        const pack x = logits_of(a, row, at);
        const float before = mine.maximum;
        EACH_OF_PACK(i)
        mine.maximum = fmaxf(mine.maximum, x.at[i]);
        mine.best_column = mine.maximum > before ? at.column : mine.best_column;
        mine.sum *= exp_of_difference(before, mine.maximum);
        EACH_OF_PACK(i)
        mine.sum += exp_of_difference(x.at[i], mine.maximum);
    });
    const float maximum =
        within_team(a.shape.team, mine.maximum, [](float x, float y) { return fmaxf(x, y); });
    const float sum = team_sum(a.shape.team, mine.sum * exp_of_difference(mine.maximum, maximum));
    return {maximum, sum, mine.best_column};
}

/* to = factor (softmax(x + bias) - onehot(label)); loss = logsumexp(x + bias) - (x + bias)[label].
 * A label that is no class is reported, and its row skipped: other ranks would take a NaN for
 * divergence. */
template <typename Row>
DEVICE void softmax_of_row(const softmax_arguments &a, const row_share &share, const Row &row)
{
    const bool is_labelled = share.columns && (a.labels || a.layer_labels);
    const int64_t label = !is_labelled ? -1
                          : a.labels   ? a.labels[share.row]
                                       : a.layer_labels[share.row];
    const bool skipped =
        (a.labels && label < 0) || (is_labelled && !check_index(a.fault, label, a.shape.columns));
    const float factor = a.factors && share.columns ? a.factors[share.row] : 1;
    const softmax_scale scale = scale_of(a, share, row);
    const float multiplier = factor / scale.sum;
    int position = a.shape.columns - 1;
    sweep(share, [&](const pack_place &at) {
        const pack x = logits_of(a, row, at);
        pack y = {};
        if (a.to.data && !skipped)
            EACH_OF_PACK(i)
        y.at[i] = exp_of_difference(x.at[i], scale.maximum) * multiplier;
        if (at.column == scale.best_column)
            EACH_OF_PACK(i)
        if (x.at[i] == scale.maximum)
            position = minimum(position, at.column + i);
        if (label >= at.column && label < at.column + PACK && !skipped) {
            float chosen = 0;
            EACH_OF_PACK(i)
            {
                chosen = at.column + i == label ? x.at[i] : chosen;
                y.at[i] -= at.column + i == label ? factor : 0;
            }
            if (a.losses)
                a.losses[share.row] = logf(scale.sum) - (chosen - scale.maximum);
        }
        store_pack(a.to, share.row, at.column, at.left, y, a.accumulate);
    });
    if (a.positions)
        position = within_team(a.shape.team, position, [](int x, int y) { return minimum(x, y); });
    if (share.first != 0 || !share.columns)
        return;
    if (a.positions)
        a.positions[share.row] = skipped ? -1 : position;
    if (a.losses && skipped)
        a.losses[share.row] = 0;
}

KERNEL(softmax, softmax)
{
    for_each_team_row(a.shape,
                      [&](const row_share &share) { softmax_of_row(a, share, hold(a.x, share)); });
}

KERNEL(softmax_staged, softmax)
{
    for_each_team_row(a.shape,
                      [&](const row_share &share) { softmax_of_row(a, share, stage(a.x, share)); });
}

/* One block adds a cross-entropy layer's rows to its totals. */
KERNEL(cross_entropy_totals, softmax)
{
    double loss = 0, correct = 0;
    for_each_index(a.shape.rows, [&](int64_t row) {
        loss += a.losses[row];
        correct += a.positions[row] == a.layer_labels[row];
    });
    loss = team_sum(BLOCK, loss);
    correct = team_sum(BLOCK, correct);
    if (threadIdx.x != 0)
        return;
    a.totals->loss += loss;
    a.totals->weight += (double)a.shape.rows;
    a.totals->correct += correct;
    a.totals->judged += (double)a.shape.rows;
}
