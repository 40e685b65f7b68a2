/* The key and value cache, with which a language model generates a token at a time.
 *
 * If tokens meet only in causal attention, a token's values never change when more text follows.
 * The graph can then be given the new tokens alone: positions start after the past ones, and each
 * attention adds its keys and values to the cache, and attends to all of that. */
#include "core/compiler/passes/passes.h"

/* The axes whose size depends on the length, as bits. */
static uint32_t length_axes(const ir_graph *g, const ir_value *x)
{
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < x->layout.rank; axis++)
        axes |= (uint32_t)dim_has_length(g->context, ir_size(x, axis)) << axis;
    return axes;
}

static levin_dim elements_after_length(ir_graph *g, const ir_value *x)
{
    const int32_t next = __builtin_ctz(length_axes(g, x)) + 1;
    return dim_product(g->context, x->layout.rank - next, x->layout.shape + next);
}

static bool is_attention(const ir_graph *g, const ir_node *node)
{
    return node->op->instruction == LEVIN_INSTRUCTION_ATTENTION && length_axes(g, node->inputs[1]);
}

static bool counts_tokens(const ir_node *node)
{
    const ir_layout *layout = &node->attributes.layout;
    return node->op == &op_position && !node->attributes.flags && layout->rank == 1 &&
           layout->shape[0] == LEVIN_DIM_LENGTH && layout->offset == 0;
}

/* Whether what a node gives for a token depends on no other token, nor on how many there are. */
static bool keeps_tokens_apart(ir_graph *g, const ir_node *node)
{
    const ir_attributes *attributes = &node->attributes;
    const ir_value *x = node->inputs[0], *result = node->outputs[0];
    const uint32_t second = node->inputs[1] ? length_axes(g, node->inputs[1]) : 0;
    const uint32_t made = length_axes(g, result);
    if (__builtin_popcount(made) > 1)
        return false;
    if (node->op == &op_position)
        return counts_tokens(node) ||
               (!made && !dim_has_length(g->context, attributes->layout.offset));
    if (!x)
        return true;
    const uint32_t given = length_axes(g, x), last = (1U << x->layout.rank) / 2;
    if (node->op == &op_slice)
        return !((given | made) & 1U << attributes->axis) &&
               !dim_has_length(g->context, attributes->slice.start);
    if (node->op == &op_reshape)
        return !given || elements_after_length(g, x) == elements_after_length(g, result);
    if (!(given | second) || node->op->flags & (OP_VIEW | OP_ELEMENTWISE))
        return true;
    switch (node->op == &op_layer ? -attributes->layer.code : node->op->instruction) {
    case -LEVIN_OP_LINEAR:
    case -LEVIN_OP_LAYER_NORM:
    case -LEVIN_OP_RMS_NORM:
        return !(given & last) && !second;
    case LEVIN_INSTRUCTION_MATMUL:
    case LEVIN_INSTRUCTION_SOFTMAX:
        return !(given & last);
    case LEVIN_INSTRUCTION_REDUCE:
        return !(given & attributes->axes);
    case LEVIN_INSTRUCTION_GATHER:
        return !(given & 1U << attributes->axis);
    case LEVIN_INSTRUCTION_ATTENTION:
        return attributes->flags && !node->inputs[3] && second &&
               ir_size(x, 2) == LEVIN_DIM_LENGTH && ir_size(node->inputs[1], 2) == LEVIN_DIM_LENGTH;
    default:
        return false;
    }
}

static ir_value *token_positions(ir_graph *g)
{
    const ir_layout layout = ir_dense(g, 1, (levin_dim[]){LEVIN_DIM_LENGTH}, ROW_MAJOR);
    return ir_apply(g, &op_position, .attributes = {.flags = POSITION_PAST, .layout = layout});
}

/* Adds x[N,G,T,D] to a part of the cache, which starts as zeros, and returns all of that part. */
static ir_value *append_to_cache(compilation *self, ir_graph *g, ir_value *x, ir_value *positions)
{
    program *made = self->program;
    ir_layout whole = x->layout;
    whole.shape[2] = self->options->cache_length;
    ir_value *cache =
        ir_external(g, (ir_storage){STORAGE_CACHE, made->cache_floats}, LEVIN_F32, 4, whole.shape);
    made->cache_floats += dim_evaluate(g->context, ir_count(g, &whole), made->largest);
    return ir_scatter_into(g, cache, 2, ir_expand_as(g, positions, x), x);
}

static bool use_cache(compilation *self, ir_graph *g, const ir_node *node, ir_value **results)
{
    if (counts_tokens(node)) {
        results[0] = token_positions(g);
    } else if (is_attention(g, node)) {
        ir_value *positions = ir_unsqueeze(g, token_positions(g), 1);
        ir_value *keys = append_to_cache(self, g, node->inputs[1], positions);
        ir_value *values = append_to_cache(self, g, node->inputs[2], positions);
        ir_value *seen =
            ir_binary(g, LEVIN_FN_LESS_EQUAL, ir_arange(g, ir_size(keys, 2)), positions);
        results[0] = ir_attend(
            g, (ir_attention){node->inputs[0], keys, values, seen, .scale = node->attributes.real});
    }
    return results[0];
}

void pass_cache(compilation *self)
{
    ir_graph *g = &self->program->graph;
    bool applies = g->mode == LEVIN_PASS_PREDICT && self->options->cache_length > 0,
         attends = false;
    for (uint32_t i = 0; i < g->node_count && applies; i++) {
        applies = keeps_tokens_apart(g, g->nodes[i]);
        attends |= is_attention(g, g->nodes[i]);
    }
    if (applies && attends)
        rewrite_graph(self, use_cache);
}
