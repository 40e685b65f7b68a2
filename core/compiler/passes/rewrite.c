/* A pass that replaces nodes builds a new graph, so that shapes, layouts and the batch analysis are
 * inferred afresh and never go stale. */
#include "core/compiler/passes/passes.h"

#include <string.h>

static void rewrite_node(compilation *self, ir_graph *g, rewriter rewrite, const ir_node *old)
{
    ir_node node = *old;
    for (int i = 0; i < IR_INPUTS; i++)
        if (node.inputs[i])
            node.inputs[i] = node.inputs[i]->replacement;
    g->stage = node.stage;
    g->place = node.place;
    ir_value *results[IR_OUTPUTS] = {0};
    if (!rewrite(self, g, &node, results))
        memcpy(results, ir_append(g, &node)->outputs, sizeof results);

    for (int i = 0; i < IR_OUTPUTS && old->outputs[i]; i++) {
        /* Weights can be read only while their unit is entered, which was settled for the source
         * graph. So a computed value must not turn into a view of them. */
        if (results[i] && ir_is_parameter(results[i]) && !ir_is_parameter(old->outputs[i]))
            results[i] = ir_copy(g, results[i], ir_order_of(g, &results[i]->layout));
        old->outputs[i]->replacement = results[i];
    }
}

void rewrite_graph(compilation *self, rewriter rewrite)
{
    ir_graph *g = &self->program->graph;
    self->previous = *g;
    self->table = NULL;
    const ir_graph *from = g->nodes ? &self->previous : self->source;
    *g = (ir_graph){g->context, g->model, g->mode};
    for (uint32_t i = 0; i < from->node_count; i++)
        rewrite_node(self, g, rewrite, from->nodes[i]);
    for (uint32_t i = 0; i < from->output_count; i++) {
        const ir_output *output = &from->outputs[i];
        if (output->value->replacement)
            ir_add_output(g, output->role, output->index, output->value->replacement);
    }
    g->stage = 0;
    g->place = NULL;
    ir_prune(g);
    ir_pool_free(&self->previous.pool);
}

void count_readers(ir_graph *g)
{
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        for (int output = 0; output < IR_OUTPUTS; output++)
            if (node->outputs[output])
                node->outputs[output]->readers = 0;
        for (int input = 0; input < IR_INPUTS && !(node->op->flags & OP_VIEW); input++)
            if (node->inputs[input])
                node->inputs[input]->root->readers++;
    }
    for (uint32_t i = 0; i < g->output_count; i++)
        g->outputs[i].value->root->readers++;
}
