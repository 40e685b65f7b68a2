/* The derivatives of the element-wise functions. At a kink they are PyTorch's. */
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

#include <math.h>

/* a + b x */
static ir_value *affine(ir_graph *g, double a, double b, ir_value *x)
{
    return ir_add(g, ir_scale(g, x, b), ir_real(g, a));
}

static ir_value *square(ir_graph *g, ir_value *x)
{
    return ir_multiply(g, x, x);
}

static ir_value *zero_where(ir_graph *g, ir_value *condition, ir_value *x)
{
    return ir_where(g, condition, ir_real(g, 0), x);
}

/* Of x Phi(x): Phi(x) + x phi(x). */
static ir_value *gelu_slope(ir_graph *g, ir_value *x)
{
    ir_value *cdf = affine(g, 0.5, 0.5, ir_unary(g, LEVIN_FN_ERF, ir_scale(g, x, M_SQRT1_2)));
    ir_value *bell = ir_unary(g, LEVIN_FN_EXP, ir_scale(g, square(g, x), -0.5));
    return ir_add(g, cdf, ir_multiply(g, ir_scale(g, x, M_2_SQRTPI * M_SQRT1_2 / 2), bell));
}

/* Of x s, with s = sigmoid(2 k (x + c x^3)): s + x s (1 - s) 2 k (1 + 3 c x^2). */
static ir_value *gelu_tanh_slope(ir_graph *g, ir_value *x)
{
    const double k2 = 2 * M_2_SQRTPI * M_SQRT1_2, c = 0.044715;
    ir_value *x2 = square(g, x);
    ir_value *s = ir_unary(g, LEVIN_FN_SIGMOID, ir_multiply(g, x, affine(g, k2, k2 * c, x2)));
    ir_value *inner = ir_multiply(g, x, affine(g, k2, 3 * k2 * c, x2));
    return ir_multiply(g, s, affine(g, 1, 1, ir_multiply(g, affine(g, 1, -1, s), inner)));
}

/* dy/dx for y = function(x), or NULL where it is 0. */
static ir_value *slope(ir_graph *g, int32_t function, ir_value *x, ir_value *y)
{
    switch (function) {
    case LEVIN_FN_NEGATE:
        return ir_real(g, -1);
    case LEVIN_FN_ABS:
        return ir_unary(g, LEVIN_FN_SIGN, x);
    case LEVIN_FN_EXP:
        return y;
    case LEVIN_FN_EXPM1:
        return affine(g, 1, 1, y);
    case LEVIN_FN_LOG:
        return ir_divide(g, ir_real(g, 1), x);
    case LEVIN_FN_LOG1P:
        return ir_divide(g, ir_real(g, 1), affine(g, 1, 1, x));
    case LEVIN_FN_SQRT:
        return ir_divide(g, ir_real(g, 0.5), y);
    case LEVIN_FN_RSQRT:
        return ir_multiply(g, ir_scale(g, y, -0.5), square(g, y));
    case LEVIN_FN_SIN:
        return ir_unary(g, LEVIN_FN_COS, x);
    case LEVIN_FN_COS:
        return ir_unary(g, LEVIN_FN_NEGATE, ir_unary(g, LEVIN_FN_SIN, x));
    case LEVIN_FN_TANH:
        return affine(g, 1, -1, square(g, y));
    case LEVIN_FN_SIGMOID:
        return ir_multiply(g, y, affine(g, 1, -1, y));
    case LEVIN_FN_ERF:
        return ir_scale(g, ir_unary(g, LEVIN_FN_EXP, ir_scale(g, square(g, x), -1)), M_2_SQRTPI);
    case LEVIN_FN_GELU:
        return gelu_slope(g, x);
    case LEVIN_FN_GELU_TANH:
        return gelu_tanh_slope(g, x);
    case LEVIN_FN_SILU: {
        ir_value *s = ir_unary(g, LEVIN_FN_SIGMOID, x);
        return ir_multiply(g, s, affine(g, 1, 1, ir_multiply(g, x, affine(g, 1, -1, s))));
    }
    default:
        return NULL;
    }
}

/* The gradient of `mine` in a maximum or a minimum, where `loses` is the other being chosen. */
static ir_value *share(ir_graph *g, ir_value *dy, ir_value *loses, ir_value *a, ir_value *b)
{
    ir_value *tied = ir_binary(g, LEVIN_FN_EQUAL, a, b);
    return zero_where(g, loses, ir_where(g, tied, ir_scale(g, dy, 0.5), dy));
}

static ir_value *power_term(ir_graph *g, int operand, ir_value *a, ir_value *b, ir_value *y)
{
    if (operand == 0) {
        ir_value *lower = ir_binary(g, LEVIN_FN_POWER, a, affine(g, -1, 1, b));
        return zero_where(g, ir_equals(g, b, 0), ir_multiply(g, b, lower));
    }
    ir_value *flat = ir_binary(g, LEVIN_FN_AND, ir_equals(g, a, 0),
                               ir_binary(g, LEVIN_FN_LESS_EQUAL, ir_real(g, 0), b));
    return zero_where(g, flat, ir_multiply(g, y, ir_unary(g, LEVIN_FN_LOG, a)));
}

/* The term for one operand's gradient, or NULL where it is 0. */
static ir_value *term(ir_graph *g, const ir_node *node, int operand, ir_value *dy)
{
    ir_value *a = node->inputs[0], *b = node->inputs[1], *y = node->outputs[0];
    ir_value *mine = node->inputs[operand], *other = node->inputs[!operand];
    switch (node->attributes.function) {
    case LEVIN_FN_CAST:
    case LEVIN_FN_ADD:
        return dy;
    case LEVIN_FN_RELU:
        return zero_where(g, ir_binary(g, LEVIN_FN_LESS_EQUAL, y, ir_real(g, 0)), dy);
    case LEVIN_FN_SUBTRACT:
        return operand == 0 ? dy : ir_unary(g, LEVIN_FN_NEGATE, dy);
    case LEVIN_FN_MULTIPLY:
        return ir_multiply(g, dy, other);
    case LEVIN_FN_DIVIDE:
        return ir_divide(g, operand == 0 ? dy : ir_multiply(g, dy, ir_scale(g, y, -1)), b);
    case LEVIN_FN_REMAINDER:
        if (operand == 0)
            return dy;
        return ir_multiply(g, dy, ir_scale(g, ir_binary(g, LEVIN_FN_FLOOR_DIVIDE, a, b), -1));
    case LEVIN_FN_MAXIMUM:
        return share(g, dy, ir_binary(g, LEVIN_FN_LESS, mine, other), a, b);
    case LEVIN_FN_MINIMUM:
        return share(g, dy, ir_binary(g, LEVIN_FN_LESS, other, mine), a, b);
    case LEVIN_FN_POWER:
        return ir_multiply(g, dy, power_term(g, operand, a, b, y));
    case LEVIN_FN_ATAN2:
        return ir_divide(g, ir_multiply(g, dy, ir_scale(g, other, operand == 0 ? 1 : -1)),
                         ir_add(g, square(g, a), square(g, b)));
    case LEVIN_FN_WHERE:
        return operand == 1 ? ir_where(g, a, dy, ir_real(g, 0)) : zero_where(g, a, dy);
    default: {
        ir_value *factor = slope(g, node->attributes.function, a, y);
        return factor ? ir_multiply(g, dy, factor) : NULL;
    }
    }
}

void differentiate_map(ir_graph *g, const ir_node *node, ir_value *gradient)
{
    for (int i = 0; i < IR_INPUTS && node->inputs[i]; i++) {
        ir_value *added = node->inputs[i]->trains ? term(g, node, i, gradient) : NULL;
        if (added)
            gradient_add(g, node->inputs[i], added);
    }
}
