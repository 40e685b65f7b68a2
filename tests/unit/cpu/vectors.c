/* The operations that strategies and optimizers use, against their formulas in double precision. */
#include "tests/unit/cpu/trial.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

enum { COUNT = 150001 };

typedef struct state {
    float weights[COUNT], gradients[COUNT], first[COUNT], second[COUNT];
} state;

static state whole, cut;

static void state_draw(state *self)
{
    for (int i = 0; i < COUNT; i++) {
        self->weights[i] = noise(1, i);
        self->gradients[i] = noise(2, i);
        self->first[i] = noise(3, i);
        self->second[i] = noise(4, i) + 1.5F;
    }
}

static levin_tensor vector_of(void *data, int32_t type, int64_t count)
{
    return levin_tensor_of(data, type, 1, &count);
}

static void run(harness *cpu, levin_op op)
{
    EXPECT_OK(cpu, cpu->table->forward(cpu->self, NULL, &op, &cpu->error));
}

static void check_close(double actual, double expected, int i)
{
    if (!(fabs(actual - expected) <= 5e-7))
        cr_assert_fail("element %d is %.9g, not %.9g", i, actual, expected);
}

static void update(harness *cpu, levin_op rule, state *self, int begin, int end)
{
    float factor = 0.25F;
    rule.inputs[0] = vector_of(self->gradients + begin, LEVIN_F32, end - begin);
    rule.inputs[1] = vector_of(&factor, LEVIN_F32, 1);
    if (rule.reals[2] != 0)
        rule.inputs[2] = vector_of(self->first + begin, LEVIN_F32, end - begin);
    if (rule.code == LEVIN_OP_ADAM)
        rule.inputs[3] = vector_of(self->second + begin, LEVIN_F32, end - begin);
    rule.output = vector_of(self->weights + begin, LEVIN_F32, end - begin);
    run(cpu, rule);
}

static void check_element(const levin_op *rule, int i)
{
    const double rate = rule->reals[0], decay = rule->reals[1], beta1 = rule->reals[2];
    const double beta2 = rule->reals[3], step = (double)rule->ints[0];
    double weight = noise(1, i), gradient = 0.25 * noise(2, i), first = noise(3, i);
    if (rule->ints[1])
        weight *= 1 - rate * decay;
    else
        gradient += decay * weight;
    if (rule->code == LEVIN_OP_ADAM) {
        const double second = beta2 * (noise(4, i) + 1.5F) + (1 - beta2) * gradient * gradient;
        first = beta1 * first + (1 - beta1) * gradient;
        gradient = first / (1 - pow(beta1, step)) /
                   (sqrt(second / (1 - pow(beta2, step))) + rule->reals[4]);
        check_close(whole.second[i], second, i);
    } else if (beta1 != 0) {
        first = beta1 * first + gradient;
        gradient = rule->ints[0] ? gradient + beta1 * first : first;
    }
    check_close(whole.first[i], first, i);
    check_close(whole.weights[i], weight - rate * gradient, i);
}

static void check_update(harness *cpu, void *context)
{
    const levin_op *rule = context;
    state_draw(&whole);
    cut = whole;
    update(cpu, *rule, &whole, 0, COUNT);
    for (int i = 0; i < COUNT; i += i < 100 || i > COUNT - 100 ? 1 : 7)
        check_element(rule, i);
    static const int cuts[] = {0, 0, 3, 40, 1001, COUNT};
    for (size_t i = 1; i < LEVIN_COUNT(cuts); i++)
        update(cpu, *rule, &cut, cuts[i - 1], cuts[i]);
    cr_assert(memcmp((const char *)&whole, (const char *)&cut, sizeof whole) == 0,
              "cutting the vector changed the result");
}

Test(cpu_vectors, updates_follow_their_formulas_wherever_the_vector_is_cut)
{
    levin_op rules[] = {
        {.code = LEVIN_OP_ADAM, .ints = {1, 1}, .reals = {0.1, 0.2, 0.9, 0.999, 1e-8}},
        {.code = LEVIN_OP_ADAM, .ints = {7, 0}, .reals = {0.1, 0.2, 0.8, 0.9, 0.1}},
        {.code = LEVIN_OP_SGD, .reals = {0.1, 0.2}},
        {.code = LEVIN_OP_SGD, .reals = {0.1, 0, 0.9}},
        {.code = LEVIN_OP_SGD, .ints = {1}, .reals = {0.1, 0.2, 0.9}},
    };
    for (size_t i = 0; i < LEVIN_COUNT(rules); i++)
        on_each_path(check_update, &rules[i]);
}

static void check_scale_add(harness *cpu, void *context)
{
    (void)context;
    const levin_device device = {sizeof device, cpu->table, cpu->self};
    state_draw(&whole);
    float *x = whole.gradients, *y = whole.weights;
    EXPECT_OK(cpu, levin_device_scale_add(&device, 0.5, x, -2, y, COUNT, &cpu->error));
    for (int i = 0; i < COUNT; i++)
        check_close(y[i], 0.5 * noise(2, i) - 2.0 * noise(1, i), i);
    y[0] = y[COUNT - 1] = NAN;
    EXPECT_OK(cpu, levin_device_scale_add(&device, 1, x, 0, y, COUNT, &cpu->error));
    cr_assert_arr_eq(y, x, sizeof whole.weights);
    y[4] = NAN;
    EXPECT_OK(cpu, levin_device_scale_add(&device, 0, NULL, 0, y, 5, &cpu->error));
    cr_assert(y[0] == 0 && y[4] == 0 && y[5] == x[5]);
}

Test(cpu_vectors, scale_add_ignores_a_term_whose_factor_is_zero)
{
    on_each_path(check_scale_add, NULL);
}

static void check_sum_squares(harness *cpu, void *context)
{
    (void)context;
    double sum = 1e64, expected = sum;
    for (int i = 0; i < COUNT; i++) {
        whole.gradients[i] = 1e30F * noise(2, i);
        expected += (double)whole.gradients[i] * whole.gradients[i];
    }
    run(cpu, (levin_op){.code = LEVIN_OP_SUM_SQUARES,
                        .inputs = {vector_of(whole.gradients, LEVIN_F32, COUNT)},
                        .output = vector_of(&sum, LEVIN_F64, 1)});
    cr_assert_lt(fabs(sum / expected - 1), 1e-12);
}

Test(cpu_vectors, sum_of_squares_adds_to_its_output_and_does_not_overflow)
{
    on_each_path(check_sum_squares, NULL);
}

static float scale_for(harness *cpu, double weight, double squares, double limit)
{
    float scale = -1;
    run(cpu,
        (levin_op){.code = LEVIN_OP_GRADIENT_SCALE,
                   .reals = {limit},
                   .inputs = {vector_of(&weight, LEVIN_F64, 1), vector_of(&squares, LEVIN_F64, 1)},
                   .output = vector_of(&scale, LEVIN_F32, 1)});
    return scale;
}

Test(cpu_vectors, gradient_scale_averages_and_clips)
{
    harness cpu;
    EXPECT_OK(&cpu, harness_open(&cpu, "auto", 1));
    /* A sum of norm 20 over 4 samples is a mean of norm 5. */
    cr_assert_eq(scale_for(&cpu, 4, 400, 0), 0.25F);
    cr_assert_eq(scale_for(&cpu, 4, 400, 6), 0.25F);
    cr_assert_float_eq(scale_for(&cpu, 4, 400, 1), 0.05F, 1e-7);
    cr_assert_eq(scale_for(&cpu, 0, 0, 1), 0);
    cr_assert(isnan(scale_for(&cpu, 4, NAN, 1)));
    harness_close(&cpu);
}
