/* Appending nodes to a graph, and dropping those that are dead. */
#include "core/compiler/ir/graph.h"

#include <string.h>

enum { MOST_NODES = 1 << 21 };

ir_node *ir_append(ir_graph *g, const ir_node *given)
{
    ir_node *node = IR_NEW(g, ir_node, 1);
    *node = (ir_node){.op = given->op, .attributes = given->attributes, .place = g->place};
    memcpy(node->inputs, given->inputs, sizeof node->inputs);
    node->stage = node->op->flags & (OP_SOURCE | OP_VIEW) ? 0 : g->stage;
    node->op->infer(g, node);
    for (int i = 0; i < IR_INPUTS; i++)
        if (node->inputs[i] && node->inputs[i]->node->stage > node->stage)
            node->stage = node->inputs[i]->node->stage;
    ir_push(g, node);
    return node;
}

void ir_push(ir_graph *g, ir_node *node)
{
    if (g->node_count == MOST_NODES)
        ir_refuse(g, "the model is too large: its graph would have more than %d nodes.",
                  MOST_NODES);
    g->nodes = ir_extend(g->context, &g->pool, g->nodes, g->node_count, sizeof(ir_node *));
    g->nodes[g->node_count++] = node;
}

void ir_add_output(ir_graph *g, int role, uint32_t index, ir_value *value)
{
    g->outputs = ir_extend(g->context, &g->pool, g->outputs, g->output_count, sizeof(ir_output));
    g->outputs[g->output_count++] = (ir_output){role, index, value};
}

ir_value *ir_result(ir_graph *g, ir_node *node, int index, int32_t type, const ir_layout *layout)
{
    ir_value *value = node->outputs[index] = IR_NEW(g, ir_value, 1);
    *value = (ir_value){node, value, type, *layout, .original = value};
    for (int i = 0; i < IR_INPUTS && type == LEVIN_F32; i++) {
        value->learned |= node->inputs[i] && node->inputs[i]->learned;
        value->trains |= node->inputs[i] && node->inputs[i]->trains;
    }
    return value;
}

ir_value *ir_view_result(ir_graph *g, ir_node *node, const ir_layout *layout)
{
    const ir_value *x = node->inputs[0];
    ir_value *view = ir_result(g, node, 0, x->type, layout);
    view->root = x->root;
    view->batching = x->batching;
    view->learned = x->learned;
    view->trains = x->trains;
    return view;
}

ir_value *ir_tied_result(ir_graph *g, ir_node *node, int index, ir_value *window)
{
    node->tied[index] = window;
    return ir_result(g, node, index, window->type, &window->root->layout);
}

void ir_prune(ir_graph *g)
{
    const uint32_t stages = 2 * g->model->unit_count;
    uint32_t *starts = IR_NEW(g, uint32_t, stages + 1);
    for (uint32_t i = 0; i < g->node_count; i++)
        g->nodes[i]->number = false;
    for (uint32_t i = 0; i < g->output_count; i++)
        g->outputs[i].value->node->number = true;
    for (uint32_t i = g->node_count; i-- > 0;) {
        ir_node *node = g->nodes[i];
        /* A node that writes a part of a root is needed if the root's last writer is. */
        for (int output = 0; output < IR_OUTPUTS && !(node->op->flags & OP_VIEW); output++)
            node->number |= node->outputs[output] && node->outputs[output]->root->node->number;
        starts[node->stage + 1] += node->number;
        for (int input = 0; input < IR_INPUTS && node->number; input++)
            if (node->inputs[input])
                node->inputs[input]->node->number = true;
    }

    for (uint32_t stage = 0; stage < stages; stage++)
        starts[stage + 1] += starts[stage];
    ir_node **sorted = IR_NEW(g, ir_node *, starts[stages] + 1);
    for (uint32_t i = 0; i < g->node_count; i++)
        if (g->nodes[i]->number)
            sorted[starts[g->nodes[i]->stage]++] = g->nodes[i];
    g->node_count = starts[stages];
    if (g->nodes)
        memcpy(g->nodes, sorted, g->node_count * sizeof(ir_node *));
}
