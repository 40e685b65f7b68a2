/* Element-wise kernels: activations, dropout, addition and multiplication. */
#include "plugins/accelerators/cpu/kernels/activations.h"

#include <levin/random.h>

static void run_over_output(const thread_pool *threads, const levin_op *op, task_function function)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->output) / 2), function, op);
}

static cpu_range output_range(const levin_op *op, cpu_task task)
{
    return task_range(task, levin_tensor_count(&op->output), LINE_FLOATS);
}

/* Whether the derivative is computed from the output, which the next layer usually keeps anyway. */
static int derives_from_output(int32_t code)
{
    return code != LEVIN_OP_GELU && code != LEVIN_OP_SILU;
}

static int activation_describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = derives_from_output(op->code) ? LEVIN_NEEDS_OUTPUT : 1;
    return 1;
}

INLINE void activation_range(int32_t code, const levin_op *op, cpu_range range)
{
    const float *x = op->inputs[0].data;
    float *y = op->output.data;
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        vec derivative;
        vec_store_n(y + i, activate(code, vec_load_n(x + i, range.end - i), &derivative),
                    range.end - i);
    }
}

INLINE void activation_backward_range(int32_t code, const levin_op *op, cpu_range range)
{
    const float *values = derives_from_output(code) ? op->output.data : op->inputs[0].data;
    const float *dy = op->output_gradient.data;
    float *dx = op->input_gradients[0].data;
    const int add = accumulates(op, 0);
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        const vec value = vec_load_n(values + i, left), gradient = vec_load_n(dy + i, left);
        vec derivative = code == LEVIN_OP_TANH ? 1.0F - value * value : value * (1.0F - value);
        if (!derives_from_output(code))
            (void)activate(code, value, &derivative);
        vec_update(dx + i,
                   code == LEVIN_OP_RELU ? relu_gradient(value, gradient) : gradient * derivative,
                   left, add);
    }
}

static void activation_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    WITH_ACTIVATION(op->code, activation_range, op, output_range(op, task));
}

static void activation_backward_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    WITH_ACTIVATION(op->code, activation_backward_range, op, output_range(op, task));
}

static void activation_forward(const thread_pool *threads, const levin_op *op)
{
    run_over_output(threads, op, activation_task);
}

static void activation_backward(const thread_pool *threads, const levin_op *op)
{
    if (op->input_gradients[0].type)
        run_over_output(threads, op, activation_backward_task);
}

const cpu_kernel PER_ISA(activation) = {.describe = activation_describe,
                                        .forward = activation_forward,
                                        .backward = activation_backward};

typedef struct dropout_args {
    const levin_op *op;
    const float *from;
    float *to;
    int add;
} dropout_args;

/* y = x / (1 - p) where uniform(key, position) >= p, else 0. Backward regenerates the mask. */
static void dropout_task(const void *context, cpu_task task)
{
    const dropout_args *args = context;
    const levin_op *op = args->op;
    const cpu_range range = output_range(op, task);
    const int64_t samples = op->output.rank ? max_i64(op->output.shape[0], 1) : 1;
    const int64_t first = op->first_sample * (levin_tensor_count(&op->output) / samples);
    const uint64_t key = op->random_key;
    const float p = (float)op->reals[0];
    const vec scale = vec_splat(p < 1 ? (float)(1 / (1 - op->reals[0])) : 0);
    enum { BATCH = 256 };
    float draws[BATCH] = {0};
    for (int64_t start = range.begin; start < range.end; start += BATCH) {
        const int64_t count = min_i64(BATCH, range.end - start);
        for (int64_t i = 0; i < count; i++)
            draws[i] = levin_random_uniform(key, (uint64_t)(first + start + i));
        for (int64_t i = 0; i < count; i += LANES) {
            const vec factor = vec_select(vec_load(draws + i) < p, (vec){0}, scale);
            vec_update(args->to + start + i, vec_load_n(args->from + start + i, count - i) * factor,
                       count - i, args->add);
        }
    }
}

static void dropout(const thread_pool *threads, dropout_args args)
{
    if (args.to)
        parallel_run(threads, task_count(threads, 4 * levin_tensor_count(&args.op->output)),
                     dropout_task, &args);
}

static void dropout_forward(const thread_pool *threads, const levin_op *op)
{
    dropout(threads, (dropout_args){op, op->inputs[0].data, op->output.data, 0});
}

static void dropout_backward(const thread_pool *threads, const levin_op *op)
{
    dropout(threads, (dropout_args){op, op->output_gradient.data, floats(&op->input_gradients[0]),
                                    accumulates(op, 0)});
}

const cpu_kernel PER_ISA(dropout) = {.forward = dropout_forward, .backward = dropout_backward};

/* to = a + b or a b, or just a if there is no b. `to` and `b` repeat if they are shorter than `a`,
 * and the repeats of `to` are summed. */
typedef struct binary_args {
    const float *a, *b;
    float *to;
    int64_t count, b_count, to_count;
    int multiply, add;
} binary_args;

static void binary_task(const void *context, cpu_task task)
{
    const binary_args args = *(const binary_args *)context;
    const int64_t period = min_i64(args.b_count, args.to_count);
    const cpu_range range = task_range(task, args.to_count, LINE_FLOATS);
    for (int64_t repeat = 0; repeat < args.count; repeat += args.to_count) {
        for (int64_t i = range.begin, length; i < range.end; i += length) {
            length = min_i64(range.end - i, period - i % period);
            const float *a = args.a + repeat + i;
            const float *b = args.b ? args.b + (repeat + i) % args.b_count : NULL;
            for (int64_t j = 0; j < length; j += LANES) {
                vec value = vec_load_n(a + j, length - j);
                if (b) {
                    const vec other = vec_load_n(b + j, length - j);
                    value = args.multiply ? value * other : value + other;
                }
                vec_update(args.to + i + j, value, length - j, args.add || repeat);
            }
        }
    }
}

static void binary(const thread_pool *threads, binary_args args)
{
    if (args.to)
        parallel_run(threads, task_count(threads, args.count / 2), binary_task, &args);
}

static int arithmetic_describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = op->code == LEVIN_OP_MULTIPLY ? 1 | 2 : 0;
    return 1;
}

static void arithmetic_forward(const thread_pool *threads, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output);
    binary(threads, (binary_args){op->inputs[0].data, op->inputs[1].data, op->output.data, count,
                                  levin_tensor_count(&op->inputs[1]), count,
                                  op->code == LEVIN_OP_MULTIPLY, 0});
}

static void arithmetic_backward(const thread_pool *threads, const levin_op *op)
{
    const int multiply = op->code == LEVIN_OP_MULTIPLY;
    const int64_t count = levin_tensor_count(&op->output);
    for (int input = 0; input < 2; input++) {
        const levin_tensor *other = &op->inputs[!input];
        binary(threads, (binary_args){op->output_gradient.data, multiply ? other->data : NULL,
                                      floats(&op->input_gradients[input]), count,
                                      multiply ? levin_tensor_count(other) : count,
                                      levin_tensor_count(&op->inputs[input]), multiply,
                                      accumulates(op, input)});
    }
}

const cpu_kernel PER_ISA(arithmetic) = {.describe = arithmetic_describe,
                                        .forward = arithmetic_forward,
                                        .backward = arithmetic_backward};
