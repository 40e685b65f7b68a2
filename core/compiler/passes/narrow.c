/* Computes only the position that is read. A classifier of texts takes one token's vector from its
 * last block, so most of that block need not run for the other tokens.
 *
 * Going backward, a value is *narrow* if all its readers want the same index of one axis, and its
 * node treats the indices of that axis independently. The node then wants that index of its inputs.
 */
#include "core/compiler/passes/passes.h"

#include <string.h>

/* What the readers of a value want of it. */
typedef struct demand {
    enum { NOTHING, ONE_INDEX, EVERYTHING } extent;
    int32_t axis;
    levin_dim index;
} demand;

/* What `input_axis` gives for an input that is read whole. */
enum { WHOLE = -1 };

static bool selects(const ir_graph *g, const ir_node *node)
{
    const ir_value *x = node->inputs[0];
    return node->op == &op_slice && node->attributes.slice.count == 1 &&
           x->batching.kind == BATCH_PER_SAMPLE &&
           !dim_has_batch(g->context, ir_size(x, node->attributes.axis));
}

/* The axis of an input along which one index gives that index of the result's `axis`. If the first
 * input has none, the node cannot be narrow. */
static int32_t input_axis(ir_graph *g, const ir_node *node, int input, int32_t axis)
{
    const int32_t last = node->outputs[0]->layout.rank - 1;
    if (node->op == &op_map)
        return axis;
    if (node->op->flags & OP_VIEW)
        return ir_viewed_axis(g, node, axis);
    switch (node->op == &op_layer ? -node->attributes.layer.code : node->op->instruction) {
    case -LEVIN_OP_LINEAR:
    case -LEVIN_OP_LAYER_NORM:
    case -LEVIN_OP_RMS_NORM:
    case LEVIN_INSTRUCTION_NORM:
    case LEVIN_INSTRUCTION_SOFTMAX:
        return input == 0 && axis != last ? axis : WHOLE;
    case LEVIN_INSTRUCTION_MATMUL:
        return input == 0 && axis == last - 1 ? axis : WHOLE;
    case LEVIN_INSTRUCTION_ATTENTION: /* Of the queries and the mask, unless it is causal. */
        return input % 3 == 0 && axis == 2 && !node->attributes.flags ? axis : WHOLE;
    default:
        return WHOLE;
    }
}

static void add_demand(demand *sum, int32_t axis, levin_dim index)
{
    const bool agrees = sum->extent == NOTHING ||
                        (sum->extent == ONE_INDEX && sum->axis == axis && sum->index == index);
    *sum = (demand){axis != WHOLE && agrees ? ONE_INDEX : EVERYTHING, axis, index};
}

/* Adds what a node wants of its inputs to their nodes' demands. */
static void propagate_demand(ir_graph *g, const ir_node *node, demand *demands)
{
    demand wanted = demands[node->number];
    const bool is_narrow = wanted.extent == ONE_INDEX;
    if (!is_narrow)
        wanted = selects(g, node)
                     ? (demand){ONE_INDEX, node->attributes.axis, node->attributes.slice.start}
                     : (demand){EVERYTHING, WHOLE};
    for (int input = 0; input < IR_INPUTS; input++) {
        const ir_value *x = node->inputs[input];
        if (!x)
            continue;
        const int32_t axis = is_narrow ? input_axis(g, node, input, wanted.axis) : wanted.axis;
        add_demand(&demands[x->node->number], x == x->node->outputs[0] ? axis : WHOLE,
                   wanted.index);
        if (x == node->tied[0]) /* The result is all of its root. */
            add_demand(&demands[x->root->node->number], WHOLE, 0);
    }
}

/* Returns the demand on each node, by its `number`, or NULL if none is narrow. */
static demand *find_demands(ir_graph *g)
{
    demand *demands = IR_NEW(g, demand, g->node_count);
    for (uint32_t i = 0; i < g->node_count; i++)
        g->nodes[i]->number = i;
    for (uint32_t i = 0; i < g->output_count; i++)
        add_demand(&demands[g->outputs[i].value->node->number], WHOLE, 0);
    bool any = false;
    for (uint32_t i = g->node_count; i-- > 0;) {
        const ir_node *node = g->nodes[i];
        demand *own = &demands[i];
        if (own->extent == ONE_INDEX &&
            (selects(g, node) || input_axis(g, node, 0, own->axis) == WHOLE))
            own->extent = EVERYTHING;
        any |= own->extent == ONE_INDEX;
        propagate_demand(g, node, demands);
    }
    return any ? demands : NULL;
}

static bool narrow(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    const demand *demands = self->analysis, *own = &demands[node->number];
    const ir_node *old = node->outputs[0]->node;
    if (selects(g, old) && demands[old->inputs[0]->node->number].extent == ONE_INDEX) {
        results[0] = node->inputs[0];
        return true;
    }
    if (own->extent != ONE_INDEX)
        return false;
    ir_node narrowed = *node;
    for (int i = 0; i < IR_INPUTS; i++) {
        const ir_value *x = old->inputs[i];
        const int32_t axis = x ? input_axis(g, old, i, own->axis) : WHOLE;
        if (axis != WHOLE && demands[x->node->number].extent != ONE_INDEX)
            narrowed.inputs[i] = ir_slice(g, node->inputs[i], axis, own->index, 1, 1);
    }
    if (node->op->flags & OP_VIEW)
        results[0] = ir_view_like(g, node, narrowed.inputs[0], own->axis, 1);
    else
        memcpy(results, ir_append(g, &narrowed)->outputs, sizeof narrowed.outputs);
    return true;
}

void pass_narrow(compilation *self)
{
    self->analysis =
        self->options->accelerator->accepts ? find_demands(&self->program->graph) : NULL;
    if (self->analysis)
        rewrite_graph(self, narrow);
}
