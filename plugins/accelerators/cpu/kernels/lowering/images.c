/* The directions of a lowered convolution that give an image. A work item is a block of outputs for
 * a block of tiles, and a task keeps U, or else V, from one item to the next. */
#include "plugins/accelerators/cpu/kernels/lowering/blocks.h"

/* Gives the taps of `inputs` for the PANEL outputs from `first` on, as [input, tap, output]. */
static void stage_filters(const lowered_plan *plan, float *staged, const float *weight,
                          cpu_range inputs, int64_t first)
{
    const int64_t taps = plan->taps, count = min_i64(PANEL, plan->of.outputs - first);
    if (plan->direction == FORWARD) {
        const int64_t pitch = plan->of.inputs * taps;
        const float *corner = weight + first * pitch + inputs.begin * taps;
        const int64_t length = length_of(inputs) * taps;
        prefetch_rows(corner + length, pitch, count, length);
        gemm_pack(staged, (matrix){corner, 1, pitch}, length, count);
        return;
    }
    const int64_t pitch = plan->of.outputs * taps;
    for (int64_t c = inputs.begin; c < inputs.end; c++, staged += taps * PANEL) {
        const float *corner = weight + c * pitch + first * taps;
        prefetch_rows(corner + STAGED_CHANNELS * pitch, 0, 1, count * taps);
        gemm_pack(staged, (matrix){corner, 1, taps}, taps, count);
    }
}

static void lower_filters(const lowered_plan *plan, const workspace *in, const float *weight,
                          cpu_range outputs)
{
    const int64_t inputs = plan->of.inputs, taps = plan->taps;
    const terms order = plan->direction == FORWARD
                            ? (terms){in->staged, PANEL}
                            : (terms){in->staged + (taps - 1) * PANEL, -PANEL};
    for (int64_t j = outputs.begin; j < outputs.end; j += PANEL) {
        for (int64_t first = 0; first < inputs; first += STAGED_CHANNELS) {
            const int64_t count = min_i64(STAGED_CHANNELS, inputs - first);
            stage_filters(plan, in->staged, weight, (cpu_range){first, first + count}, j);
            for (int64_t c = 0; c < count; c++)
                plan->how->filter(taps, (terms){order.data + c * taps * PANEL, order.step},
                                  filter_terms(plan, in->u, inputs, first + c, j - outputs.begin));
        }
    }
}

void lowered_image_task(const void *context, cpu_task task)
{
    const lowered_args *args = context;
    const lowered_plan *plan = &args->plan;
    float *const *data = args->operands->data;
    const int flipped = plan->direction == INPUT_GRADIENT, written = flipped ? SRC : DST;
    const blocking rows = {plan->tiles, plan->block_tiles,
                           divide_up(plan->tiles, plan->block_tiles)};
    const cpu_range items = task_range(task, plan->outputs.count * rows.count, 1);
    workspace in;
    (void)workspace_layout(&in, plan, task.scratch);
    for (int64_t item = items.begin; item < items.end; item++) {
        const cpu_range outputs = block_range(plan->outputs, item / rows.count);
        const cpu_range tiles = block_range(rows, item % rows.count);
        if (item == items.begin || tiles.begin == 0)
            lower_filters(plan, &in, data[FILTERS], outputs);
        if (item == items.begin || rows.count > 1)
            lower_source(plan, &in, data[flipped ? DST : SRC], tiles, block_range(plan->inputs, 0));
        for (int64_t p = 0; p < plan->how->products; p++)
            block_multiply((block_product){length_of(tiles),
                                           length_of(outputs),
                                           plan->channel_depth * plan->of.inputs,
                                           {in.v + p * plan->v_step, plan->v_pitch, 1},
                                           in.u + p * plan->u_step,
                                           in.m + p * plan->m_step,
                                           plan->m_pitch,
                                           PANEL});
        const float *bias = data[BIAS] && !flipped ? data[BIAS] + outputs.begin : NULL;
        image_tile tile = tile_at(plan, tiles.begin, outputs);
        for (int64_t i = 0; i < length_of(tiles); i++, tile_advance(plan, &tile))
            plan->how->result(&tile, (terms){in.m + i * plan->m_pitch, plan->m_step}, bias,
                              data[written], is_added(args->operands, written));
    }
}
