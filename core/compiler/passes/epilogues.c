/* Fuses an activation, a residual or a max pool into the linear layer or the convolution that feeds
 * it, where the accelerator has such a kernel. The fused layer runs at the later node's turn, when
 * the residual is sure to be ready. */
#include "core/compiler/passes/passes.h"

/* The layer that a node is, or that it is equivalent to. */
static int32_t layer_code(const ir_node *node)
{
    if (node->op == &op_layer)
        return node->attributes.layer.code;
    if (node->op != &op_map)
        return 0;
    const int32_t function = node->attributes.function;
    return function == LEVIN_FN_ADD ? LEVIN_OP_ADD : ir_activation_code(function);
}

/* Extends `fused` with `next`, which reads its result as input `through`, if a fusion exists. */
static bool merge(ir_graph *g, ir_node *fused, const ir_node *next, int through)
{
    ir_layer *layer = &fused->attributes.layer;
    const ir_layer *second = &next->attributes.layer;
    const int32_t code = layer_code(next);
    if (ir_activation_function(code) && !layer->activation) {
        layer->activation = code;
        return true;
    }
    const ir_value *link = next->inputs[through];
    if (layer->code == LEVIN_OP_LINEAR && code == LEVIN_OP_ADD) {
        ir_value *residual = next->inputs[!through];
        /* A layer of graph.h is not fused across a reshape, since that would change its rounding.
         */
        if (!dim_has_batch(g->context, ir_count(g, &residual->layout)) ||
            !ir_same_strides(&residual->layout, &link->layout) ||
            (next->op == &op_layer && !ir_is_whole(link)))
            return false;
        fused->inputs[3] = ir_restride(g, residual, &link->root->layout);
        return true;
    }
    if (layer->code == LEVIN_OP_CONVOLUTION && code == LEVIN_OP_MAX_POOL && ir_is_whole(link)) {
        layer->ints[2] = second->ints[0];
        fused->outputs[0] = next->outputs[0];
        return second->ints[1] == second->ints[0] && second->ints[2] == 0;
    }
    return false;
}

static bool takes_epilogue(const ir_node *node)
{
    const ir_layer *layer = &node->attributes.layer;
    return node->op == &op_layer && ((layer->code == LEVIN_OP_LINEAR && !node->inputs[3]) ||
                                     (layer->code == LEVIN_OP_CONVOLUTION && !layer->ints[2]));
}

static bool fuse(compilation *self, ir_graph *g, const ir_node *next, ir_value **results)
{
    const int32_t code = layer_code(next);
    for (int through = 1; through >= 0 && code; through--) {
        const ir_value *link = next->inputs[through];
        if (!link || !takes_epilogue(link->root->node) || link->root->node->stage != next->stage ||
            next->outputs[0]->node->inputs[through]->root->readers != 1 ||
            link->learned != link->root->learned || !ir_covers_root(g, link))
            continue;
        ir_node fused = *link->root->node;
        ir_layer *layer = &fused.attributes.layer;
        levin_op_needs needs;
        levin_error declined;
        if (!merge(g, &fused, next, through) ||
            offer_layer(self, &fused, &needs, &declined) != LEVIN_OK)
            continue;
        layer->name =
            ir_format(g->context, &g->pool, "%s + %s", layer->name, ir_layer_of(code).name);
        results[0] = ir_append(g, &fused)->outputs[0];
        if (code != LEVIN_OP_MAX_POOL)
            results[0] = ir_restride(g, results[0], &link->layout);
        return true;
    }
    return false;
}

void pass_epilogues(compilation *self)
{
    count_readers(&self->program->graph);
    rewrite_graph(self, fuse);
}
