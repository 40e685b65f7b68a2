/* Element-wise arithmetic, comparisons and logic. */
#include "plugins/models/pt2/operators/operators.h"

static levin_node lower_multiply(lowering *self)
{
    return result_value(self, 0)->is_complex ? emit_complex_product(self)
                                             : FORMULA(self, "self * other", 0);
}

static levin_node lower_divide(lowering *self)
{
    const char *formula = text_argument_is(self, "rounding_mode", "floor") ? "floordiv(self, other)"
                          : text_argument_is(self, "rounding_mode", "trunc")
                              ? "sign(self) * sign(other) * floordiv(abs(self), abs(other))"
                              : "self / other";
    return FORMULA(self, formula, 0);
}

static levin_node lower_power(lowering *self)
{
    const levin_shape shape = result_shape(self, 0);
    const char *formula =
        shape.type == LEVIN_F32 ? "pow(self, exponent)" : "round(pow(self, exponent))";
    return emit_expand(self, FORMULA(self, formula, 0), &shape);
}

static levin_node lower_bitwise_not(lowering *self)
{
    return FORMULA(self, result_shape(self, 0).type == LEVIN_BOOL ? "self == 0" : "-1 - self", 0);
}

static const operator_rule RULES[] = {
    {"add", .formula = "self + (alpha ?? 1) * other"},
    {"sub subtract", .formula = "self - (alpha ?? 1) * other"},
    {"rsub", .formula = "other - (alpha ?? 1) * self"},
    {"mul multiply", lower_multiply, .flags = RULE_COMPLEX},
    {"div divide true_divide", .lower = lower_divide},
    {"floor_divide", .formula = "floordiv(self, other)"},
    {"remainder", .formula = "mod(self, other)"},
    {"fmod", .formula = "sign(self) * mod(abs(self), abs(other))"},
    {"pow", .lower = lower_power},
    {"addcmul", .formula = "self + (value ?? 1) * tensor1 * tensor2"},
    {"addcdiv", .formula = "self + (value ?? 1) * tensor1 / tensor2"},
    {"lerp", .formula = "self + weight * (end - self)"},
    {"neg negative", .formula = "-self"},
    {"abs absolute", .formula = "abs(self)"},
    {"sign sgn", .formula = "sign(self)"},
    {"copysign", .formula = "where(other < 0, -abs(self), abs(self))"},
    {"heaviside", .formula = "where(self == 0, values, self > 0)"},
    {"square", .formula = "self * self"},
    {"sqrt", .formula = "sqrt(self)"},
    {"rsqrt", .formula = "rsqrt(self)"},
    {"reciprocal", .formula = "1 / self"},
    {"hypot", .formula = "sqrt(self * self + other * other)"},

    {"floor", .formula = "floor(self)"},
    {"ceil", .formula = "-floor(-self)"},
    {"trunc fix", .formula = "trunc(self)"},
    {"frac", .formula = "self - trunc(self)"},
    {"round", .formula = "round(self * pow(10, decimals)) / pow(10, decimals) ?? round(self)"},
    {"maximum", .formula = "max(self, other)"},
    {"minimum", .formula = "min(self, other)"},
    {"fmax", .formula = "where((self >= other) | (other != other), self, other)"},
    {"fmin", .formula = "where((self <= other) | (other != other), self, other)"},
    {"clamp clip clamp_min clamp_max",
     .formula = "raised = at_least(self, min) ?? self; at_most(raised, max) ?? raised"},

    {"exp", .formula = "exp(self)"},
    {"exp2 special_exp2", .formula = "pow(2, self)"},
    {"expm1 special_expm1", .formula = "expm1(self)"},
    {"log", .formula = "log(self)"},
    {"log2", .formula = "log(self) / 0.6931471805599453"},
    {"log10", .formula = "log(self) / 2.302585092994046"},
    {"log1p special_log1p", .formula = "log1p(self)"},
    {"logaddexp", .formula = "logaddexp(self, other)"},
    {"xlogy special_xlogy", .formula = "xlogy(self, other)"},
    {"logit special_logit",
     .formula = "p = at_most(at_least(self, eps), 1 - eps) ?? self; log(p / (1 - p))"},
    {"erf special_erf", .formula = "erf(self)"},
    {"erfc special_erfc", .formula = "1 - erf(self)"},
    {"special_ndtr", .formula = "(1 + erf(self / sqrt(2))) / 2"},

    {"sin", .formula = "sin(self)"},
    {"cos", .formula = "cos(self)"},
    {"tan", .formula = "sin(self) / cos(self)"},
    {"sinc special_sinc",
     .formula = "x = pi * where(self == 0, 1, self); where(self == 0, 1, sin(x) / x)"},
    {"asin arcsin", .formula = "atan2(self, sqrt((1 - self) * (1 + self)))"},
    {"acos arccos", .formula = "atan2(sqrt((1 - self) * (1 + self)), self)"},
    {"atan arctan", .formula = "atan2(self, 1)"},
    {"atan2 arctan2", .formula = "atan2(self, other)"},
    {"sinh", .formula = "(expm1(self) - expm1(-self)) / 2"},
    {"cosh", .formula = "(exp(self) + exp(-self)) / 2"},
    {"asinh arcsinh", .formula = "s = where(self < 0, -1, 1); x = s * self; "
                                 "s * log1p(x + x * x / (1 + sqrt(1 + x * x)))"},
    {"acosh arccosh", .formula = "log(self + sqrt((self - 1) * (self + 1)))"},
    {"atanh arctanh", .formula = "(log1p(self) - log1p(-self)) / 2"},
    {"deg2rad", .formula = "self * (pi / 180)"},
    {"rad2deg", .formula = "self * (180 / pi)"},

    {"eq", .formula = "self == other"},
    {"ne not_equal", .formula = "self != other"},
    {"lt less", .formula = "self < other"},
    {"le less_equal", .formula = "self <= other"},
    {"gt greater", .formula = "self > other"},
    {"ge greater_equal", .formula = "self >= other"},
    {"isclose", .formula = "bound = (atol ?? 1e-8) + (rtol ?? 1e-5) * abs(other); "
                           "self == other | (abs(self - other) <= bound & abs(other) < inf)"},
    {"isnan", .formula = "self != self"},
    {"isinf", .formula = "abs(self) == inf"},
    {"isposinf", .formula = "self == inf"},
    {"isneginf", .formula = "self == -inf"},
    {"isfinite", .formula = "abs(self) < inf"},
    {"nan_to_num", .formula = "largest = 3.4028234663852886e38; "
                              "x = where(self == inf, posinf ?? largest, self); "
                              "y = where(self == -inf, neginf ?? -largest, x); "
                              "where(self != self, nan ?? 0, y)"},
    {"where", .formula = "where(condition, self, other)"},
    {"masked_fill", .formula = "where(mask, value, self)"},

    {"logical_and", .formula = "bool(self) & bool(other)"},
    {"logical_or", .formula = "bool(self) | bool(other)"},
    {"logical_xor", .formula = "xor(bool(self), bool(other))"},
    {"logical_not", .formula = "self == 0"},
    {"bitwise_and __and__ __iand__", .formula = "self & other"},
    {"bitwise_or __or__ __ior__", .formula = "self | other"},
    {"bitwise_xor __xor__ __ixor__", .formula = "xor(self, other)"},
    {"bitwise_not", .lower = lower_bitwise_not},
};

OPERATOR_FAMILY(ARITHMETIC, "Arithmetic and logic", RULES);
