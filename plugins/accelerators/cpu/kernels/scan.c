/* Running sums and sorting. Both work on lines along one axis, and tasks divide the lines. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

#include <math.h>

enum { X, Y };

static int accepts(const levin_instruction *scan)
{
    return scan->inputs[0].type == LEVIN_F32 || scan->inputs[0].type == LEVIN_I64;
}

/* The length of a line, and its strides. */
typedef struct line {
    int64_t length, x_step, y_step;
} line;

static line line_of(const levin_instruction *scan)
{
    const levin_view *x = &scan->inputs[0], *y = &scan->outputs[0];
    if (x->rank == 0)
        return (line){1, 0, 0};
    return (line){x->shape[scan->axis], x->strides[scan->axis], y->strides[scan->axis]};
}

/* Sums a group of neighbouring lines together. Reals are summed in doubles, as in PyTorch. */
static void cumsum_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const loop_nest *lines = args->plan;
    const levin_view *x = &args->instruction->inputs[0], *y = &args->instruction->outputs[0];
    const line along = line_of(args->instruction);
    const int64_t x_stride = lines->strides[X][0], y_stride = lines->strides[Y][0];
    enum { GROUP = 4 * LINE_FLOATS };
    for (nest_run run =
             run_first(lines, task_range(task, lines->count, 1), x_stride == 1 ? GROUP : 4);
         run.length; run_next(lines, &run)) {
        double reals[GROUP] = {0};
        uint64_t integers[GROUP] = {0};
        for (int64_t i = 0; i < along.length; i++) {
            const int64_t from = run.offsets[X] + i * along.x_step;
            const int64_t to = run.offsets[Y] + i * along.y_step;
            for (int64_t j = 0; x->type == LEVIN_F32 && j < run.length; j++) {
                reals[j] += ((const float *)x->data)[from + j * x_stride];
                ((float *)y->data)[to + j * y_stride] = (float)reals[j];
            }
            for (int64_t j = 0; x->type == LEVIN_I64 && j < run.length; j++) {
                integers[j] += ((const uint64_t *)x->data)[from + j * x_stride];
                ((uint64_t *)y->data)[to + j * y_stride] = integers[j];
            }
        }
    }
}

typedef struct sort_item {
    int64_t key, position;
} sort_item;

/* An integer that sorts as the real does, with both zeros equal and NaN last. */
static int64_t key_of(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? INT64_MAX : bits < 0 ? -(bits & INT32_MAX) : bits;
}

/* A bottom-up merge sort, which is stable. Returns whichever array holds the result. */
static const sort_item *merge_sort(sort_item *items, sort_item *spare, int64_t count)
{
    for (int64_t width = 1; width < count; width *= 2) {
        for (int64_t begin = 0; begin < count; begin += 2 * width) {
            const int64_t middle = min_i64(begin + width, count);
            const int64_t end = min_i64(middle + width, count);
            for (int64_t to = begin, left = begin, right = middle; to < end; to++) {
                const int takes_left =
                    right == end || (left < middle && items[left].key <= items[right].key);
                spare[to] = items[takes_left ? left++ : right++];
            }
        }
        sort_item *merged = spare;
        spare = items;
        items = merged;
    }
    return items;
}

static void argsort_task(const void *context, cpu_task task)
{
    const instruction_args *args = context;
    const loop_nest *lines = args->plan;
    const levin_view *x = &args->instruction->inputs[0];
    int64_t *y = args->instruction->outputs[0].data;
    const line along = line_of(args->instruction);
    sort_item *items = task.scratch;
    for (nest_run run = run_first(lines, task_range(task, lines->count, 1), 1); run.length;
         run_next(lines, &run)) {
        for (int64_t i = 0; i < along.length; i++) {
            const int64_t at = run.offsets[X] + i * along.x_step;
            items[i] = (sort_item){x->type == LEVIN_F32 ? key_of(((const float *)x->data)[at])
                                                        : ((const int64_t *)x->data)[at],
                                   i};
        }
        const sort_item *sorted = merge_sort(items, items + along.length, along.length);
        for (int64_t i = 0; i < along.length; i++)
            y[run.offsets[Y] + i * along.y_step] = sorted[i].position;
    }
}

static cpu_scratch compile(const levin_instruction *scan, void *lines)
{
    const levin_view *views[] = {[X] = &scan->inputs[0], [Y] = &scan->outputs[0]};
    nest_build(lines, views, 2, ~(1U << scan->axis));
    const int64_t items = scan->code == LEVIN_INSTRUCTION_ARGSORT ? 2 * line_of(scan).length : 0;
    return (cpu_scratch){.local_bytes = items * (int64_t)sizeof(sort_item)};
}

static levin_status execute(const thread_pool *threads, const levin_instruction *scan,
                            const void *plan, levin_error *error)
{
    (void)error;
    const loop_nest *lines = plan;
    const int sorts = scan->code == LEVIN_INSTRUCTION_ARGSORT;
    (void)instruction_run(threads, scan, lines, sorts ? argsort_task : cumsum_task,
                          lines->count * line_of(scan).length * (sorts ? 50 : 2), lines->count);
    return LEVIN_OK;
}

const instruction_kernel PER_ISA(scan) = {sizeof(loop_nest), accepts, compile, execute};
