#include "tests/ops/script.h"

#include <levin/tensor.h>
#include <stdlib.h>
#include <string.h>

static levin_status product_forward(void *context, const levin_op *op, const levin_device *device,
                                    levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *a = op->inputs[0].data, *b = op->inputs[1].data;
    float *y = op->output.data;
    for (int64_t i = 0; i < levin_tensor_count(&op->output); i++)
        y[i] = a[i] * b[i];
    return LEVIN_OK;
}

static levin_status product_backward(void *context, const levin_op *op, const levin_device *device,
                                     levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *dy = op->output_gradient.data;
    for (int side = 0; side < 2; side++) {
        const float *other = op->inputs[!side].data;
        float *gradient = op->input_gradients[side].data;
        for (int64_t i = 0; gradient && i < levin_tensor_count(&op->output); i++)
            gradient[i] += dy[i] * other[i];
    }
    return LEVIN_OK;
}

static levin_status quartic_forward(void *context, const levin_op *op, const levin_device *device,
                                    levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *x = op->inputs[0].data, *target = op->inputs[1].data;
    levin_totals *totals = op->output.data;
    for (int64_t i = 0; i < levin_tensor_count(&op->inputs[0]); i++) {
        const double miss = x[i] - target[i];
        totals->loss += miss * miss * miss * miss;
        totals->weight++;
    }
    return LEVIN_OK;
}

static levin_status quartic_backward(void *context, const levin_op *op, const levin_device *device,
                                     levin_error *error)
{
    (void)context, (void)device, (void)error;
    const float *x = op->inputs[0].data, *target = op->inputs[1].data;
    float *gradient = op->input_gradients[0].data;
    for (int64_t i = 0; i < levin_tensor_count(&op->inputs[0]); i++)
        gradient[i] += 4 * (x[i] - target[i]) * (x[i] - target[i]) * (x[i] - target[i]);
    return LEVIN_OK;
}

static const levin_custom_op customs[] = {
    {sizeof customs[0], 0, "product", NULL, product_forward, product_backward},
    {sizeof customs[0], 0, "detached_product", NULL, product_forward, NULL},
    {sizeof customs[0], LEVIN_CUSTOM_LOSS, "quartic_loss", NULL, quartic_forward, quartic_backward},
};

enum { MAX_ARGUMENTS = 16 };

/* An entry of the script. What its lists lack is 0. */
typedef struct entry {
    const char *kind, *name;
    levin_node in[MAX_ARGUMENTS];
    int64_t ints[MAX_ARGUMENTS];
    double reals[MAX_ARGUMENTS];
    levin_dim shape[MAX_ARGUMENTS];
    int32_t code, input_count, rank;
} entry;

static entry entry_read(const json_t *object, const levin_node *nodes)
{
    const json_t *inputs = json_object_get(object, "inputs"),
                 *shape = json_object_get(object, "shape");
    entry e = {json_string_value(json_object_get(object, "kind")),
               json_string_value(json_object_get(object, "name")),
               .code = (int32_t)json_integer_value(json_object_get(object, "code")),
               .input_count = (int32_t)json_array_size(inputs),
               .rank = (int32_t)json_array_size(shape)};
    for (size_t i = 0; i < MAX_ARGUMENTS; i++) {
        e.in[i] = nodes[json_integer_value(json_array_get(inputs, i))];
        e.ints[i] = json_integer_value(json_array_get(json_object_get(object, "ints"), i));
        e.reals[i] = json_number_value(json_array_get(json_object_get(object, "reals"), i));
        e.shape[i] = json_integer_value(json_array_get(shape, i));
    }
    return e;
}

static levin_node add_unit(levin_graph *graph, const entry *e)
{
    graph->unit(graph, e->name);
    return 0;
}

static levin_node add_field(levin_graph *graph, const entry *e)
{
    if (strcmp(e->name, "tokens") == 0 || strcmp(e->name, "labels") == 0)
        return e->name[0] == 't' ? graph->input : graph->target;
    uint32_t index = 0;
    while (index < graph->field_count && strcmp(graph->fields[index].name, e->name) != 0)
        index++;
    return graph->ops->field(graph, index);
}

static levin_node add_parameter(levin_graph *graph, const entry *e)
{
    levin_parameter parameter = {sizeof parameter, (uint32_t)e->ints[0], e->name, e->rank};
    memcpy(parameter.shape, e->shape, sizeof parameter.shape);
    return graph->parameter(graph, &parameter);
}

static levin_shape shape_of(const entry *e)
{
    levin_shape shape = {LEVIN_F32, e->rank};
    memcpy(shape.sizes, e->shape, sizeof shape.sizes);
    return shape;
}

static levin_node add_buffer(levin_graph *graph, const entry *e)
{
    const levin_shape shape = shape_of(e);
    return graph->ops->buffer(graph, e->name, &shape, e->reals[0], 0);
}

static levin_node add_constant(levin_graph *graph, const entry *e)
{
    const levin_shape shape = shape_of(e);
    float values[MAX_ARGUMENTS];
    for (int i = 0; i < MAX_ARGUMENTS; i++)
        values[i] = (float)e->reals[i];
    return graph->ops->constant(graph, &shape, values);
}

static levin_node add_output(levin_graph *graph, const entry *e)
{
    graph->ops->output(graph, e->code, e->name, e->in[0]);
    return 0;
}

/* An operation of graph.h. */
static levin_node add_layer(levin_graph *graph, const entry *e)
{
    levin_graph_op operation = {sizeof operation, e->code, .rank = e->rank};
    memcpy(operation.inputs, e->in, sizeof operation.inputs);
    memcpy(operation.ints, e->ints, sizeof operation.ints);
    memcpy(operation.reals, e->reals, sizeof operation.reals);
    memcpy(operation.shape, e->shape, sizeof operation.shape);
    for (size_t i = 0; i < LEVIN_COUNT(customs); i++)
        if (strcmp(e->name, customs[i].name) == 0)
            operation.custom = &customs[i];
    return graph->apply(graph, &operation);
}

/* An operation of tensor.h. Its integers and reals come in the order of its arguments. A window is
 * the first nine integers, and `shape` has its sizes or its output padding. */
static levin_node add_operation(levin_graph *g, const entry *e)
{
    const levin_tensor_ops *ops = g->ops;
    const levin_node *in = e->in;
    const int64_t *ints = e->ints;
    const double *reals = e->reals;
    const int32_t axis = (int32_t)ints[0], groups = (int32_t)ints[9];
    levin_window window;
    memcpy(&window, ints, sizeof window);
    int32_t axes[LEVIN_MAX_AXES];
    for (int i = 0; i < LEVIN_MAX_AXES; i++)
        axes[i] = (int32_t)ints[i];
#define CALL(name, ...)                                                                            \
    if (strcmp(e->kind, #name) == 0)                                                               \
    return ops->name(g, __VA_ARGS__)
    CALL(real, reals[0]);
    CALL(integer, ints[0]);
    CALL(arange, ints[0]);
    CALL(uniform, in[0]);
    CALL(normal, in[0]);
    CALL(reshape, in[0], e->rank, e->shape);
    CALL(permute, in[0], axes);
    CALL(slice, in[0], axis, ints[1], ints[2], ints[3]);
    CALL(expand, in[0], e->rank, e->shape);
    CALL(detach, in[0]);
    CALL(unary, e->code, in[0]);
    CALL(binary, e->code, in[0], in[1]);
    CALL(where, in[0], in[1], in[2]);
    CALL(cast, in[0], (int32_t)ints[0]);
    CALL(dropout, in[0], reals[0]);
    CALL(reduce, e->code, in[0], (uint32_t)ints[0]);
    CALL(mean, in[0], (uint32_t)ints[0]);
    CALL(cumsum, in[0], axis);
    CALL(argsort, in[0], axis);
    CALL(softmax, in[0], axis);
    CALL(concatenate, (uint32_t)e->input_count, in, axis);
    CALL(slice_scatter, in[0], in[1], axis, ints[1], ints[2], ints[3]);
    CALL(gather, in[0], axis, in[1]);
    CALL(scatter_add, in[0], axis, in[1], in[2]);
    CALL(matmul, in[0], in[1]);
    CALL(linear, in[0], in[1], in[2]);
    CALL(embedding, in[0], in[1]);
    CALL(convolution, in[0], in[1], in[2], &window, groups);
    CALL(convolution_transposed, in[0], in[1], in[2], &window, groups, e->shape);
    CALL(max_pool, in[0], e->shape, &window);
    CALL(average_pool, in[0], e->shape, &window);
    CALL(layer_norm, in[0], in[1], in[2], reals[0]);
    CALL(rms_norm, in[0], in[1], reals[0]);
    CALL(batch_norm, &(levin_batch_norm){sizeof(levin_batch_norm), in[0], in[1], in[2], in[3],
                                         in[4], (int32_t)ints[0], 0, reals[0], reals[1]});
    CALL(attention, &(levin_attention){sizeof(levin_attention), in[0], in[1], in[2], in[3],
                                       (int32_t)ints[0], reals[0], reals[1]});
    CALL(cross_entropy, &(levin_classification){sizeof(levin_classification), in[0], in[1], in[2],
                                                (int32_t)ints[0], 0, &ints[1], reals[0]});
#undef CALL
    (void)fprintf(stderr, "the script has the unknown kind '%s'\n", e->kind);
    abort();
}

static levin_node entry_add(levin_graph *graph, const entry *e)
{
    static const struct {
        const char *kind;
        levin_node (*add)(levin_graph *graph, const entry *e);
    } kinds[] = {{"unit", add_unit},     {"field", add_field},       {"parameter", add_parameter},
                 {"buffer", add_buffer}, {"constant", add_constant}, {"output", add_output},
                 {"layer", add_layer}};
    for (size_t i = 0; i < LEVIN_COUNT(kinds); i++)
        if (strcmp(e->kind, kinds[i].kind) == 0)
            return kinds[i].add(graph, e);
    return add_operation(graph, e);
}

levin_status script_build(const json_t *script, levin_graph *graph, levin_error *error)
{
    levin_node *nodes = calloc(1 + json_array_size(script), sizeof *nodes);
    if (!nodes)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory for the script");
    for (size_t i = 0; i < json_array_size(script); i++) {
        const entry e = entry_read(json_array_get(script, i), nodes);
        nodes[1 + i] = entry_add(graph, &e);
    }
    free(nodes);
    return LEVIN_OK;
}
