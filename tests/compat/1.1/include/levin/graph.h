/* Describes a model, from inside its `build`:
 *
 *     levin_node x = levin_flatten(graph, graph->input);
 *     levin_graph_unit(graph, "hidden");
 *     x = levin_relu(graph, levin_linear_layer(graph, "", x, 128));
 *     levin_graph_unit(graph, "head");
 *     levin_loss(graph, levin_linear_layer(graph, "", x, levin_graph_outputs(graph)));
 *
 * Shapes and axes here are one sample's: they leave out the batch axis. Images are [C,H,W].
 * tensor.h has the general operations, for whatever these layers cannot express.
 *
 * No call needs checking. The first mistake is remembered, later calls do nothing and return node
 * 0, and Levin reports the mistake once `build` has returned. Whatever a call is given is copied.
 * The graph is valid only during `build`. */
#ifndef LEVIN_GRAPH_H
#define LEVIN_GRAPH_H

#include <levin/model.h>

LEVIN_BEGIN_DECLS

/* A parameter, a batch of data or an operation's result. 0 is "none", as for a missing bias. */
typedef int32_t levin_node;

/* Codes beside those of operation.h. No accelerator sees them. */
enum {
    /* x -> its elements in row-major order, in `shape`. One size may be -1, for "what is left". */
    LEVIN_OP_RESHAPE = 200,
    /* A parameter -> its first ints[0] rows. */
    LEVIN_OP_FIRST_ROWS,
    /* Runs `custom`. The result has `shape` or, if `rank` is 0, the first input's shape. */
    LEVIN_OP_CUSTOM
};

enum {
    /* The callbacks can be given memory that is not the host's, and queue their work on the
     * device's stream. Without this the model is refused on a device. */
    LEVIN_CUSTOM_ON_DEVICE = 1,
    /* It is the model's loss: its output is a levin_totals to add to, it has no output gradient,
     * and its first input is the prediction. */
    LEVIN_CUSTOM_LOSS = 2
};

/* An operation of a plugin's own. Its tensors are dense and row-major, and those that are not
 * parameters start with the batch axis. The callbacks may run more than once for a batch. */
typedef struct levin_custom_op {
    uint32_t struct_size;
    uint32_t flags;
    const char *name;
    void *context; /* It must live as long as the plugin. */
    /* Fills `op->output`. */
    levin_status (*forward)(void *context, const levin_op *op, const levin_device *device,
                            levin_error *error);
    /* *Adds* to each input gradient that is present. It may read the inputs and the output. If it
     * is NULL, no gradient passes through the operation. */
    levin_status (*backward)(void *context, const levin_op *op, const levin_device *device,
                             levin_error *error);
} levin_custom_op;

/* An operation as a model asks for it, with the inputs and attributes that operation.h lists.
 * Leave fusions and layouts out: Levin finds them. */
typedef struct levin_graph_op {
    uint32_t struct_size;
    int32_t code;
    levin_node inputs[LEVIN_OP_INPUTS];
    int64_t ints[6];
    double reals[6];
    int32_t rank;
    int64_t shape[LEVIN_MAX_RANK];
    const levin_custom_op *custom;
} levin_graph_op;

typedef struct levin_tensor_ops levin_tensor_ops;

struct levin_graph {
    uint32_t struct_size;
    levin_node input, target; /* The batch. There is no target if the data has none. */
    const levin_schema *schema;

    /* Starts the next unit. What follows belongs to it, as does whatever preceded the first. */
    void (*unit)(levin_graph *graph, const char *name);
    /* Declares a parameter. Its full name is the unit's, a dot, and its own. A later unit that uses
     * it shares it, which ties their weights. */
    levin_node (*parameter)(levin_graph *graph, const levin_parameter *parameter);
    /* For a model with its own code: the current unit also uses an earlier unit's parameter. */
    void (*tie)(levin_graph *graph, levin_node parameter);
    levin_node (*apply)(levin_graph *graph, const levin_graph_op *operation);
    /* A node's type, rank and shape. All zero for node 0. */
    levin_tensor (*shape)(levin_graph *graph, levin_node node);

    /* Since 1.1. */

    const levin_tensor_ops *ops; /* See tensor.h. */
    /* The data's named fields. The input and the target are among them as "x" and "y", first of
     * all, if the data names no fields itself. */
    const levin_field *fields;
    uint32_t field_count;
    uint32_t reserved;
    const char *const *class_names; /* One for each of the schema's classes, or NULL. */
};

/* Units and shapes. */

__attribute__((format(printf, 2, 3))) static inline void levin_graph_unit(levin_graph *graph,
                                                                          const char *format, ...)
{
    char name[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    graph->unit(graph, name);
}

/* The length of an axis, counted from the end if negative; 0 if there is no such axis. */
static inline int64_t levin_size(levin_graph *graph, levin_node x, int32_t axis)
{
    const levin_tensor tensor = graph->shape(graph, x);
    axis += axis < 0 ? tensor.rank : 0;
    return axis >= 0 && axis < tensor.rank ? tensor.shape[axis] : 0;
}

/* The numbers that the data calls for from each sample: its target values, or a score for each
 * class of each target. */
static inline int64_t levin_graph_outputs(const levin_graph *graph)
{
    const int64_t targets = levin_tensor_count(&graph->schema->target);
    return graph->schema->classes > 0 ? targets * graph->schema->classes : targets;
}

/* Parameters. `init` is a LEVIN_INIT_*; see levin_parameter for `scale`. */

static inline levin_node levin_weights(levin_graph *graph, const char *name, int32_t rank,
                                       const int64_t *shape, int32_t init, double scale)
{
    levin_parameter parameter = {sizeof(levin_parameter), 0, name, rank, init, {0}, scale};
    for (int32_t axis = 0; axis < rank && axis < LEVIN_MAX_RANK; axis++)
        parameter.shape[axis] = shape[axis];
    return graph->parameter(graph, &parameter);
}

static inline levin_node levin_vector(levin_graph *graph, const char *name, int64_t length,
                                      int32_t init, double scale)
{
    return levin_weights(graph, name, 1, &length, init, scale);
}

static inline levin_node levin_matrix(levin_graph *graph, const char *name, int64_t rows,
                                      int64_t columns, int32_t init, double scale)
{
    const int64_t shape[] = {rows, columns};
    return levin_weights(graph, name, 2, shape, init, scale);
}

/* Operations, as in torch.nn.functional. */

static inline levin_graph_op levin_graph_op_of(int32_t code, levin_node a, levin_node b,
                                               levin_node c)
{
    const levin_graph_op operation = {
        sizeof(levin_graph_op), code, {a, b, c, 0}, {0}, {0}, 0, {0}, NULL};
    return operation;
}

/* Applies an operation that has at most three inputs, three integers and one real. */
static inline levin_node levin_apply(levin_graph *graph, int32_t code, levin_node a, levin_node b,
                                     levin_node c, int64_t i, int64_t j, int64_t k, double real)
{
    levin_graph_op operation = levin_graph_op_of(code, a, b, c);
    operation.ints[0] = i;
    operation.ints[1] = j;
    operation.ints[2] = k;
    operation.reals[0] = real;
    return graph->apply(graph, &operation);
}

/* x[...,I], weight[O,I], bias[O] or 0. */
static inline levin_node levin_linear(levin_graph *graph, levin_node x, levin_node weight,
                                      levin_node bias)
{
    return levin_apply(graph, LEVIN_OP_LINEAR, x, weight, bias, 0, 0, 0, 0);
}

/* The same with weight[I,O]. */
static inline levin_node levin_linear_transposed(levin_graph *graph, levin_node x,
                                                 levin_node weight, levin_node bias)
{
    return levin_apply(graph, LEVIN_OP_LINEAR, x, weight, bias, 1, 0, 0, 0);
}

/* image[C,H,W], weight[O,C,KH,KW], bias[O] or 0. */
static inline levin_node levin_convolution(levin_graph *graph, levin_node image, levin_node weight,
                                           levin_node bias, int64_t stride, int64_t padding)
{
    return levin_apply(graph, LEVIN_OP_CONVOLUTION, image, weight, bias, stride, padding, 0, 0);
}

static inline levin_node levin_max_pool(levin_graph *graph, levin_node image, int64_t size,
                                        int64_t stride, int64_t padding)
{
    return levin_apply(graph, LEVIN_OP_MAX_POOL, image, 0, 0, size, stride, padding, 0);
}

static inline levin_node levin_average_pool(levin_graph *graph, levin_node image, int64_t size,
                                            int64_t stride, int64_t padding)
{
    return levin_apply(graph, LEVIN_OP_AVERAGE_POOL, image, 0, 0, size, stride, padding, 0);
}

/* tokens[...], table[V,C] -> [...,C]. */
static inline levin_node levin_embedding(levin_graph *graph, levin_node tokens, levin_node table)
{
    return levin_apply(graph, LEVIN_OP_EMBEDDING, tokens, table, 0, 0, 0, 0, 0);
}

/* Over the last axis. */
static inline levin_node levin_layer_norm(levin_graph *graph, levin_node x, levin_node weight,
                                          levin_node bias, double epsilon)
{
    return levin_apply(graph, LEVIN_OP_LAYER_NORM, x, weight, bias, 0, 0, 0, epsilon);
}

static inline levin_node levin_rms_norm(levin_graph *graph, levin_node x, levin_node weight,
                                        double epsilon)
{
    return levin_apply(graph, LEVIN_OP_RMS_NORM, x, weight, 0, 0, 0, 0, epsilon);
}

/* Queries, keys and values side by side, [T,3C] -> [T,C]. */
static inline levin_node levin_causal_attention(levin_graph *graph, levin_node qkv, int64_t heads)
{
    return levin_apply(graph, LEVIN_OP_ATTENTION, qkv, 0, 0, heads, 0, 0, 0);
}

static inline levin_node levin_relu(levin_graph *graph, levin_node x)
{
    return levin_apply(graph, LEVIN_OP_RELU, x, 0, 0, 0, 0, 0, 0);
}

/* The tanh approximation. */
static inline levin_node levin_gelu(levin_graph *graph, levin_node x)
{
    return levin_apply(graph, LEVIN_OP_GELU, x, 0, 0, 0, 0, 0, 0);
}

static inline levin_node levin_silu(levin_graph *graph, levin_node x)
{
    return levin_apply(graph, LEVIN_OP_SILU, x, 0, 0, 0, 0, 0, 0);
}

static inline levin_node levin_tanh(levin_graph *graph, levin_node x)
{
    return levin_apply(graph, LEVIN_OP_TANH, x, 0, 0, 0, 0, 0, 0);
}

static inline levin_node levin_sigmoid(levin_graph *graph, levin_node x)
{
    return levin_apply(graph, LEVIN_OP_SIGMOID, x, 0, 0, 0, 0, 0, 0);
}

/* Costs nothing outside training, or when the probability is 0. */
static inline levin_node levin_dropout(levin_graph *graph, levin_node x, double probability)
{
    return levin_apply(graph, LEVIN_OP_DROPOUT, x, 0, 0, 0, 0, 0, probability);
}

/* Two nodes of one shape; or a node and a parameter that has the shape of its last axes. */
static inline levin_node levin_add(levin_graph *graph, levin_node a, levin_node b)
{
    return levin_apply(graph, LEVIN_OP_ADD, a, b, 0, 0, 0, 0, 0);
}

static inline levin_node levin_multiply(levin_graph *graph, levin_node a, levin_node b)
{
    return levin_apply(graph, LEVIN_OP_MULTIPLY, a, b, 0, 0, 0, 0, 0);
}

/* A negative axis counts from the end. */
static inline levin_node levin_concatenate(levin_graph *graph, levin_node a, levin_node b,
                                           int32_t axis)
{
    return levin_apply(graph, LEVIN_OP_CONCATENATE, a, b, 0, axis, 0, 0, 0);
}

static inline levin_node levin_reshape(levin_graph *graph, levin_node x, int32_t rank,
                                       const int64_t *shape)
{
    levin_graph_op operation = levin_graph_op_of(LEVIN_OP_RESHAPE, x, 0, 0);
    operation.rank = rank;
    for (int32_t axis = 0; axis < rank && axis < LEVIN_MAX_RANK; axis++)
        operation.shape[axis] = shape[axis];
    return graph->apply(graph, &operation);
}

static inline levin_node levin_flatten(levin_graph *graph, levin_node x)
{
    const int64_t rest = -1;
    return levin_reshape(graph, x, 1, &rest);
}

/* parameter[:rows] */
static inline levin_node levin_first_rows(levin_graph *graph, levin_node parameter, int64_t rows)
{
    return levin_apply(graph, LEVIN_OP_FIRST_ROWS, parameter, 0, 0, rows, 0, 0, 0);
}

/* A result in the shape of `a`; `b` may be 0. For more, fill a levin_graph_op. */
static inline levin_node levin_custom(levin_graph *graph, const levin_custom_op *custom,
                                      levin_node a, levin_node b)
{
    levin_graph_op operation = levin_graph_op_of(LEVIN_OP_CUSTOM, a, b, 0);
    operation.custom = custom;
    return graph->apply(graph, &operation);
}

/* Losses. A graph ends in exactly one, whose first input is also what `levin predict` writes. */

static inline void levin_cross_entropy(levin_graph *graph, levin_node logits, levin_node labels)
{
    levin_apply(graph, LEVIN_OP_CROSS_ENTROPY, logits, labels, 0, 0, 0, 0, 0);
}

static inline void levin_mean_squared_error(levin_graph *graph, levin_node x, levin_node target)
{
    levin_apply(graph, LEVIN_OP_MEAN_SQUARED_ERROR, x, target, 0, 0, 0, 0, 0);
}

/* Whichever suits the data, for a prediction of levin_graph_outputs numbers. */
static inline void levin_loss(levin_graph *graph, levin_node prediction)
{
    const int64_t scores[] = {-1, graph->schema->classes};
    if (graph->schema->classes == 0)
        levin_mean_squared_error(graph, prediction, graph->target);
    else if (levin_tensor_count(&graph->schema->target) == 1)
        levin_cross_entropy(graph, levin_flatten(graph, prediction), graph->target);
    else
        levin_cross_entropy(graph, levin_reshape(graph, prediction, 2, scores), graph->target);
}

/* Layers, as in torch.nn: they declare NAME.weight and NAME.bias with PyTorch's initial values,
 * and apply them. With an empty name, the unit's name alone comes before "weight". */

static inline levin_node levin_layer_weights(levin_graph *graph, const char *layer,
                                             const char *name, int32_t rank, const int64_t *shape,
                                             int32_t init, double scale)
{
    char joined[256];
    (void)snprintf(joined, sizeof joined, "%s%s%s", layer, layer[0] ? "." : "", name);
    return levin_weights(graph, joined, rank, shape, init, scale);
}

static inline levin_node levin_linear_layer(levin_graph *graph, const char *name, levin_node x,
                                            int64_t outputs)
{
    const int64_t shape[] = {outputs, levin_size(graph, x, -1)};
    const double bound = 1 / __builtin_sqrt((double)shape[1]);
    const levin_node weight =
        levin_layer_weights(graph, name, "weight", 2, shape, LEVIN_INIT_UNIFORM, bound);
    const levin_node bias =
        levin_layer_weights(graph, name, "bias", 1, shape, LEVIN_INIT_UNIFORM, bound);
    return levin_linear(graph, x, weight, bias);
}

static inline levin_node levin_convolution_layer(levin_graph *graph, const char *name,
                                                 levin_node image, int64_t channels, int64_t size,
                                                 int64_t stride, int64_t padding)
{
    const int64_t shape[] = {channels, levin_size(graph, image, 0), size, size};
    const double bound = 1 / (__builtin_sqrt((double)shape[1]) * (double)size);
    const levin_node weight =
        levin_layer_weights(graph, name, "weight", 4, shape, LEVIN_INIT_UNIFORM, bound);
    const levin_node bias =
        levin_layer_weights(graph, name, "bias", 1, shape, LEVIN_INIT_UNIFORM, bound);
    return levin_convolution(graph, image, weight, bias, stride, padding);
}

static inline levin_node levin_layer_norm_layer(levin_graph *graph, const char *name, levin_node x)
{
    const int64_t width = levin_size(graph, x, -1);
    const levin_node weight =
        levin_layer_weights(graph, name, "weight", 1, &width, LEVIN_INIT_CONSTANT, 1);
    const levin_node bias =
        levin_layer_weights(graph, name, "bias", 1, &width, LEVIN_INIT_CONSTANT, 0);
    return levin_layer_norm(graph, x, weight, bias, 1e-5);
}

LEVIN_END_DECLS
#endif
