/* Reverse-mode differentiation: appends the backward pass as ordinary nodes, a unit at a time.
 *
 * To recompute, each unit's forward nodes are first copied into its backward stage, and the
 * gradient rules are given the copies. Those that no rule reads are dead, and the originals end
 * their lives in the forward pass. Outputs stay with the originals, so no buffer is updated twice.
 * Without --activation-checkpointing, only cheap results such as a gated activation's are copied;
 * and on a device, whose time goes to memory, only for element-wise rules, which need not store
 * them.
 */
#include "core/compiler/ops/gradient.h"
#include "core/compiler/passes/passes.h"

/* Learns from the accelerator what a layer's backward kernel reads and saves. */
static void plan_layer(const compilation *self, ir_graph *g, ir_node *node, const ir_node *forward)
{
    ir_layer *layer = &node->attributes.layer;
    levin_op_needs needs;
    levin_error cause;
    const levin_status status = offer_layer(self, node, &needs, &cause);
    if (status != LEVIN_OK)
        ir_throw(g->context, status, "%s", cause.message);
    layer->computed = ir_layer_computed(node);
    layer->needed = needs.tensors;
    layer->forward = forward;
    if (layer->computed && needs.saved_bytes) {
        const ir_layout bytes =
            ir_dense(g, 1, (levin_dim[]){(int64_t)needs.saved_bytes}, ROW_MAJOR);
        ir_result(g, node, 1, LEVIN_U8, &bytes);
    }
}

static ir_node with_recomputed_inputs(const ir_node *node)
{
    ir_node copy = *node;
    for (int i = 0; i < IR_INPUTS; i++)
        if (copy.inputs[i] && copy.inputs[i]->replacement)
            copy.inputs[i] = copy.inputs[i]->replacement;
    return copy;
}

/* Sets the `replacement` of each of the node's results to its copy's. */
static void recompute(const compilation *self, ir_graph *g, const ir_node *node)
{
    const ir_node copy = with_recomputed_inputs(node);
    g->place = node->place;
    ir_node *made = ir_append(g, &copy);
    if (node->op == &op_layer)
        plan_layer(self, g, made, node);
    for (int i = 0; i < IR_OUTPUTS && node->outputs[i]; i++) {
        node->outputs[i]->replacement = made->outputs[i];
        made->outputs[i]->original = node->outputs[i];
    }
}

static bool is_activation(const ir_node *node)
{
    const int32_t function = node->attributes.function;
    return node->op == &op_map && function >= LEVIN_FN_GELU && function <= LEVIN_FN_SILU;
}

static bool is_gate(const ir_node *node)
{
    return node->op == &op_map && node->attributes.function == LEVIN_FN_MULTIPLY &&
           node->inputs[0]->trains && node->inputs[1]->trains;
}

/* Whether a result is element-wise, and its own gradient rule keeps all its inputs anyway. */
static bool is_cheap_to_recompute(const ir_node *node)
{
    if (node->op->flags & OP_VIEW)
        return node->inputs[0]->replacement;
    return is_gate(node) || (is_activation(node) && node->inputs[0]->trains);
}

/* Applies a node's gradient rule, unless its `number` says that this has been done. A gate's
 * activation follows the gate at once, so that their gradients are one pass over memory. */
static void differentiate_node(const compilation *self, ir_graph *g, ir_node *forward)
{
    const compile_options *options = self->options;
    ir_value *result = forward->outputs[0];
    if (forward->number || !forward->op->differentiate)
        return;
    forward->number = true;
    g->place = forward->place;
    ir_value *gradient = gradient_of(g, result);
    const bool recomputes = options->recompute || forward->op == &op_map ||
                            !(options->accelerator->flags & LEVIN_ACCELERATOR_DEVICE);
    const ir_node node = !recomputes           ? *forward
                         : result->replacement ? *result->replacement->node
                                               : with_recomputed_inputs(forward);
    if (gradient)
        node.op->differentiate(g, &node, gradient);
    for (int i = 0; i < 2 && is_gate(forward); i++) {
        const ir_value *x = forward->inputs[i]->root;
        if (is_activation(x->node) && x->readers == 1 && x->node->stage == forward->stage)
            differentiate_node(self, g, x->node);
    }
}

/* The unit's nodes are `begin` to `end`. The last unit has only just run, so recomputing anything
 * in it would save nothing. */
static void differentiate_unit(const compilation *self, ir_graph *g, uint32_t begin, uint32_t end,
                               bool is_last)
{
    g->stage = 2 * g->model->unit_count - 1 - g->nodes[begin]->stage;
    for (uint32_t i = begin; i < end && !is_last; i++)
        if (self->options->recompute ? !(g->nodes[i]->op->flags & OP_SOURCE)
                                     : is_cheap_to_recompute(g->nodes[i]))
            recompute(self, g, g->nodes[i]);
    for (uint32_t i = end; i-- > begin;)
        differentiate_node(self, g, g->nodes[i]);
}

/* Removes the loss from the outputs, and gives it the gradient 1. Returns its unit. */
static uint32_t seed_gradient(ir_graph *g)
{
    ir_output *output = g->outputs;
    while (output->role != OUTPUT_LOSS)
        output++;
    ir_value *loss = output->value;
    *output = g->outputs[--g->output_count];
    g->stage = 2 * g->model->unit_count - 1 - loss->node->stage;
    if (loss->type == LEVIN_F64) /* A loss layer's kernel needs no gradient to start from. */
        loss->gradient = loss;
    else
        gradient_add(g, loss, ir_expand_as(g, ir_real(g, 1), loss));
    return loss->node->stage;
}

void pass_differentiate(compilation *self)
{
    ir_graph *g = &self->program->graph;
    if (g->mode != LEVIN_PASS_TRAIN)
        return;
    const uint32_t count = g->node_count;
    count_readers(g);
    for (uint32_t i = 0; i < count; i++) {
        g->nodes[i]->number = false;
        if (g->nodes[i]->op == &op_layer)
            plan_layer(self, g, g->nodes[i], g->nodes[i]);
    }

    const uint32_t last_unit = seed_gradient(g);
    for (uint32_t end = count, begin = end; end > 0; end = begin) {
        const uint32_t unit = g->nodes[end - 1]->stage;
        while (begin > 0 && g->nodes[begin - 1]->stage == unit)
            begin--;
        differentiate_unit(self, g, begin, end, unit >= last_unit);
    }
    for (uint32_t i = 0; i < count; i++) {
        const ir_value *value = g->nodes[i]->outputs[0];
        if (value->storage.kind == STORAGE_WEIGHTS && value->gradient)
            ir_add_output(g, OUTPUT_WRITE, 0, value->gradient);
    }
    ir_prune(g);
}
