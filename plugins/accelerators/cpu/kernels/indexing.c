/* Gather, and its gradient scatter-add. Both loop over the index's shape, and reach the table (the
 * input of a gather, or the output of a scatter) through the index. Where the index is constant
 * along the innermost loop, as an embedding's is, whole rows move at once. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <inttypes.h>

enum { VALUES, INDEX, TABLE };

typedef struct indexing_plan {
    loop_nest nest;      /* The table has stride 0 along the indexed axis. */
    int64_t limit, step; /* The table's size and true stride along it. */
    /* The nest's axis that a scatter's tasks divide, and the unit in which they do. It is never the
     * indexed axis, so one task makes all additions to an element, in order. */
    int divided;
    int64_t unit;
} indexing_plan;

static void plan_build(indexing_plan *plan, const levin_instruction *instruction,
                       const levin_view *values, levin_view table)
{
    plan->limit = table.rank ? table.shape[instruction->axis] : 1;
    plan->step = table.strides[instruction->axis];
    table.strides[instruction->axis] = 0;
    const levin_view *views[] = {
        [VALUES] = values, [INDEX] = &instruction->inputs[1], [TABLE] = &table};
    nest_build(&plan->nest, views, 3, ALL_AXES);
}

/* Names the first index that is out of range. */
static levin_status report_index(const indexing_plan *plan, const int64_t *indices,
                                 levin_error *error)
{
    const loop_nest *nest = &plan->nest;
    nest_run run = run_first(nest, (cpu_range){0, nest->count}, 1);
    while (run.length && (uint64_t)indices[run.offsets[INDEX]] < (uint64_t)plan->limit)
        run_next(nest, &run);
    return levin_fail(error, LEVIN_INVALID,
                      "the model met the index, label or token %" PRId64
                      " where it takes 0 to %" PRId64 ". Check the data.",
                      indices[run.offsets[INDEX]], plan->limit - 1);
}

INLINE int moves_rows(const loop_nest *nest)
{
    return nest->strides[INDEX][0] == 0 && nest->strides[VALUES][0] == 1 &&
           nest->strides[TABLE][0] == 1;
}

/* Gathers one run of elements of `size` bytes. Returns 0 at an index out of range. */
INLINE int gather_run(const int64_t size, const instruction_args *args, const nest_run *run)
{
    const indexing_plan *plan = args->plan;
    const loop_nest *nest = &plan->nest;
    const levin_view *inputs = args->instruction->inputs;
    const int64_t *indices = (const int64_t *)inputs[1].data + run->offsets[INDEX];
    char *values = (char *)args->instruction->outputs[0].data + run->offsets[VALUES] * size;
    const int rows = moves_rows(nest);
    for (int64_t i = 0; i < (rows ? 1 : run->length); i++) {
        const int64_t index = indices[i * nest->strides[INDEX][0]];
        if ((uint64_t)index >= (uint64_t)plan->limit)
            return 0;
        const int64_t at = run->offsets[TABLE] + index * plan->step + i * nest->strides[TABLE][0];
        const char *from = (const char *)inputs[0].data + at * size;
        if (rows)
            memcpy(values, from, (size_t)(run->length * size));
        else
            memcpy(values + i * nest->strides[VALUES][0] * size, from, (size_t)size);
    }
    return 1;
}

static void gather_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const loop_nest *nest = &((const indexing_plan *)args->plan)->nest;
    const int64_t size = levin_type_size(args->instruction->inputs[0].type);
    for (nest_run run = run_first(nest, task_range(task, nest->count, LINE_FLOATS), INT64_MAX);
         run.length; run_next(nest, &run)) {
        const int in_range = size == 4   ? gather_run(4, args, &run)
                             : size == 8 ? gather_run(8, args, &run)
                             : size == 2 ? gather_run(2, args, &run)
                                         : gather_run(1, args, &run);
        if (!in_range) {
            task_fail(args);
            return;
        }
    }
}

static cpu_scratch gather_compile(const levin_instruction *gather, void *plan)
{
    plan_build(plan, gather, &gather->outputs[0], gather->inputs[0]);
    return (cpu_scratch){0};
}

static levin_status gather_execute(const thread_pool *threads, const levin_instruction *gather,
                                   const void *compiled, levin_error *error)
{
    const indexing_plan *plan = compiled;
    const int64_t count = plan->nest.count;
    if (instruction_run(threads, gather, plan, gather_task,
                        moves_rows(&plan->nest) ? count / 2 : 2 * count, count))
        return LEVIN_OK;
    return report_index(plan, gather->inputs[1].data, error);
}

const instruction_kernel PER_ISA(gather) = {sizeof(indexing_plan), NULL, gather_compile,
                                            gather_execute};

/* Adds one run, which starts at the offsets `at`. Returns 0 at an index out of range. */
static int scatter_run(const instruction_args *args, const int64_t *at, int64_t length)
{
    const indexing_plan *plan = args->plan;
    const loop_nest *nest = &plan->nest;
    const levin_view *values = &args->instruction->inputs[0];
    const int64_t *indices = (const int64_t *)args->instruction->inputs[1].data + at[INDEX];
    void *table = args->instruction->outputs[0].data;
    const int real = values->type == LEVIN_F32, rows = real && moves_rows(nest);
    for (int64_t i = 0; i < (rows ? 1 : length); i++) {
        const int64_t index = indices[i * nest->strides[INDEX][0]];
        if ((uint64_t)index >= (uint64_t)plan->limit)
            return 0;
        const int64_t to = at[TABLE] + index * plan->step + i * nest->strides[TABLE][0];
        const int64_t from = at[VALUES] + i * nest->strides[VALUES][0];
        if (rows)
            floats_store((float *)table + to, (const float *)values->data + from, length, 1);
        else if (real)
            ((float *)table)[to] += ((const float *)values->data)[from];
        else
            ((uint64_t *)table)[to] += ((const uint64_t *)values->data)[from];
    }
    return 1;
}

static void scatter_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const indexing_plan *plan = args->plan;
    loop_nest share = plan->nest;
    const cpu_range range = task_range(task, share.shape[plan->divided], plan->unit);
    share.count = share.count / share.shape[plan->divided] * (range.end - range.begin);
    share.shape[plan->divided] = range.end - range.begin;
    for (nest_run run = run_first(&share, (cpu_range){0, share.count}, INT64_MAX); run.length;
         run_next(&share, &run)) {
        int64_t at[RUN_VIEWS];
        for (int view = 0; view < RUN_VIEWS; view++)
            at[view] = run.offsets[view] + range.begin * share.strides[view][plan->divided];
        if (!scatter_run(args, at, run.length)) {
            task_fail(args);
            return;
        }
    }
}

static int scatter_accepts(const levin_instruction *scatter)
{
    return scatter->inputs[0].type == LEVIN_F32 || scatter->inputs[0].type == LEVIN_I64;
}

static cpu_scratch scatter_compile(const levin_instruction *scatter, void *compiled)
{
    indexing_plan *plan = compiled;
    const loop_nest *nest = &plan->nest;
    plan_build(plan, scatter, &scatter->inputs[0], scatter->outputs[0]);
    /* Without a better axis, one unit covers axis 0, and there is a single task. */
    plan->unit = max_i64(nest->shape[0], 1);
    for (int axis = 0; axis < nest->rank; axis++) {
        const int64_t stride = nest->strides[TABLE][axis];
        const int64_t unit = stride ? divide_up(4 * LINE_FLOATS, stride) : INT64_MAX;
        if (nest->shape[axis] / unit > nest->shape[plan->divided] / plan->unit) {
            plan->divided = axis;
            plan->unit = unit;
        }
    }
    return (cpu_scratch){0};
}

static levin_status scatter_execute(const thread_pool *threads, const levin_instruction *scatter,
                                    const void *compiled, levin_error *error)
{
    const indexing_plan *plan = compiled;
    const int64_t count = plan->nest.count;
    if (count == 0 || instruction_run(threads, scatter, plan, scatter_task,
                                      moves_rows(&plan->nest) ? count / 2 : 2 * count,
                                      plan->nest.shape[plan->divided] / plan->unit))
        return LEVIN_OK;
    return report_index(plan, scatter->inputs[1].data, error);
}

const instruction_kernel PER_ISA(scatter_add) = {sizeof(indexing_plan), scatter_accepts,
                                                 scatter_compile, scatter_execute};
