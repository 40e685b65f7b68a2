/* Layer norm, and RMS norm, which takes the mean as zero.
 *
 *   xhat = (x - mean) rstd, with rstd = 1 / sqrt(variance + epsilon);  y = xhat weight + bias
 *   g = dy weight;  dx = rstd (g - mean(g) - xhat mean(g xhat));  dweight = colsum(dy xhat) */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

enum { X, WEIGHT, BIAS };

/* The statistics of a row, saved for backward. */
typedef struct moments {
    float mean, rstd;
} moments;

static int describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = 1 << X | 1 << WEIGHT;
    needs->saved_bytes = (uint64_t)row_count(&op->output) * sizeof(moments);
    return 1;
}

static int64_t padded_width(const levin_op *op)
{
    return round_up(last_size(&op->output), LANES);
}

static cpu_scratch scratch(const levin_op *op)
{
    return (cpu_scratch){.local_bytes = float_bytes(2 * padded_width(op))};
}

/* The variance takes a second pass: E[x^2] - mean^2 cancels for a row far from zero. */
static moments row_moments(const levin_op *op, const float *x, int64_t width)
{
    vec sum = {0}, squares = {0};
    if (op->code == LEVIN_OP_LAYER_NORM)
        for (int64_t j = 0; j < width; j += LANES)
            sum += vec_load_n(x + j, width - j);
    const float mean = vec_sum(sum) / (float)width;
    for (int64_t j = 0; j < width; j += LANES) {
        const vec centred = vec_fill(vec_load_n(x + j, width - j) - mean, width - j, 0);
        squares += centred * centred;
    }
    return (moments){mean, 1 / sqrtf(vec_sum(squares) / (float)width + (float)op->reals[0])};
}

static void forward_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const int64_t width = last_size(&op->output);
    const cpu_range rows = task_range(task, row_count(&op->output), 1);
    const float *weight = op->inputs[WEIGHT].data, *bias = floats(&op->inputs[BIAS]);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = (const float *)op->inputs[X].data + row * width;
        float *y = (float *)op->output.data + row * width;
        const moments stats = row_moments(op, x, width);
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t left = width - j;
            const vec xhat = (vec_load_n(x + j, left) - stats.mean) * stats.rstd;
            const vec shift = bias ? vec_load_n(bias + j, left) : (vec){0};
            vec_store_n(y + j, vec_fma(xhat, vec_load_n(weight + j, left), shift), left);
        }
        if (op->training)
            ((moments *)op->saved)[row] = stats;
    }
}

static void backward_row(const levin_op *op, int64_t row, float *weight_sums, float *bias_sums)
{
    const int64_t width = last_size(&op->output);
    const moments saved = ((const moments *)op->saved)[row];
    const float *x = (const float *)op->inputs[X].data + row * width;
    const float *dy = (const float *)op->output_gradient.data + row * width;
    const float *weight = op->inputs[WEIGHT].data;
    vec sum = {0}, dot = {0};
    for (int64_t j = 0; j < width; j += LANES) {
        const int64_t left = width - j;
        const vec xhat = vec_fill((vec_load_n(x + j, left) - saved.mean) * saved.rstd, left, 0);
        const vec gradient = vec_load_n(dy + j, left), g = gradient * vec_load_n(weight + j, left);
        sum += g;
        dot += g * xhat;
        vec_store(weight_sums + j, vec_fma(gradient, xhat, vec_load(weight_sums + j)));
        vec_store(bias_sums + j, vec_load(bias_sums + j) + gradient);
    }
    if (!op->input_gradients[X].type)
        return;
    /* RMS norm subtracts no mean, so its gradient has no mean(g) term. */
    const float shift = op->code == LEVIN_OP_LAYER_NORM ? vec_sum(sum) / (float)width : 0;
    const float mean_dot = vec_sum(dot) / (float)width;
    float *dx = (float *)op->input_gradients[X].data + row * width;
    const int add = accumulates(op, X);
    for (int64_t j = 0; j < width; j += LANES) {
        const int64_t left = width - j;
        const vec xhat = (vec_load_n(x + j, left) - saved.mean) * saved.rstd;
        const vec g = vec_load_n(dy + j, left) * vec_load_n(weight + j, left);
        vec_update(dx + j, (g - shift - xhat * mean_dot) * saved.rstd, left, add);
    }
}

static void backward_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const cpu_range rows = task_range(task, row_count(&op->output), 1);
    float *sums = task.scratch;
    floats_clear(sums, 2 * padded_width(op));
    for (int64_t row = rows.begin; row < rows.end; row++)
        backward_row(op, row, sums, sums + padded_width(op));
}

static void forward(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->output)), forward_task, op);
}

static void backward(const thread_pool *threads, const levin_op *op)
{
    const int tasks = task_count(threads, levin_tensor_count(&op->output));
    parallel_run(threads, tasks, backward_task, op);
    for (int input = WEIGHT; input <= BIAS; input++)
        sum_partials(threads, tasks, (input - WEIGHT) * padded_width(op),
                     floats(&op->input_gradients[input]), last_size(&op->output),
                     accumulates(op, input));
}

const cpu_kernel PER_ISA(norm) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = backward};
