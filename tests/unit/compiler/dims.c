/* Symbolic sizes, against plain arithmetic. */
#include "core/compiler/ir/dim.h"

#include <criterion/criterion.h>
#include <levin/random.h>

/* a B + b T + c, and its value at `at`. */
static levin_dim random_size(ir_context *context, uint64_t key, dim_values at, int64_t *value)
{
    const int64_t a = (int64_t)(levin_random(key, 0) % 4), b = (int64_t)(levin_random(key, 1) % 4);
    const int64_t c = (int64_t)(levin_random(key, 2) % 9) - 4;
    *value = a * at.batch + b * at.length + c;
    return dim_add(context,
                   dim_add(context, dim_multiply(context, a, LEVIN_DIM_BATCH),
                           dim_multiply(context, LEVIN_DIM_LENGTH, b)),
                   c);
}

static void check_arithmetic(void *argument)
{
    ir_context *context = argument;
    const dim_values at = {7, 31};
    dim_table_create(context);
    for (uint64_t seed = 0; seed < 2000; seed++) {
        int64_t x, y;
        const levin_dim a = random_size(context, levin_random(seed, 0), at, &x);
        const levin_dim b = random_size(context, levin_random(seed, 1), at, &y);
        const levin_dim product = dim_multiply(context, a, b);
        levin_dim quotient;
        cr_assert_eq(dim_evaluate(context, product, at), x * y);
        cr_assert_eq(product, dim_multiply(context, b, a));
        cr_assert_eq(dim_subtract(context, dim_add(context, a, b), b), a);
        cr_assert_eq(dim_divide(context, product, b, &quotient), b != 0);
        cr_assert(b == 0 || quotient == a);
        if (dim_divide(context, a, b, &quotient))
            cr_assert_eq(dim_evaluate(context, quotient, at) * y, x);
    }
    const levin_dim area = dim_multiply(context, LEVIN_DIM_BATCH, LEVIN_DIM_LENGTH);
    const dim_text text =
        dim_format(context, dim_add(context, dim_multiply(context, 12, area), -1));
    cr_assert_str_eq(text.text, "12*B*T-1");
}

Test(dims, symbols_obey_the_arithmetic_of_their_values)
{
    ir_context context = {0};
    levin_error error;
    cr_assert_eq(ir_try(&context, check_arithmetic, &context, &error), LEVIN_OK);
    ir_pool_free(&context.pool);
}

static void overflow(void *argument)
{
    dim_table_create(argument);
    dim_multiply(argument, dim_multiply(argument, LEVIN_DIM_BATCH, INT64_MAX), 2);
}

Test(dims, an_overflow_is_an_error)
{
    ir_context context = {0};
    levin_error error;
    cr_assert_eq(ir_try(&context, overflow, &context, &error), LEVIN_INVALID);
    ir_pool_free(&context.pool);
}
