/* Max and average pooling of channels-last images, a vector of channels at a time. */
#include "plugins/accelerators/cpu/kernels/functions.h"

/* The pixels under one output pixel, without the padding. */
typedef struct window {
    cpu_range rows, columns;
    int64_t width, channels; /* Of the input. */
} window;

static window window_at(const levin_op *op, int64_t pixel)
{
    const int64_t size = op->ints[0], stride = op->ints[1], padding = op->ints[2];
    const int64_t *shape = op->inputs[0].shape, across = op->output.shape[3];
    const int64_t top = pixel / across * stride - padding, left = pixel % across * stride - padding;
    return (window){{max_i64(top, 0), min_i64(top + size, shape[2])},
                    {max_i64(left, 0), min_i64(left + size, shape[3])},
                    shape[3],
                    shape[1]};
}

static int describe(const levin_op *op, levin_op_needs *needs)
{
    /* For each maximum, the pixel that it came from. */
    if (op->code == LEVIN_OP_MAX_POOL)
        needs->saved_bytes = (uint64_t)levin_tensor_count(&op->output) * sizeof(int32_t);
    return 1;
}

static vec window_largest(const window *under, const float *x, int64_t left, ivec *where)
{
    vec best = vec_all(-INFINITY);
    *where = (ivec){0} + (int32_t)(under->rows.begin * under->width + under->columns.begin);
    for (int64_t i = under->rows.begin; i < under->rows.end; i++) {
        for (int64_t j = under->columns.begin; j < under->columns.end; j++) {
            const int64_t pixel = i * under->width + j;
            const vec value = vec_read(x + pixel * under->channels, left);
            const ivec wins = displaces(value, best);
            best = vec_select(wins, value, best);
            *where = (wins & (int32_t)pixel) | (~wins & *where);
        }
    }
    return best;
}

static vec window_sum(const window *under, const float *x, int64_t left)
{
    vec sum = {0};
    for (int64_t i = under->rows.begin; i < under->rows.end; i++)
        for (int64_t j = under->columns.begin; j < under->columns.end; j++)
            sum += vec_read(x + (i * under->width + j) * under->channels, left);
    return sum;
}

static void forward_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const int64_t channels = op->output.shape[1],
                  pixels = op->output.shape[2] * op->output.shape[3];
    const int64_t image = channels * op->inputs[0].shape[2] * op->inputs[0].shape[3];
    const float area = (float)(op->ints[0] * op->ints[0]);
    const cpu_range mine = part_range(part, op->output.shape[0] * pixels, 1);
    for (int64_t pixel = mine.begin; pixel < mine.end; pixel++) {
        const window under = window_at(op, pixel % pixels);
        const float *x = (const float *)op->inputs[0].data + pixel / pixels * image;
        for (int64_t c = 0; c < channels; c += LANES) {
            const int64_t at = pixel * channels + c, left = channels - c;
            float *y = (float *)op->output.data + at;
            if (op->code == LEVIN_OP_AVERAGE_POOL) {
                vec_write(y, window_sum(&under, x + c, left) / area, left);
                continue;
            }
            ivec where;
            vec_write(y, window_largest(&under, x + c, left, &where), left);
            if (op->training)
                vec_write((float *)op->saved + at, (vec)where, left);
        }
    }
}

/* Gives each pixel of a window its share: all or nothing if there is a `where`. */
static void window_spread(const window *under, float *dx, vec gradient, const ivec *where,
                          int64_t left)
{
    for (int64_t i = under->rows.begin; i < under->rows.end; i++) {
        for (int64_t j = under->columns.begin; j < under->columns.end; j++) {
            const int64_t pixel = i * under->width + j;
            const vec share =
                where ? vec_select(*where == (int32_t)pixel, gradient, (vec){0}) : gradient;
            vec_put(dx + pixel * under->channels, share, left, 1);
        }
    }
}

/* Windows may overlap, so threads take whole samples. */
static void backward_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const int64_t channels = op->output.shape[1],
                  pixels = op->output.shape[2] * op->output.shape[3];
    const int64_t image = channels * op->inputs[0].shape[2] * op->inputs[0].shape[3];
    const float area = (float)(op->ints[0] * op->ints[0]);
    const cpu_range samples = part_range(part, op->output.shape[0], 1);
    for (int64_t pixel = samples.begin * pixels; pixel < samples.end * pixels; pixel++) {
        const window under = window_at(op, pixel % pixels);
        float *dx = (float *)op->input_gradients[0].data + pixel / pixels * image;
        if (pixel % pixels == 0 && !accumulates(op, 0))
            floats_clear(dx, image);
        for (int64_t c = 0; c < channels; c += LANES) {
            const int64_t at = pixel * channels + c, left = channels - c;
            const vec gradient = vec_read((const float *)op->output_gradient.data + at, left);
            if (op->code == LEVIN_OP_AVERAGE_POOL) {
                window_spread(&under, dx + c, gradient / area, NULL, left);
                continue;
            }
            const ivec where = (ivec)vec_read((const float *)op->saved + at, left);
            window_spread(&under, dx + c, gradient, &where, left);
        }
    }
}

static void forward(const cpu_team *team, const levin_op *op)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->inputs[0]) / 2), forward_part, op);
}

static void backward(const cpu_team *team, const levin_op *op)
{
    if (op->input_gradients[0].type)
        team_run(team, team_parts(team, levin_tensor_count(&op->inputs[0]) / 2), backward_part, op);
}

const cpu_kernel IN_SET(pool) = {.describe = describe, .forward = forward, .backward = backward};
