/* Normalisation. */
#pragma once

#include "common.cuh"

/* y = xhat weight + bias, where xhat = (x - mean) / sqrt(variance + epsilon). */
KERNEL(norm_forward, norm)
{
    for_each_row(a.rows, [&](int64_t row) {
        const float *input = a.input + row * a.columns;
        float sum = 0, squares = 0;
        if (a.centred)
            for_each_column(a.columns, [&](int64_t column, int64_t left) {
                const quad x = load(input + column, left);
                sum += (x.at[0] + x.at[1]) + (x.at[2] + x.at[3]);
            });
        const float mean = warp_sum(sum) / (float)a.columns;
        for_each_column(a.columns, [&](int64_t column, int64_t left) {
            const quad x = load(input + column, left, mean);
            EACH_OF_QUAD (i)
                squares += (x.at[i] - mean) * (x.at[i] - mean);
        });
        const float scale = 1 / sqrtf(warp_sum(squares) / (float)a.columns + a.epsilon);
        for_each_column(a.columns, [&](int64_t column, int64_t left) {
            quad x = load(input + column, left);
            const quad weight = load(a.weight + column, left), bias = load_if(a.bias, column, left);
            EACH_OF_QUAD (i)
                x.at[i] = (x.at[i] - mean) * scale * weight.at[i] + bias.at[i];
            store(a.to + row * a.columns + column, left, x);
        });
        if (a.statistics && lane() == 0) {
            a.statistics[2 * row] = mean;
            a.statistics[2 * row + 1] = scale;
        }
    });
}

DEVICE quad normalised(const norm_arguments &a, int64_t row, int64_t column)
{
    const float mean = a.statistics[2 * row], scale = a.statistics[2 * row + 1];
    quad x = load(a.input + row * a.columns + column, a.columns - column, mean);
    EACH_OF_QUAD (i)
        x.at[i] = (x.at[i] - mean) * scale;
    return x;
}

DEVICE quad weighted_gradient(const norm_arguments &a, int64_t row, int64_t column)
{
    quad gradient = load(a.gradient + row * a.columns + column, a.columns - column);
    const quad weight = load(a.weight + column, a.columns - column);
    EACH_OF_QUAD (i)
        gradient.at[i] *= weight.at[i];
    return gradient;
}

/* dx = scale (g - mean(g) - xhat mean(g xhat)), where g = dy weight. */
KERNEL(norm_backward, norm)
{
    for_each_row(a.rows, [&](int64_t row) {
        float mean = 0, mean_dot = 0;
        for_each_column(a.columns, [&](int64_t column, int64_t) {
            const quad x = normalised(a, row, column), g = weighted_gradient(a, row, column);
            EACH_OF_QUAD (i) {
                mean += g.at[i];
                mean_dot += g.at[i] * x.at[i];
            }
        });
        mean = a.centred ? warp_sum(mean) / (float)a.columns : 0;
        mean_dot = warp_sum(mean_dot) / (float)a.columns;
        const float scale = a.statistics[2 * row + 1];
        for_each_column(a.columns, [&](int64_t column, int64_t left) {
            const quad x = normalised(a, row, column);
            quad g = weighted_gradient(a, row, column);
            EACH_OF_QUAD (i)
                g.at[i] = (g.at[i] - mean - x.at[i] * mean_dot) * scale;
            store(a.to + row * a.columns + column, left, g, a.accumulate);
        });
    });
}

/* dweight = colsum(dy xhat) and dbias = colsum(dy), for each row split. */
KERNEL(norm_parameters, norm)
{
    const int64_t column = stripe_column();
    quad weight = {}, bias = {};
    if (column < a.columns)
        for_each_split_row(a.rows, [&](int64_t row) {
            const quad x = normalised(a, row, column);
            const quad g = load(a.gradient + row * a.columns + column, a.columns - column);
            EACH_OF_QUAD (i) {
                weight.at[i] += g.at[i] * x.at[i];
                bias.at[i] += g.at[i];
            }
        });
    store_split_sums(a.weight_sums, a.columns, weight, false);
    store_split_sums(a.bias_sums, a.columns, bias, false);
}
