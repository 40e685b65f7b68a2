/* Batch norm in training, with statistics over the n elements of each channel.
 *
 *   y = (x - mean) rstd weight + bias, with rstd = 1 / sqrt(variance + epsilon)
 *   dbias = sum(dy);  dweight = rstd sum(dy (x - mean))
 *   dx = rstd weight (dy - dbias / n - (x - mean) rstd dweight / n)
 *
 * Each direction is one pass that sums and one that applies a linear function. The sums are taken
 * over chunks that depend on the shape alone, and added in order, in doubles. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

enum { MAX_CHUNKS = 64, CHUNK_ELEMENTS = 16384, GROUP = 4 * LINE_FLOATS, STRIP = 32 };

/* The tensor as dense [outer, channels, inner]. With channels last, `inner` is 1. */
typedef struct norm_plan {
    int64_t outer, channels, inner;
    int64_t chunks, group; /* A work item is a chunk of `outer`, for `group` channels. */
} norm_plan;

typedef struct norm_args {
    const norm_plan *plan;
    const float *x, *dy; /* `dy` is NULL in the forward direction. */
    float *result;
    /* For each chunk and channel: sum(g) and sum(g (x - centre)), with g = dy or x - centre. */
    double *sums, *dots;
    /* For each channel: result = (x - centre) slope + dy dy_slope + shift. */
    float *centre, *slope, *dy_slope, *shift;
} norm_args;

INLINE void accumulate(const norm_args *args, int64_t at, int64_t left, vec centre, vec *sum,
                       vec *dot)
{
    const vec centred = vec_fill(vec_load_n(args->x + at, left) - centre, left, 0);
    const vec g = args->dy ? vec_load_n(args->dy + at, left) : centred;
    *sum += g;
    *dot = vec_fma(g, centred, *dot);
}

static void sum_interleaved(const norm_args *args, cpu_range rows, cpu_range channels, double *sums,
                            double *dots)
{
    const int64_t count = channels.end - channels.begin;
    for (int64_t top = rows.begin; top < rows.end; top += STRIP) {
        float strip_sums[GROUP], strip_dots[GROUP];
        for (int64_t j = 0; j < count; j += LANES) {
            const vec centre = vec_load_n(args->centre + channels.begin + j, count - j);
            vec sum = {0}, dot = {0};
            for (int64_t row = top; row < min_i64(top + STRIP, rows.end); row++)
                accumulate(args, row * args->plan->channels + channels.begin + j, count - j, centre,
                           &sum, &dot);
            vec_store(strip_sums + j, sum);
            vec_store(strip_dots + j, dot);
        }
        VECTORISE
        for (int64_t j = 0; j < count; j++) {
            sums[j] += strip_sums[j];
            dots[j] += strip_dots[j];
        }
    }
}

static void sum_planar(const norm_args *args, cpu_range rows, int64_t channel, double *sums,
                       double *dots)
{
    const int64_t inner = args->plan->inner;
    const vec centre = vec_splat(args->centre[channel]);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t plane = (row * args->plan->channels + channel) * inner;
        for (int64_t start = 0; start < inner; start += STRIP * LANES) {
            vec sum = {0}, dot = {0};
            for (int64_t i = start; i < min_i64(start + STRIP * LANES, inner); i += LANES)
                accumulate(args, plane + i, inner - i, centre, &sum, &dot);
            *sums += vec_sum(sum);
            *dots += vec_sum(dot);
        }
    }
}

static cpu_range chunk_rows(const norm_plan *plan, int64_t chunk)
{
    return task_range((cpu_task){(int)chunk, (int)plan->chunks}, plan->outer, 1);
}

/* Sums the task's share of the first `chunks` chunks. */
static void sum_chunks(const norm_args *args, cpu_task task, int64_t chunks)
{
    const norm_plan *plan = args->plan;
    const int64_t groups = divide_up(plan->channels, plan->group);
    const cpu_range items = task_range(task, chunks * groups, 1);
    for (int64_t item = items.begin; item < items.end; item++) {
        const int64_t chunk = item / groups, first = item % groups * plan->group;
        const cpu_range channels = {first, min_i64(first + plan->group, plan->channels)};
        double *sums = args->sums + chunk * plan->channels + first;
        double *dots = args->dots + chunk * plan->channels + first;
        for (int64_t j = 0; j < channels.end - first; j++)
            sums[j] = dots[j] = 0;
        if (plan->inner == 1)
            sum_interleaved(args, chunk_rows(plan, chunk), channels, sums, dots);
        else
            sum_planar(args, chunk_rows(plan, chunk), first, sums, dots);
    }
}

static void sum_task(const void *context, cpu_task task)
{
    const norm_args *args = context;
    sum_chunks(args, task, args->plan->chunks);
}

static int tasks_for(const thread_pool *threads, const norm_plan *plan)
{
    return task_count(threads, plan->outer * plan->channels * plan->inner / 2);
}

/* Leaves the totals in the first chunk's sums. */
static void sum_all(const thread_pool *threads, const norm_args *args)
{
    const int64_t channels = args->plan->channels;
    parallel_run(threads, tasks_for(threads, args->plan), sum_task, args);
    for (int64_t chunk = 1; chunk < args->plan->chunks; chunk++) {
        VECTORISE
        for (int64_t j = 0; j < channels; j++) {
            args->sums[j] += args->sums[chunk * channels + j];
            args->dots[j] += args->dots[chunk * channels + j];
        }
    }
}

/* A channel's coefficient for a vector: the next channels' where those are interleaved. */
INLINE vec coefficient(const int interleaved, const float *values, int64_t channel, int64_t left)
{
    return interleaved ? vec_load_n(values + channel, left) : vec_splat(values[channel]);
}

INLINE void apply_rows(const int interleaved, const norm_args args, cpu_task task)
{
    const norm_plan plan = *args.plan;
    const int64_t width = interleaved ? plan.channels : plan.inner;
    const cpu_range rows = task_range(task, plan.outer * (interleaved ? 1 : plan.channels), 1);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t channel = interleaved ? 0 : row % plan.channels;
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t at = row * width + j, left = width - j, c = interleaved ? j : channel;
            vec value = coefficient(interleaved, args.shift, c, left);
            if (args.dy)
                value = vec_fma(vec_load_n(args.dy + at, left),
                                coefficient(interleaved, args.dy_slope, c, left), value);
            const vec centred =
                vec_load_n(args.x + at, left) - coefficient(interleaved, args.centre, c, left);
            value = vec_fma(centred, coefficient(interleaved, args.slope, c, left), value);
            vec_store_n(args.result + at, value, left);
        }
    }
}

static void apply_task(const void *context, cpu_task task)
{
    const norm_args *args = context;
    if (args->plan->inner == 1)
        apply_rows(1, *args, task);
    else
        apply_rows(0, *args, task);
}

static void forward(const thread_pool *threads, const levin_instruction *norm,
                    const norm_args *args)
{
    const norm_plan *plan = args->plan;
    const float *weight = norm->inputs[1].data, *bias = norm->inputs[2].data;
    float *mean = norm->outputs[1].data, *variance = norm->outputs[2].data;
    /* E[x^2] - mean^2 cancels far from zero, so the sums are centred on the first chunk's mean. */
    floats_clear(args->centre, plan->channels);
    sum_chunks(args, (cpu_task){0, 1}, 1);
    for (int64_t j = 0; j < plan->channels; j++)
        args->centre[j] = (float)(args->sums[j] / (double)(chunk_rows(plan, 0).end * plan->inner));
    sum_all(threads, args);
    const double count = (double)(plan->outer * plan->inner);
    for (int64_t j = 0; j < plan->channels; j++) {
        const double offset = args->sums[j] / count,
                     spread = args->dots[j] / count - offset * offset;
        mean[j] = args->centre[j] = (float)(args->centre[j] + offset);
        variance[j] = spread < 0 ? 0 : (float)spread;
        args->slope[j] = (float)(weight[j] / sqrt(variance[j] + norm->epsilon));
        args->shift[j] = bias[j];
    }
}

static void backward(const thread_pool *threads, const levin_instruction *norm,
                     const norm_args *args)
{
    const norm_plan *plan = args->plan;
    const float *weight = norm->inputs[2].data, *variance = norm->inputs[4].data;
    float *dweight = norm->outputs[1].data, *dbias = norm->outputs[2].data;
    floats_store(args->centre, norm->inputs[3].data, plan->channels, 0);
    sum_all(threads, args);
    const double count = (double)(plan->outer * plan->inner);
    for (int64_t j = 0; j < plan->channels; j++) {
        const double rstd = 1 / sqrt(variance[j] + norm->epsilon), gain = rstd * weight[j];
        dweight[j] = (float)(rstd * args->dots[j]);
        dbias[j] = (float)args->sums[j];
        args->dy_slope[j] = (float)gain;
        args->slope[j] = (float)(-gain * rstd * rstd * args->dots[j] / count);
        args->shift[j] = (float)(-gain * args->sums[j] / count);
    }
}

static cpu_scratch compile(const levin_instruction *norm, void *compiled)
{
    norm_plan *plan = compiled;
    const levin_view *x = &norm->inputs[0];
    const int64_t count = view_count(x), channels = x->shape[1];
    const int interleaved = channels > 1 && x->strides[1] == 1;
    const int64_t outer = interleaved ? count / channels : x->shape[0];
    const int64_t inner = count / channels / outer;
    const int64_t chunks = min_i64(count / CHUNK_ELEMENTS, inner == 1 ? outer / STRIP : outer);
    *plan = (norm_plan){outer, channels, inner, max_i64(1, min_i64(chunks, MAX_CHUNKS)),
                        inner == 1 ? GROUP : 1};
    return (cpu_scratch){2 * plan->chunks * channels * (int64_t)sizeof(double) +
                         float_bytes(4 * channels)};
}

static levin_status execute(const thread_pool *threads, const levin_instruction *norm,
                            const void *compiled, levin_error *error)
{
    (void)error;
    const norm_plan *plan = compiled;
    const int gradient = norm->code == LEVIN_INSTRUCTION_BATCH_NORM_GRADIENT;
    const int64_t channels = plan->channels;
    double *sums = (double *)threads->shared, *dots = sums + plan->chunks * channels;
    float *vectors = (float *)(dots + plan->chunks * channels);
    const norm_args args = {.plan = plan,
                            .x = norm->inputs[gradient].data,
                            .dy = gradient ? norm->inputs[0].data : NULL,
                            .result = norm->outputs[0].data,
                            .sums = sums,
                            .dots = dots,
                            .centre = vectors,
                            .slope = vectors + channels,
                            .dy_slope = vectors + 2 * channels,
                            .shift = vectors + 3 * channels};
    (gradient ? backward : forward)(threads, norm, &args);
    parallel_run(threads, tasks_for(threads, plan), apply_task, &args);
    return LEVIN_OK;
}

static int accepts(const levin_instruction *instruction)
{
    return !instruction->activation;
}

const instruction_kernel PER_ISA(batch_norm) = {sizeof(norm_plan), accepts, compile, execute};
