/* Chooses the lowering and the block sizes of a convolution, or leaves it to oneDNN. */
#include "plugins/accelerators/cpu/kernels/lowering/blocks.h"

/* The weight gradient is cut into chunks of at least CHUNK_TILES, until it has ENOUGH_ITEMS. */
enum { CHUNK_TILES = 384, ENOUGH_ITEMS = 32 };
/* The floats in a block of U, and in one of dU, which is written many times. */
enum { U_FLOATS = 1 << 19, DU_FLOATS = 1 << 18 };
/* The tiles in a block, which are the rows of a product, or for the weight gradient its depth. */
enum { IMAGE_TILES = 72, WEIGHT_TILES = 96 };
/* The fewest columns that pay for lowering the source, and those of a block of dU. */
enum { MIN_COLUMNS = 64, DU_COLUMNS = 128 };

static window_axis axis_of(const convolution_shape *shape, int64_t axis)
{
    if (axis < 0)
        return (window_axis){1, 1, 1, 1, 0, 1};
    const levin_window *window = &shape->window;
    const int64_t taps = shape->filter[axis], dilation = window->dilation[axis];
    if (shape->direction == INPUT_GRADIENT)
        return (window_axis){shape->dst[axis],
                             shape->src[axis],
                             taps,
                             window->stride[axis],
                             dilation * (taps - 1) - window->padding[axis],
                             dilation};
    return (window_axis){shape->src[axis],     shape->dst[axis],      taps,
                         window->stride[axis], window->padding[axis], dilation};
}

static correlation correlation_of(const convolution_shape *shape)
{
    const int transposed = shape->direction == INPUT_GRADIENT;
    return (correlation){shape->samples, transposed ? shape->outputs : shape->inputs,
                         transposed ? shape->inputs : shape->outputs,
                         axis_of(shape, shape->spatial_axes - 2),
                         axis_of(shape, shape->spatial_axes - 1)};
}

static int axis_suits_winograd(window_axis axis)
{
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.result > 1;
}

/* With few channels, the transforms cost more than they save. */
static int suits_winograd(const correlation *of)
{
    return axis_suits_winograd(of->rows) && axis_suits_winograd(of->columns) &&
           min_i64(of->inputs, of->outputs) >= PANEL;
}

/* im2col beats oneDNN's direct kernels where the product is large enough to pay for the copy. With
 * AVX-512 those are close to the peak, unless the channels do not fill a vector. */
static int suits_im2col(const correlation *of, int64_t direction)
{
    const int64_t taps = of->rows.taps * of->columns.taps, depth = taps * of->inputs;
    if (of->outputs < MIN_COLUMNS || (LANES == 16 && of->inputs >= LANES))
        return 0;
    if (direction == WEIGHT_GRADIENT)
        return depth >= 128;
    const int is_strided = of->rows.stride > 1 || of->columns.stride > 1;
    return taps > 1 && depth >= 256 && !(direction == INPUT_GRADIENT && is_strided);
}

static int accepts(const convolution_shape *shape)
{
    if (shape->samples == 0 || shape->groups > 1 || shape->spatial_axes > 2)
        return 0;
    const correlation of = correlation_of(shape);
    return suits_winograd(&of) || suits_im2col(&of, shape->direction);
}

static void choose_blocks(lowered_plan *plan)
{
    const int64_t inputs = plan->of.inputs, outputs = plan->of.outputs;
    const int64_t term_count = plan->how->products * plan->channel_depth;
    plan->chunks = 1;
    if (plan->direction == WEIGHT_GRADIENT) {
        const int64_t fitting = DU_FLOATS / (term_count * DU_COLUMNS);
        plan->outputs = blocking_of(outputs, DU_COLUMNS, PANEL);
        plan->inputs = blocking_of(inputs, max_i64(1, min_i64(fitting, BLOCK_COLUMNS)), LANES);
        plan->block_tiles = WEIGHT_TILES;
        plan->chunks = max_i64(1, min_i64(ENOUGH_ITEMS / (plan->inputs.count * plan->outputs.count),
                                          plan->tiles / CHUNK_TILES));
        return;
    }
    const int64_t fitting = U_FLOATS / (term_count * inputs);
    plan->inputs = blocking_of(inputs, inputs, 1);
    plan->outputs =
        blocking_of(outputs, max_i64(MIN_COLUMNS, min_i64(fitting, BLOCK_COLUMNS)), PANEL);
    plan->block_tiles = blocking_of(plan->tiles, IMAGE_TILES, TILE_ROWS).step;
}

static lowered_plan plan_of(const convolution_shape *shape)
{
    lowered_plan plan = {.of = correlation_of(shape), .direction = (int)shape->direction};
    plan.how = suits_winograd(&plan.of) ? &PER_ISA(winograd) : &PER_ISA(im2col);
    plan.taps = plan.of.rows.taps * plan.of.columns.taps;
    plan.channel_depth = plan.how->products > 1 ? 1 : plan.taps;
    plan.tiles_down = divide_up(plan.of.rows.result, plan.how->tile_side);
    plan.tiles_across = divide_up(plan.of.columns.result, plan.how->tile_side);
    plan.tiles = shape->samples * plan.tiles_down * plan.tiles_across;
    choose_blocks(&plan);
    /* The spare cache lines keep rows, and matrices, from sharing cache sets. */
    const int64_t depth = plan.channel_depth * plan.inputs.step;
    const int64_t columns = round_up(plan.outputs.step, PANEL);
    plan.v_pitch = round_up(depth, LINE_FLOATS) + LINE_FLOATS;
    plan.m_pitch = columns + LINE_FLOATS;
    plan.v_step = plan.block_tiles * plan.v_pitch | LINE_FLOATS;
    plan.m_step = plan.block_tiles * plan.m_pitch | LINE_FLOATS;
    plan.u_step = round_up(depth * columns, LINE_FLOATS) | LINE_FLOATS;
    return plan;
}

int64_t workspace_layout(workspace *self, const lowered_plan *plan, float *scratch)
{
    const int64_t products = plan->how->products;
    const int64_t counts[] = {
        plan->inputs.step,       plan->m_pitch,           STAGED_CHANNELS * plan->taps * PANEL,
        products * plan->u_step, products * plan->v_step, products * plan->m_step};
    float *buffers[LEVIN_COUNT(counts)];
    int64_t used = 0;
    for (size_t i = 0; i < LEVIN_COUNT(counts); used += round_up(counts[i++], LINE_FLOATS))
        buffers[i] = scratch ? scratch + used : NULL;
    *self = (workspace){buffers[0], buffers[1], buffers[2], buffers[3], buffers[4], buffers[5]};
    if (scratch)
        floats_clear(self->zeros, counts[0]);
    return used;
}

void block_multiply(block_product of)
{
    const int64_t step = blocking_of(of.depth, BLOCK_DEPTH, 1).step;
    const int64_t columns = round_up(of.columns, LANES);
    for (int64_t k = 0; k < of.depth; k += step) {
        for (int64_t i = 0; i < of.rows; i += TILE_ROWS) {
            const matrix a = submatrix(of.a, i, k);
            float *c = of.c + i * of.c_pitch;
            for (int64_t j = 0; j < columns; j += PANEL, c += of.c_panel_step) {
                UNROLL
                for (int row = 0; row < TILE_ROWS; row++)
                    for (int line = 0; line < PANEL; line += LINE_FLOATS)
                        __builtin_prefetch(c + row * of.c_pitch + line, 1);
                gemm_tile(&a, of.panels + j * of.depth + k * PANEL, min_i64(step, of.depth - k), c,
                          of.c_pitch, of.rows - i, columns - j, of.add || k);
            }
        }
    }
}

static cpu_scratch scratch(const convolution_shape *shape)
{
    const lowered_plan plan = plan_of(shape);
    workspace unused;
    return (cpu_scratch){float_bytes(plan.chunks * partial_floats(&plan)),
                         float_bytes(workspace_layout(&unused, &plan, NULL))};
}

static void run(const thread_pool *threads, const convolution_shape *shape,
                const convolution_operands *operands)
{
    const lowered_args args = {plan_of(shape), operands, (float *)threads->shared};
    const int tasks = task_count(threads, args.plan.tiles * weight_floats(&args.plan) / PANEL);
    if (shape->direction == WEIGHT_GRADIENT)
        lowered_weights_run(threads, tasks, &args);
    else
        parallel_run(threads, tasks, lowered_image_task, &args);
}

const convolution_kernel PER_ISA(lowered_convolution) = {accepts, scratch, run};
