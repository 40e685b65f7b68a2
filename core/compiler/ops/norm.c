/* Normalisation: over the last axis (layer and RMS norm), and over the batch. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

/* 1 / sqrt(variance + epsilon) */
static ir_value *inverse_deviation(ir_graph *g, ir_value *variance, double epsilon)
{
    return ir_unary(g, LEVIN_FN_RSQRT, ir_add(g, variance, ir_real(g, epsilon)));
}

/* `given` as a real vector of that length; or if it is NULL, one that is `otherwise` everywhere. */
static ir_value *vector(ir_graph *g, ir_value *given, levin_dim length, double otherwise)
{
    return ir_expand(g, given ? ir_cast(g, given, LEVIN_F32) : ir_real(g, otherwise), 1, &length);
}

/* Layer and RMS norm. */

enum { NORM_X, NORM_WEIGHT, NORM_BIAS };
enum { NORM_CENTRES = 1 };

/* flags, and the epsilon as `real`. */
static void infer_norm(ir_graph *g, ir_node *node)
{
    node->inputs[NORM_X] = ir_conform(g, node->inputs[NORM_X], ROW_MAJOR);
    for (int i = NORM_WEIGHT; i <= NORM_BIAS; i++)
        if (node->inputs[i])
            node->inputs[i] = ir_conform(g, node->inputs[i], ROW_MAJOR);
    ir_layout layout = node->inputs[NORM_X]->layout;
    const int32_t last = layout.rank - 1;
    layout = ir_dense(g, layout.rank, layout.shape, ROW_MAJOR);
    ir_result(g, node, 0, LEVIN_F32, &layout);
    layout.shape[last] = 1;
    layout = ir_dense(g, layout.rank, layout.shape, ROW_MAJOR);
    for (int i = 1; i <= (node->attributes.flags & NORM_CENTRES ? 2 : 1); i++) {
        ir_value *statistic = ir_result(g, node, i, LEVIN_F32, &layout);
        statistic->learned = statistic->trains = false;
    }
    batch_follow(g, node, ~(1U << last), 0);
}

/* `flags` has a bit for each of the gradients that is wanted. */
static void infer_norm_gradient(ir_graph *g, ir_node *node)
{
    node->inputs[0] = ir_conform(g, node->inputs[0], ROW_MAJOR);
    const ir_layout *x = &node->inputs[1]->layout;
    const ir_layout rows = ir_dense(g, x->rank, x->shape, ROW_MAJOR);
    const ir_layout columns = ir_dense(g, 1, &x->shape[x->rank - 1], ROW_MAJOR);
    for (int i = NORM_X; i <= NORM_BIAS; i++)
        if (node->attributes.flags & 1U << i)
            ir_result(g, node, i, LEVIN_F32, i == NORM_X ? &rows : &columns);
}

static const ir_op op_norm_gradient = {"norm_gradient", 0, LEVIN_INSTRUCTION_NORM_GRADIENT,
                                       infer_norm_gradient};

/* Where x is a residual stream, the kernel also adds the gradient that it has so far. */
static void differentiate_norm(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_value *x = node->inputs[NORM_X];
    ir_node backward = {&op_norm_gradient,
                        {dy, x, node->inputs[NORM_WEIGHT], node->outputs[1], node->outputs[2],
                         gradient_take(g, x)}};
    for (int i = NORM_X; i <= NORM_BIAS; i++)
        backward.attributes.flags |= (uint32_t)(node->inputs[i] && node->inputs[i]->trains) << i;
    const ir_node *terms = ir_append(g, &backward);
    for (int i = NORM_X; i <= NORM_BIAS; i++)
        gradient_add(g, node->inputs[i], terms->outputs[i]);
}

static void decompose_norm(ir_graph *g, const ir_node *node, ir_value **results)
{
    ir_value *x = node->inputs[NORM_X], *weight = node->inputs[NORM_WEIGHT];
    const uint32_t last = 1U << (x->layout.rank - 1);
    if (node->attributes.flags & NORM_CENTRES)
        x = ir_subtract(g, x, ir_mean(g, x, last));
    ir_value *variance = ir_mean(g, ir_multiply(g, x, x), last);
    x = ir_multiply(g, x, inverse_deviation(g, variance, node->attributes.real));
    x = weight ? ir_multiply(g, x, weight) : x;
    results[0] = node->inputs[NORM_BIAS] ? ir_add(g, x, node->inputs[NORM_BIAS]) : x;
}

const ir_op op_norm = {"norm",        0, LEVIN_INSTRUCTION_NORM, infer_norm, differentiate_norm,
                       decompose_norm};

ir_value *ir_norm_general(ir_graph *g, int32_t code, ir_value *x, ir_value *weight, ir_value *bias,
                          double epsilon)
{
    return ir_apply(
        g, &op_norm, .inputs = {x, weight, bias},
        .attributes = {.flags = code == LEVIN_OP_LAYER_NORM ? NORM_CENTRES : 0, .real = epsilon});
}

ir_value *ir_norm(ir_graph *g, int32_t code, ir_value *x, ir_value *weight, ir_value *bias,
                  double epsilon)
{
    ir_layer layer = ir_layer_of(code);
    if (x->type != LEVIN_F32 || x->layout.rank < 1 || !(epsilon >= 0))
        ir_refuse(g, "%s needs real x[...,C] and an epsilon of 0 or more, but was given %s and %g.",
                  layer.name, ir_describe(g, x).text, epsilon);
    weight = vector(g, weight, ir_size(x, -1), 1);
    bias = bias ? vector(g, bias, ir_size(x, -1), 0) : NULL;
    if (x->layout.rank > LEVIN_MAX_RANK || levin_dim_is_symbolic(ir_size(x, -1)))
        return ir_norm_general(g, code, x, weight, bias, epsilon);
    layer.reals[0] = epsilon;
    return ir_apply_layer(g, &layer, (ir_value *[LEVIN_OP_INPUTS]){x, weight, bias}, NULL);
}

/* Batch norm. */

static void check_channels(ir_graph *g, const ir_value *x)
{
    if (x->type != LEVIN_F32 || x->layout.rank < 2)
        ir_refuse(g, "batch norm needs real x[N,C,...], but was given %s.", ir_describe(g, x).text);
}

ir_value *ir_normalise_by(ir_graph *g, ir_value *x, ir_statistics statistics, ir_value *weight,
                          ir_value *bias, double epsilon)
{
    check_channels(g, x);
    const int32_t rank = x->layout.rank;
    const levin_dim channels = ir_size(x, 1);
    ir_value *factor = inverse_deviation(g, vector(g, statistics.variance, channels, 1), epsilon);
    factor = ir_multiply(g, factor, vector(g, weight, channels, 1));
    x = ir_subtract(g, x, ir_per_channel(g, vector(g, statistics.mean, channels, 0), rank));
    x = ir_multiply(g, x, ir_per_channel(g, factor, rank));
    return bias ? ir_add(g, x, ir_per_channel(g, vector(g, bias, channels, 0), rank)) : x;
}

/* An image stays channels-last, and anything else becomes row-major. */
static ir_order batch_norm_order(ir_graph *g, const ir_value *x)
{
    const ir_order image = ir_channels_last(x->layout.rank);
    return x->layout.rank <= 5 && ir_has_order(g, &x->layout, image) ? image : ROW_MAJOR;
}

/* Both operations give a tensor like their input `x`, and two vectors. `real` is the epsilon, and
 * `function` the activation or 0. */
static void add_results(ir_graph *g, ir_node *node, const ir_value *x)
{
    const ir_layout like = ir_dense(g, x->layout.rank, x->layout.shape, batch_norm_order(g, x));
    const ir_layout channels = ir_dense(g, 1, &x->layout.shape[1], ROW_MAJOR);
    ir_result(g, node, 0, LEVIN_F32, &like);
    for (int i = 1; i < 3; i++) {
        ir_value *result = ir_result(g, node, i, LEVIN_F32, &channels);
        result->learned = result->trains = false;
    }
    batch_couple(node, "batch norm");
}

static void infer_batch_norm(ir_graph *g, ir_node *node)
{
    const ir_order order = batch_norm_order(g, node->inputs[NORM_X]);
    for (int i = NORM_X; i <= BATCH_NORM_ADDEND && node->inputs[i]; i++)
        node->inputs[i] =
            ir_conform(g, node->inputs[i], i == NORM_WEIGHT || i == NORM_BIAS ? ROW_MAJOR : order);
    add_results(g, node, node->inputs[NORM_X]);
}

enum { GRADIENT_BIAS = 5, GRADIENT_RESULT, GRADIENT_SECOND_TERM };

static void infer_batch_norm_gradient(ir_graph *g, ir_node *node)
{
    const ir_value *x = node->inputs[1];
    node->inputs[0] = ir_conform(g, node->inputs[0], batch_norm_order(g, x));
    add_results(g, node, x);
    if (node->inputs[GRADIENT_RESULT])
        ir_result(g, node, BATCH_NORM_ADDEND, LEVIN_F32, &node->outputs[0]->layout);
}

static const ir_op op_batch_norm_gradient = {
    "batch_norm_gradient", 0, LEVIN_INSTRUCTION_BATCH_NORM_GRADIENT, infer_batch_norm_gradient};

/* Whether `x` is the sum of two tensors that are laid out as `like`. */
static bool is_sum_like(const ir_value *x, const ir_value *like)
{
    const ir_node *node = x->node;
    bool is_sum = node->op == &op_map && node->attributes.function == LEVIN_FN_ADD;
    for (int i = 0; i < 2 && is_sum; i++)
        is_sum = !ir_is_virtual(node->inputs[i]) &&
                 ir_same_strides(&node->inputs[i]->layout, &like->layout);
    return is_sum;
}

/* A residual block's result feeds both branches of the next, whose gradients the kernel adds. */
static void differentiate_batch_norm(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_value *const *in = node->inputs, *const *out = node->outputs;
    ir_node backward = {&op_batch_norm_gradient,
                        {dy, in[NORM_X], in[NORM_WEIGHT], out[1], out[2]},
                        .attributes = node->attributes};
    backward.inputs[GRADIENT_BIAS] = node->attributes.function ? in[NORM_BIAS] : NULL;
    backward.inputs[GRADIENT_RESULT] = in[BATCH_NORM_ADDEND] ? out[0] : NULL;
    if (in[BATCH_NORM_ADDEND] && is_sum_like(dy, out[0])) {
        backward.inputs[0] = dy->node->inputs[0];
        backward.inputs[GRADIENT_SECOND_TERM] = dy->node->inputs[1];
    }
    const ir_node *terms = ir_append(g, &backward);
    for (int i = NORM_X; i <= BATCH_NORM_ADDEND; i++)
        gradient_add(g, in[i], terms->outputs[i]);
}

/* The plain batch norm, and then what was fused into it. */
static void unfuse_batch_norm(ir_graph *g, const ir_node *node, ir_value **results)
{
    ir_value *addend = node->inputs[BATCH_NORM_ADDEND];
    ir_node plain = *node;
    plain.inputs[BATCH_NORM_ADDEND] = NULL;
    plain.attributes.function = 0;
    const ir_node *made = ir_append(g, &plain);
    ir_value *sum = addend ? ir_add(g, made->outputs[0], addend) : made->outputs[0];
    results[0] = ir_unary(g, node->attributes.function, sum);
    results[1] = made->outputs[1];
    results[2] = made->outputs[2];
}

static void decompose_batch_norm(ir_graph *g, const ir_node *node, ir_value **results)
{
    if (node->attributes.function) {
        unfuse_batch_norm(g, node, results);
        return;
    }
    ir_value *x = node->inputs[0];
    const uint32_t axes = ir_all_axes(x->layout.rank) & ~2U;
    ir_value *mean = ir_mean(g, x, axes), *centred = ir_subtract(g, x, mean);
    const ir_statistics statistics = {
        ir_squeeze(g, mean, axes),
        ir_squeeze(g, ir_mean(g, ir_multiply(g, centred, centred), axes), axes)};
    results[0] =
        ir_normalise_by(g, x, statistics, node->inputs[1], node->inputs[2], node->attributes.real);
    results[1] = ir_detach(g, statistics.mean);
    results[2] = ir_detach(g, statistics.variance);
}

const ir_op op_batch_norm = {"batch_norm",
                             0,
                             LEVIN_INSTRUCTION_BATCH_NORM,
                             infer_batch_norm,
                             differentiate_batch_norm,
                             decompose_batch_norm};

ir_value *ir_batch_norm(ir_graph *g, ir_value *x, ir_value *weight, ir_value *bias, double epsilon,
                        ir_statistics *statistics)
{
    check_channels(g, x);
    const levin_dim channels = ir_size(x, 1);
    const ir_node *node =
        ir_append(g, &(ir_node){&op_batch_norm,
                                {x, vector(g, weight, channels, 1), vector(g, bias, channels, 0)},
                                .attributes.real = epsilon});
    /* Bessel's correction, n / (n - 1). A last micro-batch may have a single value to a channel,
     * whose variance then counts as 0. */
    levin_dim count;
    (void)dim_divide(g->context, ir_count(g, &x->layout), channels, &count);
    ir_value *freedom = ir_binary(
        g, LEVIN_FN_MAXIMUM, ir_integer(g, dim_subtract(g->context, count, 1)), ir_integer(g, 1));
    statistics->mean = node->outputs[1];
    statistics->variance =
        ir_multiply(g, node->outputs[2], ir_divide(g, ir_integer(g, count), freedom));
    return node->outputs[0];
}
