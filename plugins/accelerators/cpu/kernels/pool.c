/* Max and average pooling of channels-last images, a vector of channels at a time.
 *
 *   max:      y = max over the window;    dx[argmax] += dy
 *   average:  y = window's sum / size^2;  dx[window] += dy / size^2 */
#include "plugins/accelerators/cpu/kernels/activations.h"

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

static vec window_max(const window *win, const float *x, int64_t left, ivec *argmax)
{
    vec best = vec_splat(-INFINITY);
    *argmax = (ivec){0} + (int32_t)(win->rows.begin * win->width + win->columns.begin);
    for (int64_t i = win->rows.begin; i < win->rows.end; i++) {
        for (int64_t j = win->columns.begin; j < win->columns.end; j++) {
            const int64_t pixel = i * win->width + j;
            const vec value = vec_load_n(x + pixel * win->channels, left);
            const ivec wins = beats_max(value, best);
            best = vec_select(wins, value, best);
            *argmax = (wins & (int32_t)pixel) | (~wins & *argmax);
        }
    }
    return best;
}

static vec window_sum(const window *win, const float *x, int64_t left)
{
    vec sum = {0};
    for (int64_t i = win->rows.begin; i < win->rows.end; i++)
        for (int64_t j = win->columns.begin; j < win->columns.end; j++)
            sum += vec_load_n(x + (i * win->width + j) * win->channels, left);
    return sum;
}

static void forward_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const int64_t channels = op->output.shape[1],
                  pixels = op->output.shape[2] * op->output.shape[3];
    const int64_t image = channels * op->inputs[0].shape[2] * op->inputs[0].shape[3];
    const float area = (float)(op->ints[0] * op->ints[0]);
    const cpu_range range = task_range(task, op->output.shape[0] * pixels, 1);
    for (int64_t pixel = range.begin; pixel < range.end; pixel++) {
        const window win = window_at(op, pixel % pixels);
        const float *x = (const float *)op->inputs[0].data + pixel / pixels * image;
        for (int64_t c = 0; c < channels; c += LANES) {
            const int64_t at = pixel * channels + c, left = channels - c;
            float *y = (float *)op->output.data + at;
            if (op->code == LEVIN_OP_AVERAGE_POOL) {
                vec_store_n(y, window_sum(&win, x + c, left) / area, left);
                continue;
            }
            ivec argmax;
            vec_store_n(y, window_max(&win, x + c, left, &argmax), left);
            if (op->training)
                vec_store_n((float *)op->saved + at, (vec)argmax, left);
        }
    }
}

/* Adds `gradient` to every pixel of a window, or only to the `argmax` if there is one. */
static void window_backward(const window *win, float *dx, vec gradient, const ivec *argmax,
                            int64_t left)
{
    for (int64_t i = win->rows.begin; i < win->rows.end; i++) {
        for (int64_t j = win->columns.begin; j < win->columns.end; j++) {
            const int64_t pixel = i * win->width + j;
            const vec share =
                argmax ? vec_select(*argmax == (int32_t)pixel, gradient, (vec){0}) : gradient;
            vec_update(dx + pixel * win->channels, share, left, 1);
        }
    }
}

/* Windows may overlap, so threads take whole samples. */
static void backward_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const int64_t channels = op->output.shape[1],
                  pixels = op->output.shape[2] * op->output.shape[3];
    const int64_t image = channels * op->inputs[0].shape[2] * op->inputs[0].shape[3];
    const float area = (float)(op->ints[0] * op->ints[0]);
    const cpu_range samples = task_range(task, op->output.shape[0], 1);
    for (int64_t pixel = samples.begin * pixels; pixel < samples.end * pixels; pixel++) {
        const window win = window_at(op, pixel % pixels);
        float *dx = (float *)op->input_gradients[0].data + pixel / pixels * image;
        if (pixel % pixels == 0 && !accumulates(op, 0))
            floats_clear(dx, image);
        for (int64_t c = 0; c < channels; c += LANES) {
            const int64_t at = pixel * channels + c, left = channels - c;
            const vec gradient = vec_load_n((const float *)op->output_gradient.data + at, left);
            if (op->code == LEVIN_OP_AVERAGE_POOL) {
                window_backward(&win, dx + c, gradient / area, NULL, left);
                continue;
            }
            const ivec argmax = (ivec)vec_load_n((const float *)op->saved + at, left);
            window_backward(&win, dx + c, gradient, &argmax, left);
        }
    }
}

static void forward(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->inputs[0]) / 2), forward_task,
                 op);
}

static void backward(const thread_pool *threads, const levin_op *op)
{
    if (op->input_gradients[0].type)
        parallel_run(threads, task_count(threads, levin_tensor_count(&op->inputs[0]) / 2),
                     backward_task, op);
}

const cpu_kernel PER_ISA(pool) = {.describe = describe, .forward = forward, .backward = backward};
