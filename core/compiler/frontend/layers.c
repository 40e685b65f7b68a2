/* The calls of levin/graph.h, whose shapes leave out the batch axis.
 *
 * They keep two promises to ABI 1.0. A graph made of them alone needs only the operations of
 * operation.h, so changes of layout are explicit copy layers. And a layer's random stream is its
 * node's number, which counts those copies, so that a stored run resumes with the same dropout. */
#include "core/compiler/frontend/builder.h"
#include "core/compiler/frontend/layer_shapes.h"

#include <inttypes.h>
#include <string.h>

static bool is_batched(const ir_value *x)
{
    return x && x->layout.rank > 0 && ir_size(x, 0) == LEVIN_DIM_BATCH;
}

static layer_operand operand_of(const ir_value *x)
{
    const bool batched = is_batched(x);
    if (!x || x->layout.rank - batched > LEVIN_MAX_RANK)
        return (layer_operand){0};
    levin_tensor sample = {.type = x->type, .rank = x->layout.rank - batched};
    memcpy(sample.shape, x->layout.shape + batched, (size_t)sample.rank * sizeof(int64_t));
    if (shape_is_sound(sample.rank, sample.shape))
        sample = levin_tensor_of(NULL, sample.type, sample.rank, sample.shape);
    return (layer_operand){sample, batched, x->learned, x->storage.kind == STORAGE_WEIGHTS};
}

levin_tensor layers_shape(levin_graph *table, levin_node node)
{
    const builder *self = (builder *)table;
    return operand_of(self->nodes[node > 0 && node < self->node_count ? node : 0].value).sample;
}

/* Layouts. */

static levin_node add_node(builder *self, ir_value *value, bool image)
{
    const levin_node node = builder_add(self, value);
    self->nodes[node].image = image;
    return node;
}

static ir_value *arrange(builder *self, levin_node node, bool image)
{
    ir_value *x = self->nodes[node].value;
    if (!is_batched(x) || self->nodes[node].image == image)
        return x;
    if (ir_size(x, 1) != 1 && ir_size(x, 2) * ir_size(x, 3) != 1) {
        ir_layer copy = ir_layer_of(LEVIN_OP_COPY);
        copy.images = image ? LEVIN_NEEDS_OUTPUT : 1;
        x = ir_apply_layer(self->graph, &copy, (ir_value *[LEVIN_OP_INPUTS]){x}, NULL);
    }
    add_node(self, x, image);
    return x;
}

static bool works_on_images(const builder *self, const levin_graph_op *operation)
{
    const builder_node *a = &self->nodes[operation->inputs[0]];
    const builder_node *b = &self->nodes[operation->inputs[1]];
    switch (operation->code) {
    case LEVIN_OP_CONVOLUTION:
    case LEVIN_OP_MAX_POOL:
    case LEVIN_OP_AVERAGE_POOL:
        return true;
    case LEVIN_OP_ADD:
    case LEVIN_OP_MULTIPLY:
    case LEVIN_OP_CONCATENATE:
        return is_batched(b->value) && (a->image || b->image);
    default:
        return a->image && operation->code >= LEVIN_OP_RELU && operation->code <= LEVIN_OP_DROPOUT;
    }
}

/* Joins images as the row-major [N,H,W,C] that they are in memory. */
static levin_node join_images(builder *self, ir_layer layer, ir_value **inputs)
{
    ir_graph *g = self->graph;
    for (int i = 0; i < 2; i++) {
        inputs[i] = ir_permute(g, inputs[i], ir_channels_last(4));
        add_node(self, inputs[i], false);
    }
    layer.images = 0;
    layer.ints[0] = 1 + (layer.ints[0] + 1) % 3;
    ir_value *joined = ir_apply_layer(g, &layer, inputs, NULL);
    add_node(self, joined, false);
    return add_node(self, ir_permute(g, joined, (ir_order){{0, 3, 1, 2}}), true);
}

/* Checks. */

/* Kernels trust their indices, so the data's range must fit whatever it indexes. */
static void check_range(builder *self, const ir_value *indices, int64_t size,
                        const layer_call *call)
{
    if (!indices || indices->type != LEVIN_I32)
        return;
    const levin_schema *schema = &self->spec->data.schema;
    const bool tokens = indices->root->storage.index == SLOT_INPUT;
    if (!tokens && call->operation.code == LEVIN_OP_CUSTOM && self->spec->data.ignores_labels)
        ir_refuse(self->graph, "%s cannot skip the data's labels of -100. Leave those samples out.",
                  call->name);
    const int64_t range = tokens ? schema->vocabulary : schema->classes;
    int64_t *most = tokens ? &self->most_tokens : &self->most_classes;
    size = size ? size : range;
    if (size < range)
        ir_refuse(self->graph,
                  "%s has room for %" PRId64 " %s, but the data has %" PRId64
                  ". Enlarge the model, or check the data.",
                  call->name, size, tokens ? "tokens" : "classes", range);
    *most = *most && *most < size ? *most : size;
}

static void check_ranges(builder *self, const layer_call *call, ir_value *const *inputs)
{
    const int32_t code = call->operation.code;
    const int64_t size = code == LEVIN_OP_EMBEDDING       ? ir_size(inputs[1], 0)
                         : code == LEVIN_OP_CROSS_ENTROPY ? ir_size(inputs[0], -1)
                                                          : 0;
    for (int i = 0; i < LEVIN_OP_INPUTS && code != LEVIN_OP_RESHAPE; i++)
        check_range(self, inputs[i], size, call);
}

/* Whether the operations of operation.h can take a tensor. */
static bool fits_a_layer(const ir_value *x)
{
    const layer_operand operand = operand_of(x);
    return !x ||
           ((x->type == LEVIN_F32 || x->type == LEVIN_I32) && x->layout.rank <= LEVIN_MAX_RANK &&
            shape_is_sound(operand.sample.rank, operand.sample.shape));
}

/* Calls. */

static ir_layer describe_layer(builder *self, const levin_graph_op *operation)
{
    ir_graph *g = self->graph;
    if (!layer_name(operation->code))
        ir_refuse(g, "operation %d is unknown. The model may need a newer Levin.", operation->code);
    ir_layer layer = ir_layer_of(operation->code);
    layer.name = layer_name(operation->code);
    memcpy(layer.ints, operation->ints, sizeof layer.ints);
    memcpy(layer.reals, operation->reals, sizeof layer.reals);
    if (operation->code != LEVIN_OP_CUSTOM)
        return layer;
    levin_custom_op *custom = IR_NEW(g, levin_custom_op, 1);
    if (operation->custom)
        builder_copy_sized(custom, sizeof *custom, operation->custom);
    if (!custom->forward)
        ir_refuse(g, "a custom operation needs its struct_size and `forward`.");
    layer.custom = custom;
    layer.name = custom->name ? builder_copy_text(self, custom->name) : layer.name;
    return layer;
}

/* A sample's shape with the batch axis before it, if it has one. */
static ir_layout whole_shape(ir_graph *g, bool batched, int32_t rank, const int64_t *sample)
{
    ir_layout whole = {batched + rank, {LEVIN_DIM_BATCH}};
    for (int32_t axis = 0; axis < rank; axis++) {
        if (axis == LEVIN_MAX_RANK || !dim_is_valid(g->context, sample[axis]))
            ir_refuse(g, "a shape has more than %d axes, or a size that is none.", LEVIN_MAX_RANK);
        whole.shape[batched + axis] = sample[axis];
    }
    return whole;
}

static levin_node add_result(builder *self, const ir_layer *layer, ir_value *first,
                             ir_value *result, bool image)
{
    if (ir_layer_is_loss(layer)) {
        builder_set_loss(self, result, layer->name);
        self->loss_input = first;
    }
    return add_node(self, result, image);
}

/* For tensors from tensor.h that no layer takes, such as those of variable length. */
static levin_node apply_generally(builder *self, const levin_graph_op *operation, ir_layer layer)
{
    ir_graph *g = self->graph;
    const int32_t code = operation->code;
    const bool unary = ir_activation_function(code) || code == LEVIN_OP_DROPOUT ||
                       code == LEVIN_OP_ATTENTION || code == LEVIN_OP_MAX_POOL ||
                       code == LEVIN_OP_AVERAGE_POOL || code >= LEVIN_OP_RESHAPE;
    ir_value *x = builder_operand(self, operation->inputs[0]);
    ir_value *inputs[] = {x, unary ? NULL : builder_operand(self, operation->inputs[1]),
                          builder_optional(self, operation->inputs[2])};
    if (code == LEVIN_OP_CUSTOM)
        ir_refuse(g, "%s takes only real tensors of fixed sizes.", layer.name);
    if (code == LEVIN_OP_RESHAPE) {
        const ir_layout shape = whole_shape(g, is_batched(x), operation->rank, operation->shape);
        return builder_add(self, ir_reshape(g, x, shape.rank, shape.shape));
    }
    if (code == LEVIN_OP_FIRST_ROWS || code == LEVIN_OP_CONCATENATE) {
        const int64_t axis = code == LEVIN_OP_FIRST_ROWS ? 0 : layer.ints[0];
        layer.ints[0] = axis + (axis < 0 ? x->layout.rank : is_batched(x));
        if (layer.ints[0] < 0 || layer.ints[0] >= x->layout.rank ||
            !dim_is_valid(g->context, operation->ints[0]))
            ir_refuse(g, "%s has no such axis in %s.", layer.name, ir_describe(g, x).text);
    }
    if (code == LEVIN_OP_FIRST_ROWS)
        return builder_add(self, ir_slice(g, x, (int32_t)layer.ints[0], 0, operation->ints[0], 1));
    layer.stream = (uint64_t)self->node_count;
    ir_value *result = ir_layer_is_loss(&layer) ? losses_layer(self, &layer, inputs, false)
                                                : ir_decompose_layer(g, &layer, inputs, true);
    return add_result(self, &layer, x, result, false);
}

static levin_node apply_layer(builder *self, const layer_call *call, ir_layer layer)
{
    ir_graph *g = self->graph;
    const levin_graph_op *operation = &call->operation;
    const bool image = works_on_images(self, operation), batched = call->result.batched;
    ir_value *inputs[LEVIN_OP_INPUTS];
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        inputs[i] = arrange(self, operation->inputs[i], image);
        layer.images |= (uint32_t)(image && is_batched(inputs[i])) << i;
    }
    layer.images |= image ? LEVIN_NEEDS_OUTPUT : 0;
    layer.stream = (uint64_t)self->node_count;
    const ir_layout shape =
        whole_shape(g, batched, call->result.sample.rank, call->result.sample.shape);

    if (layer.code == LEVIN_OP_RESHAPE)
        return add_node(self, ir_reshape(g, inputs[0], shape.rank, shape.shape), false);
    if (layer.code == LEVIN_OP_FIRST_ROWS)
        return add_node(self, ir_slice(g, inputs[0], 0, 0, layer.ints[0], 1), false);
    if (layer.code == LEVIN_OP_CONCATENATE)
        layer.ints[0] = operation->ints[0] + batched;
    if (layer.code == LEVIN_OP_CONCATENATE && image)
        return join_images(self, layer, inputs);
    ir_value *result = ir_layer_is_loss(&layer) && !layer.custom && inputs[1]
                           ? losses_layer(self, &layer, inputs, true)
                           : ir_apply_layer(g, &layer, inputs, &shape);
    return add_result(self, &layer, inputs[0], result, image);
}

/* Kernels repeat only their second operand. */
static void put_larger_first(builder *self, levin_node inputs[2])
{
    const layer_operand a = operand_of(builder_find(self, inputs[0])->value);
    const layer_operand b = operand_of(builder_find(self, inputs[1])->value);
    if (!a.batched && (b.batched || b.sample.rank > a.sample.rank)) {
        const levin_node first = inputs[0];
        inputs[0] = inputs[1];
        inputs[1] = first;
    }
}

levin_node layers_apply(levin_graph *table, const levin_graph_op *given)
{
    BUILDER_ENTER(table, 0)
    layer_call call = {0};
    levin_graph_op *operation = &call.operation;
    builder_copy_sized(operation, sizeof *operation, given);
    if (self->model->forward)
        ir_refuse(g, "a model with its own `forward` declares only units and parameters.");
    const ir_layer layer = describe_layer(self, operation);
    builder_count(self);
    if (layer.code == LEVIN_OP_ADD || layer.code == LEVIN_OP_MULTIPLY)
        put_larger_first(self, operation->inputs);

    ir_value *inputs[LEVIN_OP_INPUTS];
    bool fits = layer.code != LEVIN_OP_FIRST_ROWS || !levin_dim_is_symbolic(layer.ints[0]);
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        inputs[i] = builder_find(self, operation->inputs[i])->value;
        call.operands[i] = operand_of(inputs[i]);
        fits &= fits_a_layer(inputs[i]);
    }
    if (!fits)
        return apply_generally(self, operation, layer);
    call.name = layer.name;
    layer_check(g->context, &call);
    check_ranges(self, &call, inputs);
    if (layer.code == LEVIN_OP_DROPOUT && layer.reals[0] == 0)
        return operation->inputs[0];
    return apply_layer(self, &call, layer);
}
