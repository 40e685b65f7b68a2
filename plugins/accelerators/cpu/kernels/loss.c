/* Losses, summed over samples in double precision.
 *
 *   cross-entropy:  loss = logsumexp(x) - x[label];  dx = softmax(x) - onehot(label)
 *   squared error:  loss = (x - target)^2;           dx = 2 (x - target) */
#include "plugins/accelerators/cpu/kernels/activations.h"

typedef struct loss_args {
    const levin_op *op;
    levin_totals *totals; /* One for each task. */
} loss_args;

static void reduce_loss(const thread_pool *threads, const levin_op *op, task_function function)
{
    levin_totals each[MAX_THREADS], *totals = op->output.data;
    const int tasks = task_count(threads, levin_tensor_count(&op->inputs[0]));
    parallel_run(threads, tasks, function, &(loss_args){op, each});
    for (int task = 0; task < tasks; task++) {
        totals->loss += each[task].loss;
        totals->weight += each[task].weight;
        totals->correct += each[task].correct;
        totals->judged += each[task].judged;
    }
}

/* A row's softmax is exp(logit - largest) * factor. */
typedef struct softmax {
    float largest, factor;
} softmax;

static int cross_entropy_describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = 1 | 2;
    needs->saved_bytes = (uint64_t)row_count(&op->inputs[0]) * sizeof(softmax);
    return 1;
}

static int64_t class_count(const levin_op *op)
{
    return last_size(&op->inputs[0]);
}

static int is_argmax(const float *row, int32_t label, float largest)
{
    if (row[label] != largest)
        return 0;
    for (int32_t i = 0; i < label; i++)
        if (row[i] == largest)
            return 0;
    return 1;
}

static void cross_entropy_task(const void *context, cpu_task task)
{
    const loss_args *args = context;
    const levin_op *op = args->op;
    const int32_t *labels = op->inputs[1].data;
    const int64_t classes = class_count(op);
    const cpu_range rows = task_range(task, row_count(&op->inputs[0]), 1);
    const double count = (double)(rows.end - rows.begin);
    levin_totals totals = {.weight = count, .judged = count};
    for (int64_t i = rows.begin; i < rows.end; i++) {
        const float *row = (const float *)op->inputs[0].data + i * classes;
        const float largest = row_max(row, classes);
        const double sum = sum_exponentials(row, classes, largest, NULL);
        totals.loss += log(sum) + ((double)largest - row[labels[i]]);
        totals.correct += is_argmax(row, labels[i], largest);
        if (op->training)
            ((softmax *)op->saved)[i] = (softmax){largest, (float)(1 / sum)};
    }
    args->totals[task.index] = totals;
}

static void cross_entropy_grad_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const int32_t *labels = op->inputs[1].data;
    const int64_t classes = class_count(op);
    const cpu_range rows = task_range(task, row_count(&op->inputs[0]), 1);
    const int add = accumulates(op, 0);
    for (int64_t i = rows.begin; i < rows.end; i++) {
        const float *row = (const float *)op->inputs[0].data + i * classes;
        float *gradient = (float *)op->input_gradients[0].data + i * classes;
        const softmax saved = ((const softmax *)op->saved)[i];
        for (int64_t j = 0; j < classes; j += LANES) {
            const vec probability = vec_exp(vec_load_n(row + j, classes - j) - saved.largest);
            vec_update(gradient + j, probability * saved.factor, classes - j, add);
        }
        gradient[labels[i]] -= 1;
    }
}

static void cross_entropy_forward(const thread_pool *threads, const levin_op *op)
{
    reduce_loss(threads, op, cross_entropy_task);
}

static void cross_entropy_backward(const thread_pool *threads, const levin_op *op)
{
    if (op->input_gradients[0].type)
        parallel_run(threads, task_count(threads, levin_tensor_count(&op->inputs[0])),
                     cross_entropy_grad_task, op);
}

const cpu_kernel PER_ISA(cross_entropy) = {.describe = cross_entropy_describe,
                                           .index_limit = class_count,
                                           .forward = cross_entropy_forward,
                                           .backward = cross_entropy_backward};

static int mse_describe(const levin_op *op, levin_op_needs *needs)
{
    (void)op;
    needs->tensors = 1 | 2;
    return 1;
}

static void mse_task(const void *context, cpu_task task)
{
    const loss_args *args = context;
    const float *x = args->op->inputs[0].data, *target = args->op->inputs[1].data;
    const cpu_range range = task_range(task, levin_tensor_count(&args->op->inputs[0]), LINE_FLOATS);
    double sum = 0;
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const vec diff = vec_load_n(x + i, range.end - i) - vec_load_n(target + i, range.end - i);
        sum += vec_sum(diff * diff);
    }
    args->totals[task.index] =
        (levin_totals){.loss = sum, .weight = (double)(range.end - range.begin)};
}

static void mse_grad_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const cpu_range range = task_range(task, levin_tensor_count(&op->inputs[0]), LINE_FLOATS);
    for (int input = 0; input < 2; input++) {
        const float *x = op->inputs[input].data, *other = op->inputs[!input].data;
        float *gradient = floats(&op->input_gradients[input]);
        for (int64_t i = range.begin; gradient && i < range.end; i += LANES) {
            const vec diff =
                vec_load_n(x + i, range.end - i) - vec_load_n(other + i, range.end - i);
            vec_update(gradient + i, diff + diff, range.end - i, accumulates(op, input));
        }
    }
}

static void mse_forward(const thread_pool *threads, const levin_op *op)
{
    reduce_loss(threads, op, mse_task);
}

static void mse_backward(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->inputs[0]) / 2),
                 mse_grad_task, op);
}

const cpu_kernel PER_ISA(squared_error) = {
    .describe = mse_describe, .forward = mse_forward, .backward = mse_backward};
