/* The functions of element-wise programs, each over whole registers, with PyTorch's arithmetic. */
#include "plugins/accelerators/cpu/kernels/functions.h"
#include "plugins/accelerators/cpu/kernels/map.h"

#include <levin/random.h>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

/* Defines a function of up to three 32-bit registers, as an expression of the vectors a, b, c. */
#define VECTOR_FUNCTION(name, arity, expression)                                                   \
    INLINE void name##_vector(const map_operands *in, int64_t i, int64_t left)                     \
    {                                                                                              \
        const vec a = vec_load_n((const float *)in->a + i, left);                                  \
        const vec b = (arity) > 1 ? vec_load_n((const float *)in->b + i, left) : a;                \
        const vec c = (arity) > 2 ? vec_load_n((const float *)in->c + i, left) : b;                \
        (void)c;                                                                                   \
        vec_store_n((float *)in->result + i, (vec)(expression), left);                             \
    }                                                                                              \
    static int name(const map_operands *operands)                                                  \
    {                                                                                              \
        const map_operands in = *operands;                                                         \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= in.count; i += LANES)                                                  \
            name##_vector(&in, i, LANES);                                                          \
        if (i < in.count)                                                                          \
            name##_vector(&in, i, in.count - i);                                                   \
        return 1;                                                                                  \
    }

/* Defines a function of up to two registers, as an expression of the elements a and b. */
#define SCALAR_FUNCTION(name, arity, from, to, expression)                                         \
    static int name(const map_operands *in)                                                        \
    {                                                                                              \
        const from *first = in->a, *second = (arity) > 1 ? in->b : first;                          \
        to *result = in->result;                                                                   \
        const int64_t count = in->count;                                                           \
        VECTORISE                                                                                  \
        for (int64_t i = 0; i < count; i++) {                                                      \
            const from a = first[i], b = second[i];                                                \
            (void)b;                                                                               \
            result[i] = (to)(expression);                                                          \
        }                                                                                          \
        return 1;                                                                                  \
    }

// NOLINTEND(bugprone-macro-parentheses)

INLINE vec activation_of(int32_t code, vec x)
{
    vec derivative;
    return activate(code, x, &derivative);
}

INLINE vec vec_sign(vec x)
{
    return __builtin_convertvector((x < 0.0F) - (x > 0.0F), vec);
}

static float remainder_of_reals(float a, float b)
{
    const float rest = fmodf(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Python's rule: flooring a / b would be wrong where that quotient rounds up to an integer. */
static float floor_divide_reals(float a, float b)
{
    if (b == 0)
        return a / b;
    const float rest = fmodf(a, b);
    const float quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1.0F : 0.0F);
    return quotient == 0 ? copysignf(0, a / b) : rintf(quotient);
}

VECTOR_FUNCTION(real_negate, 1, -a)
VECTOR_FUNCTION(real_abs, 1, vec_abs(a))
VECTOR_FUNCTION(real_sign, 1, vec_sign(a))
VECTOR_FUNCTION(real_exp, 1, vec_exp_unbounded(a))
VECTOR_FUNCTION(real_expm1, 1, vec_expm1(a))
VECTOR_FUNCTION(real_log, 1, vec_log(a))
VECTOR_FUNCTION(real_log1p, 1, vec_log1p(a))
VECTOR_FUNCTION(real_sqrt, 1, vec_sqrt(a))
VECTOR_FUNCTION(real_rsqrt, 1, 1.0F / vec_sqrt(a))
VECTOR_FUNCTION(real_tanh, 1, vec_tanh(a))
VECTOR_FUNCTION(real_sigmoid, 1, vec_sigmoid(a))
VECTOR_FUNCTION(real_erf, 1, vec_erf(a))
VECTOR_FUNCTION(real_floor, 1, vec_floor(a))
VECTOR_FUNCTION(real_round, 1, vec_round(a))
VECTOR_FUNCTION(real_relu, 1, activation_of(LEVIN_OP_RELU, a))
VECTOR_FUNCTION(real_gelu, 1, vec_gelu(a))
VECTOR_FUNCTION(real_gelu_tanh, 1, activation_of(LEVIN_OP_GELU, a))
VECTOR_FUNCTION(real_silu, 1, activation_of(LEVIN_OP_SILU, a))
VECTOR_FUNCTION(real_add, 2, a + b)
VECTOR_FUNCTION(real_subtract, 2, a - b)
VECTOR_FUNCTION(real_multiply, 2, (a * b))
VECTOR_FUNCTION(real_divide, 2, a / b)
VECTOR_FUNCTION(real_maximum, 2, vec_max_or_nan(a, b))
VECTOR_FUNCTION(real_minimum, 2, vec_min_or_nan(a, b))
VECTOR_FUNCTION(real_equal, 2, a == b)
VECTOR_FUNCTION(real_not_equal, 2, a != b)
VECTOR_FUNCTION(real_less, 2, a < b)
VECTOR_FUNCTION(real_less_equal, 2, a <= b)
SCALAR_FUNCTION(real_floor_divide, 2, float, float, floor_divide_reals(a, b))
SCALAR_FUNCTION(real_remainder, 2, float, float, remainder_of_reals(a, b))
SCALAR_FUNCTION(real_power, 2, float, float, powf(a, b))
SCALAR_FUNCTION(real_atan2, 2, float, float, atan2f(a, b))

VECTOR_FUNCTION(copy_32, 1, a)
VECTOR_FUNCTION(square, 1, (a * a))
VECTOR_FUNCTION(cube, 1, (a * a * a))
VECTOR_FUNCTION(reciprocal, 1, 1.0F / a)
VECTOR_FUNCTION(reciprocal_square, 1, 1.0F / (a * a))

VECTOR_FUNCTION(near_sin, 1, vec_sine(a, 0))
VECTOR_FUNCTION(near_cos, 1, vec_sine(a, 1))
SCALAR_FUNCTION(far_sin, 1, float, float, sinf(a))
SCALAR_FUNCTION(far_cos, 1, float, float, cosf(a))

/* Applies `near` to the runs of arguments within SINE_LIMIT, and `far` to the others. */
static int by_magnitude(const map_operands *in, map_function near, map_function far)
{
    const float *x = in->a;
    int any_far = 0;
#pragma omp simd reduction(| : any_far)
    for (int64_t i = 0; i < in->count; i++)
        any_far |= fabsf(x[i]) > SINE_LIMIT;
    if (!any_far)
        return near(in);
    for (int64_t begin = 0, end = 0; begin < in->count; begin = end) {
        const int is_far = fabsf(x[begin]) > SINE_LIMIT;
        while (end < in->count && (fabsf(x[end]) > SINE_LIMIT) == is_far)
            end++;
        const map_operands run = {(float *)in->result + begin, x + begin, .count = end - begin};
        (void)(is_far ? far : near)(&run);
    }
    return 1;
}

static int real_sin(const map_operands *in)
{
    return by_magnitude(in, near_sin, far_sin);
}

static int real_cos(const map_operands *in)
{
    return by_magnitude(in, near_cos, far_cos);
}

/* Unsigned arithmetic wraps, and has the bits of the signed. */
SCALAR_FUNCTION(integer_negate, 1, uint64_t, uint64_t, -a)
SCALAR_FUNCTION(integer_abs, 1, uint64_t, uint64_t, a >> 63 ? -a : a)
SCALAR_FUNCTION(integer_sign, 1, int64_t, int64_t, (a > 0) - (a < 0))
SCALAR_FUNCTION(integer_add, 2, uint64_t, uint64_t, a + b)
SCALAR_FUNCTION(integer_subtract, 2, uint64_t, uint64_t, a - b)
SCALAR_FUNCTION(integer_multiply, 2, uint64_t, uint64_t, (a * b))
SCALAR_FUNCTION(integer_maximum, 2, int64_t, int64_t, max_i64(a, b))
SCALAR_FUNCTION(integer_minimum, 2, int64_t, int64_t, min_i64(a, b))
SCALAR_FUNCTION(integer_equal, 2, int64_t, int32_t, -(a == b))
SCALAR_FUNCTION(integer_not_equal, 2, int64_t, int32_t, -(a != b))
SCALAR_FUNCTION(integer_less, 2, int64_t, int32_t, -(a < b))
SCALAR_FUNCTION(integer_less_equal, 2, int64_t, int32_t, -(a <= b))
SCALAR_FUNCTION(integer_and, 2, uint64_t, uint64_t, (a & b))
SCALAR_FUNCTION(integer_or, 2, uint64_t, uint64_t, a | b)
SCALAR_FUNCTION(integer_xor, 2, uint64_t, uint64_t, a ^ b)

static int divide_integers(const map_operands *in, int wants_remainder)
{
    const int64_t *dividends = in->a, *divisors = in->b;
    int64_t *result = in->result;
    for (int64_t i = 0; i < in->count; i++) {
        const int64_t a = dividends[i], b = divisors[i];
        if (b == 0)
            return 0;
        /* INT64_MIN / -1 would trap. */
        const int64_t quotient = b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
        const int64_t rest = b == -1 ? 0 : a % b, rounded_up = rest != 0 && (rest < 0) != (b < 0);
        result[i] = wants_remainder ? rest + rounded_up * b : quotient - rounded_up;
    }
    return 1;
}

static int integer_floor_divide(const map_operands *in)
{
    return divide_integers(in, 0);
}

static int integer_remainder(const map_operands *in)
{
    return divide_integers(in, 1);
}

static int uniform(const map_operands *in)
{
    const uint64_t *positions = in->a, key = in->key;
    float *result = in->result;
    const int64_t count = in->count;
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        result[i] = levin_random_uniform(key, positions[i]);
    return 1;
}

VECTOR_FUNCTION(boolean_and, 2, ((ivec)a & (ivec)b))
VECTOR_FUNCTION(boolean_or, 2, (ivec)a | (ivec)b)
VECTOR_FUNCTION(boolean_xor, 2, (ivec)a ^ (ivec)b)
VECTOR_FUNCTION(boolean_equal, 2, ~((ivec)a ^ (ivec)b))

SCALAR_FUNCTION(double_add, 2, double, double, a + b)
SCALAR_FUNCTION(double_multiply, 2, double, double, (a * b))
SCALAR_FUNCTION(double_divide, 2, double, double, a / b)

VECTOR_FUNCTION(where_32, 3, vec_select((ivec)a, b, c))

static int where_64(const map_operands *in)
{
    const int32_t *mask = in->a;
    const int64_t *yes = in->b, *no = in->c, count = in->count;
    int64_t *result = in->result;
    VECTORISE
    for (int64_t i = 0; i < count; i++)
        result[i] = (mask[i] & yes[i]) | (~mask[i] & no[i]);
    return 1;
}

/* C leaves NaN and reals out of range undefined. They give INT64_MIN, as in PyTorch on x86. */
INLINE int64_t truncated(double value)
{
    return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
}

SCALAR_FUNCTION(copy_64, 1, int64_t, int64_t, a)
SCALAR_FUNCTION(real_to_double, 1, float, double, a)
SCALAR_FUNCTION(real_to_integer, 1, float, int64_t, truncated(a))
VECTOR_FUNCTION(real_to_boolean, 1, a != 0.0F)
SCALAR_FUNCTION(double_to_real, 1, double, float, a)
SCALAR_FUNCTION(double_to_integer, 1, double, int64_t, truncated(a))
SCALAR_FUNCTION(double_to_boolean, 1, double, int32_t, -(a != 0))
SCALAR_FUNCTION(integer_to_real, 1, int64_t, float, a)
SCALAR_FUNCTION(integer_to_double, 1, int64_t, double, a)
SCALAR_FUNCTION(integer_to_boolean, 1, int64_t, int32_t, -(a != 0))
VECTOR_FUNCTION(boolean_to_real, 1, ((ivec)a & (ivec)vec_splat(1)))
SCALAR_FUNCTION(boolean_to_double, 1, int32_t, double, -a)
SCALAR_FUNCTION(boolean_to_integer, 1, int32_t, int64_t, -a)

enum { REAL, INTEGER, BOOLEAN, DOUBLE, REGISTER_TYPES };

/* By the type of the last argument. */
static const map_function functions[][REGISTER_TYPES] = {
    [LEVIN_FN_NEGATE] = {real_negate, integer_negate},
    [LEVIN_FN_ABS] = {real_abs, integer_abs},
    [LEVIN_FN_SIGN] = {real_sign, integer_sign},
    [LEVIN_FN_EXP] = {real_exp},
    [LEVIN_FN_EXPM1] = {real_expm1},
    [LEVIN_FN_LOG] = {real_log},
    [LEVIN_FN_LOG1P] = {real_log1p},
    [LEVIN_FN_SQRT] = {real_sqrt},
    [LEVIN_FN_RSQRT] = {real_rsqrt},
    [LEVIN_FN_SIN] = {real_sin},
    [LEVIN_FN_COS] = {real_cos},
    [LEVIN_FN_TANH] = {real_tanh},
    [LEVIN_FN_SIGMOID] = {real_sigmoid},
    [LEVIN_FN_ERF] = {real_erf},
    [LEVIN_FN_FLOOR] = {real_floor},
    [LEVIN_FN_ROUND] = {real_round},
    [LEVIN_FN_RELU] = {real_relu},
    [LEVIN_FN_GELU] = {real_gelu},
    [LEVIN_FN_GELU_TANH] = {real_gelu_tanh},
    [LEVIN_FN_SILU] = {real_silu},
    [LEVIN_FN_ADD] = {real_add, integer_add, NULL, double_add},
    [LEVIN_FN_SUBTRACT] = {real_subtract, integer_subtract},
    [LEVIN_FN_MULTIPLY] = {real_multiply, integer_multiply, NULL, double_multiply},
    [LEVIN_FN_FLOOR_DIVIDE] = {real_floor_divide, integer_floor_divide},
    [LEVIN_FN_REMAINDER] = {real_remainder, integer_remainder},
    [LEVIN_FN_MAXIMUM] = {real_maximum, integer_maximum},
    [LEVIN_FN_MINIMUM] = {real_minimum, integer_minimum},
    [LEVIN_FN_DIVIDE] = {real_divide, NULL, NULL, double_divide},
    [LEVIN_FN_POWER] = {real_power},
    [LEVIN_FN_ATAN2] = {real_atan2},
    [LEVIN_FN_EQUAL] = {real_equal, integer_equal, boolean_equal},
    [LEVIN_FN_NOT_EQUAL] = {real_not_equal, integer_not_equal, boolean_xor},
    [LEVIN_FN_LESS] = {real_less, integer_less},
    [LEVIN_FN_LESS_EQUAL] = {real_less_equal, integer_less_equal},
    [LEVIN_FN_AND] = {NULL, integer_and, boolean_and},
    [LEVIN_FN_OR] = {NULL, integer_or, boolean_or},
    [LEVIN_FN_XOR] = {NULL, integer_xor, boolean_xor},
    [LEVIN_FN_WHERE] = {where_32, where_64, where_32, where_64},
    [LEVIN_FN_UNIFORM] = {NULL, uniform},
};

/* By the types of the argument and of the result. */
static const map_function casts[REGISTER_TYPES][REGISTER_TYPES] = {
    {copy_32, real_to_integer, real_to_boolean, real_to_double},
    {integer_to_real, copy_64, integer_to_boolean, integer_to_double},
    {boolean_to_real, boolean_to_integer, copy_32, boolean_to_double},
    {double_to_real, double_to_integer, double_to_boolean, copy_64},
};

static int register_type(int32_t type)
{
    return type == LEVIN_F32    ? REAL
           : type == LEVIN_I64  ? INTEGER
           : type == LEVIN_BOOL ? BOOLEAN
           : type == LEVIN_F64  ? DOUBLE
                                : -1;
}

/* The exponents for which PyTorch, too, avoids the general power. */
static map_function power_by_constant(double exponent)
{
    static const struct {
        double exponent;
        map_function function;
    } powers[] = {{1, copy_32},      {2, square},      {3, cube},
                  {0.5, real_sqrt},  {-1, reciprocal}, {-2, reciprocal_square},
                  {-0.5, real_rsqrt}};
    for (size_t i = 0; i < LEVIN_COUNT(powers); i++)
        if (powers[i].exponent == exponent)
            return powers[i].function;
    return real_power;
}

map_function map_function_find(const levin_step *steps, uint32_t index)
{
    const levin_step *step = &steps[index], *last = NULL;
    for (int i = 0; i < 3 && step->arguments[i] >= 0; i++)
        last = &steps[step->arguments[i]];
    const int from = last ? register_type(last->type) : -1, to = register_type(step->type);
    if (from < 0 || to < 0 || (uint32_t)step->function >= LEVIN_COUNT(functions))
        return NULL;
    if (step->function == LEVIN_FN_CAST)
        return casts[from][to];
    if (step->function == LEVIN_FN_POWER && last->function == LEVIN_FN_CONSTANT && from == REAL)
        return power_by_constant(last->real);
    return functions[step->function][from];
}
