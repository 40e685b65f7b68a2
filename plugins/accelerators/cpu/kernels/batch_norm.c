/* Batch norm in training, with statistics over the n elements of each channel.
 *
 *   y = (x - mean) rstd weight + bias, with rstd = 1 / sqrt(variance + epsilon)
 *   dbias = sum(dy);  dweight = rstd sum(dy (x - mean))
 *   dx = rstd weight (dy - dbias / n - (x - mean) rstd dweight / n)
 *
 * A fused ReLU gives max(y + addend, 0), and dy counts as 0 where that is 0. Without an addend,
 * backward finds those places by computing y again, with the same roundings.
 *
 * Each direction is one pass that sums and one that applies a linear function. The sums are taken
 * over chunks that depend on the shape alone, and added in order, in doubles. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

enum { MAX_CHUNKS = 64, CHUNK_ELEMENTS = 16384, GROUP = 16 * LINE_FLOATS, STRIP = 32 };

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
    int has_relu;
    const float *addend; /* Of the result, or backward of dy. */
    /* Backward through the ReLU, there is either the result, and room for the addend's gradient,
     * or else the forward direction's slope and shift. */
    const float *y, *bias;
    float *masked_dy, *y_slope;
} norm_args;

/* The elements at one offset, and their channel: the first of several, if those are interleaved. */
typedef struct lanes {
    int interleaved;
    int64_t at, channel, left;
} lanes;

INLINE vec coefficient(const float *values, lanes of)
{
    return of.interleaved ? vec_load_n(values + of.channel, of.left)
                          : vec_splat(values[of.channel]);
}

INLINE vec load_centred(const norm_args *args, lanes of)
{
    return vec_load_n(args->x + of.at, of.left) - coefficient(args->centre, of);
}

INLINE vec load_gradient(const norm_args *args, lanes of, vec centred)
{
    vec dy = vec_load_n(args->dy + of.at, of.left);
    if (args->addend)
        dy += vec_load_n(args->addend + of.at, of.left);
    if (!args->has_relu)
        return dy;
    const vec y =
        args->y ? vec_load_n(args->y + of.at, of.left)
                : vec_fma(centred, coefficient(args->y_slope, of), coefficient(args->bias, of));
    return vec_select(y <= 0.0F, (vec){0}, dy);
}

INLINE void accumulate(const norm_args *args, lanes of, vec *sum, vec *dot)
{
    const vec centred = vec_fill(load_centred(args, of), of.left, 0);
    const vec g = args->dy ? load_gradient(args, of, centred) : centred;
    if (args->masked_dy)
        vec_store_n(args->masked_dy + of.at, g, of.left);
    *sum += g;
    *dot = vec_fma(g, centred, *dot);
}

/* Goes through memory in order, which is what the processor prefetches. */
INLINE void sum_strip(const int64_t count, const norm_args args, cpu_range rows, int64_t channel,
                      vec *sums, vec *dots)
{
    const int64_t pitch = args.plan->channels;
    for (int64_t row = rows.begin; row < rows.end; row++)
        for (int64_t j = 0; j < count; j += LANES)
            accumulate(&args, (lanes){1, row * pitch + channel + j, channel + j, count - j},
                       &sums[j / LANES], &dots[j / LANES]);
}

static void sum_interleaved(const norm_args *args, cpu_range rows, cpu_range channels, double *sums,
                            double *dots)
{
    const int64_t count = channels.end - channels.begin;
    for (int64_t top = rows.begin; top < rows.end; top += STRIP) {
        union {
            vec vectors[GROUP / LANES];
            float floats[GROUP];
        } strip_sums, strip_dots;
        floats_clear(strip_sums.floats, round_up(count, LANES));
        floats_clear(strip_dots.floats, round_up(count, LANES));
        sum_strip(count, *args, (cpu_range){top, min_i64(top + STRIP, rows.end)}, channels.begin,
                  strip_sums.vectors, strip_dots.vectors);
        VECTORISE
        for (int64_t j = 0; j < count; j++) {
            sums[j] += strip_sums.floats[j];
            dots[j] += strip_dots.floats[j];
        }
    }
}

static void sum_planar(const norm_args *args, cpu_range rows, int64_t channel, double *sums,
                       double *dots)
{
    const int64_t inner = args->plan->inner;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t plane = (row * args->plan->channels + channel) * inner;
        for (int64_t start = 0; start < inner; start += STRIP * LANES) {
            vec sum = {0}, dot = {0};
            for (int64_t i = start; i < min_i64(start + STRIP * LANES, inner); i += LANES)
                accumulate(args, (lanes){0, plane + i, channel, inner - i}, &sum, &dot);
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

INLINE vec apply(const norm_args *args, lanes of)
{
    const vec centred = load_centred(args, of);
    vec value = coefficient(args->shift, of);
    if (args->dy)
        value = vec_fma(load_gradient(args, of, centred), coefficient(args->dy_slope, of), value);
    value = vec_fma(centred, coefficient(args->slope, of), value);
    if (args->addend)
        value += vec_load_n(args->addend + of.at, of.left);
    return args->has_relu && !args->dy ? vec_max((vec){0}, value) : value;
}

INLINE void apply_rows(const int interleaved, const norm_args args, cpu_task task)
{
    const norm_plan plan = *args.plan;
    const int64_t width = interleaved ? plan.channels : plan.inner;
    const cpu_range rows = task_range(task, plan.outer * (interleaved ? 1 : plan.channels), 1);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t channel = interleaved ? 0 : row % plan.channels;
        for (int64_t j = 0; j < width; j += LANES) {
            const lanes of = {interleaved, row * width + j, interleaved ? j : channel, width - j};
            vec_store_n(args.result + of.at, apply(&args, of), of.left);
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

static float slope_of(float weight, float variance, double epsilon)
{
    return (float)(weight / sqrt(variance + epsilon));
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
        args->slope[j] = slope_of(weight[j], variance[j], norm->epsilon);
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
    for (int64_t j = 0; args->has_relu && j < plan->channels; j++)
        args->y_slope[j] = slope_of(weight[j], variance[j], norm->epsilon);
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
                         float_bytes(5 * channels)};
}

static float *optional_data(const levin_view *views, uint32_t count, uint32_t index)
{
    return index < count && views[index].type ? views[index].data : NULL;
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
    norm_args args = {.plan = plan,
                      .x = norm->inputs[gradient].data,
                      .dy = gradient ? norm->inputs[0].data : NULL,
                      .result = norm->outputs[0].data,
                      .sums = sums,
                      .dots = dots,
                      .centre = vectors,
                      .slope = vectors + channels,
                      .dy_slope = vectors + 2 * channels,
                      .shift = vectors + 3 * channels,
                      .y_slope = vectors + 4 * channels,
                      .has_relu = norm->activation != 0};
    if (gradient) {
        args.bias = optional_data(norm->inputs, norm->input_count, 5);
        args.y = optional_data(norm->inputs, norm->input_count, 6);
        args.addend = optional_data(norm->inputs, norm->input_count, 7);
        args.masked_dy = optional_data(norm->outputs, norm->output_count, 3);
    } else {
        args.addend = optional_data(norm->inputs, norm->input_count, 3);
    }
    (gradient ? backward : forward)(threads, norm, &args);
    if (args.masked_dy) {
        args.dy = args.masked_dy;
        args.addend = NULL;
        args.has_relu = 0;
    }
    parallel_run(threads, tasks_for(threads, plan), apply_task, &args);
    return LEVIN_OK;
}

static int accepts(const levin_instruction *instruction)
{
    return !instruction->activation || instruction->activation == LEVIN_FN_RELU;
}

const instruction_kernel PER_ISA(batch_norm) = {sizeof(norm_plan), accepts, compile, execute};
