#include "plugins/models/pt2/operators/operators.h"

static levin_node lower_gelu(lowering *self)
{
    const int by_tanh = text_argument_is(self, "approximate", "tanh");
    return emit_unary(self, by_tanh ? LEVIN_FN_GELU_TANH : LEVIN_FN_GELU, input_argument(self));
}

static levin_node lower_prelu(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t rank = rank_of(self, x);
    const levin_node slope = emit_along(self, tensor_argument(self, "weight"), rank > 1, rank);
    return FORMULA(self, "where(self > 0, self, $0 * self)", slope);
}

static levin_node lower_glu(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dim", -1, x);
    const levin_dim half = size_divide(self, size_of(self, x, axis), 2);
    const levin_node values = emit_slice(self, x, axis, 0, half, 1);
    return FORMULA(self, "$0 * sigmoid($1)", values, emit_slice(self, x, axis, half, half, 1));
}

static levin_node lower_softmax(lowering *self)
{
    const levin_node x = emit_cast(self, input_argument(self), LEVIN_F32);
    const int32_t axis = axis_argument(self, "dim", -1, x);
    ignore_arguments(self, "half_to_float");
    return self->rule->variant ? emit_log_softmax(self, x, axis) : EMIT(self, softmax, x, axis);
}

static const operator_rule RULES[] = {
    {"relu", .formula = "relu(self)"},
    {"relu6", .formula = "between(self, 0, 6)"},
    {"leaky_relu", .formula = "where(self > 0, self, (negative_slope ?? 0.01) * self)"},
    {"prelu", .lower = lower_prelu},
    {"gelu", .lower = lower_gelu},
    {"silu", .formula = "silu(self)"},
    {"mish", .formula = "self * tanh(softplus(self))"},
    {"sigmoid special_expit", .formula = "sigmoid(self)"},
    {"log_sigmoid", .formula = "-softplus(-self)"},
    {"tanh", .formula = "tanh(self)"},
    {"elu", .formula = "tail = (alpha ?? 1) * expm1(at_most(self, 0) * (input_scale ?? 1)); "
                       "(scale ?? 1) * where(self > 0, self, tail)"},
    {"selu", .formula = "tail = 1.6732632423543772 * expm1(at_most(self, 0)); "
                        "1.0507009873554805 * where(self > 0, self, tail)"},
    {"celu", .formula = "a = alpha ?? 1; where(self > 0, self, a * expm1(at_most(self, 0) / a))"},
    {"softplus", .formula = "b = beta ?? 1; "
                            "where(self * b > (threshold ?? 20), self, softplus(self * b) / b)"},
    {"hardtanh", .formula = "between(self, min_val ?? -1, max_val ?? 1)"},
    {"hardsigmoid", .formula = "(between(self, -3, 3) + 3) / 6"},
    {"hardswish", .formula = "self * (between(self, -3, 3) + 3) / 6"},
    {"hardshrink", .formula = "where(abs(self) <= (lambd ?? 0.5), 0, self)"},
    {"softshrink", .formula = "l = lambd ?? 0.5; where(abs(self) <= l, 0, self - sign(self) * l)"},
    {"threshold", .formula = "where(self <= threshold, value, self)"},
    {"glu", .lower = lower_glu},
    {"softmax _softmax special_softmax", .lower = lower_softmax},
    {"log_softmax _log_softmax special_log_softmax", .lower = lower_softmax, .variant = 1},
};

OPERATOR_FAMILY(ACTIVATIONS, "Activations", RULES);
