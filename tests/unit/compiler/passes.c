/* What the strategy and the accelerator see of a pass, and what it costs. */
#include "tests/unit/compiler/rig.h"

/* Unit 0 holds an unused parameter, and a matrix that unit 2 uses again. */
static void tied(levin_graph *graph)
{
    levin_graph_unit(graph, "a");
    levin_vector(graph, "unused", 3, LEVIN_INIT_CONSTANT, 0);
    const levin_node shared = levin_matrix(graph, "w", 8, 8, LEVIN_INIT_CONSTANT, 0);
    levin_node x = levin_relu(graph, levin_linear(graph, graph->input, shared, 0));
    levin_graph_unit(graph, "b");
    x = levin_add(graph, x, levin_dropout(graph, levin_linear_layer(graph, "", x, 8), 0.5));
    levin_graph_unit(graph, "c");
    levin_cross_entropy(graph, levin_linear(graph, x, shared, 0), graph->target);
}

static const char tied_visits[] = "F0 F1 -1 F2 -0 -2 B2 B0 -2 B1 -1 -0 ";

static void expect_run(const float *values, int begin, int end, float expected)
{
    for (int at = begin; at < end; at++)
        cr_expect_eq(values[at], expected, "[%d] is %g, not %g", at, values[at], expected);
}

Test(passes, a_tied_unit_stays_entered_and_an_empty_batch_makes_the_same_visits)
{
    rig test = {.describe_model = tied};
    rig_start(&test);
    for (int64_t samples = 4; samples >= 0; samples -= 4) {
        rig_pass(&test, LEVIN_PASS_EVALUATE, samples, 0);
        cr_expect_str_eq(test.visits.data, "E0 E1 -1 E2 -0 -2 ");
        rig_pass(&test, LEVIN_PASS_TRAIN, samples, 0);
        cr_expect_str_eq(test.visits.data, tied_visits);
    }
    expect_run(test.gradients[0], 0, 80, 0);
    expect_run(test.gradients[1], 0, 80, 0);
    rig_free(&test);
}

Test(passes, the_first_pass_replaces_all_of_a_gradient_and_later_ones_add)
{
    rig test = {.describe_model = tied};
    rig_start(&test);
    for (uint32_t pass = 0; pass < 2; pass++) {
        rig_pass(&test, LEVIN_PASS_TRAIN, 4, pass);
        expect_run(test.gradients[0], 0, 16, 0);
        expect_run(test.gradients[0], 16, 80, 2 * (float)(pass + 1));
        expect_run(test.gradients[1], 0, 72, (float)(pass + 1));
        expect_run(test.gradients[1], 72, 80, 0);
        expect_run(test.gradients[1], 80, 81, RIG_JUNK);
    }
    rig_free(&test);
}

Test(passes, fusions_are_taken_where_offered_and_a_residual_costs_no_copy)
{
    rig test = {.describe_model = tied, .fuses = true};
    rig_start(&test);
    rig_pass(&test, LEVIN_PASS_TRAIN, 4, 0);
    cr_expect_str_eq(test.spans.data,
                     "linear + relu, linear, dropout, add, linear, cross-entropy, "
                     "cross-entropy backward, linear backward, dropout backward, linear backward, "
                     "linear + relu backward, ");
    rig_pass(&test, LEVIN_PASS_EVALUATE, 4, 0);
    cr_expect_str_eq(test.spans.data, "linear + relu, linear + add, linear, cross-entropy, ");
    rig_free(&test);

    test = (rig){.describe_model = tied};
    rig_start(&test);
    rig_pass(&test, LEVIN_PASS_EVALUATE, 4, 0);
    cr_expect_str_eq(test.spans.data, "linear, relu, linear, add, linear, cross-entropy, ");
    rig_free(&test);
}

Test(passes, kernels_are_prepared_once_for_a_batch_size_and_memory_once_in_all)
{
    rig test = {.describe_model = tied};
    rig_start(&test);
    for (int pass = 0; pass < 6; pass++)
        rig_pass(&test, LEVIN_PASS_TRAIN, 3 + pass % 2, 0);
    cr_expect_eq(test.prepared, 2 * 7);
    cr_expect_eq(test.allocated, 1);
    cr_expect_eq(network_prepare(test.network, LEVIN_PASS_TRAIN, 5, 0, &test.error), LEVIN_FAILED);
    rig_free(&test);
}

Test(passes, nothing_is_computed_for_or_before_frozen_parameters)
{
    rig test = {.describe_model = tied};
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    for (uint32_t parameter = 0; parameter < 3; parameter++)
        network_mark(test.network, parameter, LEVIN_PARAMETER_FROZEN);
    cr_assert_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 4, false), LEVIN_OK);
    cr_assert_eq(network_open(test.network, &test.device, &test.error), LEVIN_OK);
    rig_pass(&test, LEVIN_PASS_TRAIN, 4, 0);
    /* Those of the logits, the sum, the dropout's input, and b.bias. */
    cr_expect_eq(test.gradients_asked, 4);
    cr_expect_str_eq(test.visits.data, tied_visits);
    expect_run(test.gradients[0], 0, 80, RIG_JUNK);
    expect_run(test.gradients[1], 0, 64, 0);
    expect_run(test.gradients[1], 64, 72, 1);
    rig_free(&test);
}

enum { DEPTH = 16, LAYERS = 8, WIDTH = 64 };

static void deep(levin_graph *graph)
{
    levin_node x = graph->input;
    for (int unit = 0; unit < DEPTH; unit++) {
        levin_graph_unit(graph, "%d", unit);
        for (int layer = 0; layer < LAYERS; layer++)
            x = levin_linear_layer(graph, (char[]){(char)('a' + layer), 0}, x, WIDTH);
    }
    levin_cross_entropy(graph, x, graph->target);
}

Test(passes, memory_holds_only_what_is_still_needed)
{
    rig test = {.describe_model = deep};
    const uint64_t layer = 32 * sizeof(float) * WIDTH;
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    cr_assert_eq(rig_plan(&test, LEVIN_PASS_EVALUATE, 32, false), LEVIN_OK);
    cr_expect_eq(test.activation_bytes, 2 * layer);
    cr_assert_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 32, false), LEVIN_OK);
    cr_expect_eq(test.activation_bytes, (DEPTH * LAYERS + 1) * layer);
    cr_assert_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 32, true), LEVIN_OK);
    cr_expect_leq(test.activation_bytes, (DEPTH + LAYERS + 1) * layer);
    rig_free(&test);
}

static void own_units(levin_graph *graph)
{
    levin_graph_unit(graph, "a");
    const levin_node shared = levin_vector(graph, "w", 5, LEVIN_INIT_CONSTANT, 0);
    levin_graph_unit(graph, "b");
    levin_vector(graph, "w", 5, LEVIN_INIT_CONSTANT, 0);
    levin_graph_unit(graph, "c");
    graph->tie(graph, shared);
}

static levin_status own_forward(void *context, const levin_pass *pass, uint32_t unit,
                                levin_error *error)
{
    (void)error;
    const rig *self = context;
    cr_expect_gt(pass->count, 0);
    cr_expect_eq(pass->weights[0], self->weights[0]);
    cr_expect_eq(pass->weights[1], unit == 1 ? self->weights[1] : NULL);
    return LEVIN_OK;
}

static levin_status own_backward(void *context, const levin_pass *pass, uint32_t unit,
                                 levin_error *error)
{
    pass->gradients[unit % 2][0] += 1;
    return own_forward(context, pass, unit, error);
}

static const levin_model own_code = {.forward = own_forward, .backward = own_backward};

Test(passes, own_code_adds_to_zeroed_gradients_and_never_sees_an_empty_batch)
{
    rig test = {.describe_model = own_units, .model_table = own_code};
    rig_start(&test);
    rig_pass(&test, LEVIN_PASS_TRAIN, 4, 0);
    cr_expect_str_eq(test.visits.data, tied_visits);
    rig_pass(&test, LEVIN_PASS_TRAIN, 0, 1);
    expect_run(test.gradients[0], 0, 1, 2);
    expect_run(test.gradients[0], 1, 16, 0);
    expect_run(test.gradients[1], 0, 1, 1);
    rig_free(&test);
}

static levin_status never_runs(void *context, const levin_op *op, const levin_device *device,
                               levin_error *error)
{
    (void)context, (void)op, (void)device;
    return levin_fail(error, LEVIN_FAILED, "it ran.");
}

static void with_custom_operation(levin_graph *graph)
{
    const levin_custom_op custom = {sizeof custom, 0, "mine", NULL, never_runs, NULL};
    levin_cross_entropy(graph, levin_custom(graph, &custom, graph->input, 0), graph->target);
}

Test(passes, code_for_the_host_is_refused_on_a_device)
{
    rig test = {.describe_model = own_units, .model_table = own_code, .is_device = true};
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    cr_expect_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 4, false), LEVIN_INVALID);
    test.model_table.flags = LEVIN_MODEL_ON_DEVICE;
    cr_expect_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 4, false), LEVIN_OK);
    rig_free(&test);

    test = (rig){.describe_model = with_custom_operation, .is_device = true};
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    cr_expect_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 4, false), LEVIN_INVALID);
    cr_expect(strstr(test.error.message, "cannot run mine"), "%s", test.error.message);
    rig_free(&test);
}
