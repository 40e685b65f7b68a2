/* Replaces each composite that the accelerator declines by its decomposition, until none is left.
 */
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

static bool is_declined(const compilation *self, const ir_node *node)
{
    const compile_options *options = self->options;
    ir_graph *g = &self->program->graph;
    levin_error cause;
    if (node->op != &op_layer) {
        /* Without instructions a decomposition is of no use, and the composite's name says more. */
        if (!node->op->decompose || !options->accelerator->accepts)
            return false;
        const instruction offered = instruction_of(g, node);
        levin_view views[LEVIN_MAX_VIEWS];
        levin_instruction described;
        instruction_describe(g, &offered, options->largest, views, &described);
        return options->accelerator->accepts(options->accelerator_self, &described, &cause) !=
               LEVIN_OK;
    }
    const ir_layer *layer = &node->attributes.layer;
    if (ir_layer_is_loss(layer) && !layer->custom && !node->inputs[1])
        ir_refuse(g, "the data has no targets, so the model can only predict.");
    levin_op_needs needs;
    if (offer_layer(self, node, &needs, &cause) == LEVIN_OK)
        return false;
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
        for (uint32_t i = 0; i < g->node_count; i++)
            any |= g->nodes[i]->number = is_declined(self, g->nodes[i]);
        if (!any)
            return;
        rewrite_graph(self, decompose);
    }
}
