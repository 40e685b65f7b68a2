/* Layer norm, and RMS norm, which is the same with a mean of zero. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

enum { X, WEIGHT, BIAS };

/* A row is normalised as (x - mean) * scale. */
typedef struct moments {
    float mean, scale;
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
    return (cpu_scratch){.own_bytes = float_bytes(2 * padded_width(op))};
}

/* Two passes, since the mean of squares loses the variance of a row far from zero. */
static moments row_moments(const levin_op *op, const float *x, int64_t width)
{
    vec sum = {0}, squares = {0};
    if (op->code == LEVIN_OP_LAYER_NORM)
        for (int64_t j = 0; j < width; j += LANES)
            sum += vec_read(x + j, width - j);
    const float mean = vec_sum(sum) / (float)width;
    for (int64_t j = 0; j < width; j += LANES) {
        const vec centred = vec_fill(vec_read(x + j, width - j) - mean, width - j, 0);
        squares += centred * centred;
    }
    return (moments){mean, 1 / sqrtf(vec_sum(squares) / (float)width + (float)op->reals[0])};
}

static void forward_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const int64_t width = last_size(&op->output);
    const cpu_range rows = part_range(part, row_count(&op->output), 1);
    const float *weight = op->inputs[WEIGHT].data, *bias = floats(&op->inputs[BIAS]);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = (const float *)op->inputs[X].data + row * width;
        float *y = (float *)op->output.data + row * width;
        const moments found = row_moments(op, x, width);
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t left = width - j;
            const vec normal = (vec_read(x + j, left) - found.mean) * found.scale;
            const vec shift = bias ? vec_read(bias + j, left) : (vec){0};
            vec_write(y + j, vec_fma(normal, vec_read(weight + j, left), shift), left);
        }
        if (op->training)
            ((moments *)op->saved)[row] = found;
    }
}

static void backward_row(const levin_op *op, int64_t row, float *weight_sums, float *bias_sums)
{
    const int64_t width = last_size(&op->output);
    const moments saved = ((const moments *)op->saved)[row];
    const float *x = (const float *)op->inputs[X].data + row * width;
    const float *dy = (const float *)op->output_gradient.data + row * width;
    const float *weight = op->inputs[WEIGHT].data;
    vec sum = {0}, along = {0};
    for (int64_t j = 0; j < width; j += LANES) {
        const int64_t left = width - j;
        const vec normal = vec_fill((vec_read(x + j, left) - saved.mean) * saved.scale, left, 0);
        const vec gradient = vec_read(dy + j, left), inner = gradient * vec_read(weight + j, left);
        sum += inner;
        along += inner * normal;
        vec_store(weight_sums + j, vec_fma(gradient, normal, vec_load(weight_sums + j)));
        vec_store(bias_sums + j, vec_load(bias_sums + j) + gradient);
    }
    if (!op->input_gradients[X].type)
        return;
    /* The norm ignores a shift and a stretch of its row, so the gradient loses those two parts. */
    const float shift = op->code == LEVIN_OP_LAYER_NORM ? vec_sum(sum) / (float)width : 0;
    const float stretch = vec_sum(along) / (float)width;
    float *dx = (float *)op->input_gradients[X].data + row * width;
    const int add = accumulates(op, X);
    for (int64_t j = 0; j < width; j += LANES) {
        const int64_t left = width - j;
        const vec normal = (vec_read(x + j, left) - saved.mean) * saved.scale;
        const vec inner = vec_read(dy + j, left) * vec_read(weight + j, left);
        vec_put(dx + j, (inner - shift - normal * stretch) * saved.scale, left, add);
    }
}

static void backward_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const cpu_range rows = part_range(part, row_count(&op->output), 1);
    float *sums = part.scratch;
    floats_clear(sums, 2 * padded_width(op));
    for (int64_t row = rows.begin; row < rows.end; row++)
        backward_row(op, row, sums, sums + padded_width(op));
}

static void forward(const cpu_team *team, const levin_op *op)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->output)), forward_part, op);
}

static void backward(const cpu_team *team, const levin_op *op)
{
    const int parts = team_parts(team, levin_tensor_count(&op->output));
    team_run(team, parts, backward_part, op);
    for (int input = WEIGHT; input <= BIAS; input++)
        parts_sum(team, parts, (input - WEIGHT) * padded_width(op),
                  floats(&op->input_gradients[input]), last_size(&op->output),
                  accumulates(op, input));
}

const cpu_kernel IN_SET(norm) = {
    .describe = describe, .scratch = scratch, .forward = forward, .backward = backward};
