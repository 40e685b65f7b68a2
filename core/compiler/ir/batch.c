#include "core/compiler/ir/batch.h"

#include "core/compiler/ir/layout.h"

static void set_results(ir_node *node, ir_batching batching)
{
    for (int i = 0; i < IR_OUTPUTS; i++)
        if (node->outputs[i])
            node->outputs[i]->batching = batching;
}

/* An earlier reason stays, since it names the cause. */
void batch_couple(ir_node *node, const char *reason)
{
    ir_batching coupled = {BATCH_COUPLED, .reason = reason, .place = node->place};
    for (int i = IR_INPUTS - 1; i >= 0; i--)
        if (node->inputs[i] && node->inputs[i]->batching.kind == BATCH_COUPLED)
            coupled = node->inputs[i]->batching;
    set_results(node, coupled);
}

static bool is_summary(const ir_value *x)
{
    return x->batching.kind == BATCH_TOTAL || x->batching.kind == BATCH_MEAN;
}

/* The axes whose size depends on B, as bits. */
static uint32_t batch_axes(const ir_graph *g, const ir_value *x)
{
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < x->layout.rank; axis++)
        axes |= (uint32_t)dim_has_batch(g->context, x->layout.shape[axis]) << axis;
    return axes;
}

/* Returns why the inputs cannot be followed, or NULL. */
static const char *merge_inputs(const ir_node *node, uint32_t first, uint32_t others,
                                ir_batching *merged)
{
    for (int i = 0; i < IR_INPUTS; i++) {
        const ir_value *input = node->inputs[i];
        if (!input || input->batching.kind == BATCH_INVARIANT)
            continue;
        const ir_batching *next = &input->batching;
        if (next->kind != BATCH_PER_SAMPLE)
            return "a function of a total over the batch";
        const bool independent = (i == 0 ? first : others) & 1U << next->axis;
        if (merged->kind == BATCH_PER_SAMPLE &&
            (!independent || merged->axis != next->axis ||
             (merged->inner && next->inner && merged->inner != next->inner)))
            return "an operation on pairs of samples";
        if (!independent)
            return "an operation along the batch axis";
        if (merged->kind != BATCH_PER_SAMPLE || !merged->inner)
            *merged = *next;
    }
    return NULL;
}

void batch_follow(ir_graph *g, ir_node *node, uint32_t first, uint32_t others)
{
    ir_batching merged = {BATCH_INVARIANT};
    const char *reason = merge_inputs(node, first, others, &merged);
    const uint32_t expected = merged.kind == BATCH_PER_SAMPLE ? 1U << merged.axis : 0;
    if (!reason && batch_axes(g, node->outputs[0]) != expected)
        reason = "a size that depends on the batch's";
    if (reason)
        batch_couple(node, reason);
    else
        set_results(node, merged);
}

void batch_broadcast(ir_graph *g, ir_node *node)
{
    ir_value *result = node->outputs[0];
    const uint32_t axes = batch_axes(g, result);
    if (axes == 0)
        return;
    const int32_t axis = __builtin_ctz(axes);
    const levin_dim size = result->layout.shape[axis];
    levin_dim each;
    if (is_summary(result))
        batch_couple(node, "a total over the batch that flows back to the samples");
    else if (axes != 1U << axis || result->batching.kind == BATCH_COUPLED)
        batch_couple(node, "a tensor with two batch axes");
    else if (!dim_divide(g->context, size, LEVIN_DIM_BATCH, &each) ||
             dim_has_batch(g->context, each))
        batch_couple(node, "a size that depends on the batch's");
    else if (result->batching.kind == BATCH_PER_SAMPLE)
        result->batching.axis = axis;
    else
        result->batching = (ir_batching){BATCH_PER_SAMPLE, axis, each == 1};
}

static levin_dim elements_after(ir_graph *g, const ir_layout *layout, int32_t axis)
{
    return dim_product(g->context, layout->rank - axis - 1, layout->shape + axis + 1);
}

/* A reshape keeps the number of elements that follow the batch index in row-major order. */
void batch_reshape(ir_graph *g, ir_node *node)
{
    const ir_value *x = node->inputs[0];
    ir_value *result = node->outputs[0];
    if (x->batching.kind != BATCH_PER_SAMPLE)
        return;
    const int32_t axis = __builtin_ctz(batch_axes(g, result));
    levin_dim each, inner = x->batching.inner, outer;
    if (!inner)
        (void)dim_divide(g->context, ir_size(x, x->batching.axis), LEVIN_DIM_BATCH, &inner);
    const levin_dim following =
        dim_multiply(g->context, inner, elements_after(g, &x->layout, x->batching.axis));
    if (dim_divide(g->context, ir_size(result, axis), LEVIN_DIM_BATCH, &each) &&
        dim_divide(g->context, following, elements_after(g, &result->layout, axis), &inner) &&
        dim_divide(g->context, each, inner, &outer))
        result->batching = (ir_batching){BATCH_PER_SAMPLE, axis, inner};
    else
        batch_couple(node, "a reshape that splits the batch axis");
}

/* Casts are passed over, so that two means over one count are known as such. */
ir_batching batch_mean_over(const ir_value *count)
{
    const ir_node *made = count->root->node;
    if (made->op->flags & OP_ELEMENTWISE && made->attributes.function == LEVIN_FN_CAST &&
        ir_is_whole(made->inputs[0]))
        return batch_mean_over(made->inputs[0]);
    return (ir_batching){BATCH_MEAN, .count = count->batching.counts_samples ? NULL : count->root};
}

/* What a linear function makes of totals and means. Returns NULL, or why it is not linear. */
static const char *combine_summaries(ir_graph *g, const ir_node *node, ir_batching *result)
{
    const char *nonlinear = "a function of a total over the batch that is not linear";
    const ir_value *a = node->inputs[0], *b = node->inputs[1];
    *result = (b && !is_summary(a) ? b : a)->batching;
    const bool scales = b && (a->batching.kind == BATCH_INVARIANT || !is_summary(b));
    switch (node->attributes.function) {
    case LEVIN_FN_CAST:
        return a->type == node->outputs[0]->type || ir_is_real(node->outputs[0]) ? NULL : nonlinear;
    case LEVIN_FN_NEGATE:
        return NULL;
    case LEVIN_FN_MULTIPLY:
        return scales ? NULL : nonlinear;
    case LEVIN_FN_ADD:
    case LEVIN_FN_SUBTRACT:
        result->counts_samples = a->batching.counts_samples && b && b->batching.counts_samples;
        if (scales ? result->kind == BATCH_MEAN
                   : b && a->batching.kind == b->batching.kind &&
                         a->batching.count == b->batching.count)
            return NULL;
        return "a sum of terms that have different counts";
    case LEVIN_FN_DIVIDE:
        if (b && !is_summary(b))
            return NULL;
        if (!b || a->batching.kind != BATCH_TOTAL || b->batching.kind != BATCH_TOTAL ||
            b->learned || ir_count(g, &b->root->layout) != 1)
            return nonlinear;
        *result = batch_mean_over(b);
        return NULL;
    default:
        return nonlinear;
    }
}

void batch_elementwise(ir_graph *g, ir_node *node)
{
    bool summaries = false, others = false;
    for (int i = 0; i < IR_INPUTS && node->inputs[i]; i++) {
        summaries |= is_summary(node->inputs[i]);
        others |= !is_summary(node->inputs[i]) && node->inputs[i]->batching.kind != BATCH_INVARIANT;
    }
    if (!summaries || others) {
        batch_follow(g, node, LEVIN_ALL_AXES, LEVIN_ALL_AXES);
        return;
    }
    const char *reason = combine_summaries(g, node, &node->outputs[0]->batching);
    if (reason)
        batch_couple(node, reason);
}

void batch_reduce(ir_graph *g, ir_node *node)
{
    const ir_value *x = node->inputs[0];
    const uint32_t axes = node->attributes.axes;
    const bool sums = node->attributes.function == LEVIN_REDUCE_SUM;
    if (sums && is_summary(x))
        set_results(node, x->batching);
    else if (sums && x->batching.kind == BATCH_PER_SAMPLE && axes & 1U << x->batching.axis)
        set_results(node, (ir_batching){BATCH_TOTAL});
    else
        batch_follow(g, node, ~axes, 0);
}
