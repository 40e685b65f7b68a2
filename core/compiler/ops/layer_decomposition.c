/* The layers in general operations: for an accelerator that declines one, and for tensors that no
 * layer takes, such as those of variable length. */
#include "core/compiler/ops/ops.h"

static levin_window plain_window(int64_t stride, int64_t padding)
{
    return (levin_window){{stride, stride}, {padding, padding}, {1, 1}};
}

/* qkv[N,T,3C] -> [N,T,C] */
static ir_value *causal_attention(ir_graph *g, ir_value *qkv, int64_t heads)
{
    if (qkv->layout.rank != 3 || heads < 1)
        ir_refuse(g, "attention needs qkv[T,3C] for each sample, and a number of heads.");
    const levin_dim batch = ir_size(qkv, 0), length = ir_size(qkv, 1);
    ir_value *split = ir_reshape(g, qkv, 5, (levin_dim[]){batch, length, 3, heads, -1});
    ir_value *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = ir_swap_axes(g, ir_squeeze(g, ir_slice(g, split, 2, i, 1, 1), 1U << 2), 1, 2);
    ir_value *y = ir_attend(g, (ir_attention){parts[0], parts[1], parts[2], .causal = true});
    return ir_reshape(g, ir_swap_axes(g, y, 1, 2), 3, (levin_dim[]){batch, length, -1});
}

/* Draws what the layer's kernel would: by the element's place in memory. */
static ir_value *dropout(ir_graph *g, const ir_layer *layer, ir_value *x)
{
    const ir_order order = ir_order_of(g, &x->layout);
    const ir_layout positions = ir_dense(g, x->layout.rank, x->layout.shape, order);
    levin_dim per_sample = 0;
    (void)dim_divide(g->context, ir_count(g, &positions), LEVIN_DIM_BATCH, &per_sample);
    return ir_drop(g, x, ir_uniform_at(g, &positions, per_sample, order, layer->stream),
                   layer->reals[0]);
}

static ir_value *cross_entropy(ir_graph *g, ir_value *logits, ir_value *labels)
{
    labels = ir_reshape(g, labels, logits->layout.rank - 1, logits->layout.shape);
    return ir_cross_entropy(g,
                            &(ir_classification){logits, labels, .ignored_label = IGNORED_LABEL});
}

ir_value *ir_decompose_layer(ir_graph *g, const ir_layer *layer, ir_value *const *inputs,
                             bool tuned)
{
    ir_value *x = inputs[0], *second = inputs[1], *bias = inputs[2];
    const int64_t *ints = layer->ints;
    switch (layer->code) {
    case LEVIN_OP_LINEAR:
        if (ints[0] && second->layout.rank == 2)
            second = ir_swap_axes(g, second, 0, 1);
        return (tuned ? ir_linear : ir_linear_general)(g, x, second, bias);
    case LEVIN_OP_CONVOLUTION:
        return ir_convolve_general(
            g, &(ir_convolution){x, second, bias, plain_window(ints[0], ints[1]), 1});
    case LEVIN_OP_MAX_POOL:
    case LEVIN_OP_AVERAGE_POOL: {
        const levin_window window = plain_window(ints[1], ints[2]);
        const int64_t size[3] = {ints[0], ints[0]};
        return (tuned ? ir_pool_windows : ir_pool_composite)(g, layer->code, x, size, &window);
    }
    case LEVIN_OP_EMBEDDING:
        return ir_embedding(g, x, second);
    case LEVIN_OP_LAYER_NORM:
    case LEVIN_OP_RMS_NORM:
        return (tuned ? ir_norm : ir_norm_general)(g, layer->code, x, second, bias,
                                                   layer->reals[0]);
    case LEVIN_OP_ATTENTION:
        return causal_attention(g, x, ints[0]);
    case LEVIN_OP_DROPOUT:
        return tuned ? ir_dropout(g, x, layer->reals[0], layer->stream) : dropout(g, layer, x);
    case LEVIN_OP_ADD:
        return ir_add(g, x, second);
    case LEVIN_OP_MULTIPLY:
        return ir_multiply(g, x, second);
    case LEVIN_OP_COPY:
        return x;
    case LEVIN_OP_CONCATENATE:
        return ir_concatenate(g, 2, inputs, (int32_t)ints[0]);
    case LEVIN_OP_CROSS_ENTROPY:
        return cross_entropy(g, x, second);
    case LEVIN_OP_MEAN_SQUARED_ERROR:
        return ir_loss(g, LOSS_MSE, x, second);
    default:
        return ir_unary(g, ir_activation_function(layer->code), x);
    }
}
