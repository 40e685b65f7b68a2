/* The operators and functions of formulas. */
#include "plugins/models/pt2/lowering/emit.h"
#include "plugins/models/pt2/lowering/formula.h"

#include <math.h>

enum { MAX_MULTIPLIED_POWER = 4 };

static int is_number(term value)
{
    return value.kind == TERM_REAL || (value.kind == TERM_INTEGER && !is_symbolic(value));
}

static int equals(term value, double number)
{
    return is_number(value) && value.real == number;
}

/* Absent for a function that is left to the graph. */
static term fold(int32_t function, term a, term b)
{
    const double x = a.real, y = b.real;
    const int is_real = a.kind == TERM_REAL || b.kind == TERM_REAL;
    double result = 0;
    switch (function) {
    case LEVIN_FN_ADD:
    case LEVIN_FN_SUBTRACT:
        result = function == LEVIN_FN_ADD ? x + y : x - y;
        break;
    case LEVIN_FN_MULTIPLY:
        result = x * y;
        break;
    case LEVIN_FN_DIVIDE:
        return real_term(x / y);
    case LEVIN_FN_POWER:
        return real_term(pow(x, y));
    case LEVIN_FN_EQUAL:
    case LEVIN_FN_NOT_EQUAL:
        return integer_term((x == y) == (function == LEVIN_FN_EQUAL));
    case LEVIN_FN_LESS:
    case LEVIN_FN_LESS_EQUAL:
        return integer_term(function == LEVIN_FN_LESS ? x < y : x <= y);
    default:
        return node_term(0);
    }
    if (is_real)
        return real_term(result);
    return fabs(result) < 0x1p53 ? integer_term((int64_t)result) : node_term(0);
}

/* Absent for an exponent that needs the general function. */
static term special_power(lowering *self, term base, double exponent)
{
    if (exponent >= 0 && exponent <= MAX_MULTIPLIED_POWER && exponent == floor(exponent)) {
        term power = integer_term(1);
        for (int i = 0; i < (int)exponent; i++)
            power = formula_binary(self, LEVIN_FN_MULTIPLY, power, base);
        return power;
    }
    const char *formula = exponent == 0.5    ? "sqrt($0)"
                          : exponent == -0.5 ? "rsqrt($0)"
                          : exponent == -1   ? "1 / $0"
                                             : NULL;
    return formula ? formula_evaluate(self, formula, &base, 1) : node_term(0);
}

term formula_binary(lowering *self, int32_t function, term a, term b)
{
    if (!a.kind || !b.kind)
        return node_term(0);
    term result = is_number(a) && is_number(b)                 ? fold(function, a, b)
                  : function == LEVIN_FN_POWER && is_number(b) ? special_power(self, a, b.real)
                                                               : node_term(0);
    if (result.kind)
        return result;
    const int is_product = function == LEVIN_FN_MULTIPLY, is_sum = function == LEVIN_FN_ADD;
    if (((is_product || function == LEVIN_FN_DIVIDE) && equals(b, 1)) ||
        ((is_sum || function == LEVIN_FN_SUBTRACT) && equals(b, 0)))
        return a;
    if ((is_product && equals(a, 1)) || (is_sum && equals(a, 0)))
        return b;
    const levin_node first = emit_term(self, a);
    return node_term(emit_binary(self, function, first, emit_term(self, b)));
}

static term call_where(lowering *self, const term *operands)
{
    if (is_number(operands[0]))
        return operands[operands[0].real != 0 ? 1 : 2];
    if (!operands[1].kind || !operands[2].kind)
        return node_term(0);
    const levin_node condition = emit_cast(self, emit_term(self, operands[0]), LEVIN_BOOL);
    const levin_node chosen = emit_term(self, operands[1]);
    return node_term(EMIT(self, where, condition, chosen, emit_term(self, operands[2])));
}

enum { FN_DETACH = -1, FN_REAL = -2, FN_BOOL = -3 };

static term call_unary(lowering *self, int32_t function, term operand)
{
    if (is_number(operand) && function == LEVIN_FN_NEGATE)
        return formula_binary(self, LEVIN_FN_MULTIPLY, integer_term(-1), operand);
    if (is_number(operand) && (function == FN_REAL || function == LEVIN_FN_SQRT))
        return real_term(function == FN_REAL ? operand.real : sqrt(operand.real));
    const levin_node x = emit_term(self, operand);
    return node_term(function == FN_DETACH ? emit_detach(self, x)
                     : function == FN_REAL ? emit_cast(self, x, LEVIN_F32)
                     : function == FN_BOOL ? emit_cast(self, x, LEVIN_BOOL)
                                           : emit_unary(self, function, x));
}

static const struct function {
    const char *name;
    size_t operands;
    int32_t code;
    const char *formula;
} FUNCTIONS[] = {
    {"where", 3, LEVIN_FN_WHERE, NULL},
    {"detach", 1, FN_DETACH, NULL},
    {"real", 1, FN_REAL, NULL},
    {"bool", 1, FN_BOOL, NULL},
    {"negate", 1, LEVIN_FN_NEGATE, NULL},
    {"abs", 1, LEVIN_FN_ABS, NULL},
    {"sign", 1, LEVIN_FN_SIGN, NULL},
    {"exp", 1, LEVIN_FN_EXP, NULL},
    {"expm1", 1, LEVIN_FN_EXPM1, NULL},
    {"log", 1, LEVIN_FN_LOG, NULL},
    {"log1p", 1, LEVIN_FN_LOG1P, NULL},
    {"sqrt", 1, LEVIN_FN_SQRT, NULL},
    {"rsqrt", 1, LEVIN_FN_RSQRT, NULL},
    {"sin", 1, LEVIN_FN_SIN, NULL},
    {"cos", 1, LEVIN_FN_COS, NULL},
    {"tanh", 1, LEVIN_FN_TANH, NULL},
    {"sigmoid", 1, LEVIN_FN_SIGMOID, NULL},
    {"erf", 1, LEVIN_FN_ERF, NULL},
    {"floor", 1, LEVIN_FN_FLOOR, NULL},
    {"round", 1, LEVIN_FN_ROUND, NULL},
    {"relu", 1, LEVIN_FN_RELU, NULL},
    {"gelu", 1, LEVIN_FN_GELU, NULL},
    {"gelu_tanh", 1, LEVIN_FN_GELU_TANH, NULL},
    {"silu", 1, LEVIN_FN_SILU, NULL},
    {"floordiv", 2, LEVIN_FN_FLOOR_DIVIDE, NULL},
    {"mod", 2, LEVIN_FN_REMAINDER, NULL},
    {"max", 2, LEVIN_FN_MAXIMUM, NULL},
    {"min", 2, LEVIN_FN_MINIMUM, NULL},
    {"pow", 2, LEVIN_FN_POWER, NULL},
    {"atan2", 2, LEVIN_FN_ATAN2, NULL},
    {"xor", 2, LEVIN_FN_XOR, NULL},
    {"trunc", 1, 0, "sign($0) * floor(abs($0))"},
    {"softplus", 1, 0, "max($0, 0) + log1p(exp(-abs($0)))"},
    {"logaddexp", 2, 0,
     "where(abs($0) == inf, max($0, $1), max($0, $1) + log1p(exp(-abs($0 - $1))))"},
    {"xlogy", 2, 0, "$0 * log(where($0 == 0, 1, $1))"},
    /* Unlike max and min, these pass the whole gradient at the bound, as torch.clamp does. */
    {"at_least", 2, 0, "where($0 < $1, $1, $0)"},
    {"at_most", 2, 0, "where($0 > $1, $1, $0)"},
    /* Passes no gradient at the bounds, as hardtanh does not. */
    {"between", 3, 0, "where($0 <= $1, $1, where($0 >= $2, $2, $0))"},
    /* A root whose gradient at 0 is 0, for norms. */
    {"root", 2, 0, "where($0 == 0, 0, pow(where($0 == 0, 1, $0), 1 / $1))"},
};

term formula_call(lowering *self, levin_bytes name, const term *operands, size_t count)
{
    for (const struct function *f = FUNCTIONS; f < FUNCTIONS + LEVIN_COUNT(FUNCTIONS); f++) {
        if (f->operands != count || strlen(f->name) != name.size ||
            memcmp(f->name, name.data, name.size) != 0)
            continue;
        return !operands[0].kind ? operands[0]
               : f->formula      ? formula_evaluate(self, f->formula, operands, count)
               : count == 1      ? call_unary(self, f->code, operands[0])
               : count == 2      ? formula_binary(self, f->code, operands[0], operands[1])
                                 : call_where(self, operands);
    }
    refuse(self, "has a faulty formula in Levin, at \"%s\".", (const char *)name.data);
}
