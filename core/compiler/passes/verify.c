/* The verifier. Together its checks mean that no instruction reaches outside its memory. */
#include "core/compiler/passes/passes.h"

#include <inttypes.h>

/* Returns what is wrong with a node's use of an input, or NULL. */
static const char *check_input(const ir_graph *g, const ir_node *node, const ir_value *input)
{
    const ir_node *maker = input->node;
    if (maker->number >= node->number || g->nodes[maker->number] != maker)
        return "reads a value that no earlier node gives";
    if (!ir_is_parameter(input) || node->op->flags & OP_VIEW)
        return NULL;
    const uint32_t owner = input->root->node->stage, unit = ir_unit(g, node->stage);
    if (unit < owner || unit > g->model->units[owner].last_user)
        return "reads weights whose unit is not entered";
    return NULL;
}

void verify_graph(ir_graph *g, const char *pass)
{
    for (uint32_t i = 0; i < g->node_count; i++)
        g->nodes[i]->number = i;
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        const char *fault =
            i > 0 && node->stage < g->nodes[i - 1]->stage ? "is out of order" : NULL;
        for (int input = 0; input < IR_INPUTS && !fault; input++)
            fault = node->inputs[input] ? check_input(g, node, node->inputs[input]) : NULL;
        if (fault)
            ir_throw(g->context, LEVIN_FAILED,
                     "after the compiler's %s pass, node %u (%s) %s. This is a fault in Levin.",
                     pass, i, node->op->name, fault);
    }
}

static double elements(const ir_graph *g, const ir_layout *layout, dim_values at)
{
    double count = 1;
    for (int32_t axis = 0; axis < layout->rank; axis++) {
        const double size = dim_estimate(g->context, layout->shape[axis], at);
        count *= size > 0 ? size : 0;
    }
    return count;
}

static bool slice_fits(const ir_graph *g, const ir_node *node, dim_values at)
{
    const ir_attributes *given = &node->attributes;
    const double start = dim_estimate(g->context, given->slice.start, at);
    const double count = dim_estimate(g->context, given->slice.count, at);
    return start >= 0 && start + (count - 1) * (double)given->slice.step <
                             dim_estimate(g->context, ir_size(node->inputs[0], given->axis), at);
}

__attribute__((noreturn)) static void refuse_size(ir_graph *g, const ir_node *node, dim_values at,
                                                  const char *problem)
{
    char length[48] = "";
    if (at.length > 0)
        (void)snprintf(length, sizeof length, " and the length T = %" PRId64, at.length);
    ir_refuse(g, "with the batch size B = %" PRId64 "%s, the model's tensor %s%s%s %s.", at.batch,
              length, ir_describe(g, node->outputs[0]).text, node->place ? " at " : "",
              node->place ? node->place : "", problem);
}

void verify_sizes(ir_graph *g, dim_values at, dim_values largest)
{
    for (uint32_t i = 0; i < g->node_count; i++) {
        const ir_node *node = g->nodes[i];
        for (int output = 0; output < IR_OUTPUTS; output++) {
            const ir_value *value = node->outputs[output];
            const double count = value ? elements(g, &value->layout, at) : 1;
            if (count > (double)MOST_ELEMENTS)
                ir_refuse(g,
                          "a batch of %" PRId64 " samples is too large for any machine's memory. "
                          "Lower --batch-size or the model's sizes.",
                          at.batch);
            if (count < 1)
                refuse_size(g, node, at, "is empty");
            if (value && value->root == value && count > elements(g, &value->layout, largest))
                refuse_size(g, node, at, "is larger than for the largest batch");
        }
        if (node->op == &op_slice && !slice_fits(g, node, at))
            refuse_size(g, node, at, "is a slice that reaches past the end of its axis");
    }
}
