/* Reductions over any axes.
 *
 * Vectors run along whichever is closer to contiguous: the reduced axis or the kept one. A short
 * segment of the reduced elements is folded in floats, and the segments are merged in doubles.
 * Where there are few outputs, the reduced elements are also cut into chunks, which tasks take
 * separately and which are merged in order. All these cuts depend on the shapes alone. */
#include "plugins/accelerators/cpu/kernels/activations.h"

enum { X, Y };
enum { MAX_GROUP = 256, SEGMENT_VECTORS = 64, CHUNK_ELEMENTS = 16384, MAX_CHUNKS = 64 };

typedef struct reduce_plan {
    loop_nest kept, reduced;
    int vectors_reduce; /* Whether vectors run along the reduced axis. */
    int64_t group;      /* The outputs that are computed together. */
    int64_t chunks;
} reduce_plan;

/* What is known of some outputs. `extras` holds the sums of exp(x - value) for logsumexp, and the
 * positions of the values for argmax and argmin. */
typedef struct partials {
    double *values, *extras;
} partials;

INLINE int is_position(int32_t kind)
{
    return kind == LEVIN_REDUCE_ARGMAX || kind == LEVIN_REDUCE_ARGMIN;
}

INLINE int has_extras(int32_t kind)
{
    return is_position(kind) || kind == LEVIN_REDUCE_LOGSUMEXP;
}

INLINE int is_minimum(int32_t kind)
{
    return kind == LEVIN_REDUCE_MIN || kind == LEVIN_REDUCE_ARGMIN;
}

INLINE float identity(int32_t kind)
{
    return kind == LEVIN_REDUCE_SUM       ? 0
           : kind == LEVIN_REDUCE_PRODUCT ? 1
           : is_minimum(kind)             ? INFINITY
                                          : -INFINITY;
}

INLINE vec fold(int32_t kind, vec so_far, vec x)
{
    return kind == LEVIN_REDUCE_SUM       ? so_far + x
           : kind == LEVIN_REDUCE_PRODUCT ? so_far * x
           : is_minimum(kind)             ? vec_min_or_nan(so_far, x)
                                          : vec_max_or_nan(so_far, x);
}

/* The second pass over a segment, once its extreme is known. */
INLINE vec fold_extra(int32_t kind, vec so_far, vec x, vec extreme, vec position)
{
    if (is_position(kind))
        return vec_select((x == extreme) | vec_is_nan(x), vec_min(so_far, position), so_far);
    return so_far + vec_exp(x - vec_select(vec_abs(extreme) < INFINITY, extreme, (vec){0}));
}

INLINE float fold_lanes(int32_t kind, vec lanes)
{
    if (kind == LEVIN_REDUCE_SUM)
        return vec_sum(lanes);
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        float stored[2 * LANES];
        vec_store(stored, lanes);
        vec_store(stored + LANES, lanes);
        lanes = fold(kind, lanes, vec_load(stored + half));
    }
    return lanes[0];
}

/* Merges what is known of later elements into output `i`. */
INLINE void merge(int32_t kind, partials into, int64_t i, double value, double extra)
{
    const double old = into.values[i];
    if (kind == LEVIN_REDUCE_SUM || kind == LEVIN_REDUCE_PRODUCT) {
        into.values[i] = kind == LEVIN_REDUCE_SUM ? old + value : old * value;
        return;
    }
    const int wins =
        !isnan(old) && (isnan(value) || (is_minimum(kind) ? value < old : value > old));
    into.values[i] = wins ? value : old;
    if (is_position(kind) && wins)
        into.extras[i] = extra;
    else if (kind == LEVIN_REDUCE_LOGSUMEXP && wins)
        into.extras[i] = old == -INFINITY ? extra : extra + into.extras[i] * exp(old - value);
    else if (kind == LEVIN_REDUCE_LOGSUMEXP)
        into.extras[i] += value == old ? extra : extra * exp(value - old);
}

/* One segment for one output, with vectors along the segment. */
INLINE void reduce_row(int32_t kind, const float *x, int64_t stride, const nest_run *segment,
                       partials into, int64_t output)
{
    enum { WAYS = 4 };
    const int64_t count = segment->length;
    const vec start = vec_splat(identity(kind));
    vec ways[WAYS] = {start, start, start, start};
    int64_t i = 0;
    for (; stride == 1 && i + WAYS * LANES <= count; i += WAYS * LANES) {
        UNROLL
        for (int way = 0; way < WAYS; way++)
            ways[way] = fold(kind, ways[way], vec_load(x + i + way * LANES));
    }
    vec lanes = fold(kind, fold(kind, ways[0], ways[1]), fold(kind, ways[2], ways[3]));
    for (; i < count; i += LANES) {
        const vec next = vec_load_strided(x + i * stride, stride, count - i);
        lanes = fold(kind, lanes, vec_fill(next, count - i, identity(kind)));
    }
    const float value = fold_lanes(kind, lanes);
    double extra = 0;
    if (is_position(kind)) {
        for (i = 0; x[i * stride] != value && !isnan(x[i * stride]);)
            i++;
        extra = (double)(segment->position + i);
    } else if (kind == LEVIN_REDUCE_LOGSUMEXP) {
        vec sum = {0};
        for (i = 0; i < count; i += LANES) {
            const vec next = vec_load_strided(x + i * stride, stride, count - i);
            sum =
                fold_extra(kind, sum, vec_fill(next, count - i, -INFINITY), vec_splat(value), sum);
        }
        extra = vec_sum(sum);
    }
    merge(kind, into, output, value, extra);
}

/* One segment for `count` outputs, with vectors along the outputs. */
INLINE void reduce_columns(int32_t kind, const reduce_plan *plan, const float *x,
                           const nest_run *segment, partials into, int64_t count)
{
    const int64_t stride = plan->kept.strides[X][0], step = plan->reduced.strides[X][0];
    float values[MAX_GROUP], extras[MAX_GROUP];
    for (int64_t j = 0; j < count; j += LANES) {
        vec_store(values + j, vec_splat(identity(kind)));
        vec_store(extras + j, vec_splat(is_position(kind) ? INFINITY : 0));
    }
    /* A few rows at a time keep the reads in streams, and the partial results in registers. */
    enum { STRIP = 8 };
    for (int pass = 0; pass <= has_extras(kind); pass++) {
        for (int64_t top = 0; top < segment->length; top += STRIP) {
            const int64_t bottom = min_i64(top + STRIP, segment->length);
            for (int64_t j = 0; j < count; j += LANES) {
                vec value = vec_load(values + j), extra = vec_load(extras + j);
                for (int64_t i = top; i < bottom; i++) {
                    const vec next = vec_load_strided(x + i * step + j * stride, stride, count - j);
                    if (pass == 0)
                        value = fold(kind, value, next);
                    else
                        extra = fold_extra(kind, extra, next, value, vec_splat((float)i));
                }
                vec_store(pass == 0 ? values + j : extras + j, pass == 0 ? value : extra);
            }
        }
    }
    const double first = is_position(kind) ? (double)segment->position : 0;
    VECTORISE
    for (int64_t j = 0; j < count; j++)
        merge(kind, into, j, values[j], first + extras[j]);
}

static void partials_start(int32_t kind, partials fresh, int64_t count, int64_t first)
{
    for (int64_t i = 0; i < count; i++) {
        fresh.values[i] = identity(kind);
        fresh.extras[i] = is_position(kind) ? (double)first : 0;
    }
}

INLINE void reduce_group_as(int32_t kind, const reduce_plan *plan, const float *x, cpu_range range,
                            partials into, int64_t count)
{
    const loop_nest *reduced = &plan->reduced;
    const int64_t most = plan->vectors_reduce ? SEGMENT_VECTORS * LANES : SEGMENT_VECTORS;
    for (nest_run run = run_first(reduced, range, most); run.length; run_next(reduced, &run)) {
        if (!plan->vectors_reduce)
            reduce_columns(kind, plan, x + run.offsets[X], &run, into, count);
        for (int64_t i = 0; plan->vectors_reduce && i < count; i++)
            reduce_row(kind, x + run.offsets[X] + i * plan->kept.strides[X][0],
                       reduced->strides[X][0], &run, into, i);
    }
}

/* Reduces `range` for `count` outputs, with a loop of its own for each kind. */
static void reduce_group(int32_t kind, const reduce_plan *plan, const float *x, cpu_range range,
                         partials into, int64_t count)
{
    partials_start(kind, into, count, range.begin);
    if (kind == LEVIN_REDUCE_SUM)
        reduce_group_as(LEVIN_REDUCE_SUM, plan, x, range, into, count);
    else if (kind == LEVIN_REDUCE_MAX)
        reduce_group_as(LEVIN_REDUCE_MAX, plan, x, range, into, count);
    else if (kind == LEVIN_REDUCE_LOGSUMEXP)
        reduce_group_as(LEVIN_REDUCE_LOGSUMEXP, plan, x, range, into, count);
    else
        reduce_group_as(kind, plan, x, range, into, count);
}

static void outputs_write(const levin_instruction *reduce, const reduce_plan *plan,
                          const nest_run *outputs, partials from)
{
    const int32_t kind = reduce->reduction;
    const int64_t first = outputs->offsets[Y], stride = plan->kept.strides[Y][0];
    void *y = reduce->outputs[0].data;
    for (int64_t i = 0; i < outputs->length; i++) {
        if (is_position(kind))
            ((int64_t *)y)[first + i * stride] = (int64_t)from.extras[i];
        else if (kind == LEVIN_REDUCE_LOGSUMEXP && isfinite(from.values[i]))
            ((float *)y)[first + i * stride] = (float)(from.values[i] + log(from.extras[i]));
        else
            ((float *)y)[first + i * stride] = (float)from.values[i];
    }
}

/* Where a chunk keeps its partial results, from output `first` on. */
static partials chunk_partials(const reduce_plan *plan, void *shared, int64_t chunk, int64_t first)
{
    double *values = (double *)shared + 2 * chunk * plan->kept.count + first;
    return (partials){values, values + plan->kept.count};
}

static void real_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const reduce_plan *plan = args->plan;
    const loop_nest *kept = &plan->kept;
    const float *x = args->instruction->inputs[0].data;
    const int whole = plan->chunks == 1;
    const cpu_range outputs = task_range(whole ? task : (cpu_task){0, 1}, kept->count, 1);
    const cpu_range chunks = task_range(whole ? (cpu_task){0, 1} : task, plan->chunks, 1);
    double values[MAX_GROUP], extras[MAX_GROUP];
    for (int64_t chunk = chunks.begin; chunk < chunks.end; chunk++) {
        const cpu_range range =
            task_range((cpu_task){(int)chunk, (int)plan->chunks}, plan->reduced.count, LINE_FLOATS);
        for (nest_run run = run_first(kept, outputs, plan->group); run.length;
             run_next(kept, &run)) {
            const partials into = whole ? (partials){values, extras}
                                        : chunk_partials(plan, args->shared, chunk, run.position);
            reduce_group(args->instruction->reduction, plan, x + run.offsets[X], range, into,
                         run.length);
            if (whole)
                outputs_write(args->instruction, plan, &run, into);
        }
    }
}

static void merge_chunks(const levin_instruction *reduce, const reduce_plan *plan, void *shared)
{
    const loop_nest *kept = &plan->kept;
    const partials total = chunk_partials(plan, shared, 0, 0);
    for (int64_t chunk = 1; chunk < plan->chunks; chunk++) {
        const partials next = chunk_partials(plan, shared, chunk, 0);
        if (reduce->reduction == LEVIN_REDUCE_SUM) {
            VECTORISE
            for (int64_t i = 0; i < kept->count; i++)
                total.values[i] += next.values[i];
        } else {
            for (int64_t i = 0; i < kept->count; i++)
                merge(reduce->reduction, total, i, next.values[i], next.extras[i]);
        }
    }
    for (nest_run run = run_first(kept, (cpu_range){0, kept->count}, INT64_MAX); run.length;
         run_next(kept, &run))
        outputs_write(reduce, plan, &run, chunk_partials(plan, shared, 0, run.position));
}

static int64_t reduce_integers(int32_t kind, const loop_nest *reduced, const int64_t *x)
{
    const int64_t stride = reduced->strides[X][0];
    uint64_t total = kind == LEVIN_REDUCE_PRODUCT;
    int64_t extreme = is_minimum(kind) ? INT64_MAX : INT64_MIN, position = 0;
    for (nest_run run = run_first(reduced, (cpu_range){0, reduced->count}, INT64_MAX); run.length;
         run_next(reduced, &run)) {
        for (int64_t i = 0; i < run.length; i++) {
            const int64_t value = x[run.offsets[X] + i * stride];
            total = kind == LEVIN_REDUCE_SUM ? total + (uint64_t)value : total * (uint64_t)value;
            if (is_minimum(kind) ? value < extreme : value > extreme) {
                extreme = value;
                position = run.position + i;
            }
        }
    }
    if (kind == LEVIN_REDUCE_SUM || kind == LEVIN_REDUCE_PRODUCT)
        return (int64_t)total;
    return is_position(kind) ? position : extreme;
}

static void integer_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const reduce_plan *plan = args->plan;
    const int64_t *x = args->instruction->inputs[0].data;
    int64_t *y = args->instruction->outputs[0].data;
    for (nest_run run = run_first(&plan->kept, task_range(task, plan->kept.count, 1), 1);
         run.length; run_next(&plan->kept, &run))
        y[run.offsets[Y]] =
            reduce_integers(args->instruction->reduction, &plan->reduced, x + run.offsets[X]);
}

static int accepts(const levin_instruction *reduce)
{
    const int32_t type = reduce->inputs[0].type, kind = reduce->reduction;
    return kind >= LEVIN_REDUCE_SUM && kind <= LEVIN_REDUCE_ARGMIN &&
           (type == LEVIN_F32 || (type == LEVIN_I64 && kind != LEVIN_REDUCE_LOGSUMEXP));
}

static cpu_scratch compile(const levin_instruction *reduce, void *compiled)
{
    reduce_plan *plan = compiled;
    const levin_view *views[] = {[X] = &reduce->inputs[0], [Y] = &reduce->outputs[0]};
    const loop_nest *kept = &plan->kept, *reduced = &plan->reduced;
    nest_build(&plan->kept, views, 2, ~reduce->axes);
    nest_build(&plan->reduced, views, 1, reduce->axes);
    plan->vectors_reduce =
        kept->shape[0] < 4 ? reduced->shape[0] > kept->shape[0]
                           : reduced->shape[0] >= 8 && reduced->strides[X][0] < kept->strides[X][0];
    plan->group = MAX_GROUP;
    if (plan->vectors_reduce)
        plan->group =
            max_i64(1, min_i64(MAX_GROUP, CHUNK_ELEMENTS / max_i64(reduced->shape[0], 1)));
    /* Chunks serve where the outputs alone are too few to divide among tasks. */
    const int64_t shares = plan->vectors_reduce ? kept->count : kept->count / MAX_GROUP;
    const int64_t worthwhile =
        min_i64(kept->count * reduced->count / CHUNK_ELEMENTS, reduced->count / SEGMENT_VECTORS);
    const int cut = reduce->inputs[0].type == LEVIN_F32 && shares < MAX_CHUNKS && worthwhile > 1;
    plan->chunks = cut ? min_i64(worthwhile, MAX_CHUNKS) : 1;
    return (cpu_scratch){cut ? 2 * plan->chunks * kept->count * (int64_t)sizeof(double) : 0};
}

static levin_status execute(const thread_pool *threads, const levin_instruction *reduce,
                            const void *compiled, levin_error *error)
{
    (void)error;
    const reduce_plan *plan = compiled;
    const int real = reduce->inputs[0].type == LEVIN_F32;
    const int64_t count = plan->kept.count * plan->reduced.count;
    (void)instruction_run(threads, reduce, plan, real ? real_task : integer_task,
                          real && !has_extras(reduce->reduction) ? count / 4 : count,
                          plan->chunks > 1 ? plan->chunks : plan->kept.count);
    if (plan->chunks > 1)
        merge_chunks(reduce, plan, threads->shared);
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(reduce) = {sizeof(reduce_plan), accepts, compile, execute};
