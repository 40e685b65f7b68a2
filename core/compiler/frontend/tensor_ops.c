/* The table of levin/tensor.h. Each slot checks what only a caller from outside could get wrong,
 * such as nodes, axes and symbols, and passes the rest to core/compiler/ops. */
#include "core/compiler/frontend/builder.h"

#include <math.h>
#include <string.h>

/* Keeps these streams apart from the layers', which are node numbers. */
#define FIRST_STREAM (UINT64_C(1) << 32)

#define OPERAND(node) builder_operand(self, node)
#define OPTIONAL(node) builder_optional(self, node)

/* Defines a slot that returns one expression's node. */
#define SLOT(name, expression, ...)                                                                \
    static levin_node name(levin_graph *table, __VA_ARGS__)                                        \
    {                                                                                              \
        BUILDER_ENTER(table, 0)                                                                    \
        return builder_add(self, expression);                                                      \
    }

static levin_dim size_of(ir_graph *g, levin_dim size)
{
    if (!dim_is_valid(g->context, size))
        ir_refuse(g, "a size is neither a number nor a symbol of this graph.");
    return size;
}

static const levin_dim *sizes_of(ir_graph *g, int32_t rank, const levin_dim *sizes)
{
    for (int32_t axis = 0; axis < rank && axis < LEVIN_MAX_AXES; axis++)
        (void)size_of(g, sizes[axis]);
    return sizes;
}

static int32_t axis_of(builder *self, levin_node node, int32_t axis)
{
    const ir_value *x = OPERAND(node);
    if (axis < -x->layout.rank || axis >= x->layout.rank)
        ir_refuse(self->graph, "%s has no axis %d.", ir_describe(self->graph, x).text, axis);
    return axis < 0 ? axis + x->layout.rank : axis;
}

static uint32_t axes_of(builder *self, levin_node node, uint32_t axes)
{
    if (axes != 0 && axes != LEVIN_ALL_AXES)
        (void)axis_of(self, node, 31 - __builtin_clz(axes));
    return axes & ir_all_axes(OPERAND(node)->layout.rank);
}

static uint64_t next_stream(builder *self)
{
    return FIRST_STREAM + self->random_calls++;
}

/* Sizes and shapes. */

static levin_shape on_shape(levin_graph *table, levin_node node)
{
    const builder *self = (builder *)table;
    const ir_value *x = self->nodes[node > 0 && node < self->node_count ? node : 0].value;
    levin_shape shape = {x ? ir_wide_type(x->type) : 0, x ? x->layout.rank : 0};
    for (int32_t axis = 0; x && axis < shape.rank; axis++)
        shape.sizes[axis] = ir_size(x, axis);
    return shape;
}

static levin_dim on_dim(levin_graph *table, int32_t function, levin_dim a, levin_dim b)
{
    BUILDER_ENTER(table, 0)
    ir_context *context = g->context;
    levin_dim quotient;
    (void)sizes_of(g, 2, (levin_dim[]){a, b});
    if (function == LEVIN_FN_ADD || function == LEVIN_FN_SUBTRACT)
        return (function == LEVIN_FN_ADD ? dim_add : dim_subtract)(context, a, b);
    if (function == LEVIN_FN_MULTIPLY)
        return dim_multiply(context, a, b);
    if (function != LEVIN_FN_FLOOR_DIVIDE)
        ir_refuse(g, "sizes can only be added, subtracted, multiplied and divided.");
    if (dim_divide(context, a, b, &quotient))
        return quotient;
    if (levin_dim_is_symbolic(a) || levin_dim_is_symbolic(b) || b == 0)
        ir_refuse(g, "the size %s does not divide %s evenly for every batch.",
                  dim_format(context, b).text, dim_format(context, a).text);
    return a / b - ((a < 0) != (b < 0));
}

/* Sources. */

static ir_value *field_value(builder *self, uint32_t index)
{
    ir_graph *g = self->graph;
    const levin_graph *table = &self->table;
    if (index >= table->field_count)
        ir_refuse(g, "the data has no field %u.", index);
    if (self->spec->data.field_count == 0)
        return OPERAND(index == 0 && table->input ? table->input : table->target);
    const levin_field *field = &table->fields[index];
    levin_dim shape[LEVIN_MAX_AXES] = {LEVIN_DIM_BATCH};
    for (int32_t axis = 0; axis < field->rank; axis++)
        shape[1 + axis] = field->variable_axes & 1U << axis ? LEVIN_DIM_LENGTH : field->shape[axis];
    const ir_storage storage = {STORAGE_BATCH, SLOT_FIELDS + index};
    return ir_cast(g, ir_external(g, storage, field->type, 1 + field->rank, shape),
                   ir_wide_type(field->type));
}

/* Box and Muller's transform. */
static ir_value *standard_normal(builder *self, ir_value *like)
{
    ir_graph *g = self->graph;
    ir_value *first = ir_uniform(g, like, next_stream(self));
    ir_value *angle = ir_scale(g, ir_uniform(g, like, next_stream(self)), 2 * M_PI);
    ir_value *logarithm = ir_unary(g, LEVIN_FN_LOG1P, ir_scale(g, first, -1));
    ir_value *radius = ir_unary(g, LEVIN_FN_SQRT, ir_scale(g, logarithm, -2));
    return ir_multiply(g, radius, ir_unary(g, LEVIN_FN_COS, angle));
}

SLOT(on_field, field_value(self, index), uint32_t index)
SLOT(on_real, ir_real(g, value), double value)
SLOT(on_integer,
     dim_is_valid(g->context, value)
         ? ir_integer(g, value)
         : ir_apply(g, &op_fill, .attributes = {LEVIN_I64, .integer = value}),
     levin_dim value)
SLOT(on_arange, ir_arange(g, size_of(g, count)), levin_dim count)
SLOT(on_uniform, ir_uniform(g, OPERAND(like), next_stream(self)), levin_node like)
SLOT(on_normal, standard_normal(self, OPERAND(like)), levin_node like)

/* Training and evaluation. */

/* A buffer's value after the updates so far. */
static ir_value *latest(builder *self, levin_node buffer)
{
    ir_value *update = *builder_update_of(self, buffer);
    return update ? update : OPERAND(buffer);
}

SLOT(on_updated, ir_by_mode(g, latest(self, buffer), OPERAND(buffer)), levin_node buffer)

static levin_node on_by_mode(levin_graph *table, levin_node training, levin_node evaluation)
{
    BUILDER_ENTER(table, 0)
    (void)OPERAND(training ? training : evaluation);
    const levin_node node =
        builder_add(self, ir_by_mode(g, OPTIONAL(training), OPTIONAL(evaluation)));
    self->nodes[node].one_mode = !training || !evaluation;
    return node;
}

static void on_locate(levin_graph *table, const char *place)
{
    BUILDER_ENTER(table, )
    if (!place || !g->place || strcmp(place, g->place) != 0)
        g->place = place && place[0] ? builder_copy_text(self, place) : NULL;
}

static int32_t on_failed(levin_graph *table)
{
    return ((builder *)table)->status != LEVIN_OK;
}

/* Views. */

static ir_order permutation(builder *self, levin_node node, const int32_t *axes)
{
    const int32_t rank = OPERAND(node)->layout.rank;
    ir_order order = ROW_MAJOR;
    uint32_t seen = 0;
    for (int32_t i = 0; i < rank; i++) {
        order.axes[i] = (int8_t)axis_of(self, node, axes[i]);
        seen |= 1U << order.axes[i];
    }
    if (seen != ir_all_axes(rank))
        ir_refuse(self->graph, "a permutation must name each axis once.");
    return order;
}

SLOT(on_reshape, ir_reshape(g, OPERAND(x), rank, sizes_of(g, rank, sizes)), levin_node x,
     int32_t rank, const levin_dim *sizes)
SLOT(on_permute, ir_permute(g, OPERAND(x), permutation(self, x, axes)), levin_node x,
     const int32_t *axes)
SLOT(on_slice,
     ir_slice(g, OPERAND(x), axis_of(self, x, axis), size_of(g, start), size_of(g, count), step),
     levin_node x, int32_t axis, levin_dim start, levin_dim count, int64_t step)
SLOT(on_expand, ir_expand(g, OPERAND(x), rank, sizes_of(g, rank, sizes)), levin_node x,
     int32_t rank, const levin_dim *sizes)
SLOT(on_detach, ir_detach(g, OPERAND(x)), levin_node x)

/* Element by element. */

static int32_t arithmetic_type(ir_graph *g, int32_t type)
{
    if (type != LEVIN_F32 && type != LEVIN_I64 && type != LEVIN_BOOL)
        ir_refuse(g, "a cast is to LEVIN_F32, LEVIN_I64 or LEVIN_BOOL, not to type %d.", type);
    return type;
}

SLOT(on_unary, ir_unary(g, function, OPERAND(x)), int32_t function, levin_node x)
SLOT(on_binary, ir_binary(g, function, OPERAND(a), OPERAND(b)), int32_t function, levin_node a,
     levin_node b)
SLOT(on_where, ir_where(g, OPERAND(condition), OPERAND(a), OPERAND(b)), levin_node condition,
     levin_node a, levin_node b)
SLOT(on_cast, ir_cast(g, OPERAND(x), arithmetic_type(g, type)), levin_node x, int32_t type)
SLOT(on_dropout, ir_dropout(g, OPERAND(x), probability, next_stream(self)), levin_node x,
     double probability)

/* Along axes. */

static ir_value *concatenate(builder *self, uint32_t count, const levin_node *parts, int32_t axis)
{
    axis = axis_of(self, count ? parts[0] : 0, axis);
    ir_value **values = IR_NEW(self->graph, ir_value *, count);
    for (uint32_t i = 0; i < count; i++)
        values[i] = OPERAND(parts[i]);
    return ir_concatenate(self->graph, count, values, axis);
}

SLOT(on_reduce, ir_squeeze(g, ir_reduce(g, reduction, OPERAND(x), axes_of(self, x, axes)), axes),
     int32_t reduction, levin_node x, uint32_t axes)
SLOT(on_mean, ir_squeeze(g, ir_mean(g, OPERAND(x), axes_of(self, x, axes)), axes), levin_node x,
     uint32_t axes)
SLOT(on_cumsum, ir_cumsum(g, OPERAND(x), axis_of(self, x, axis)), levin_node x, int32_t axis)
SLOT(on_argsort, ir_argsort(g, OPERAND(x), axis_of(self, x, axis)), levin_node x, int32_t axis)
SLOT(on_softmax, ir_softmax(g, OPERAND(x), axis_of(self, x, axis)), levin_node x, int32_t axis)
SLOT(on_concatenate, concatenate(self, count, parts, axis), uint32_t count, const levin_node *parts,
     int32_t axis)
SLOT(on_slice_scatter,
     ir_slice_scatter(g, OPERAND(x), OPERAND(values), axis_of(self, x, axis), size_of(g, start),
                      size_of(g, count), step),
     levin_node x, levin_node values, int32_t axis, levin_dim start, levin_dim count, int64_t step)
SLOT(on_gather, ir_gather(g, OPERAND(x), axis_of(self, x, axis), OPERAND(index)), levin_node x,
     int32_t axis, levin_node index)
SLOT(on_scatter_add,
     ir_scatter_add(g, OPERAND(x), axis_of(self, x, axis), OPERAND(index), OPERAND(values)),
     levin_node x, int32_t axis, levin_node index, levin_node values)

/* Layers. */

#define CONVOLUTION                                                                                \
    (&(ir_convolution){OPERAND(x), OPERAND(weight), OPTIONAL(bias), *window, groups})

/* Copies a layer's struct, which a model of another release fills in another size. A field that
 * this one lacks would change the result, so it must be 0. */
static void read_layer(builder *self, void *copy, size_t size, const void *given, const char *type)
{
    uint32_t theirs;
    memcpy(&theirs, given, sizeof theirs);
    if (theirs == 0 || theirs % sizeof(void *) != 0)
        ir_refuse(self->graph, "a %s has a struct_size of %u. Set that to sizeof(%s).", type,
                  theirs, type);
    for (size_t i = size; i < theirs; i++)
        if (((const char *)given)[i])
            ir_refuse(self->graph, "a %s has an unknown field. The model needs a newer Levin.",
                      type);
    builder_copy_sized(copy, size, given);
}

static void move_toward(builder *self, levin_node buffer, ir_value *target, double momentum)
{
    ir_graph *g = self->graph;
    ir_value *old = latest(self, buffer);
    ir_value *moved = ir_add(g, ir_scale(g, old, 1 - momentum), ir_scale(g, target, momentum));
    *builder_update_of(self, buffer) = ir_expand_as(g, ir_cast(g, moved, old->type), old);
}

static ir_value *batch_norm(builder *self, const levin_batch_norm *given)
{
    ir_graph *g = self->graph;
    levin_batch_norm norm = {0};
    read_layer(self, &norm, sizeof norm, given, "levin_batch_norm");
    ir_value *x = OPERAND(norm.x), *weight = OPTIONAL(norm.weight), *bias = OPTIONAL(norm.bias);
    ir_statistics own;
    if (!norm.running_mean && !norm.running_variance && !norm.frozen)
        return ir_batch_norm(g, x, weight, bias, norm.epsilon, &own);
    const ir_statistics running = {OPERAND(norm.running_mean), OPERAND(norm.running_variance)};
    ir_value *evaluated = ir_normalise_by(g, x, running, weight, bias, norm.epsilon);
    if (norm.frozen)
        return evaluated;
    ir_value *trained = ir_batch_norm(g, x, weight, bias, norm.epsilon, &own);
    move_toward(self, norm.running_mean, own.mean, norm.momentum);
    move_toward(self, norm.running_variance, own.variance, norm.momentum);
    return ir_by_mode(g, trained, evaluated);
}

static ir_value *attention(builder *self, const levin_attention *given)
{
    levin_attention layer = {0};
    read_layer(self, &layer, sizeof layer, given, "levin_attention");
    return ir_attend(self->graph,
                     (ir_attention){OPERAND(layer.queries), OPERAND(layer.keys),
                                    OPERAND(layer.values), OPTIONAL(layer.mask), layer.causal != 0,
                                    layer.scale, layer.dropout, next_stream(self)});
}

SLOT(on_matmul, ir_matmul(g, OPERAND(a), OPERAND(b)), levin_node a, levin_node b)
SLOT(on_linear, ir_linear(g, OPERAND(x), OPERAND(weight), OPTIONAL(bias)), levin_node x,
     levin_node weight, levin_node bias)
SLOT(on_embedding, ir_embedding(g, OPERAND(indices), OPERAND(rows)), levin_node indices,
     levin_node rows)
SLOT(on_convolution, ir_convolve(g, CONVOLUTION), levin_node x, levin_node weight, levin_node bias,
     const levin_window *window, int32_t groups)
SLOT(on_convolution_transposed, ir_convolve_transposed(g, CONVOLUTION, output_padding),
     levin_node x, levin_node weight, levin_node bias, const levin_window *window, int32_t groups,
     const int64_t *output_padding)
SLOT(on_max_pool, ir_pool_windows(g, LEVIN_OP_MAX_POOL, OPERAND(x), size, window), levin_node x,
     const int64_t *size, const levin_window *window)
SLOT(on_average_pool, ir_pool_windows(g, LEVIN_OP_AVERAGE_POOL, OPERAND(x), size, window),
     levin_node x, const int64_t *size, const levin_window *window)
SLOT(on_layer_norm,
     ir_norm(g, LEVIN_OP_LAYER_NORM, OPERAND(x), OPTIONAL(weight), OPTIONAL(bias), epsilon),
     levin_node x, levin_node weight, levin_node bias, double epsilon)
SLOT(on_rms_norm, ir_norm(g, LEVIN_OP_RMS_NORM, OPERAND(x), OPTIONAL(weight), NULL, epsilon),
     levin_node x, levin_node weight, double epsilon)
SLOT(on_batch_norm, batch_norm(self, given), const levin_batch_norm *given)
SLOT(on_attention, attention(self, given), const levin_attention *given)

/* Losses. */

static ir_value *cross_entropy(builder *self, const levin_classification *given)
{
    levin_classification loss = {0};
    read_layer(self, &loss, sizeof loss, given, "levin_classification");
    const int64_t ignored = loss.ignored_label ? *loss.ignored_label : IGNORED_LABEL;
    return losses_cross_entropy(self,
                                (ir_classification){OPERAND(loss.logits), OPERAND(loss.labels),
                                                    OPTIONAL(loss.class_weights), loss.reduction,
                                                    ignored, loss.smoothing});
}

SLOT(on_cross_entropy, cross_entropy(self, given), const levin_classification *given)
SLOT(on_chosen_loss, losses_chosen(self, OPERAND(prediction), OPERAND(target)),
     levin_node prediction, levin_node target)

const levin_tensor_ops tensor_ops = {
    .struct_size = sizeof tensor_ops,
    .shape = on_shape,
    .dim = on_dim,
    .field = on_field,
    .real = on_real,
    .integer = on_integer,
    .arange = on_arange,
    .constant = declare_constant,
    .uniform = on_uniform,
    .normal = on_normal,
    .buffer = declare_buffer,
    .update = declare_update,
    .updated = on_updated,
    .alias = declare_alias,
    .output = declare_output,
    .by_mode = on_by_mode,
    .revisit = declare_revisit,
    .locate = on_locate,
    .failed = on_failed,
    .reshape = on_reshape,
    .permute = on_permute,
    .slice = on_slice,
    .expand = on_expand,
    .detach = on_detach,
    .unary = on_unary,
    .binary = on_binary,
    .where = on_where,
    .cast = on_cast,
    .dropout = on_dropout,
    .reduce = on_reduce,
    .mean = on_mean,
    .cumsum = on_cumsum,
    .argsort = on_argsort,
    .softmax = on_softmax,
    .concatenate = on_concatenate,
    .slice_scatter = on_slice_scatter,
    .gather = on_gather,
    .scatter_add = on_scatter_add,
    .matmul = on_matmul,
    .linear = on_linear,
    .embedding = on_embedding,
    .convolution = on_convolution,
    .convolution_transposed = on_convolution_transposed,
    .max_pool = on_max_pool,
    .average_pool = on_average_pool,
    .layer_norm = on_layer_norm,
    .rms_norm = on_rms_norm,
    .batch_norm = on_batch_norm,
    .attention = on_attention,
    .cross_entropy = on_cross_entropy,
    .chosen_loss = on_chosen_loss,
};
