/* Replaces each composite that the accelerator declines by its decomposition, until none is left.
 * A layer takes only fp32, so it is also decomposed where that lets its tensors be bf16. */
#include "core/compiler/passes/passes.h"

levin_status offer_layer(const compilation *self, const ir_node *node, levin_op_needs *needs,
                         levin_error *error)
{
    const levin_accelerator *accelerator = self->options->accelerator;
    const bool on_device = accelerator->flags & LEVIN_ACCELERATOR_DEVICE;
    const levin_custom_op *custom = node->attributes.layer.custom;
    *needs = (levin_op_needs){.struct_size = sizeof *needs};
    if (custom) {
        needs->tensors = 2 * LEVIN_NEEDS_OUTPUT - 1;
        if (on_device && !(custom->flags & LEVIN_CUSTOM_ON_DEVICE))
            return levin_fail(error, LEVIN_UNSUPPORTED,
                              "it takes only the host's memory. Use --accelerator=cpu.");
        return LEVIN_OK;
    }
    levin_op op;
    layer_describe(&self->program->graph, node, ir_layer_computed(node), self->options->largest,
                   on_device, &op);
    return accelerator->describe(self->options->accelerator_self, &op, needs, error);
}

bool offer_node(const compilation *self, const ir_node *node)
{
    const compile_options *options = self->options;
    ir_graph *g = &self->program->graph;
    const instruction offered = instruction_of(g, node);
    levin_view views[LEVIN_MAX_VIEWS];
    levin_instruction described;
    levin_error ignored;
    instruction_describe(g, &offered, options->largest, views, &described);
    return options->accelerator->accepts(options->accelerator_self, &described, &ignored) ==
           LEVIN_OK;
}

/* Decomposes a layer on trial, and offers each of its instructions. */
static bool decomposes_to_bf16(const compilation *self, ir_graph *g, const ir_node *layer)
{
    const uint32_t count = g->node_count;
    bool accepted = true;
    layer->op->decompose(g, layer, (ir_value *[IR_OUTPUTS]){0});
    for (uint32_t i = count; i < g->node_count && accepted; i++) {
        const bf16_form form = offer_bf16(self, g->nodes[i], true);
        accepted = !g->nodes[i]->op->instruction || form.rounded || form.optional;
    }
    g->node_count = count;
    return accepted;
}

static bool prefers_instructions(const compilation *self, ir_graph *g, const ir_node *node)
{
    const ir_layer *layer = &node->attributes.layer;
    if (!self->options->accelerator->accepts || layer->custom || ir_layer_is_loss(layer))
        return false;
    const bool looks_up = layer->code == LEVIN_OP_EMBEDDING;
    if ((looks_up || layer->code == LEVIN_OP_LINEAR) && ir_is_parameter(node->inputs[1]) &&
        g->model->parameters[node->inputs[1]->root->storage.index].type == LEVIN_BF16)
        return true;
    return self->options->autocast && !looks_up && decomposes_to_bf16(self, g, node);
}

static bool is_declined(const compilation *self, const ir_node *node)
{
    const compile_options *options = self->options;
    ir_graph *g = &self->program->graph;
    levin_error cause;
    /* Without instructions a decomposition is of no use, and the composite's name says more. */
    if (node->op != &op_layer)
        return node->op->decompose && options->accelerator->accepts && !offer_node(self, node);
    const ir_layer *layer = &node->attributes.layer;
    if (ir_layer_is_loss(layer) && !layer->custom && !node->inputs[1])
        ir_refuse(g, "the data has no targets, so the model can only predict.");
    levin_op_needs needs;
    if (offer_layer(self, node, &needs, &cause) == LEVIN_OK)
        return prefers_instructions(self, g, node);
    if (layer->custom || !options->accelerator->accepts)
        ir_refuse(g, "accelerator %s cannot run %s in unit '%s': %s", options->accelerator_name,
                  layer->name, g->model->units[node->stage].name, cause.message);
    return true;
}

static bool decompose(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    (void)self;
    if (node->number)
        node->op->decompose(g, node, results);
    return node->number;
}

void pass_legalise(compilation *self)
{
    const ir_graph *g = &self->program->graph;
    for (;;) {
        bool any = false;
        for (uint32_t i = 0; i < g->node_count; i++) {
            ir_node *node = g->nodes[i];
            any |= node->number = is_declined(self, node);
        }
        if (!any)
            return;
        rewrite_graph(self, decompose);
    }
}
