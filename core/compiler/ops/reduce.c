/* Operations along axes: reductions, running sums, sorting and softmax. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

/* Booleans count as integers. */
static ir_value *as_number(ir_graph *g, ir_value *x)
{
    return ir_is_real(x) ? x : ir_cast(g, x, LEVIN_I64);
}

static ir_value *sum(ir_graph *g, ir_value *x, uint32_t axes)
{
    return ir_reduce(g, LEVIN_REDUCE_SUM, x, axes);
}

/* type, function, axes. */
static void infer_reduce(ir_graph *g, ir_node *node)
{
    ir_layout layout = node->inputs[0]->layout;
    const ir_order order = ir_order_of(g, &layout);
    for (int32_t axis = 0; axis < layout.rank; axis++)
        layout.shape[axis] = node->attributes.axes & 1U << axis ? 1 : layout.shape[axis];
    layout = ir_dense(g, layout.rank, layout.shape, order);
    ir_result(g, node, 0, node->attributes.type, &layout);
    batch_reduce(g, node);
}

/* The product of all other elements, without a division by 0. */
static ir_value *product_of_others(ir_graph *g, ir_value *x, uint32_t axes)
{
    ir_value *is_zero = ir_equals(g, x, 0);
    ir_value *factors = ir_where(g, is_zero, ir_real(g, 1), x);
    ir_value *other_zeros = ir_subtract(g, sum(g, is_zero, axes), is_zero);
    return ir_where(g, other_zeros, ir_real(g, 0),
                    ir_divide(g, ir_reduce(g, LEVIN_REDUCE_PRODUCT, factors, axes), factors));
}

static void differentiate_reduce(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_value *x = node->inputs[0], *y = node->outputs[0];
    const uint32_t axes = node->attributes.axes;
    const int32_t reduction = node->attributes.function;
    if (reduction == LEVIN_REDUCE_PRODUCT) {
        dy = ir_multiply(g, product_of_others(g, x, axes), dy);
    } else if (reduction == LEVIN_REDUCE_LOGSUMEXP) {
        dy = ir_multiply(g, ir_unary(g, LEVIN_FN_EXP, ir_subtract(g, x, y)), dy);
    } else if (reduction != LEVIN_REDUCE_SUM) {
        ir_value *chosen = ir_binary(g, LEVIN_FN_EQUAL, x, y);
        dy = ir_where(g, chosen, ir_divide(g, dy, sum(g, chosen, axes)), ir_real(g, 0));
    }
    gradient_add(g, x, ir_expand_as(g, dy, x));
}

const ir_op op_reduce = {"reduce", 0, LEVIN_INSTRUCTION_REDUCE, infer_reduce, differentiate_reduce};

ir_value *ir_reduce(ir_graph *g, int32_t reduction, ir_value *x, uint32_t axes)
{
    const bool finds = reduction >= LEVIN_REDUCE_ARGMAX;
    if (reduction < LEVIN_REDUCE_SUM || reduction > LEVIN_REDUCE_ARGMIN)
        ir_refuse(g, "%d is no reduction.", reduction);
    if (finds && __builtin_popcount(axes) != 1)
        ir_refuse(g, "the position of a maximum or minimum needs exactly one axis.");
    x = reduction == LEVIN_REDUCE_LOGSUMEXP ? ir_cast(g, x, LEVIN_F32) : as_number(g, x);
    for (int32_t axis = 0; axis < x->layout.rank && !finds; axis++)
        axes &= ~((uint32_t)(ir_size(x, axis) == 1) << axis);
    if (axes == 0)
        return x;
    return ir_apply(g, &op_reduce, .inputs = {x},
                    .attributes = {finds ? LEVIN_I64 : x->type, reduction, .axes = axes});
}

ir_value *ir_mean(ir_graph *g, ir_value *x, uint32_t axes)
{
    levin_dim count = 1;
    for (int32_t axis = 0; axis < x->layout.rank; axis++)
        count = dim_multiply(g->context, count, axes & 1U << axis ? ir_size(x, axis) : 1);
    return ir_divide(g, sum(g, ir_cast(g, x, LEVIN_F32), axes), ir_integer(g, count));
}

ir_value *ir_total(ir_graph *g, ir_value *x)
{
    return ir_reshape(g, sum(g, x, ir_all_axes(x->layout.rank)), 0, NULL);
}

/* type, axis. */
static void infer_scan(ir_graph *g, ir_node *node)
{
    const ir_layout *x = &node->inputs[0]->layout;
    const ir_layout layout = ir_dense(g, x->rank, x->shape, ir_order_of(g, x));
    ir_result(g, node, 0, node->attributes.type, &layout);
    batch_follow(g, node, ~(1U << node->attributes.axis), 0);
}

/* The running sum from the other end, which is a running sum of the reversed elements. */
static void differentiate_cumsum(ir_graph *g, const ir_node *node, ir_value *dy)
{
    const int32_t axis = node->attributes.axis;
    const levin_dim count = ir_size(dy, axis);
    ir_value *reversed =
        ir_subtract(g, ir_integer(g, dim_subtract(g->context, count, 1)), ir_arange(g, count));
    for (int32_t after = axis + 1; after < dy->layout.rank; after++)
        reversed = ir_unsqueeze(g, reversed, 1);
    ir_value *sums = ir_cumsum(g, ir_gather(g, dy, axis, reversed), axis);
    gradient_add(g, node->inputs[0], ir_gather(g, sums, axis, reversed));
}

static const ir_op op_cumsum = {"cumsum", 0, LEVIN_INSTRUCTION_CUMSUM, infer_scan,
                                differentiate_cumsum};
static const ir_op op_argsort = {"argsort", 0, LEVIN_INSTRUCTION_ARGSORT, infer_scan};

ir_value *ir_cumsum(ir_graph *g, ir_value *x, int32_t axis)
{
    x = as_number(g, x);
    return ir_apply(g, &op_cumsum, .inputs = {x}, .attributes = {x->type, .axis = axis});
}

ir_value *ir_argsort(ir_graph *g, ir_value *x, int32_t axis)
{
    return ir_apply(g, &op_argsort, .inputs = {as_number(g, x)},
                    .attributes = {LEVIN_I64, .axis = axis});
}

/* type, and the last axis. */
static void infer_softmax(ir_graph *g, ir_node *node)
{
    node->inputs[0] = ir_conform(g, node->inputs[0], ROW_MAJOR);
    infer_scan(g, node);
}

static void differentiate_softmax(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_value *y = node->outputs[0];
    ir_value *expected = sum(g, ir_multiply(g, dy, y), 1U << node->attributes.axis);
    gradient_add(g, node->inputs[0], ir_multiply(g, y, ir_subtract(g, dy, expected)));
}

static void decompose_softmax(ir_graph *g, const ir_node *node, ir_value **results)
{
    const uint32_t axis = 1U << node->attributes.axis;
    ir_value *x = node->inputs[0];
    ir_value *highest = ir_detach(g, ir_reduce(g, LEVIN_REDUCE_MAX, x, axis));
    ir_value *weights = ir_unary(g, LEVIN_FN_EXP, ir_subtract(g, x, highest));
    results[0] = ir_divide(g, weights, sum(g, weights, axis));
}

static const ir_op op_softmax = {
    "softmax",        0, LEVIN_INSTRUCTION_SOFTMAX, infer_softmax, differentiate_softmax,
    decompose_softmax};

ir_value *ir_softmax(ir_graph *g, ir_value *x, int32_t axis)
{
    const int32_t last = x->layout.rank - 1;
    x = ir_swap_axes(g, ir_cast(g, x, LEVIN_F32), axis, last);
    x = ir_apply(g, &op_softmax, .inputs = {x}, .attributes = {LEVIN_F32, .axis = last});
    return ir_swap_axes(g, x, axis, last);
}
