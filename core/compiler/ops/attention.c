/* Scaled dot-product attention. The composite keeps no T by S scores, but has neither dropout nor a
 * gradient for its mask, so those cases use the decomposition. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, MASK, RESULT, LOG_SUMS, RESULT_GRADIENT };

/* Heads side by side in memory, [N,T,H,D], which is how the next layer wants them. */
static const ir_order BY_POSITION = {{0, 2, 1, 3}};

static ir_value *with_dense_rows(ir_graph *g, ir_value *x)
{
    const bool fits =
        (x->layout.strides[3] == 1 || ir_size(x, 3) == 1) && !ir_broadcast_axes(&x->layout);
    return fits ? x : ir_copy(g, x, ROW_MAJOR);
}

/* Whether it is causal as `flags`, and the scale as `real`. */
static void infer_attention(ir_graph *g, ir_node *node)
{
    for (int i = QUERIES; i <= VALUES; i++)
        node->inputs[i] = with_dense_rows(g, node->inputs[i]);
    ir_layout result = node->inputs[QUERIES]->layout;
    result.shape[3] = ir_size(node->inputs[VALUES], 3);
    const ir_layout log_sums = ir_dense(g, 3, result.shape, ROW_MAJOR);
    result = ir_dense(g, 4, result.shape, BY_POSITION);
    ir_result(g, node, 0, LEVIN_F32, &result);
    ir_result(g, node, 1, LEVIN_F32, &log_sums);
    batch_follow(g, node, 3, 3);
}

static void infer_attention_gradient(ir_graph *g, ir_node *node)
{
    node->inputs[RESULT_GRADIENT] = with_dense_rows(g, node->inputs[RESULT_GRADIENT]);
    for (int i = QUERIES; i <= VALUES; i++) {
        const ir_layout *like = &node->inputs[i]->layout;
        const ir_order order = ir_order_of(g, like);
        const ir_layout layout =
            ir_dense(g, 4, like->shape, order.axes[3] == 3 ? order : ROW_MAJOR);
        ir_result(g, node, i, LEVIN_F32, &layout);
    }
    batch_follow(g, node, 3, 3);
}

static const ir_op op_attention_gradient = {
    "attention_gradient", 0, LEVIN_INSTRUCTION_ATTENTION_GRADIENT, infer_attention_gradient};

static void differentiate_attention(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_node backward = *node;
    backward.op = &op_attention_gradient;
    backward.inputs[RESULT] = node->outputs[0];
    backward.inputs[LOG_SUMS] = node->outputs[1];
    backward.inputs[RESULT_GRADIENT] = dy;
    const ir_node *terms = ir_append(g, &backward);
    for (int i = QUERIES; i <= VALUES; i++)
        gradient_add(g, node->inputs[i], terms->outputs[i]);
}

/* Gives each of `heads` its group's keys or values. */
static ir_value *for_each_head(ir_graph *g, ir_value *x, levin_dim heads)
{
    const levin_dim *shape = x->layout.shape;
    levin_dim repeats = 1;
    (void)dim_divide(g->context, heads, shape[1], &repeats);
    if (repeats == 1)
        return x;
    const levin_dim grouped[] = {shape[0], shape[1], repeats, shape[2], shape[3]};
    return ir_reshape(g, ir_expand(g, ir_unsqueeze(g, x, 2), 5, grouped), 4,
                      (levin_dim[]){shape[0], heads, shape[2], shape[3]});
}

/* The mask is additive, or NULL. */
static ir_value *attend_general(ir_graph *g, const ir_attention *given)
{
    const levin_dim heads = ir_size(given->queries, 1);
    ir_value *mask = given->mask, *blind = NULL;
    if (given->causal) {
        ir_value *query = ir_unsqueeze(g, ir_arange(g, ir_size(given->queries, 2)), 1);
        ir_value *later = ir_binary(g, LEVIN_FN_LESS, query, ir_arange(g, ir_size(given->keys, 2)));
        mask = ir_where(g, later, ir_real(g, -INFINITY), mask ? mask : ir_real(g, 0));
    }
    /* A query that sees no key gives zeros, and must put no NaN into the gradients. */
    if (given->mask) {
        const uint32_t keys = mask->layout.rank ? 1U << (mask->layout.rank - 1) : 0;
        blind = ir_equals(g, ir_reduce(g, LEVIN_REDUCE_MAX, ir_detach(g, mask), keys), -INFINITY);
        mask = ir_where(g, blind, ir_real(g, 0), mask);
    }
    ir_value *keys = ir_swap_axes(g, for_each_head(g, given->keys, heads), 2, 3);
    ir_value *scores = ir_scale(g, ir_matmul(g, given->queries, keys), given->scale);
    ir_value *weights = ir_softmax(g, mask ? ir_add(g, scores, mask) : scores, 3);
    weights = ir_dropout(g, weights, given->dropout, given->stream);
    ir_value *y = ir_matmul(g, weights, for_each_head(g, given->values, heads));
    return blind ? ir_where(g, blind, ir_real(g, 0), y) : y;
}

static void decompose_attention(ir_graph *g, const ir_node *node, ir_value **results)
{
    ir_value *const *in = node->inputs;
    results[0] = attend_general(g, &(ir_attention){in[QUERIES], in[KEYS], in[VALUES], in[MASK],
                                                   node->attributes.flags, node->attributes.real});
}

static const ir_op op_attention = {
    "attention",        0, LEVIN_INSTRUCTION_ATTENTION, infer_attention, differentiate_attention,
    decompose_attention};

static void check_shapes(ir_graph *g, const ir_value *q, const ir_value *k, const ir_value *v)
{
    levin_dim repeats;
    bool fits = q->layout.rank == 4 && k->layout.rank == 4 && v->layout.rank == 4 &&
                q->type == LEVIN_F32 && k->type == LEVIN_F32 && v->type == LEVIN_F32 &&
                ir_size(q, 0) == ir_size(k, 0) && ir_size(q, 3) == ir_size(k, 3) &&
                !levin_dim_is_symbolic(ir_size(q, 3)) &&
                dim_divide(g->context, ir_size(q, 1), ir_size(k, 1), &repeats);
    for (int32_t axis = 0; axis < 3 && fits; axis++)
        fits = ir_size(k, axis) == ir_size(v, axis);
    if (!fits)
        ir_refuse(g,
                  "attention needs real q[N,H,T,D], k[N,G,S,D] and v[N,G,S,E], where G divides H, "
                  "but was given %s, %s and %s.",
                  ir_describe(g, q).text, ir_describe(g, k).text, ir_describe(g, v).text);
}

ir_value *ir_attend(ir_graph *g, ir_attention given)
{
    check_shapes(g, given.queries, given.keys, given.values);
    if (given.scale == 0)
        given.scale = 1 / sqrt((double)ir_size(given.queries, 3));
    ir_value *mask = given.mask;
    if (mask) {
        ir_layout scores = given.queries->layout;
        scores.shape[3] = ir_size(given.keys, 2);
        given.mask = mask->type == LEVIN_F32
                         ? mask
                         : ir_where(g, mask, ir_real(g, 0), ir_real(g, -INFINITY));
        mask = ir_expand(g, given.mask, 4, scores.shape);
        if (mask->learned)
            return attend_general(g, &given);
    }
    ir_value *y =
        ir_apply(g, &op_attention, .inputs = {given.queries, given.keys, given.values, mask},
                 .attributes = {.flags = given.causal, .real = given.scale});
    return given.dropout != 0 ? ir_by_mode(g, attend_general(g, &given), y) : y;
}
