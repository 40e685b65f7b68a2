/* Vector kernels for strategies and optimizers. An element's result does not depend on its
 * position, so weights may be sharded anywhere. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

static cpu_range range_of(const levin_tensor *vector, cpu_task task)
{
    return task_range(task, levin_tensor_count(vector), LINE_FLOATS);
}

/* Stores the output from element `i` on, and its bf16 copy if one is wanted. */
INLINE void store_output(const levin_op *op, int64_t i, vec values, int64_t left)
{
    vec_store_n((float *)op->output.data + i, values, left);
    if (op->saved)
        vec_store_bf16((uint16_t *)op->saved + i, values, left);
}

/* y = a x + b y. */
static void scale_add_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const cpu_range range = range_of(&op->output, task);
    const float *x = op->inputs[0].data, a = (float)op->reals[0], b = (float)op->reals[1];
    float *y = op->output.data;
    const int reads_x = op->reals[0] != 0, reads_y = op->reals[1] != 0;
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        vec value = reads_x ? a * vec_load_n(x + i, left) : (vec){0};
        if (reads_y)
            value += b * vec_load_n(y + i, left);
        store_output(op, i, value, left);
    }
}

static void scale_add(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->output) / 4), scale_add_task,
                 op);
}

const cpu_kernel PER_ISA(scale_add) = {.forward = scale_add};

typedef struct sum_squares_args {
    const levin_tensor *vector;
    double *sums; /* One for each task. */
} sum_squares_args;

typedef double doubles __attribute__((vector_size(LANES * 4)));

/* Half a vector of floats. GCC would convert them 128 bits at a time. */
INLINE doubles load_as_doubles(const float *from)
{
    typedef float narrow __attribute__((vector_size(LANES * 2), aligned(4), may_alias));
#if LANES >= 8
    return X86(cvtps_pd)(*(const narrow *)from);
#else
    return __builtin_convertvector(*(const narrow *)from, doubles);
#endif
}

/* In double precision throughout: the square of a large but finite gradient overflows a float. */
static void sum_squares_task(const void *context, cpu_task task)
{
    enum { HALF = LANES / 2, WAYS = 4 };
    const sum_squares_args *args = context;
    const float *x = args->vector->data;
    const cpu_range range = range_of(args->vector, task);
    doubles sums[WAYS] = {0};
    int64_t i = range.begin;
    for (; i + WAYS * HALF <= range.end; i += WAYS * HALF) {
        UNROLL
        for (int way = 0; way < WAYS; way++) {
            const doubles wide = load_as_doubles(x + i + way * HALF);
            sums[way] += wide * wide;
        }
    }
    const doubles lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double sum = 0;
    for (int lane = 0; lane < HALF; lane++)
        sum += lanes[lane];
    for (; i < range.end; i++)
        sum += (double)x[i] * x[i];
    args->sums[task.index] = sum;
}

static void sum_squares(const thread_pool *threads, const levin_op *op)
{
    double sums[MAX_THREADS];
    const int tasks = task_count(threads, levin_tensor_count(&op->inputs[0]) / 4);
    parallel_run(threads, tasks, sum_squares_task, &(sum_squares_args){&op->inputs[0], sums});
    for (int task = 0; task < tasks; task++)
        *(double *)op->output.data += sums[task];
}

const cpu_kernel PER_ISA(sum_squares) = {.forward = sum_squares};

/* factor = min(1, limit / (norm + 1e-6)) / weight, where norm = sqrt(squares) / weight. */
static void gradient_scale(const thread_pool *threads, const levin_op *op)
{
    (void)threads;
    const double weight = *(const double *)op->inputs[0].data, limit = op->reals[0];
    double factor = weight != 0 ? 1 / weight : 0;
    if (weight != 0 && limit > 0) {
        const double clip = limit / (sqrt(*(const double *)op->inputs[1].data) / weight + 1e-6);
        factor *= clip > 1 ? 1 : clip;
    }
    *(float *)op->output.data = (float)factor;
}

const cpu_kernel PER_ISA(gradient_scale) = {.forward = gradient_scale};

enum { GRADIENTS, FACTOR, FIRST_STATE, SECOND_STATE };

/* Adam and AdamW.
 *
 *   m += (1 - beta1) (g - m);  v = beta2 v + (1 - beta2) g^2
 *   w -= rate m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + epsilon) */
static void adam_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const double rate = op->reals[0], decay = op->reals[1], step = (double)op->ints[0];
    const double beta1 = op->reals[2], beta2 = op->reals[3];
    const int decoupled = op->ints[1] != 0;
    const vec factor = vec_splat(*(const float *)op->inputs[FACTOR].data);
    const vec l2 = vec_splat(decoupled ? 0 : (float)decay);
    const vec shrink = vec_splat(decoupled ? (float)(1 - rate * decay) : 1);
    const vec weight1 = vec_splat((float)(1 - beta1)), weight2 = vec_splat((float)(1 - beta2));
    const vec decay2 = vec_splat((float)beta2), epsilon = vec_splat((float)op->reals[4]);
    const vec step_size = vec_splat((float)(-rate / (1 - pow(beta1, step))));
    const vec correction = vec_splat((float)(1 / sqrt(1 - pow(beta2, step))));
    const float *gradients = op->inputs[GRADIENTS].data;
    float *weights = op->output.data;
    float *means = op->inputs[FIRST_STATE].data, *squares = op->inputs[SECOND_STATE].data;
    const cpu_range range = range_of(&op->output, task);
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        const vec weight = vec_load_n(weights + i, left), before = vec_load_n(means + i, left);
        const vec gradient = vec_fma(l2, weight, factor * vec_load_n(gradients + i, left));
        const vec first = vec_fma(weight1, gradient - before, before);
        const vec second =
            vec_fma(weight2 * gradient, gradient, decay2 * vec_load_n(squares + i, left));
        const vec change = step_size * first / vec_fma(vec_sqrt(second), correction, epsilon);
        vec_store_n(means + i, first, left);
        vec_store_n(squares + i, second, left);
        store_output(op, i, weight * shrink + change, left);
    }
}

static void adam(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->output)), adam_task, op);
}

const cpu_kernel PER_ISA(adam) = {.forward = adam};

/* g += decay w; v = momentum v + g; w -= rate (nesterov ? g + momentum v : v). */
static void sgd_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const vec factor = vec_splat(*(const float *)op->inputs[FACTOR].data);
    const vec step_size = vec_splat((float)-op->reals[0]), l2 = vec_splat((float)op->reals[1]);
    const vec momentum = vec_splat((float)op->reals[2]);
    const int nesterov = op->ints[0] != 0;
    const float *gradients = op->inputs[GRADIENTS].data;
    float *weights = op->output.data, *buffer = floats(&op->inputs[FIRST_STATE]);
    const cpu_range range = range_of(&op->output, task);
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        const vec weight = vec_load_n(weights + i, left);
        vec gradient = vec_fma(l2, weight, factor * vec_load_n(gradients + i, left));
        if (buffer) {
            const vec velocity = momentum * vec_load_n(buffer + i, left) + gradient;
            vec_store_n(buffer + i, velocity, left);
            gradient = nesterov ? vec_fma(momentum, velocity, gradient) : velocity;
        }
        store_output(op, i, vec_fma(step_size, gradient, weight), left);
    }
}

static void sgd(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->output) / 2), sgd_task, op);
}

const cpu_kernel PER_ISA(sgd) = {.forward = sgd};
