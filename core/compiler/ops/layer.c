/* Layers: the operations of levin/operation.h, and models' custom ones. Each is a composite whose
 * kernel has a backward pass of its own, and takes only dense tensors. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

#include <string.h>

static const char *const names[] = {[LEVIN_OP_LINEAR] = "linear",
                                    "convolution",
                                    "max pool",
                                    "average pool",
                                    "embedding",
                                    "layer norm",
                                    "rms norm",
                                    "attention",
                                    "relu",
                                    "gelu",
                                    "silu",
                                    "tanh",
                                    "sigmoid",
                                    "dropout",
                                    "add",
                                    "multiply",
                                    "copy",
                                    "concatenate",
                                    "cross-entropy",
                                    "mean squared error"};

/* From LEVIN_OP_RELU on. */
static const int32_t activations[] = {LEVIN_FN_RELU, LEVIN_FN_GELU_TANH, LEVIN_FN_SILU,
                                      LEVIN_FN_TANH, LEVIN_FN_SIGMOID};

int32_t ir_activation_function(int32_t code)
{
    return code >= LEVIN_OP_RELU && code <= LEVIN_OP_SIGMOID ? activations[code - LEVIN_OP_RELU]
                                                             : 0;
}

int32_t ir_activation_code(int32_t function)
{
    for (int32_t code = LEVIN_OP_RELU; code <= LEVIN_OP_SIGMOID; code++)
        if (ir_activation_function(code) == function)
            return code;
    return 0;
}

ir_layer ir_layer_of(int32_t code)
{
    const bool slides = code >= LEVIN_OP_CONVOLUTION && code <= LEVIN_OP_AVERAGE_POOL;
    return (ir_layer){code, .name = code < (int32_t)LEVIN_COUNT(names) ? names[code] : NULL,
                      .images = slides ? 1 | LEVIN_NEEDS_OUTPUT : 0};
}

bool ir_layer_is_loss(const ir_layer *layer)
{
    return layer->code == LEVIN_OP_CROSS_ENTROPY || layer->code == LEVIN_OP_MEAN_SQUARED_ERROR ||
           (layer->custom && layer->custom->flags & LEVIN_CUSTOM_LOSS);
}

static ir_order order_of(const ir_layer *layer, uint32_t tensor)
{
    return layer->images & tensor ? ir_channels_last(4) : ROW_MAJOR;
}

static void slide(ir_layout *image, const levin_dim size[2], int64_t stride, int64_t padding)
{
    for (int axis = 0; axis < 2; axis++)
        image->shape[2 + axis] = (image->shape[2 + axis] + 2 * padding - size[axis]) / stride + 1;
}

/* Turns the first input's shape into the result's. Returns the axes that the operation treats
 * independently. */
static uint32_t infer_shape(ir_graph *g, const ir_node *node, ir_layout *result)
{
    const ir_layer *layer = &node->attributes.layer;
    const int64_t *ints = layer->ints;
    const ir_value *second = node->inputs[1];
    const int32_t last = result->rank - 1;
    switch (layer->code) {
    case LEVIN_OP_LINEAR:
        result->shape[last] = ir_size(second, ints[0] != 0);
        return ~(1U << last);
    case LEVIN_OP_LAYER_NORM:
    case LEVIN_OP_RMS_NORM:
        return ~(1U << last);
    case LEVIN_OP_CONVOLUTION:
        result->shape[1] = ir_size(second, 0);
        slide(result, second->layout.shape + 2, ints[0], ints[1]);
        if (ints[2])
            slide(result, (levin_dim[]){ints[2], ints[2]}, ints[2], 0);
        return 1;
    case LEVIN_OP_MAX_POOL:
    case LEVIN_OP_AVERAGE_POOL:
        slide(result, (levin_dim[]){ints[0], ints[0]}, ints[1], ints[2]);
        return 1;
    case LEVIN_OP_EMBEDDING:
        result->shape[result->rank++] = ir_size(second, 1);
        return 1;
    case LEVIN_OP_ATTENTION:
        result->shape[last] /= 3;
        return 1;
    case LEVIN_OP_CONCATENATE:
        result->shape[ints[0]] =
            dim_add(g->context, result->shape[ints[0]], ir_size(second, (int32_t)ints[0]));
        return ~(1U << ints[0]);
    case LEVIN_OP_CUSTOM:
        *result = node->attributes.layout;
        return 1;
    default:
        return LEVIN_ALL_AXES;
    }
}

static bool passes_gradients(const ir_layer *layer)
{
    return !layer->custom || layer->custom->backward;
}

/* layer, and for a custom operation layout.shape. */
static void infer_layer(ir_graph *g, ir_node *node)
{
    const ir_layer *layer = &node->attributes.layer;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        if (node->inputs[i])
            node->inputs[i] = ir_conform(g, node->inputs[i], order_of(layer, 1U << i));
    if (ir_layer_is_loss(layer)) {
        ir_tied_result(g, node, 0, node->inputs[LAYER_TOTALS])->batching.kind = BATCH_TOTAL;
        for (int i = 0; i < LEVIN_OP_INPUTS; i++)
            if (node->inputs[i] && node->inputs[i]->batching.kind == BATCH_COUPLED)
                batch_couple(node, NULL);
        return;
    }
    ir_layout layout = node->inputs[0]->layout;
    const uint32_t independent = infer_shape(g, node, &layout);
    layout = ir_dense(g, layout.rank, layout.shape, order_of(layer, LEVIN_NEEDS_OUTPUT));
    ir_value *result = ir_result(g, node, 0, LEVIN_F32, &layout);
    result->learned &= passes_gradients(layer);
    result->trains &= passes_gradients(layer);
    const bool has_weights = layer->code < LEVIN_OP_ATTENTION && !node->inputs[3];
    batch_follow(g, node, independent, has_weights ? 0 : independent);
}

/* Whether an input is simply added to the result, and so shares the result's gradient. */
static bool is_addend(const ir_node *node, int input)
{
    const int32_t code = node->attributes.layer.code;
    return (code == LEVIN_OP_ADD || (code == LEVIN_OP_LINEAR && input == 3)) &&
           ir_same_shape(&node->inputs[input]->layout, &node->outputs[0]->layout);
}

uint32_t ir_layer_computed(const ir_node *node)
{
    uint32_t computed = 0;
    for (int i = 0; i < LEVIN_OP_INPUTS && passes_gradients(&node->attributes.layer); i++)
        if (node->inputs[i] && node->inputs[i]->trains && !is_addend(node, i))
            computed |= 1U << i;
    return computed;
}

static void infer_layer_gradient(ir_graph *g, ir_node *node)
{
    const ir_layer *layer = &node->attributes.layer;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        if (!(layer->computed & 1U << i))
            continue;
        const ir_layout *like = &layer->forward->inputs[i]->layout;
        const ir_layout layout = ir_dense(g, like->rank, like->shape, order_of(layer, 1U << i));
        if (node->inputs[LAYER_WINDOWS + i])
            ir_tied_result(g, node, i, node->inputs[LAYER_WINDOWS + i]);
        else
            ir_result(g, node, i, LEVIN_F32, &layout);
    }
}

const ir_op op_layer_gradient = {"layer_gradient", .infer = infer_layer_gradient};

/* Whether an earlier input shares its root, as in x * x. A kernel's gradients must not overlap. */
static bool is_repeated(const ir_node *node, int input)
{
    for (int i = 0; i < input; i++)
        if (node->attributes.layer.computed & 1U << i &&
            node->inputs[i]->root == node->inputs[input]->root)
            return true;
    return false;
}

static void run_backward_kernel(ir_graph *g, const ir_node *node, ir_value *dy)
{
    const ir_layer *layer = &node->attributes.layer;
    ir_node backward = {&op_layer_gradient, .attributes = node->attributes};
    bool in_place[LEVIN_OP_INPUTS] = {0};
    backward.inputs[LAYER_SAVED] = node->outputs[1];
    if (!ir_layer_is_loss(layer)) {
        backward.inputs[LAYER_RESULT] =
            layer->needed & LEVIN_NEEDS_OUTPUT ? node->outputs[0] : NULL;
        backward.inputs[LAYER_RESULT_GRADIENT] = dy;
    }
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        ir_value *x = node->inputs[i];
        backward.inputs[i] = layer->needed & 1U << i ? x : NULL;
        if (!(layer->computed & 1U << i))
            continue;
        in_place[i] = !is_repeated(node, i) && !gradient_is_first(g, x);
        if (in_place[i])
            backward.inputs[LAYER_WINDOWS + i] = gradient_window(g, x);
        else if (layer->custom) /* It only ever adds. */
            backward.inputs[LAYER_WINDOWS + i] =
                ir_copy(g, ir_expand_as(g, ir_real(g, 0), x), ROW_MAJOR);
    }
    const ir_node *terms = ir_append(g, &backward);
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        if (terms->outputs[i])
            (in_place[i] ? gradient_replace : gradient_add)(g, node->inputs[i], terms->outputs[i]);
}

static void differentiate_layer(ir_graph *g, const ir_node *node, ir_value *dy)
{
    const ir_layer *layer = &node->attributes.layer;
    if (layer->computed && !ir_layer_is_loss(layer))
        dy = ir_conform(g, dy, order_of(layer, LEVIN_NEEDS_OUTPUT));
    if (layer->computed)
        run_backward_kernel(g, node, dy);
    for (int i = 0; i < LEVIN_OP_INPUTS; i++)
        if (node->inputs[i] && is_addend(node, i))
            gradient_add(g, node->inputs[i], dy);
}

static void decompose_layer(ir_graph *g, const ir_node *node, ir_value **results)
{
    results[0] = ir_decompose_layer(g, &node->attributes.layer, node->inputs, false);
}

const ir_op op_layer = {"layer", 0, 0, infer_layer, differentiate_layer, decompose_layer};

ir_value *ir_apply_layer(ir_graph *g, const ir_layer *layer,
                         ir_value *const inputs[LEVIN_OP_INPUTS], const ir_layout *shape)
{
    ir_node node = {&op_layer, .attributes.layer = *layer};
    memcpy(node.inputs, inputs, LEVIN_OP_INPUTS * sizeof(ir_value *));
    if (shape)
        node.attributes.layout = *shape;
    if (ir_layer_is_loss(layer))
        node.inputs[LAYER_TOTALS] =
            ir_external(g, (ir_storage){STORAGE_TOTALS}, LEVIN_F64, 1,
                        (levin_dim[]){sizeof(levin_totals) / sizeof(double)});
    return ir_append(g, &node)->outputs[0];
}
