/* Cross-entropy and squared error. Sums over samples are kept in double precision. */
#include "plugins/accelerators/cpu/kernels/functions.h"

typedef struct scoring {
    const levin_op *op;
    levin_totals *totals; /* One for each part. */
} scoring;

static void score(const cpu_team *team, const levin_op *op, cpu_job job)
{
    levin_totals each[TEAM_MOST_THREADS], *totals = op->output.data;
    const int parts = team_parts(team, levin_tensor_count(&op->inputs[0]));
    team_run(team, parts, job, &(scoring){op, each});
    for (int part = 0; part < parts; part++) {
        totals->loss += each[part].loss;
        totals->weight += each[part].weight;
        totals->correct += each[part].correct;
        totals->judged += each[part].judged;
    }
}

/* A row's softmax is exp(logit - largest) * factor. */
typedef struct softmax {
    float largest, factor;
} softmax;

static int entropy_describe(const levin_op *op, levin_op_needs *needs)
{
    needs->tensors = 1 | 2;
    needs->saved_bytes = (uint64_t)row_count(&op->inputs[0]) * sizeof(softmax);
    return 1;
}

static int64_t class_count(const levin_op *op)
{
    return last_size(&op->inputs[0]);
}

static int is_first_largest(const float *row, int32_t label, float largest)
{
    if (row[label] != largest)
        return 0;
    for (int32_t i = 0; i < label; i++)
        if (row[i] == largest)
            return 0;
    return 1;
}

static double sum_exponentials(const float *row, int64_t count, float largest)
{
    /* In stretches, since a float sum over a large vocabulary would drop its small terms. */
    enum { STRETCH = 64 * LANES };
    double total = 0;
    for (int64_t start = 0; start < count; start += STRETCH) {
        vec sum = {0};
        for (int64_t i = start; i < min_i64(start + STRETCH, count); i += LANES)
            sum += vec_fill(vec_exp(vec_read(row + i, count - i) - largest), count - i, 0);
        total += vec_sum(sum);
    }
    return total;
}

static void entropy_part(const void *context, cpu_part part)
{
    const scoring *job = context;
    const levin_op *op = job->op;
    const int32_t *labels = op->inputs[1].data;
    const int64_t classes = class_count(op);
    const cpu_range rows = part_range(part, row_count(&op->inputs[0]), 1);
    const double count = (double)(rows.end - rows.begin);
    levin_totals totals = {.weight = count, .judged = count};
    for (int64_t i = rows.begin; i < rows.end; i++) {
        const float *row = (const float *)op->inputs[0].data + i * classes;
        const float largest = row_largest(row, classes);
        const double sum = sum_exponentials(row, classes, largest);
        totals.loss += log(sum) + ((double)largest - row[labels[i]]);
        totals.correct += is_first_largest(row, labels[i], largest);
        if (op->training)
            ((softmax *)op->saved)[i] = (softmax){largest, (float)(1 / sum)};
    }
    job->totals[part.index] = totals;
}

static void entropy_gradient_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const int32_t *labels = op->inputs[1].data;
    const int64_t classes = class_count(op);
    const cpu_range rows = part_range(part, row_count(&op->inputs[0]), 1);
    const int add = accumulates(op, 0);
    for (int64_t i = rows.begin; i < rows.end; i++) {
        const float *row = (const float *)op->inputs[0].data + i * classes;
        float *gradient = (float *)op->input_gradients[0].data + i * classes;
        const softmax saved = ((const softmax *)op->saved)[i];
        for (int64_t j = 0; j < classes; j += LANES) {
            const vec share = vec_exp(vec_read(row + j, classes - j) - saved.largest);
            vec_put(gradient + j, share * saved.factor, classes - j, add);
        }
        gradient[labels[i]] -= 1;
    }
}

static void entropy_forward(const cpu_team *team, const levin_op *op)
{
    score(team, op, entropy_part);
}

static void entropy_backward(const cpu_team *team, const levin_op *op)
{
    if (op->input_gradients[0].type)
        team_run(team, team_parts(team, levin_tensor_count(&op->inputs[0])), entropy_gradient_part,
                 op);
}

const cpu_kernel IN_SET(cross_entropy) = {.describe = entropy_describe,
                                          .index_limit = class_count,
                                          .forward = entropy_forward,
                                          .backward = entropy_backward};

static int error_describe(const levin_op *op, levin_op_needs *needs)
{
    (void)op;
    needs->tensors = 1 | 2;
    return 1;
}

static void error_part(const void *context, cpu_part part)
{
    const scoring *job = context;
    const float *x = job->op->inputs[0].data, *target = job->op->inputs[1].data;
    const cpu_range range = part_range(part, levin_tensor_count(&job->op->inputs[0]), LINE_FLOATS);
    double sum = 0;
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const vec miss = vec_read(x + i, range.end - i) - vec_read(target + i, range.end - i);
        sum += vec_sum(miss * miss);
    }
    job->totals[part.index] =
        (levin_totals){.loss = sum, .weight = (double)(range.end - range.begin)};
}

static void error_gradient_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const cpu_range range = part_range(part, levin_tensor_count(&op->inputs[0]), LINE_FLOATS);
    for (int input = 0; input < 2; input++) {
        const float *own = op->inputs[input].data, *other = op->inputs[!input].data;
        float *gradient = floats(&op->input_gradients[input]);
        for (int64_t i = range.begin; gradient && i < range.end; i += LANES) {
            const vec miss = vec_read(own + i, range.end - i) - vec_read(other + i, range.end - i);
            vec_put(gradient + i, miss + miss, range.end - i, accumulates(op, input));
        }
    }
}

static void error_forward(const cpu_team *team, const levin_op *op)
{
    score(team, op, error_part);
}

static void error_backward(const cpu_team *team, const levin_op *op)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->inputs[0]) / 2), error_gradient_part,
             op);
}

const cpu_kernel IN_SET(squared_error) = {
    .describe = error_describe, .forward = error_forward, .backward = error_backward};
