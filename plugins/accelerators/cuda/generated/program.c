#include "program.h"

#include "expression.h"

#include <inttypes.h>
#include <levin/random.h>

enum { REAL, INTEGER, BOOLEAN, DOUBLE, VALUE_TYPES };

#define WRAPPING(expression) "(i64)(" expression ")"
#define QUOTIENT "floor_divide_integers(x, y, i < left ? a.fault : 0)"

/* Expressions of the arguments x, y and z, by the type of the last argument. */
static const char *const functions[][VALUE_TYPES] = {
    [LEVIN_FN_NEGATE] = {"-x", WRAPPING("0 - (u64)x")},
    [LEVIN_FN_ABS] = {"fabsf(x)", WRAPPING("x < 0 ? 0 - (u64)x : (u64)x")},
    [LEVIN_FN_SIGN] = {"(f32)((x > 0) - (x < 0))", "(x > 0) - (x < 0)"},
    [LEVIN_FN_EXP] = {"expf(x)"},
    [LEVIN_FN_EXPM1] = {"expm1f(x)"},
    [LEVIN_FN_LOG] = {"logf(x)"},
    [LEVIN_FN_LOG1P] = {"log1pf(x)"},
    [LEVIN_FN_SQRT] = {"sqrtf(x)"},
    [LEVIN_FN_RSQRT] = {"rsqrtf(x)"},
    [LEVIN_FN_SIN] = {"sinf(x)"},
    [LEVIN_FN_COS] = {"cosf(x)"},
    [LEVIN_FN_TANH] = {"tanhf(x)"},
    [LEVIN_FN_SIGMOID] = {"sigmoid(x)"},
    [LEVIN_FN_ERF] = {"erff(x)"},
    [LEVIN_FN_FLOOR] = {"floorf(x)"},
    [LEVIN_FN_ROUND] = {"rintf(x)"},
    [LEVIN_FN_RELU] = {"x < 0 ? 0 : x"},
    [LEVIN_FN_GELU] = {"0.5f * x * erfcf(-0.707106781f * x)"},
    /* (1 + tanh u) / 2 is the sigmoid of 2u. */
    [LEVIN_FN_GELU_TANH] = {"x * sigmoid(x * fmaf(x * x, 0.0713548163f, 1.59576912f))"},
    [LEVIN_FN_SILU] = {"x * sigmoid(x)"},
    [LEVIN_FN_ADD] = {"x + y", WRAPPING("(u64)x + (u64)y"), NULL, "x + y"},
    [LEVIN_FN_SUBTRACT] = {"x - y", WRAPPING("(u64)x - (u64)y")},
    [LEVIN_FN_MULTIPLY] = {"x * y", WRAPPING("(u64)x * (u64)y"), NULL, "x * y"},
    [LEVIN_FN_FLOOR_DIVIDE] = {"floor_divide_reals(x, y)", QUOTIENT},
    [LEVIN_FN_REMAINDER] = {"remainder_of_reals(x, y)", WRAPPING("x - (u64)y * " QUOTIENT)},
    [LEVIN_FN_MAXIMUM] = {"x > y || x != x ? x : y", "x > y ? x : y"},
    [LEVIN_FN_MINIMUM] = {"x < y || x != x ? x : y", "x < y ? x : y"},
    [LEVIN_FN_DIVIDE] = {"x / y", NULL, NULL, "x / y"},
    [LEVIN_FN_POWER] = {"powf(x, y)"},
    [LEVIN_FN_ATAN2] = {"atan2f(x, y)"},
    [LEVIN_FN_EQUAL] = {"x == y", "x == y", "x == y"},
    [LEVIN_FN_NOT_EQUAL] = {"x != y", "x != y", "x != y"},
    [LEVIN_FN_LESS] = {"x < y", "x < y"},
    [LEVIN_FN_LESS_EQUAL] = {"x <= y", "x <= y"},
    [LEVIN_FN_AND] = {NULL, "x & y", "x & y"},
    [LEVIN_FN_OR] = {NULL, "x | y", "x | y"},
    [LEVIN_FN_XOR] = {NULL, "x ^ y", "x ^ y"},
    [LEVIN_FN_WHERE] = {"x ? y : z", "x ? y : z", "x ? y : z", "x ? y : z"},
};

/* By the types of the argument and of the result. */
static const char *const casts[VALUE_TYPES][VALUE_TYPES] = {
    {"x", "TRUNCATE(x)", "x != 0", "(f64)x"},
    {"(f32)x", "x", "x != 0", "(f64)x"},
    {"(f32)x", "(i64)x", "x", "(f64)x"},
    {"(f32)x", "TRUNCATE(x)", "x != 0", "x"},
};

/* The exponents for which PyTorch, too, avoids the general power. A variant's step counts from 1.
 */
static const struct {
    double exponent;
    const char *expression;
} powers[] = {{1, "x"},         {2, "x * x"},           {3, "x * x * x"},   {0.5, "sqrtf(x)"},
              {-1, "1.0f / x"}, {-2, "1.0f / (x * x)"}, {-0.5, "rsqrtf(x)"}};

static int value_type(int32_t type)
{
    return type == LEVIN_F32    ? REAL
           : type == LEVIN_I64  ? INTEGER
           : type == LEVIN_BOOL ? BOOLEAN
           : type == LEVIN_F64  ? DOUBLE
                                : -1;
}

/* NULL if there is none. */
static const char *expression_of(const levin_step *steps, const levin_step *step)
{
    int from = -1;
    for (int i = 0; i < 3 && step->arguments[i] >= 0; i++)
        from = value_type(steps[step->arguments[i]].type);
    if (from < 0 || value_type(step->type) < 0)
        return NULL;
    if (step->function == LEVIN_FN_CAST)
        return casts[from][value_type(step->type)];
    return (uint32_t)step->function < LEVIN_COUNT(functions) ? functions[step->function][from]
                                                             : NULL;
}

int program_is_known(const levin_instruction *map)
{
    for (const levin_step *step = map->steps; step < map->steps + map->step_count; step++)
        if ((step->function < LEVIN_FN_UNIFORM || step->function > LEVIN_FN_STORE) &&
            !expression_of(map->steps, step))
            return 0;
    return 1;
}

static int32_t add_scalar(kernel_call *call, kernel_scalar value)
{
    call->scalars[call->variant.scalars] = value;
    return call->variant.scalars++;
}

static int32_t add_real(kernel_call *call, const levin_step *constant)
{
    kernel_scalar value = {0};
    if (constant->type == LEVIN_F32)
        value.f32 = (float)constant->real;
    else
        value.f64 = constant->real;
    return add_scalar(call, value);
}

static int32_t add_key(kernel_call *call, uint64_t key)
{
    return add_scalar(call, (kernel_scalar){(int64_t)levin_random_mix(key)});
}

static int64_t special_power(const levin_step *exponent)
{
    for (size_t i = 0; i < LEVIN_COUNT(powers); i++)
        if (exponent->function == LEVIN_FN_CONSTANT && exponent->real == powers[i].exponent)
            return (int64_t)i + 1;
    return 0;
}

static levin_step add_step(kernel_call *call, const levin_instruction *map, const levin_step *step)
{
    const int32_t *from = step->arguments;
    levin_step added = {step->function, step->type, {from[0], from[1], from[2]}};
    switch (step->function) {
    case LEVIN_FN_CONSTANT:
        if (step->type == LEVIN_F32 || step->type == LEVIN_F64)
            added.reserved = add_real(call, step);
        else
            added.integer = step->integer;
        break;
    case LEVIN_FN_UNIFORM:
        added.reserved = add_key(call, levin_random(map->random_key, (uint64_t)step->integer));
        break;
    case FN_UNIFORM_OF_KEY:
        added.function = LEVIN_FN_UNIFORM;
        added.reserved = add_key(call, map->random_key);
        break;
    case LEVIN_FN_POSITION:
        added.integer = map->output_count + step->integer;
        added.reserved =
            add_scalar(call, (kernel_scalar){(int64_t)map->inputs[step->integer].start});
        call->data[added.integer] = NULL;
        break;
    case LEVIN_FN_LOAD:
        added.integer = map->output_count + step->integer;
        break;
    case LEVIN_FN_STORE:
        added.integer = step->integer;
        break;
    case LEVIN_FN_POWER:
        added.integer = special_power(&map->steps[from[1]]);
        break;
    default:
        break;
    }
    return added;
}

void program_add(kernel_call *call, const levin_instruction *map)
{
    for (uint32_t i = 0; i < map->step_count; i++)
        call->variant.steps[call->variant.step_count++] = add_step(call, map, &map->steps[i]);
}

int program_uses(const kernel_variant *variant, int32_t function, int view)
{
    for (int i = 0; i < variant->step_count; i++)
        if (variant->steps[i].function == function && variant->steps[i].integer == view)
            return 1;
    return 0;
}

static const char *access_name(const kernel_variant *variant, int view)
{
    static const char *const names[] = {"DENSE", "BROADCAST", "STRIDED", "STRIDED"};
    return names[variant->accesses[view]];
}

static void define_views(FILE *source, const kernel_variant *variant, const char *name,
                         int32_t function, int staged)
{
    (void)fprintf(source, "#define %s(X)", name);
    for (int view = 0; view < variant->views; view++)
        if (program_uses(variant, function, view) &&
            staged == (variant->accesses[view] == ACCESS_STAGED))
            (void)fprintf(source, " X(%d, %s, %s)", view, type_name(variant->types[view]),
                          access_name(variant, view));
    (void)fputc('\n', source);
}

/* The result of step n is rn. */
static void write_step(FILE *source, const kernel_variant *variant, int n)
{
    const levin_step *step = &variant->steps[n];
    const int view = (int)step->integer;
    if (step->function == LEVIN_FN_STORE) {
        (void)fprintf(source, "v%d.at[i] = NARROW(TYPE_%d, r%d);", view, view, step->arguments[0]);
        return;
    }
    (void)fprintf(source, "%s r%d; { ", type_name(step->type), n);
    for (int i = 0; i < 3 && step->arguments[i] >= 0; i++)
        (void)fprintf(source, "const %s %c = r%d; ",
                      type_name(variant->steps[step->arguments[i]].type), "xyz"[i],
                      step -> arguments[i]);
    (void)fprintf(source, "r%d = ", n);
    if (step->function == LEVIN_FN_LOAD)
        (void)fprintf(source, "WIDEN(TYPE_%d, v%d.at[i])", view, view);
    else if (step->function == LEVIN_FN_POSITION)
        (void)fprintf(source, "(i64)((u64)a.scalars[%d].as_i64 + offsets[%d] + i * STEP(%d, %s))",
                      step->reserved, view, view, access_name(variant, view));
    else if (step->function == LEVIN_FN_UNIFORM)
        (void)fprintf(source, "uniform((u64)a.scalars[%d].as_i64, (u64)x)", step->reserved);
    else if (step->function == LEVIN_FN_CONSTANT && step->reserved)
        (void)fprintf(source, "a.scalars[%d].as_%s", step->reserved, type_name(step->type));
    else if (step->function == LEVIN_FN_CONSTANT)
        (void)fprintf(source, "(%s)%" PRIu64 "ULL", type_name(step->type), (uint64_t)step->integer);
    else if (step->function == LEVIN_FN_POWER && step->integer)
        (void)fputs(powers[step->integer - 1].expression, source);
    else
        (void)fputs(expression_of(variant->steps, step), source);
    (void)fputs("; }", source);
}

void program_define(FILE *source, const kernel_variant *variant)
{
    define_views(source, variant, "INPUTS", LEVIN_FN_LOAD, 0);
    define_views(source, variant, "STAGED", LEVIN_FN_LOAD, 1);
    define_views(source, variant, "OUTPUTS", LEVIN_FN_STORE, 0);
    (void)fputs("#define PROGRAM", source);
    for (int n = 0; n < variant->step_count; n++) {
        (void)fputs(" \\\n    ", source);
        write_step(source, variant, n);
    }
    (void)fputc('\n', source);
}
