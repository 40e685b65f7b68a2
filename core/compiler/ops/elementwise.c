/* Element-wise operations: functions of operands that broadcast, copies, and updates of a part of a
 * tensor. The scheduler fuses chains of them into one pass over memory. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

#include <math.h>

static const char *const function_names[] = {[LEVIN_FN_NEGATE] = "negate",
                                             "abs",
                                             "sign",
                                             "exp",
                                             "expm1",
                                             "log",
                                             "log1p",
                                             "sqrt",
                                             "rsqrt",
                                             "sin",
                                             "cos",
                                             "tanh",
                                             "sigmoid",
                                             "erf",
                                             "floor",
                                             "round",
                                             "relu",
                                             "gelu",
                                             "gelu_tanh",
                                             "silu",
                                             [LEVIN_FN_ADD] = "add",
                                             "subtract",
                                             "multiply",
                                             "floor_divide",
                                             "remainder",
                                             "maximum",
                                             "minimum",
                                             "divide",
                                             "power",
                                             "atan2",
                                             "equal",
                                             "not_equal",
                                             "less",
                                             "less_equal",
                                             "and",
                                             "or",
                                             "xor",
                                             [LEVIN_FN_WHERE] = "where",
                                             "cast",
                                             "uniform"};

const char *ir_function_name(int32_t function)
{
    return function_names[function];
}

/* The result follows the input that is least broadcast, and of those the first that is real. So a
 * chain of operations keeps the layout of the activation that flows through it. */
static ir_order inherited_order(const ir_graph *g, const ir_node *node)
{
    const ir_value *best = node->inputs[0];
    int lowest = INT32_MAX;
    for (int i = 0; i < IR_INPUTS && node->inputs[i]; i++) {
        const ir_value *input = node->inputs[i];
        const int cost =
            2 * __builtin_popcount(ir_broadcast_axes(&input->layout)) + !ir_is_real(input);
        best = cost < lowest ? input : best;
        lowest = cost < lowest ? cost : lowest;
    }
    return ir_order_of(g, &best->layout);
}

/* type, function, flags, order, and for random numbers their stream as `integer`. The inputs have
 * one shape. A cast to the same type is a copy. */
static void infer_map(ir_graph *g, ir_node *node)
{
    const ir_attributes *given = &node->attributes;
    const ir_layout *first = &node->inputs[0]->layout;
    const ir_layout layout =
        ir_dense(g, first->rank, first->shape,
                 given->flags & MAP_ORDERED ? given->order : inherited_order(g, node));
    ir_result(g, node, 0, given->type, &layout);
    batch_elementwise(g, node);
}

const ir_op op_map = {"map", OP_ELEMENTWISE, .infer = infer_map,
                      .differentiate = differentiate_map};

int32_t ir_wide_type(int32_t type)
{
    if (type == LEVIN_I32 || type == LEVIN_U8)
        return LEVIN_I64;
    return type == LEVIN_BF16 ? LEVIN_F32 : type;
}

ir_value *ir_cast(ir_graph *g, ir_value *x, int32_t type)
{
    if (x->type == type)
        return x;
    if (type == LEVIN_F32 && x->type == LEVIN_I64 && ir_is(x->root, &op_fill))
        return ir_expand_as(g, ir_real(g, (double)x->root->node->attributes.integer), x);
    return ir_apply(g, &op_map, .inputs = {x}, .attributes = {type, LEVIN_FN_CAST});
}

ir_value *ir_copy(ir_graph *g, ir_value *x, ir_order order)
{
    return ir_apply(g, &op_map, .inputs = {x},
                    .attributes = {x->type, LEVIN_FN_CAST, .flags = MAP_ORDERED, .order = order});
}

ir_value *ir_conform(ir_graph *g, ir_value *x, ir_order order)
{
    return ir_has_order(g, &x->layout, order) ? x : ir_copy(g, x, order);
}

/* The later of boolean, integer, real and double. */
static int32_t promote(int32_t a, int32_t b)
{
    static const int8_t ranks[] = {
        [LEVIN_BOOL] = 0, [LEVIN_I64] = 1, [LEVIN_F32] = 2, [LEVIN_F64] = 3};
    a = ir_wide_type(a);
    b = ir_wide_type(b);
    return ranks[a] > ranks[b] ? a : b;
}

/* An operand that is broadcast is read many times, so it pays to copy it if the innermost loop
 * would otherwise stride through it, as it does through the transposed tables of rotary positions.
 */
static void align_broadcasts(ir_graph *g, ir_node *node)
{
    const ir_order order = inherited_order(g, node);
    for (int i = 0; i < IR_INPUTS && node->inputs[i]; i++) {
        ir_value *x = node->inputs[i];
        if (!ir_is(x, &op_expand) || ir_is_virtual(x) || !ir_broadcast_axes(&x->layout))
            continue;
        const levin_dim stride = x->layout.strides[order.axes[x->layout.rank - 1]];
        if (stride == 0 || stride == 1)
            continue;
        ir_value *small = x->node->inputs[0];
        while (small->layout.rank < x->layout.rank)
            small = ir_unsqueeze(g, small, 0);
        node->inputs[i] = ir_expand_as(g, ir_conform(g, small, order), x);
    }
}

/* Applies a function to operands, the last `count` of which are first cast to `type`. */
static ir_value *apply(ir_graph *g, ir_node node, int count, int32_t type)
{
    int operands = 0;
    int32_t rank = 0;
    for (; operands < IR_INPUTS && node.inputs[operands]; operands++)
        rank =
            node.inputs[operands]->layout.rank > rank ? node.inputs[operands]->layout.rank : rank;
    levin_dim shape[LEVIN_MAX_AXES];
    for (int32_t axis = 1; axis <= rank; axis++) {
        shape[rank - axis] = 1;
        for (int i = 0; i < operands && shape[rank - axis] == 1; i++)
            if (axis <= node.inputs[i]->layout.rank)
                shape[rank - axis] = ir_size(node.inputs[i], -axis);
    }
    for (int i = 0; i < operands; i++) {
        ir_value *x = i < operands - count ? node.inputs[i] : ir_cast(g, node.inputs[i], type);
        node.inputs[i] = ir_expand(g, x, rank, shape);
    }
    node.op = &op_map;
    align_broadcasts(g, &node);
    return ir_append(g, &node)->outputs[0];
}

ir_value *ir_unary(ir_graph *g, int32_t function, ir_value *x)
{
    if (function < LEVIN_FN_NEGATE || function > LEVIN_FN_SILU)
        ir_refuse(g, "%d is no function of one operand.", function);
    const int32_t type = promote(x->type, function <= LEVIN_FN_SIGN ? LEVIN_I64 : LEVIN_F32);
    return apply(g, (ir_node){.inputs = {x}, .attributes = {type, function}}, 1, type);
}

/* Returns NULL unless the power has a cheaper form. */
static ir_value *simple_power(ir_graph *g, ir_value *x, double exponent)
{
    if (exponent == 1 || exponent == 2)
        return exponent == 1 ? x : ir_multiply(g, x, x);
    if (exponent == 3)
        return ir_multiply(g, ir_multiply(g, x, x), x);
    if (fabs(exponent) == 0.5)
        return ir_unary(g, exponent > 0 ? LEVIN_FN_SQRT : LEVIN_FN_RSQRT, x);
    return exponent == -1 ? ir_divide(g, ir_real(g, 1), x) : NULL;
}

/* Returns NULL unless a real scalar `b` makes the function trivial or cheaper. */
static ir_value *simplify(ir_graph *g, int32_t function, ir_value *a, const ir_value *b)
{
    double value;
    if (a->type != LEVIN_F32 || b->layout.rank > 0 || !ir_is_filled(b, &value))
        return NULL;
    if (function == LEVIN_FN_POWER)
        return simple_power(g, a, value);
    return value == 1 && (function == LEVIN_FN_MULTIPLY || function == LEVIN_FN_DIVIDE) ? a : NULL;
}

ir_value *ir_binary(ir_graph *g, int32_t function, ir_value *a, ir_value *b)
{
    if (function < LEVIN_FN_ADD || function > LEVIN_FN_XOR)
        ir_refuse(g, "%d is no function of two operands.", function);
    const bool logical = function >= LEVIN_FN_AND, compares = function >= LEVIN_FN_EQUAL;
    int32_t type = promote(a->type, b->type);
    if (logical && (ir_is_real(a) || ir_is_real(b)))
        ir_refuse(g, "%s needs booleans or integers, but was given %s and %s.",
                  ir_function_name(function), ir_describe(g, a).text, ir_describe(g, b).text);
    if (!logical)
        type = promote(type, function >= LEVIN_FN_DIVIDE && !compares ? LEVIN_F32 : LEVIN_I64);
    a = ir_cast(g, a, type);
    b = ir_cast(g, b, type);
    ir_value *simpler = simplify(g, function, a, b);
    const ir_node node = {.inputs = {a, b},
                          .attributes = {compares && !logical ? LEVIN_BOOL : type, function}};
    return simpler ? simpler : apply(g, node, 2, type);
}

ir_value *ir_where(ir_graph *g, ir_value *condition, ir_value *a, ir_value *b)
{
    const int32_t type = promote(a->type, b->type);
    const ir_node node = {.inputs = {ir_cast(g, condition, LEVIN_BOOL), a, b},
                          .attributes = {type, LEVIN_FN_WHERE}};
    return apply(g, node, 2, type);
}

ir_value *ir_drop(ir_graph *g, ir_value *x, ir_value *uniform, double probability)
{
    ir_value *dropped = ir_binary(g, LEVIN_FN_LESS, uniform, ir_real(g, probability));
    return ir_where(g, dropped, ir_real(g, 0),
                    ir_scale(g, x, probability < 1 ? 1 / (1 - probability) : 0));
}

ir_value *ir_dropout(ir_graph *g, ir_value *x, double probability, uint64_t stream)
{
    if (!(probability >= 0 && probability <= 1) || x->type != LEVIN_F32)
        ir_refuse(g, "dropout needs real numbers and a probability, but was given %s and %g.",
                  ir_describe(g, x).text, probability);
    if (probability == 0)
        return x;
    return ir_by_mode(g, ir_drop(g, x, ir_uniform(g, x, stream), probability), x);
}

/* flags. Input 0 is the window, and input 1 has its shape. */
static void infer_update(ir_graph *g, ir_node *node)
{
    ir_tied_result(g, node, 0, node->inputs[0]);
    batch_follow(g, node, LEVIN_ALL_AXES, LEVIN_ALL_AXES);
}

static void differentiate_update(ir_graph *g, const ir_node *node, ir_value *gradient)
{
    ir_value *window = node->inputs[0];
    gradient = ir_conform(g, gradient, ir_order_of(g, &window->root->layout));
    ir_value *part = ir_restride(g, gradient, &window->layout);
    gradient_add(g, node->inputs[1], part);
    if (node->attributes.flags == 0 && window->trains) {
        gradient = ir_copy(g, gradient, ir_order_of(g, &window->root->layout));
        gradient = ir_update(g, ir_restride(g, gradient, &window->layout), ir_real(g, 0), 0);
    }
    gradient_add(g, window->root, gradient);
}

const ir_op op_update = {"update", OP_ELEMENTWISE, .infer = infer_update,
                         .differentiate = differentiate_update};

ir_value *ir_update(ir_graph *g, ir_value *window, ir_value *values, uint32_t flags)
{
    values = ir_expand_as(g, ir_cast(g, values, ir_wide_type(window->type)), window);
    return ir_apply(g, &op_update, .inputs = {window, values}, .attributes.flags = flags);
}

ir_value *ir_slice_scatter(ir_graph *g, ir_value *x, ir_value *values, int32_t axis,
                           levin_dim start, levin_dim count, int64_t step)
{
    /* A window must be a view of a root that has the shape of `x`, in every later graph too. */
    if (!ir_is(x, &op_update))
        x = ir_copy(g, x, ir_order_of(g, &x->layout));
    return ir_update(g, ir_slice(g, x, axis, start, count, step), values, 0);
}

ir_value *ir_concatenate(ir_graph *g, uint32_t count, ir_value *const *parts, int32_t axis)
{
    if (count == 1)
        return parts[0];
    const ir_value *longest = parts[0];
    ir_layout joined = parts[0]->layout;
    int32_t type = parts[0]->type;
    for (uint32_t i = 1; i < count; i++) {
        ir_layout part = parts[i]->layout;
        part.shape[axis] = joined.shape[axis];
        if (!ir_same_shape(&part, &joined))
            ir_refuse(g, "%s and %s cannot be concatenated along axis %d.",
                      ir_describe(g, parts[0]).text, ir_describe(g, parts[i]).text, axis);
        joined.shape[axis] = dim_add(g->context, joined.shape[axis], ir_size(parts[i], axis));
        type = promote(type, parts[i]->type);
        longest = ir_size(longest, axis) == 1 ? parts[i] : longest;
    }
    ir_value *result =
        ir_empty(g, type, joined.rank, joined.shape, ir_order_of(g, &longest->layout));
    levin_dim start = 0;
    for (uint32_t i = 0; i < count; i++) {
        const levin_dim size = ir_size(parts[i], axis);
        result = ir_update(g, ir_slice(g, result, axis, start, size, 1), parts[i], UPDATE_FIRST);
        start = dim_add(g->context, start, size);
    }
    return result;
}
