/* Has a norm compute the sum that it normalises, which is usually a residual stream and a branch.
 * That saves reading the sum back. */
#include "core/compiler/passes/passes.h"

#include <string.h>

/* Whether the sum could take this term from a register instead. */
static bool is_fusible(const ir_value *term)
{
    return ir_is_virtual(term) ||
           (term->root->node->op->flags & OP_ELEMENTWISE && term->root->readers == 1);
}

/* The node that gives the input of a norm, at that position, as a sum of two dense tensors; or
 * NULL. The norm must be the first to read it. */
static ir_node *sum_for(ir_graph *g, const ir_node *norm, uint32_t position)
{
    const ir_value *x = norm->inputs[0], *root = x->root;
    ir_node *sum = root->node;
    bool fits = sum->op == &op_map && sum->attributes.function == LEVIN_FN_ADD &&
                sum->outputs[0] == root && root->type == LEVIN_F32 && root->number == position &&
                ir_covers_root(g, x);
    for (int i = 0; i < 2 && fits; i++) {
        const ir_value *term = sum->inputs[i];
        fits = ir_same_strides(&term->layout, &root->layout) && !is_fusible(term) &&
               term->root->storage.kind == STORAGE_NONE;
    }
    return fits ? sum : NULL;
}

/* The sum or one of its terms, in the arrangement that `x` has of the sum. */
static ir_value *arranged_like(ir_graph *g, const ir_value *value, const ir_value *x)
{
    ir_value *view = IR_NEW(g, ir_value, 1);
    *view = *value;
    view->layout = x->layout;
    view->layout.offset = value->layout.offset;
    return view;
}

/* Views of the sum come before the norm, which is at that position, and must now follow it. */
static void move_views(ir_graph *g, const ir_node *sum, uint32_t position)
{
    const uint32_t stage = g->nodes[position]->stage;
    for (uint32_t i = position - 1; g->nodes[i] != sum; i--) {
        ir_node *node = g->nodes[i];
        if (!(node->op->flags & OP_VIEW) || node->outputs[0]->root != sum->outputs[0])
            continue;
        memmove(&g->nodes[i], &g->nodes[i + 1], (position - i) * sizeof(ir_node *));
        node->stage = stage;
        g->nodes[position--] = node;
    }
}

static void take_over_sum(const compilation *self, ir_graph *g, uint32_t position)
{
    ir_node *norm = g->nodes[position], *sum = sum_for(g, norm, position), fused = *norm;
    if (!sum)
        return;
    const ir_value *x = norm->inputs[0];
    fused.inputs[0] = arranged_like(g, sum->inputs[0], x);
    fused.inputs[NORM_ADDEND] = arranged_like(g, sum->inputs[1], x);
    fused.outputs[NORM_SUM] = arranged_like(g, x->root, x);
    if (!offer_node(self, &fused))
        return;
    *norm = fused;
    norm->outputs[NORM_SUM]->node = x->root->node = norm;
    move_views(g, sum, position);
    sum->outputs[0] = NULL;
}

void pass_residuals(compilation *self)
{
    ir_graph *g = &self->program->graph;
    count_readers(g);
    /* Each root's `number` is the position of its first reader. */
    for (uint32_t i = g->node_count; i-- > 0;)
        for (int input = 0; input < IR_INPUTS && !(g->nodes[i]->op->flags & OP_VIEW); input++)
            if (g->nodes[i]->inputs[input])
                g->nodes[i]->inputs[input]->root->number = i;
    for (uint32_t i = 0; i < g->node_count; i++)
        if (g->nodes[i]->op == &op_norm)
            take_over_sum(self, g, i);
    ir_prune(g);
}
