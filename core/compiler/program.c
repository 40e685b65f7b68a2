#include "core/compiler/program.h"

#include "core/compiler/ops/ops.h"

#include <string.h>

static bool is_tied(const ir_node *node, int input)
{
    if (node->op->instruction == LEVIN_INSTRUCTION_SCATTER_ADD)
        return input == 2;
    if (node->op->instruction == LEVIN_INSTRUCTION_CLASSIFIER)
        return input >= 5;
    return node->op == &op_layer_gradient ? input >= LAYER_WINDOWS
                                          : node->op == &op_layer && input == LAYER_TOTALS;
}

instruction instruction_of(ir_graph *g, const ir_node *node)
{
    instruction made = {node->op->instruction, node, node->op->name, node->stage};
    made.inputs = IR_NEW(g, const ir_value *, IR_INPUTS + IR_OUTPUTS);
    made.outputs = made.inputs + IR_INPUTS;
    made.input_count = made.code == LEVIN_INSTRUCTION_ATTENTION ? 4 : 0; /* Even with no mask. */
    for (uint32_t i = 0; i < IR_INPUTS && !is_tied(node, (int)i); i++) {
        made.inputs[i] = node->inputs[i];
        made.input_count = node->inputs[i] && i >= made.input_count ? i + 1 : made.input_count;
    }
    for (uint32_t i = 0; i < IR_OUTPUTS; i++) {
        made.outputs[i] = node->outputs[i];
        made.output_count = node->outputs[i] ? i + 1 : made.output_count;
    }
    if (made.code == LEVIN_INSTRUCTION_CLASSIFIER)
        made.input_count = made.output_count = 5;
    return made;
}

static void describe_view(const ir_graph *g, const ir_value *x, dim_values at, levin_view *view)
{
    *view = (levin_view){.type = x ? x->type : 0, .rank = x ? x->layout.rank : 0};
    for (int32_t axis = 0; x && axis < view->rank; axis++) {
        view->shape[axis] = dim_evaluate(g->context, x->layout.shape[axis], at);
        view->strides[axis] = dim_evaluate(g->context, x->layout.strides[axis], at);
    }
}

void instruction_describe(const ir_graph *g, const instruction *self, dim_values at,
                          levin_view *views, levin_instruction *described)
{
    for (uint32_t i = 0; i < self->input_count; i++)
        describe_view(g, self->inputs[i], at, &views[i]);
    for (uint32_t i = 0; i < self->output_count; i++)
        describe_view(g, self->outputs[i], at, &views[self->input_count + i]);
    *described = (levin_instruction){sizeof *described,  self->code,      self->input_count,
                                     self->output_count, views,           views + self->input_count,
                                     self->steps,        self->step_count};
    if (!self->node)
        return;
    const ir_attributes *attributes = &self->node->attributes;
    described->reduction = described->activation = attributes->function;
    described->axes = attributes->axes;
    described->axis = attributes->axis;
    described->groups = described->size = (int32_t)attributes->integer;
    described->causal = (int32_t)attributes->flags;
    described->window = attributes->window;
    described->epsilon = described->scale = attributes->real;
}

/* Even the strides of axes of size 1 are those of the dense layout, since kernels may test them. */
static levin_tensor describe_tensor(const ir_graph *g, const ir_value *x, bool image, dim_values at,
                                    bool on_device)
{
    if (!x)
        return (levin_tensor){0};
    int64_t shape[LEVIN_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < x->layout.rank; axis++)
        shape[axis] = dim_evaluate(g->context, x->layout.shape[axis], at);
    /* A layer gets a bf16 tensor through a cast, but a node that was dropped still names it. */
    const int32_t type = x->type == LEVIN_BF16 ? LEVIN_F32 : x->type;
    levin_tensor tensor = levin_tensor_of(NULL, type, x->layout.rank, shape);
    if (image) {
        tensor.strides[1] = 1;
        tensor.strides[2] = shape[1] * shape[3];
        tensor.strides[3] = shape[1];
    }
    tensor.on_device = on_device;
    return tensor;
}

void layer_describe(const ir_graph *g, const ir_node *node, uint32_t computed, dim_values at,
                    bool on_device, levin_op *op)
{
    const ir_layer *layer = &node->attributes.layer;
    *op = (levin_op){sizeof *op, layer->code, layer->activation, computed != 0};
    memcpy(op->ints, layer->ints, sizeof op->ints);
    memcpy(op->reals, layer->reals, sizeof op->reals);
    op->output =
        describe_tensor(g, node->outputs[0], layer->images & LEVIN_NEEDS_OUTPUT, at, on_device);
    if (computed && !ir_layer_is_loss(layer))
        op->output_gradient = op->output;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        op->inputs[i] = describe_tensor(g, node->inputs[i], layer->images & 1U << i, at, on_device);
        if (computed & 1U << i)
            op->input_gradients[i] = op->inputs[i];
    }
}
