/* Activations, dropout, sums and products. */
#include "plugins/accelerators/cpu/kernels/functions.h"

#include <levin/random.h>

static void run_over_output(const cpu_team *team, const levin_op *op, cpu_job job)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->output) / 2), job, op);
}

static cpu_range output_range(const levin_op *op, cpu_part part)
{
    return part_range(part, levin_tensor_count(&op->output), LINE_FLOATS);
}

/* The next layer usually keeps this one's output anyway, so use that where it shows the slope. */
static int slope_from_output(int32_t code)
{
    return code != LEVIN_OP_GELU && code != LEVIN_OP_SILU;
}

static int activation_describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = slope_from_output(op->code) ? LEVIN_NEEDS_OUTPUT : 1;
    return 1;
}

INLINE void activate_range(int32_t code, const levin_op *op, cpu_range range)
{
    const float *x = op->inputs[0].data;
    float *y = op->output.data;
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        vec slope;
        vec_write(y + i, activate(code, vec_read(x + i, range.end - i), &slope), range.end - i);
    }
}

INLINE void deactivate_range(int32_t code, const levin_op *op, cpu_range range)
{
    const float *values = slope_from_output(code) ? op->output.data : op->inputs[0].data;
    const float *dy = op->output_gradient.data;
    float *dx = op->input_gradients[0].data;
    const int add = accumulates(op, 0);
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        const vec value = vec_read(values + i, left), gradient = vec_read(dy + i, left);
        vec slope = code == LEVIN_OP_TANH ? 1.0F - value * value : value * (1.0F - value);
        if (!slope_from_output(code))
            (void)activate(code, value, &slope);
        vec_put(dx + i, code == LEVIN_OP_RELU ? relu_gradient(value, gradient) : gradient * slope,
                left, add);
    }
}

static void activate_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    WITH_ACTIVATION(op->code, activate_range, op, output_range(op, part));
}

static void deactivate_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    WITH_ACTIVATION(op->code, deactivate_range, op, output_range(op, part));
}

static void activation_forward(const cpu_team *team, const levin_op *op)
{
    run_over_output(team, op, activate_part);
}

static void activation_backward(const cpu_team *team, const levin_op *op)
{
    if (op->input_gradients[0].type)
        run_over_output(team, op, deactivate_part);
}

const cpu_kernel IN_SET(activation) = {.describe = activation_describe,
                                       .forward = activation_forward,
                                       .backward = activation_backward};

typedef struct dropping {
    const levin_op *op;
    const float *from;
    float *to;
    int add;
} dropping;

/* The mask is a function of the position, so backward draws it again and nothing is saved. */
static void drop_part(const void *context, cpu_part part)
{
    const dropping *job = context;
    const levin_op *op = job->op;
    const cpu_range range = output_range(op, part);
    const int64_t samples = op->output.rank ? max_i64(op->output.shape[0], 1) : 1;
    const int64_t first = op->first_sample * (levin_tensor_count(&op->output) / samples);
    const uint64_t key = op->random_key;
    const float chance = (float)op->reals[0];
    const vec kept = vec_all(chance < 1 ? (float)(1 / (1 - op->reals[0])) : 0);
    enum { BATCH = 256 };
    float draws[BATCH] = {0};
    for (int64_t start = range.begin; start < range.end; start += BATCH) {
        const int64_t count = min_i64(BATCH, range.end - start);
        for (int64_t i = 0; i < count; i++)
            draws[i] = levin_random_uniform(key, (uint64_t)(first + start + i));
        for (int64_t i = 0; i < count; i += LANES) {
            const vec factor = vec_select(vec_load(draws + i) < chance, (vec){0}, kept);
            vec_put(job->to + start + i, vec_read(job->from + start + i, count - i) * factor,
                    count - i, job->add);
        }
    }
}

static void drop(const cpu_team *team, dropping job)
{
    if (job.to)
        team_run(team, team_parts(team, 4 * levin_tensor_count(&job.op->output)), drop_part, &job);
}

static void dropout_forward(const cpu_team *team, const levin_op *op)
{
    drop(team, (dropping){op, op->inputs[0].data, op->output.data, 0});
}

static void dropout_backward(const cpu_team *team, const levin_op *op)
{
    drop(team, (dropping){op, op->output_gradient.data, floats(&op->input_gradients[0]),
                          accumulates(op, 0)});
}

const cpu_kernel IN_SET(dropout) = {.forward = dropout_forward, .backward = dropout_backward};

/* to = a + b or a b, or just a if there is no b. `to` and `b` repeat if they are shorter than `a`,
 * and the repeats of `to` are summed. */
typedef struct combining {
    const float *a, *b;
    float *to;
    int64_t count, b_count, to_count;
    int multiply, add;
} combining;

static void combine_part(const void *context, cpu_part part)
{
    const combining job = *(const combining *)context;
    const int64_t period = min_i64(job.b_count, job.to_count);
    const cpu_range range = part_range(part, job.to_count, LINE_FLOATS);
    for (int64_t repeat = 0; repeat < job.count; repeat += job.to_count) {
        for (int64_t i = range.begin, length; i < range.end; i += length) {
            length = min_i64(range.end - i, period - i % period);
            const float *a = job.a + repeat + i;
            const float *b = job.b ? job.b + (repeat + i) % job.b_count : NULL;
            for (int64_t j = 0; j < length; j += LANES) {
                vec value = vec_read(a + j, length - j);
                if (b) {
                    const vec other = vec_read(b + j, length - j);
                    value = job.multiply ? value * other : value + other;
                }
                vec_put(job.to + i + j, value, length - j, job.add || repeat);
            }
        }
    }
}

static void combine(const cpu_team *team, combining job)
{
    if (job.to)
        team_run(team, team_parts(team, job.count / 2), combine_part, &job);
}

static int arithmetic_describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = op->code == LEVIN_OP_MULTIPLY ? 1 | 2 : 0;
    return 1;
}

static void arithmetic_forward(const cpu_team *team, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output);
    combine(team, (combining){op->inputs[0].data, op->inputs[1].data, op->output.data, count,
                              levin_tensor_count(&op->inputs[1]), count,
                              op->code == LEVIN_OP_MULTIPLY, 0});
}

static void arithmetic_backward(const cpu_team *team, const levin_op *op)
{
    const int multiply = op->code == LEVIN_OP_MULTIPLY;
    const int64_t count = levin_tensor_count(&op->output);
    for (int input = 0; input < 2; input++) {
        const levin_tensor *other = &op->inputs[!input];
        combine(team, (combining){op->output_gradient.data, multiply ? other->data : NULL,
                                  floats(&op->input_gradients[input]), count,
                                  multiply ? levin_tensor_count(other) : count,
                                  levin_tensor_count(&op->inputs[input]), multiply,
                                  accumulates(op, input)});
    }
}

const cpu_kernel IN_SET(arithmetic) = {.describe = arithmetic_describe,
                                       .forward = arithmetic_forward,
                                       .backward = arithmetic_backward};
