/* What strategies and optimizers do to vectors. An element's result does not depend on where it
 * lies in the vector, so a run of weights may be cut anywhere. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

static cpu_range share_of(const levin_tensor *vector, cpu_part part)
{
    return part_range(part, levin_tensor_count(vector), LINE_FLOATS);
}

static void scale_add_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const cpu_range range = share_of(&op->output, part);
    const float *x = op->inputs[0].data, a = (float)op->reals[0], b = (float)op->reals[1];
    float *y = op->output.data;
    const int reads_x = op->reals[0] != 0, reads_y = op->reals[1] != 0;
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        vec value = reads_x ? a * vec_read(x + i, left) : (vec){0};
        if (reads_y)
            value += b * vec_read(y + i, left);
        vec_write(y + i, value, left);
    }
}

static void scale_add(const cpu_team *team, const levin_op *op)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->output) / 4), scale_add_part, op);
}

const cpu_kernel IN_SET(scale_add) = {.forward = scale_add};

typedef struct squaring {
    const levin_tensor *vector;
    double *sums; /* One for each part. */
} squaring;

/* In double precision throughout: the square of a large but finite gradient overflows a float. */
static void square_part(const void *context, cpu_part part)
{
    typedef double doubles __attribute__((vector_size(LANES * 4)));
    typedef float narrow __attribute__((vector_size(LANES * 2), aligned(4), may_alias));
    enum { HALF = LANES / 2, WAYS = 4 };
    const squaring *job = context;
    const float *x = job->vector->data;
    const cpu_range range = share_of(job->vector, part);
    doubles sums[WAYS] = {0};
    int64_t i = range.begin;
    for (; i + WAYS * HALF <= range.end; i += WAYS * HALF) {
        UNROLL
        for (int way = 0; way < WAYS; way++) {
            const doubles wide =
                __builtin_convertvector(*(const narrow *)(x + i + way * HALF), doubles);
            sums[way] += wide * wide;
        }
    }
    const doubles lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double sum = 0;
    for (int lane = 0; lane < HALF; lane++)
        sum += lanes[lane];
    for (; i < range.end; i++)
        sum += (double)x[i] * x[i];
    job->sums[part.index] = sum;
}

static void sum_squares(const cpu_team *team, const levin_op *op)
{
    double sums[TEAM_MOST_THREADS];
    const int parts = team_parts(team, levin_tensor_count(&op->inputs[0]) / 4);
    team_run(team, parts, square_part, &(squaring){&op->inputs[0], sums});
    for (int part = 0; part < parts; part++)
        *(double *)op->output.data += sums[part];
}

const cpu_kernel IN_SET(sum_squares) = {.forward = sum_squares};

static void gradient_scale(const cpu_team *team, const levin_op *op)
{
    (void)team;
    const double weight = *(const double *)op->inputs[0].data, limit = op->reals[0];
    double factor = weight != 0 ? 1 / weight : 0;
    if (weight != 0 && limit > 0) {
        const double clip = limit / (sqrt(*(const double *)op->inputs[1].data) / weight + 1e-6);
        factor *= clip > 1 ? 1 : clip;
    }
    *(float *)op->output.data = (float)factor;
}

const cpu_kernel IN_SET(gradient_scale) = {.forward = gradient_scale};

enum { GRADIENTS, FACTOR, FIRST_STATE, SECOND_STATE };

static void adam_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const double rate = op->reals[0], decay = op->reals[1], step = (double)op->ints[0];
    const double beta1 = op->reals[2], beta2 = op->reals[3];
    const int decoupled = op->ints[1] != 0;
    const vec factor = vec_all(*(const float *)op->inputs[FACTOR].data);
    const vec penalty = vec_all(decoupled ? 0 : (float)decay);
    const vec shrink = vec_all(decoupled ? (float)(1 - rate * decay) : 1);
    const vec fresh1 = vec_all((float)(1 - beta1)), fresh2 = vec_all((float)(1 - beta2));
    const vec kept2 = vec_all((float)beta2), epsilon = vec_all((float)op->reals[4]);
    const vec stride = vec_all((float)(-rate / (1 - pow(beta1, step))));
    const vec unbias = vec_all((float)(1 / sqrt(1 - pow(beta2, step))));
    const float *gradients = op->inputs[GRADIENTS].data;
    float *weights = op->output.data;
    float *firsts = op->inputs[FIRST_STATE].data, *seconds = op->inputs[SECOND_STATE].data;
    const cpu_range range = share_of(&op->output, part);
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        const vec weight = vec_read(weights + i, left), before = vec_read(firsts + i, left);
        const vec gradient = vec_fma(penalty, weight, factor * vec_read(gradients + i, left));
        const vec first = vec_fma(fresh1, gradient - before, before);
        const vec second =
            vec_fma(fresh2 * gradient, gradient, kept2 * vec_read(seconds + i, left));
        const vec change = stride * first / vec_fma(vec_sqrt(second), unbias, epsilon);
        vec_write(firsts + i, first, left);
        vec_write(seconds + i, second, left);
        vec_write(weights + i, weight * shrink + change, left);
    }
}

static void adam(const cpu_team *team, const levin_op *op)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->output)), adam_part, op);
}

const cpu_kernel IN_SET(adam) = {.forward = adam};

static void sgd_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const vec factor = vec_all(*(const float *)op->inputs[FACTOR].data);
    const vec stride = vec_all((float)-op->reals[0]), penalty = vec_all((float)op->reals[1]);
    const vec momentum = vec_all((float)op->reals[2]);
    const int nesterov = op->ints[0] != 0;
    const float *gradients = op->inputs[GRADIENTS].data;
    float *weights = op->output.data, *buffer = floats(&op->inputs[FIRST_STATE]);
    const cpu_range range = share_of(&op->output, part);
    for (int64_t i = range.begin; i < range.end; i += LANES) {
        const int64_t left = range.end - i;
        const vec weight = vec_read(weights + i, left);
        vec gradient = vec_fma(penalty, weight, factor * vec_read(gradients + i, left));
        if (buffer) {
            const vec velocity = momentum * vec_read(buffer + i, left) + gradient;
            vec_write(buffer + i, velocity, left);
            gradient = nesterov ? vec_fma(momentum, velocity, gradient) : velocity;
        }
        vec_write(weights + i, vec_fma(stride, gradient, weight), left);
    }
}

static void sgd(const cpu_team *team, const levin_op *op)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->output) / 2), sgd_part, op);
}

const cpu_kernel IN_SET(sgd) = {.forward = sgd};
