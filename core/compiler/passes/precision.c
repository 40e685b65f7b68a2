/* Brings bf16 into the graph, in two ways.
 *
 * Frozen weights may be stored as bf16. Products and look-ups read them as they are, and anything
 * else through a cast, so the arithmetic stays fp32.
 *
 * Autocast rounds both operands of each matrix product to bf16, forward and backward. The sums and
 * the result are fp32. An accelerator of ABI 1.0 does that within its own layers. */
#include "core/compiler/passes/passes.h"

static bool autocasts(const compilation *self)
{
    return self->options->autocast && self->options->accelerator->accepts;
}

static ir_value *operand(const compilation *self, ir_graph *g, ir_value *x)
{
    return autocasts(self) ? ir_cast(g, x, LEVIN_BF16) : x;
}

static ir_value *linear(const compilation *self, ir_graph *g, const ir_node *node)
{
    ir_value *weight = operand(self, g, node->inputs[1]), *bias = node->inputs[2];
    if (node->attributes.layer.ints[0])
        weight = ir_swap_axes(g, weight, 0, 1);
    return ir_linear_general(g, operand(self, g, node->inputs[0]), weight, bias);
}

static bool rewrite(compilation *self, ir_graph *g, const ir_node *old, ir_value **results)
{
    ir_node node = *old;
    const int32_t layer = node.op == &op_layer ? node.attributes.layer.code : 0;
    const ir_storage storage = node.attributes.storage;
    if (node.op == &op_external && storage.kind == STORAGE_WEIGHTS)
        node.attributes.type = g->model->parameters[storage.index].type;
    if (layer == LEVIN_OP_LINEAR && (autocasts(self) || node.inputs[1]->type == LEVIN_BF16)) {
        results[0] = linear(self, g, &node);
        return true;
    }
    if (layer == LEVIN_OP_EMBEDDING && node.inputs[1]->type == LEVIN_BF16) {
        results[0] = ir_cast(g, ir_embedding(g, node.inputs[0], node.inputs[1]), LEVIN_F32);
        return true;
    }

    const bool multiplies = node.op->instruction == LEVIN_INSTRUCTION_MATMUL ||
                            node.op->instruction == LEVIN_INSTRUCTION_CLASSIFIER;
    const bool gathers = node.op->instruction == LEVIN_INSTRUCTION_GATHER;
    for (int i = 0; i < IR_INPUTS && !(node.op->flags & OP_VIEW) && !gathers; i++)
        if (i < 2 && multiplies)
            node.inputs[i] = operand(self, g, node.inputs[i]);
        else if (node.inputs[i] && ir_is_parameter(node.inputs[i]))
            node.inputs[i] = ir_cast(g, node.inputs[i], LEVIN_F32);
    const ir_node *made = ir_append(g, &node);
    for (int i = 0; i < IR_OUTPUTS; i++)
        results[i] = made->outputs[i];
    if (gathers)
        results[0] = ir_cast(g, results[0], old->outputs[0]->type);
    return true;
}

void pass_precision(compilation *self)
{
    const model_spec *model = self->source->model;
    bool needed = autocasts(self);
    for (uint32_t i = 0; i < model->parameter_count; i++)
        needed |= model->parameters[i].type == LEVIN_BF16;
    if (needed)
        rewrite_graph(self, rewrite);
}
