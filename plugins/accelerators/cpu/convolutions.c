#include "plugins/accelerators/cpu/convolutions.h"

#include <string.h>

/* Channels are cut at multiples of this, which fill oneDNN's register tiles. */
enum { CHANNEL_UNIT = 32 };

/* A block of a row-major matrix of floats. */
typedef struct block {
    int64_t offset, rows, columns, pitch;
} block;

/* One task's convolution. */
typedef struct part {
    const onednn_primitive *primitive;
    block blocks[PRIMITIVE_ARGS];
    int64_t copies[PRIMITIVE_ARGS]; /* Where each block's copy is in scratch memory, or -1. */
} part;

/* Task t has the samples of part t / channel_parts, and the channels of part t % channel_parts. */
typedef struct convolution_plan {
    int direction, sample_parts, channel_parts;
    part *parts;                      /* They follow the plan in its allocation. */
    const convolution_kernel *kernel; /* If it is set, it takes the whole shape, with no parts. */
    convolution_shape shape;
} convolution_plan;

static int is_written(int64_t direction, int arg)
{
    return direction == WEIGHT_GRADIENT ? arg == FILTERS || arg == BIAS
                                        : arg == (direction == FORWARD ? DST : SRC);
}

/* Whether several tasks compute partial sums of the same result. */
static int is_summed(const convolution_plan *plan)
{
    return plan->direction == WEIGHT_GRADIENT && plan->sample_parts > 1;
}

static int64_t volume(const convolution_shape *shape, const int64_t *sizes)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->spatial_axes; axis++)
        count *= sizes[axis];
    return count;
}

/* The size that channel parts divide: the groups, or else the channels that a result has. */
static int64_t *divided_size(convolution_shape *shape)
{
    return shape->groups > 1                    ? &shape->groups
           : shape->direction == INPUT_GRADIENT ? &shape->inputs
                                                : &shape->outputs;
}

static int64_t divided_unit(const convolution_shape *shape)
{
    return divide_up(CHANNEL_UNIT, shape->groups > 1 ? min_i64(shape->inputs, shape->outputs) : 1);
}

/* The shape of a task's convolution, and the blocks of the whole one's tensors that it uses. */
static convolution_shape part_shape(const convolution_shape *whole, const convolution_plan *grid,
                                    int task, block *blocks)
{
    convolution_shape shape = *whole;
    int64_t *size = divided_size(&shape);
    const cpu_range samples =
        task_range((cpu_task){task / grid->channel_parts, grid->sample_parts}, whole->samples, 1);
    const cpu_range slice = task_range((cpu_task){task % grid->channel_parts, grid->channel_parts},
                                       *size, divided_unit(whole));
    shape.samples = samples.end - samples.begin;
    *size = slice.end - slice.begin;

    const int64_t group = size == &shape.groups ? slice.begin : 0;
    const int64_t input = size == &shape.inputs ? slice.begin : 0;
    const int64_t output = size == &shape.outputs ? slice.begin : group * whole->outputs;
    const int64_t src = volume(whole, whole->src), dst = volume(whole, whole->dst);
    const int64_t taps = volume(whole, whole->filter), outputs = shape.groups * shape.outputs;
    const int64_t src_pitch = whole->groups * whole->inputs,
                  dst_pitch = whole->groups * whole->outputs;
    blocks[SRC] = (block){samples.begin * src * src_pitch + group * whole->inputs + input,
                          shape.samples * src, shape.groups * shape.inputs, src_pitch};
    blocks[DST] =
        (block){samples.begin * dst * dst_pitch + output, shape.samples * dst, outputs, dst_pitch};
    blocks[FILTERS] = (block){(output * whole->inputs + input) * taps, outputs, shape.inputs * taps,
                              whole->inputs * taps};
    blocks[BIAS] = (block){output, whole->has_bias ? outputs : 0, 1, 1};
    return shape;
}

/* Roughly the cycles of a grid's last task, which is among its largest. */
static int64_t grid_cycles(const convolution_shape *whole, const convolution_plan *grid)
{
    block blocks[PRIMITIVE_ARGS];
    (void)part_shape(whole, grid, grid->sample_parts * grid->channel_parts - 1, blocks);
    const int64_t filters = blocks[FILTERS].rows * blocks[FILTERS].columns;
    int64_t cycles = blocks[DST].rows * filters / 24 + (is_summed(grid) ? 3 : 2) * filters;
    for (int arg = 0; arg < PRIMITIVE_ARGS; arg++)
        cycles += blocks[arg].rows * blocks[arg].columns /
                  (blocks[arg].columns == blocks[arg].pitch ? 4 : 1);
    return cycles;
}

static convolution_plan grid_choose(const thread_pool *threads, convolution_shape shape)
{
    convolution_plan best = {(int)shape.direction, 1, 1};
    const int tasks = task_count(threads, grid_cycles(&shape, &best));
    const int64_t slices = max_i64(1, *divided_size(&shape) / divided_unit(&shape));
    for (int sample_parts = 1; sample_parts <= min_i64(tasks, shape.samples); sample_parts++) {
        const convolution_plan grid = {best.direction, sample_parts,
                                       (int)min_i64(tasks / sample_parts, slices)};
        if (grid_cycles(&shape, &grid) < grid_cycles(&shape, &best))
            best = grid;
    }
    return best;
}

/* With `may_add`, there is room to compute a result aside, since oneDNN only overwrites. */
static levin_status parts_create(const onednn_context *context, const convolution_shape *shape,
                                 int may_add, void **created, levin_error *error)
{
    const convolution_plan grid = grid_choose(context->threads, *shape);
    const int tasks = grid.sample_parts * grid.channel_parts;
    LEVIN_TRY(memory_allocate(context->memory, sizeof grid + (size_t)tasks * sizeof(part), created,
                              error));
    convolution_plan *plan = *created;
    *plan = grid;
    plan->parts = (part *)(plan + 1);
    for (int task = 0; task < tasks; task++) {
        part *each = &plan->parts[task];
        const onednn_shape piece = {part_shape(shape, plan, task, each->blocks)};
        LEVIN_TRY(onednn_primitive_for(context->library, &piece, &each->primitive, error));
        int64_t used = onednn_scratch_bytes(each->primitive);
        for (int arg = 0; arg < PRIMITIVE_ARGS; arg++) {
            const block *of = &each->blocks[arg];
            const int copied = of->columns != of->pitch ||
                               (is_written(grid.direction, arg) && (may_add || is_summed(plan)));
            each->copies[arg] = copied ? used : -1;
            used += copied ? round_up(float_bytes(of->rows * of->columns), 64) : 0;
        }
        context->scratch->local_bytes = max_i64(context->scratch->local_bytes, used);
    }
    return LEVIN_OK;
}

static const convolution_kernel *kernel_for(const kernel_set *kernels,
                                            const convolution_shape *shape)
{
    const convolution_kernel *const *each = kernels->convolutions;
    while (*each && !(*each)->accepts(shape))
        each++;
    return *each;
}

static levin_status plan_create(const onednn_context *context, const convolution_shape *shape,
                                int may_add, void **created, levin_error *error)
{
    const convolution_kernel *kernel = kernel_for(context->kernels, shape);
    if (!kernel)
        return parts_create(context, shape, may_add, created, error);
    LEVIN_TRY(memory_allocate(context->memory, sizeof(convolution_plan), created, error));
    *(convolution_plan *)*created = (convolution_plan){.kernel = kernel, .shape = *shape};
    cpu_scratch *scratch = context->scratch;
    const cpu_scratch needed = kernel->scratch(shape);
    scratch->shared_bytes = max_i64(scratch->shared_bytes, needed.shared_bytes);
    scratch->local_bytes = max_i64(scratch->local_bytes, needed.local_bytes);
    return LEVIN_OK;
}

typedef struct convolution_args {
    const convolution_plan *plan;
    const thread_pool *threads;
    convolution_operands of;
    onednn_outcome *outcome;
} convolution_args;

/* to (+)= from. */
static void rows_move(float *to, int64_t to_pitch, const float *from, int64_t from_pitch,
                      int64_t rows, int64_t columns, int add)
{
    if (to_pitch == columns && from_pitch == columns) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++, to += to_pitch, from += from_pitch) {
        if (!add) {
            memcpy(to, from, (size_t)float_bytes(columns));
            continue;
        }
#pragma omp simd
        for (int64_t i = 0; i < columns; i++)
            to[i] += from[i];
    }
}

static float *copy_of(const convolution_args *args, int task, int arg)
{
    return (float *)((char *)task_scratch(args->threads, task) +
                     args->plan->parts[task].copies[arg]);
}

/* Whether a task's primitive uses the copy of a block, not the tensor itself. */
static int uses_copy(const convolution_args *args, const part *self, int arg)
{
    return self->blocks[arg].columns != self->blocks[arg].pitch ||
           (is_written(args->plan->direction, arg) &&
            (is_summed(args->plan) || is_added(&args->of, arg) || !args->of.data[arg]));
}

static void convolve_task(const void *context, cpu_task task)
{
    const convolution_args *args = context;
    const part *self = &args->plan->parts[task.index];
    void *data[PRIMITIVE_ARGS] = {0};
    for (int arg = 0; arg < PRIMITIVE_ARGS; arg++) {
        const block *of = &self->blocks[arg];
        const int copied = of->rows && uses_copy(args, self, arg);
        if (of->rows)
            data[arg] = copied ? copy_of(args, task.index, arg) : args->of.data[arg] + of->offset;
        if (copied && !is_written(args->plan->direction, arg))
            rows_move(data[arg], of->columns, args->of.data[arg] + of->offset, of->pitch, of->rows,
                      of->columns, 0);
    }
    onednn_run(self->primitive, data, task.scratch, args->outcome);
    for (int arg = 0; arg < PRIMITIVE_ARGS && !is_summed(args->plan); arg++) {
        const block *of = &self->blocks[arg];
        if (args->of.data[arg] && is_written(args->plan->direction, arg) &&
            uses_copy(args, self, arg))
            rows_move(args->of.data[arg] + of->offset, of->pitch, data[arg], of->columns, of->rows,
                      of->columns, is_added(&args->of, arg));
    }
}

/* The tasks that share channels each add up some rows of all their partial gradients. */
static void sum_task(const void *context, cpu_task task)
{
    const convolution_args *args = context;
    const convolution_plan *plan = args->plan;
    const cpu_task share = {task.index / plan->channel_parts, plan->sample_parts};
    for (int arg = FILTERS; arg <= BIAS; arg++) {
        const block *of = &plan->parts[task.index].blocks[arg];
        const cpu_range range =
            task_range(share, args->of.data[arg] ? of->rows * of->columns : 0, 16);
        for (int other = task.index % plan->channel_parts;
             range.begin < range.end && other < task.count; other += plan->channel_parts)
            rows_move(args->of.data[arg] + of->offset + range.begin, 0,
                      copy_of(args, other, arg) + range.begin, 0, 1, range.end - range.begin,
                      is_added(&args->of, arg) || other >= plan->channel_parts);
    }
}

static levin_status convolve(convolution_args args, levin_error *error)
{
    if (args.plan->kernel) {
        args.plan->kernel->run(args.threads, &args.plan->shape, &args.of);
        return LEVIN_OK;
    }
    onednn_outcome outcome = {LEVIN_OK, error};
    args.outcome = &outcome;
    const int tasks = args.plan->sample_parts * args.plan->channel_parts;
    parallel_run(args.threads, tasks, convolve_task, &args);
    if (is_summed(args.plan))
        parallel_run(args.threads, tasks, sum_task, &args);
    return outcome.status;
}

/* The sizes are in PyTorch's order. */
static convolution_shape shape_of(int rank, const int64_t *src, const int64_t *filters,
                                  const int64_t *dst, int64_t groups, const levin_window *window)
{
    convolution_shape shape = {.samples = src[0],
                               .groups = groups,
                               .inputs = filters[1],
                               .outputs = filters[0] / groups,
                               .spatial_axes = rank - 2};
    for (int axis = 0; axis < rank - 2; axis++) {
        shape.src[axis] = src[2 + axis];
        shape.filter[axis] = filters[2 + axis];
        shape.dst[axis] = dst[2 + axis];
        shape.window.stride[axis] = window->stride[axis];
        shape.window.padding[axis] = window->padding[axis];
        shape.window.dilation[axis] = window->dilation[axis];
    }
    return shape;
}

static int op_wants(const levin_op *op, int direction)
{
    const levin_tensor *gradients = op->input_gradients;
    return direction == FORWARD ||
           (direction == INPUT_GRADIENT ? gradients[SRC].type != 0
                                        : gradients[FILTERS].type || gradients[BIAS].type);
}

/* Shared scratch memory starts with the gradient before a fused ReLU. */
static int64_t relu_bytes(const levin_op *op)
{
    return op->activation ? round_up(float_bytes(levin_tensor_count(&op->output)), 64) : 0;
}

/* An operation is prepared as a plan for each direction that it wants. */
levin_status convolution_prepare(const onednn_context *context, const levin_op *op, void **prepared,
                                 levin_error *error)
{
    const levin_window window = {{op->ints[0], op->ints[0]}, {op->ints[1], op->ints[1]}, {1, 1}};
    convolution_shape shape =
        shape_of(4, op->inputs[SRC].shape, op->inputs[FILTERS].shape, op->output.shape, 1, &window);
    LEVIN_TRY(memory_allocate(context->memory, sizeof(void *[DIRECTIONS]), prepared, error));
    void **plans = *prepared;
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        shape.direction = direction;
        shape.has_bias = op->inputs[BIAS].type && direction != INPUT_GRADIENT;
        if (op_wants(op, direction))
            LEVIN_TRY(plan_create(context, &shape, direction != FORWARD, &plans[direction], error));
    }
    context->scratch->shared_bytes += relu_bytes(op);
    return LEVIN_OK;
}

levin_status convolution_run(const void *prepared, const thread_pool *threads,
                             const cpu_kernel *relu, const levin_op *op, int backward,
                             levin_error *error)
{
    const convolution_plan *const *plans = prepared;
    const levin_op relu_op = {.code = LEVIN_OP_RELU,
                              .inputs = {op->output},
                              .output = op->output,
                              .output_gradient = op->output_gradient,
                              .input_gradients = {{threads->shared, LEVIN_F32}}};
    if (op->activation && backward)
        relu->backward(threads, &relu_op);
    float *gradient = op->activation ? (float *)threads->shared : op->output_gradient.data;
    thread_pool past_relu = *threads;
    if (op->activation)
        past_relu.shared += relu_bytes(op);
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        if ((direction != FORWARD) != backward || !op_wants(op, direction))
            continue;
        convolution_args args = {plans[direction], &past_relu,
                                 .of.data[DST] = backward ? gradient : op->output.data,
                                 .of.adds = backward ? op->accumulate : 0};
        for (int arg = SRC; arg <= BIAS; arg++)
            args.of.data[arg] =
                floats(is_written(direction, arg) ? &op->input_gradients[arg] : &op->inputs[arg]);
        LEVIN_TRY(convolve(args, error));
    }
    if (op->activation && !backward)
        relu->forward(threads, &relu_op);
    return LEVIN_OK;
}

levin_status convolution_compile(const onednn_context *context,
                                 const levin_instruction *instruction, void **compiled,
                                 levin_error *error)
{
    const convolution_views of = convolution_views_of(instruction);
    convolution_shape shape = shape_of(of.image->rank, of.image->shape, of.weight->shape,
                                       of.result->shape, instruction->groups, &instruction->window);
    shape.direction = instruction->code - LEVIN_INSTRUCTION_CONVOLUTION;
    return plan_create(context, &shape, 0, compiled, error);
}

levin_status convolution_execute(const void *compiled, const thread_pool *threads,
                                 const levin_instruction *instruction, levin_error *error)
{
    const convolution_views of = convolution_views_of(instruction);
    return convolve(
        (convolution_args){
            compiled,
            threads,
            {{[SRC] = of.image->data, [FILTERS] = of.weight->data, [DST] = of.result->data}}},
        error);
}
