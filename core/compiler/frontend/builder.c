/* The builder's table of nodes, and its memory of the first failure. */
#include "core/compiler/frontend/builder.h"

#include <string.h>

enum { MOST_DECLARED = 65536 };

void builder_keep_failure(builder *self)
{
    const ir_graph *g = self->graph;
    const char *unit = self->spec->units[g->stage].name;
    self->status =
        levin_fail(&self->error, g->context->status, "model %s%s%s%s%s: %s", self->spec->name,
                   unit[0] ? ", unit " : "", unit, g->place ? ", at " : "",
                   g->place ? g->place : "", g->context->error.message);
}

levin_node builder_add(builder *self, ir_value *value)
{
    ir_graph *g = self->graph;
    const bool image = value && value->layout.rank == 4 && ir_size(value, 0) == LEVIN_DIM_BATCH &&
                       ir_has_order(g, &value->layout, ir_channels_last(4)) &&
                       !ir_has_order(g, &value->layout, ROW_MAJOR);
    if (self->node_count == INT32_MAX)
        ir_refuse(g, "the model has too many nodes.");
    *BUILDER_APPEND(g, self->nodes, self->node_count) = (builder_node){value, image};
    return self->node_count - 1;
}

builder_node *builder_find(builder *self, levin_node node)
{
    if (node < 0 || node >= self->node_count)
        ir_refuse(self->graph, "%d is not a node of this graph.", node);
    builder_node *found = &self->nodes[node];
    if (found->value && found->value->type == LEVIN_F64)
        ir_refuse(self->graph, "the loss cannot be an operation's input.");
    if (found->one_mode)
        ir_refuse(self->graph, "a node that one mode lacks can only be a metric.");
    return found;
}

ir_value *builder_optional(builder *self, levin_node node)
{
    ir_value *value = builder_find(self, node)->value;
    return value ? ir_cast(self->graph, value, ir_wide_type(value->type)) : NULL;
}

ir_value *builder_operand(builder *self, levin_node node)
{
    self->given_nothing = node == 0;
    if (node == 0)
        ir_refuse(self->graph, "an operation was given node 0 where it needs a tensor.");
    return builder_optional(self, node);
}

void builder_set_loss(builder *self, ir_value *loss, const char *name)
{
    if (self->loss)
        ir_refuse(self->graph, "a graph has one loss, and %s is its second.", name);
    self->loss = loss;
}

void builder_count(builder *self)
{
    if (++self->declared >= MOST_DECLARED)
        ir_refuse(self->graph, "a model can have at most %d parameters and layers.", MOST_DECLARED);
}

const char *builder_copy_text(builder *self, const char *text)
{
    ir_context *context = self->graph->context;
    return ir_format(context, &context->pool, "%s", text ? text : "");
}

void builder_copy_sized(void *to, size_t size, const void *from)
{
    uint32_t given;
    memcpy(&given, from, sizeof given);
    memcpy(to, from, given < size ? given : size);
}
