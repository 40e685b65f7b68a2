/* Data movement: strided copies, concatenation and embedding. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

typedef struct axis {
    int64_t size, to_step, from_step;
} axis;

/* Axes are in the destination's memory order, innermost first. */
typedef struct copy_args {
    float *to;
    const float *from;
    axis axes[LEVIN_MAX_RANK];
    int rank, add;
    int64_t runs; /* Along the innermost axis. */
} copy_args;

static void copy_task(const void *context, cpu_task task)
{
    const copy_args *args = context;
    const axis inner = args->axes[0];
    const cpu_range runs = task_range(task, args->runs, 1);
    for (int64_t run = runs.begin; run < runs.end; run++) {
        float *to = args->to;
        const float *from = args->from;
        int64_t rest = run;
        for (const axis *outer = args->axes + 1; outer < args->axes + args->rank; outer++) {
            to += rest % outer->size * outer->to_step;
            from += rest % outer->size * outer->from_step;
            rest /= outer->size;
        }
        if (inner.to_step == 1 && inner.from_step == 1)
            floats_store(to, from, inner.size, args->add);
        else if (args->add)
            for (int64_t i = 0; i < inner.size; i++)
                to[i * inner.to_step] += from[i * inner.from_step];
        else
            for (int64_t i = 0; i < inner.size; i++)
                to[i * inner.to_step] = from[i * inner.from_step];
    }
}

/* to (+)= from. The two have the same shape, and any strides. */
static void copy_strided(const thread_pool *threads, const levin_tensor *to,
                         const levin_tensor *from, int add)
{
    const int64_t count = levin_tensor_count(to);
    if (count == 0)
        return;
    axis sorted[LEVIN_MAX_RANK];
    int rank = 0;
    for (int32_t i = 0; i < to->rank; i++) {
        if (to->shape[i] == 1)
            continue;
        int at = rank++;
        for (; at > 0 && sorted[at - 1].to_step > to->strides[i]; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = (axis){to->shape[i], to->strides[i], from->strides[i]};
    }
    copy_args args = {to->data, from->data, {rank ? sorted[0] : (axis){1, 1, 1}}, 1, add};
    for (int i = 1; i < rank; i++) {
        axis *last = &args.axes[args.rank - 1];
        if (sorted[i].to_step == last->size * last->to_step &&
            sorted[i].from_step == last->size * last->from_step)
            last->size *= sorted[i].size;
        else
            args.axes[args.rank++] = sorted[i];
    }
    args.runs = 1;
    for (int i = 1; i < args.rank; i++)
        args.runs *= args.axes[i].size;
    parallel_run(threads, task_count(threads, count), copy_task, &args);
}

/* Where an input lies within `whole`, which is laid out as the output. A copy has just one. */
static levin_tensor slice_of(const levin_op *op, int input, float *whole)
{
    levin_tensor slice = op->output;
    slice.data = whole;
    if (op->code == LEVIN_OP_CONCATENATE) {
        const int64_t joined = op->ints[0];
        slice.shape[joined] = op->inputs[input].shape[joined];
        slice.data = whole + input * op->inputs[0].shape[joined] * slice.strides[joined];
    }
    return slice;
}

static void copy_forward(const thread_pool *threads, const levin_op *op)
{
    for (int input = 0; input < 2 && op->inputs[input].type; input++) {
        const levin_tensor slice = slice_of(op, input, op->output.data);
        copy_strided(threads, &slice, &op->inputs[input], 0);
    }
}

static void copy_backward(const thread_pool *threads, const levin_op *op)
{
    for (int input = 0; input < 2; input++) {
        if (!op->input_gradients[input].type)
            continue;
        const levin_tensor slice = slice_of(op, input, op->output_gradient.data);
        copy_strided(threads, &op->input_gradients[input], &slice, accumulates(op, input));
    }
}

const cpu_kernel PER_ISA(copy) = {.forward = copy_forward, .backward = copy_backward};

enum { INDICES, TABLE };

static int embedding_describe(const levin_op *op, levin_op_needs *needs)
{
    (void)op;
    needs->tensors = 1 << INDICES;
    return 1;
}

static int64_t table_rows(const levin_op *op)
{
    return op->inputs[TABLE].shape[0];
}

/* y[i] = table[indices[i]]. */
static void gather_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const int32_t *indices = op->inputs[INDICES].data;
    const int64_t width = last_size(&op->output);
    const cpu_range rows = task_range(task, row_count(&op->output), 1);
    for (int64_t row = rows.begin; row < rows.end; row++)
        floats_store((float *)op->output.data + row * width,
                     (const float *)op->inputs[TABLE].data + indices[row] * width, width, 0);
}

/* dtable[indices[i]] += dy[i]. Each task owns a range of the table's rows, so that a repeated
 * index is summed in order. */
static void scatter_task(const void *context, cpu_task task)
{
    const levin_op *op = context;
    const int32_t *indices = op->inputs[INDICES].data;
    const float *dy = op->output_gradient.data;
    float *table = op->input_gradients[TABLE].data;
    const int64_t width = last_size(&op->output), count = row_count(&op->output);
    const cpu_range owned = task_range(task, table_rows(op), 1);
    if (!accumulates(op, TABLE))
        floats_clear(table + owned.begin * width, (owned.end - owned.begin) * width);
    for (int64_t row = 0; row < count; row++)
        if (indices[row] >= owned.begin && indices[row] < owned.end)
            floats_store(table + indices[row] * width, dy + row * width, width, 1);
}

static void embedding_forward(const thread_pool *threads, const levin_op *op)
{
    parallel_run(threads, task_count(threads, levin_tensor_count(&op->output) / 2), gather_task,
                 op);
}

static void embedding_backward(const thread_pool *threads, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output) + levin_tensor_count(&op->inputs[TABLE]);
    if (op->input_gradients[TABLE].type)
        parallel_run(threads, task_count(threads, count / 2), scatter_task, op);
}

const cpu_kernel PER_ISA(embedding) = {.describe = embedding_describe,
                                       .index_limit = table_rows,
                                       .forward = embedding_forward,
                                       .backward = embedding_backward};
