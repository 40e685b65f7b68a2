/* Specialises the source graph for one mode: keeps that mode's outputs and branches, and gives each
 * random number its position. */
#include "core/compiler/passes/passes.h"

/* Positions are laid out as if each sample had this length, and samples lie this far apart. So a
 * number depends on its sample and its place within it, and not on the padding. */
#define NOMINAL_LENGTH (INT64_C(1) << 16)
#define SAMPLE_STRIDE (INT64_C(1) << 42)

/* The shape in which B is an axis of its own, `*axis`. */
static ir_layout split_batch_axis(ir_graph *g, const ir_value *x, int32_t *axis)
{
    levin_dim each, outer = 1;
    (void)dim_divide(g->context, ir_size(x, *axis), LEVIN_DIM_BATCH, &each);
    const levin_dim inner = x->batching.inner ? x->batching.inner : each;
    (void)dim_divide(g->context, each, inner, &outer);
    if (x->layout.rank + (outer != 1) + (inner != 1) > LEVIN_MAX_AXES)
        ir_refuse(g, "random numbers in the shape of %s would need too many axes.",
                  ir_describe(g, x).text);
    ir_layout split = {0};
    for (int32_t at = 0; at < x->layout.rank; at++) {
        if (at == x->batching.axis && outer != 1)
            split.shape[split.rank++] = outer;
        if (at == x->batching.axis) {
            *axis = split.rank;
            split.shape[split.rank++] = LEVIN_DIM_BATCH;
        }
        if (at != x->batching.axis || inner != 1)
            split.shape[split.rank++] = at == x->batching.axis ? inner : ir_size(x, at);
    }
    return split;
}

static ir_value *draw_like(ir_graph *g, const ir_value *x, uint64_t stream)
{
    /* Where samples are coupled, every layout has the same micro-batches, which serve as the key.
     */
    int32_t batch = x->batching.kind == BATCH_PER_SAMPLE ? x->batching.axis : -1;
    ir_layout positions = batch < 0 ? x->layout : split_batch_axis(g, x, &batch);
    levin_dim stride = 1;
    for (int32_t axis = positions.rank - 1; axis >= 0; axis--) {
        positions.strides[axis] = axis == batch ? SAMPLE_STRIDE : stride;
        const levin_dim size = positions.shape[axis];
        if (axis != batch)
            stride =
                dim_multiply(g->context, stride,
                             dim_has_batch(g->context, size)
                                 ? size
                                 : dim_evaluate(g->context, size, (dim_values){1, NOMINAL_LENGTH}));
    }
    positions.offset = 0;
    const bool batched = dim_has_batch(g->context, ir_count(g, &x->layout));
    const ir_order order =
        positions.rank == x->layout.rank ? ir_order_of(g, &x->layout) : ROW_MAJOR;
    return ir_reshape_as(
        g, ir_uniform_at(g, &positions, batched ? SAMPLE_STRIDE : 0, order, stream), x);
}

static bool specialise(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    const bool training = self->options->mode == LEVIN_PASS_TRAIN;
    if (node->op == &op_by_mode)
        results[0] = node->inputs[!training];
    else if (node->op == &op_random)
        results[0] = draw_like(g, node->inputs[0], (uint64_t)node->attributes.integer);
    else if (node->op == &op_layer && node->attributes.layer.code == LEVIN_OP_DROPOUT && !training)
        results[0] = node->inputs[0];
    else
        return false;
    return true;
}

static bool is_wanted(const compile_options *options, const ir_output *output)
{
    if (options->mode == LEVIN_PASS_PREDICT)
        return output->role == OUTPUT_PREDICTION &&
               (output->index == options->prediction || options->prediction == ALL_PREDICTIONS);
    return output->role != OUTPUT_PREDICTION &&
           output->role != (options->mode == LEVIN_PASS_TRAIN ? OUTPUT_SCORES : OUTPUT_UPDATE);
}

void pass_specialise(compilation *self)
{
    ir_graph *g = &self->program->graph;
    rewrite_graph(self, specialise);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < g->output_count; i++)
        if (is_wanted(self->options, &g->outputs[i]))
            g->outputs[kept++] = g->outputs[i];
    g->output_count = kept;
    ir_prune(g);
}
