/* How a lowered convolution is cut into blocks, and the steps that its directions share. */
#ifndef LEVIN_CPU_LOWERING_BLOCKS_H
#define LEVIN_CPU_LOWERING_BLOCKS_H

#include "plugins/accelerators/cpu/kernels/lowering/lowering.h"

#define workspace_layout PER_ISA(workspace_layout)
#define block_multiply PER_ISA(block_multiply)
#define lowered_image_task PER_ISA(lowered_image_task)
#define lowered_weights_run PER_ISA(lowered_weights_run)

/* The input channels whose filters are transposed at once, in the L1 cache. */
enum { STAGED_CHANNELS = 16 };

/* An axis that is cut into blocks. */
typedef struct blocking {
    int64_t size, step, count;
} blocking;

typedef struct lowered_plan {
    const lowering *how;
    correlation of;
    int direction;
    int64_t taps, channel_depth; /* What a channel adds to the length of a row of V. */
    int64_t tiles_down, tiles_across, tiles, chunks;
    blocking inputs, outputs;
    int64_t block_tiles;
    /* Floats from one row to the next, and from one product's matrix to the next one's. */
    int64_t v_pitch, m_pitch, v_step, m_step, u_step;
} lowered_plan;

typedef struct lowered_args {
    lowered_plan plan;
    const convolution_operands *operands;
    float *partials; /* Each chunk's gradients of the weight and the bias, if there are several. */
} lowered_args;

/* One task's scratch memory. In the weight gradient, `u` and `m` are dU and dM. */
typedef struct workspace {
    float *zeros, *bias_sums, *staged, *u, *v, *m;
} workspace;

/* Blocks of about one size, which is a multiple of `unit`. */
static inline blocking blocking_of(int64_t size, int64_t most, int64_t unit)
{
    const int64_t step = round_up(divide_up(size, divide_up(size, most)), unit);
    return (blocking){size, min_i64(step, size), divide_up(size, step)};
}

static inline cpu_range block_range(blocking axis, int64_t index)
{
    return (cpu_range){index * axis.step, min_i64((index + 1) * axis.step, axis.size)};
}

static inline int64_t length_of(cpu_range range)
{
    return range.end - range.begin;
}

static inline int64_t weight_floats(const lowered_plan *plan)
{
    return plan->of.outputs * plan->of.inputs * plan->taps;
}

static inline int64_t partial_floats(const lowered_plan *plan)
{
    return plan->chunks > 1 ? round_up(weight_floats(plan) + plan->of.outputs, LINE_FLOATS) : 0;
}

static inline image_tile tile_at(const lowered_plan *plan, int64_t index, cpu_range channels)
{
    const int64_t side = plan->how->tile_side, row = index / plan->tiles_across;
    return (image_tile){&plan->of, row / plan->tiles_down, row % plan->tiles_down * side,
                        index % plan->tiles_across * side, channels};
}

static inline void tile_advance(const lowered_plan *plan, image_tile *tile)
{
    if ((tile->column += plan->how->tile_side) < plan->of.columns.result)
        return;
    tile->column = 0;
    if ((tile->row += plan->how->tile_side) < plan->of.rows.result)
        return;
    tile->row = 0;
    tile->sample++;
}

static inline void lower_source(const lowered_plan *plan, const workspace *in, const float *x,
                                cpu_range tiles, cpu_range inputs)
{
    image_tile tile = tile_at(plan, tiles.begin, inputs);
    for (int64_t i = 0; i < length_of(tiles); i++, tile_advance(plan, &tile))
        plan->how->source(&tile, x, in->zeros, (terms){in->v + i * plan->v_pitch, plan->v_step});
}

/* Where U holds one of its `inputs` channels, for the panel that starts at `column`. */
static inline terms filter_terms(const lowered_plan *plan, float *u, int64_t inputs,
                                 int64_t channel, int64_t column)
{
    return (terms){u + column * inputs * plan->channel_depth + channel * PANEL,
                   plan->how->products > 1 ? plan->u_step : inputs * PANEL};
}

static inline void prefetch_rows(const float *from, int64_t pitch, int64_t rows, int64_t length)
{
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < length; i += LINE_FLOATS)
            __builtin_prefetch(from + row * pitch + i, 0, 2);
}

/* c (+)= a panels. The columns of c are in groups of PANEL, which are `c_panel_step` apart. */
typedef struct block_product {
    int64_t rows, columns, depth;
    matrix a;
    const float *panels;
    float *c;
    int64_t c_pitch, c_panel_step;
    int add;
} block_product;

void block_multiply(block_product of);
/* Lays out the scratch memory, if there is any, and returns its size in floats. */
int64_t workspace_layout(workspace *self, const lowered_plan *plan, float *scratch);

/* The forward direction or the input gradient. The context is a `lowered_args`. */
void lowered_image_task(const void *context, cpu_task task);
void lowered_weights_run(const thread_pool *threads, int tasks, const lowered_args *args);

#endif
