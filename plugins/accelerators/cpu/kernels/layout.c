/* Operations that only move values: copies between layouts, concatenation and embedding. */
#include "plugins/accelerators/cpu/kernels/kernels.h"

typedef struct axis {
    int64_t size, to_step, from_step;
} axis;

/* Axes are in the destination's memory order, innermost first. */
typedef struct moving {
    float *to;
    const float *from;
    axis axes[LEVIN_MAX_RANK];
    int rank, add;
    int64_t runs; /* Along the innermost axis. */
} moving;

static void move_part(const void *context, cpu_part part)
{
    const moving *job = context;
    const axis inner = job->axes[0];
    const cpu_range runs = part_range(part, job->runs, 1);
    for (int64_t run = runs.begin; run < runs.end; run++) {
        float *to = job->to;
        const float *from = job->from;
        int64_t rest = run;
        for (const axis *outer = job->axes + 1; outer < job->axes + job->rank; outer++) {
            to += rest % outer->size * outer->to_step;
            from += rest % outer->size * outer->from_step;
            rest /= outer->size;
        }
        if (inner.to_step == 1 && inner.from_step == 1)
            floats_put(to, from, inner.size, job->add);
        else if (job->add)
            for (int64_t i = 0; i < inner.size; i++)
                to[i * inner.to_step] += from[i * inner.from_step];
        else
            for (int64_t i = 0; i < inner.size; i++)
                to[i * inner.to_step] = from[i * inner.from_step];
    }
}

/* The two have the same shape, and any strides. */
static void move(const cpu_team *team, const levin_tensor *to, const levin_tensor *from, int add)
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
    moving job = {to->data, from->data, {rank ? sorted[0] : (axis){1, 1, 1}}, 1, add};
    for (int i = 1; i < rank; i++) {
        axis *last = &job.axes[job.rank - 1];
        if (sorted[i].to_step == last->size * last->to_step &&
            sorted[i].from_step == last->size * last->from_step)
            last->size *= sorted[i].size;
        else
            job.axes[job.rank++] = sorted[i];
    }
    job.runs = 1;
    for (int i = 1; i < job.rank; i++)
        job.runs *= job.axes[i].size;
    team_run(team, team_parts(team, count), move_part, &job);
}

/* Where an input lies within `whole`, which is laid out as the output. A copy has just one. */
static levin_tensor place_of(const levin_op *op, int input, float *whole)
{
    levin_tensor place = op->output;
    place.data = whole;
    if (op->code == LEVIN_OP_CONCATENATE) {
        const int64_t joined = op->ints[0];
        place.shape[joined] = op->inputs[input].shape[joined];
        place.data = whole + input * op->inputs[0].shape[joined] * place.strides[joined];
    }
    return place;
}

static void copy_forward(const cpu_team *team, const levin_op *op)
{
    for (int input = 0; input < 2 && op->inputs[input].type; input++) {
        const levin_tensor place = place_of(op, input, op->output.data);
        move(team, &place, &op->inputs[input], 0);
    }
}

static void copy_backward(const cpu_team *team, const levin_op *op)
{
    for (int input = 0; input < 2; input++) {
        if (!op->input_gradients[input].type)
            continue;
        const levin_tensor place = place_of(op, input, op->output_gradient.data);
        move(team, &op->input_gradients[input], &place, accumulates(op, input));
    }
}

const cpu_kernel IN_SET(copy) = {.forward = copy_forward, .backward = copy_backward};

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

static void look_up_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const int32_t *indices = op->inputs[INDICES].data;
    const int64_t width = last_size(&op->output);
    const cpu_range rows = part_range(part, row_count(&op->output), 1);
    for (int64_t row = rows.begin; row < rows.end; row++)
        floats_put((float *)op->output.data + row * width,
                   (const float *)op->inputs[TABLE].data + indices[row] * width, width, 0);
}

/* Each part owns some of the table's rows, so that a repeated index is summed in order. */
static void scatter_part(const void *context, cpu_part part)
{
    const levin_op *op = context;
    const int32_t *indices = op->inputs[INDICES].data;
    const float *dy = op->output_gradient.data;
    float *table = op->input_gradients[TABLE].data;
    const int64_t width = last_size(&op->output), count = row_count(&op->output);
    const cpu_range mine = part_range(part, table_rows(op), 1);
    if (!accumulates(op, TABLE))
        floats_clear(table + mine.begin * width, (mine.end - mine.begin) * width);
    for (int64_t row = 0; row < count; row++)
        if (indices[row] >= mine.begin && indices[row] < mine.end)
            floats_put(table + indices[row] * width, dy + row * width, width, 1);
}

static void embedding_forward(const cpu_team *team, const levin_op *op)
{
    team_run(team, team_parts(team, levin_tensor_count(&op->output) / 2), look_up_part, op);
}

static void embedding_backward(const cpu_team *team, const levin_op *op)
{
    const int64_t count = levin_tensor_count(&op->output) + levin_tensor_count(&op->inputs[TABLE]);
    if (op->input_gradients[TABLE].type)
        team_run(team, team_parts(team, count / 2), scatter_part, op);
}

const cpu_kernel IN_SET(embedding) = {.describe = embedding_describe,
                                      .index_limit = table_rows,
                                      .forward = embedding_forward,
                                      .backward = embedding_backward};
