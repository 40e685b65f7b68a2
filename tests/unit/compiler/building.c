/* What a model may declare, what it is told when it errs, and its initial weights. */
#include "tests/unit/compiler/rig.h"

#include <math.h>
#include <stdlib.h>

static levin_node zeros(levin_graph *graph, const char *name, int64_t rows, int64_t columns)
{
    return levin_matrix(graph, name, rows, columns, LEVIN_INIT_CONSTANT, 0);
}

static void wrong_width_and_then_more(levin_graph *graph)
{
    levin_graph_unit(graph, "h.%d", 3);
    const levin_node x = levin_linear(graph, graph->input, zeros(graph, "w", 5, 9), 0);
    levin_loss(graph, levin_convolution_layer(graph, "next", levin_relu(graph, x), 2, 3, 1, 1));
}

static void uneven_reshape(levin_graph *graph)
{
    levin_reshape(graph, graph->input, 2, (int64_t[]){3, -1});
}

static void window_past_the_image(levin_graph *graph)
{
    levin_max_pool(graph, levin_reshape(graph, graph->input, 3, (int64_t[]){2, 2, 2}), 3, 1, 0);
}

static void uneven_heads(levin_graph *graph)
{
    const levin_node x = levin_reshape(graph, graph->input, 2, (int64_t[]){2, 4});
    levin_causal_attention(graph, levin_linear_layer(graph, "qkv", x, 15), 2);
}

static void too_few_classes(levin_graph *graph)
{
    levin_cross_entropy(graph, levin_linear_layer(graph, "head", graph->input, 3), graph->target);
}

static void two_losses(levin_graph *graph)
{
    levin_cross_entropy(graph, graph->input, graph->target);
    levin_cross_entropy(graph, graph->input, graph->target);
}

static void no_loss(levin_graph *graph)
{
    levin_relu(graph, graph->input);
}

static void one_name_twice(levin_graph *graph)
{
    zeros(graph, "w", 1, 1);
    zeros(graph, "w", 1, 1);
    levin_cross_entropy(graph, graph->input, graph->target);
}

static void overflowing_parameter(levin_graph *graph)
{
    zeros(graph, "w", INT64_MAX / 2, 4);
}

static void stray_node(levin_graph *graph)
{
    levin_relu(graph, 99);
}

static void future_operation(levin_graph *graph)
{
    levin_apply(graph, 77, graph->input, 0, 0, 0, 0, 0, 0);
}

static void endless(levin_graph *graph)
{
    for (levin_node x = graph->input; x;)
        x = levin_relu(graph, x);
}

Test(building, the_first_mistake_is_reported_with_its_place_and_values)
{
    static const struct {
        void (*model)(levin_graph *graph);
        const char *message;
    } cases[] = {
        {wrong_width_and_then_more, "model rig, unit h.3: linear needs"},
        {wrong_width_and_then_more, "but was given [8], [5,9]."},
        {uneven_reshape, "given [8], the shape [3,-1]."},
        {window_past_the_image, "given [2,2,2], 3, 1, 0."},
        {uneven_heads, "heads that divides C, but was given [2,15], 2."},
        {too_few_classes, "room for 3 classes, but the data has 4"},
        {two_losses, "one loss"},
        {no_loss, "has no loss"},
        {one_name_twice, "declares w twice"},
        {overflowing_parameter, "too large"},
        {stray_node, "99 is not a node"},
        {future_operation, "operation 77 is unknown"},
        {endless, "at most 65536"},
    };
    for (size_t i = 0; i < LEVIN_COUNT(cases); i++) {
        rig test = {.describe_model = cases[i].model};
        cr_expect_eq(rig_build(&test), LEVIN_INVALID, "%s", cases[i].message);
        cr_expect(strstr(test.error.message, cases[i].message), "%s", test.error.message);
        rig_free(&test);
    }
}

static void huge(levin_graph *graph)
{
    const levin_node x = levin_linear_layer(graph, "a", graph->input, 1 << 20);
    levin_cross_entropy(graph, levin_linear_layer(graph, "b", x, 1 << 20), graph->target);
}

Test(building, a_model_beyond_memory_is_only_measured)
{
    rig test = {.describe_model = huge};
    cr_assert_eq(rig_build(&test), LEVIN_OK, "%s", test.error.message);
    cr_assert_gt(network_spec(test.network)->groups->count, INT64_C(1) << 40);
    cr_assert_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 1 << 20, false), LEVIN_OK);
    cr_assert_gt(test.activation_bytes, UINT64_C(1) << 42);
    cr_assert_eq(rig_plan(&test, LEVIN_PASS_TRAIN, INT64_MAX, false), LEVIN_INVALID);
    rig_free(&test);
}

static void roomy_table(levin_graph *graph)
{
    const levin_node table = zeros(graph, "table", 50, 4);
    const levin_node x = levin_embedding(graph, graph->input, table);
    levin_cross_entropy(graph, levin_linear(graph, x, table, 0), graph->target);
}

Test(building, the_schema_widens_to_the_table_and_never_passes_it)
{
    const levin_tensor tokens = levin_tensor_of(NULL, LEVIN_I32, 1, (int64_t[]){6});
    rig test = {.describe_model = roomy_table, .schema = {tokens, tokens, 20, 20}};
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    cr_assert_eq(network_spec(test.network)->data.schema.vocabulary, 50);
    cr_assert_eq(network_spec(test.network)->data.schema.classes, 50);
    rig_free(&test);

    test = (rig){.describe_model = roomy_table, .schema = {tokens, tokens, 51, 20}};
    cr_assert_eq(rig_build(&test), LEVIN_INVALID);
    cr_assert(strstr(test.error.message, "room for 50 tokens, but the data has 51"));
    rig_free(&test);
}

enum { DRAWS = 200001, STRIDE = DRAWS + 15 };

static void distributions(levin_graph *graph)
{
    levin_vector(graph, "normal", DRAWS, LEVIN_INIT_NORMAL, 2);
    levin_vector(graph, "uniform", DRAWS, LEVIN_INIT_UNIFORM, 3);
    levin_vector(graph, "second", DRAWS, LEVIN_INIT_UNIFORM, 3);
    levin_cross_entropy(graph, graph->input, graph->target);
}

static double share_below(const float *values, double bound)
{
    int below = 0;
    for (int i = 0; i < DRAWS; i++)
        below += values[i] < bound;
    return (double)below / DRAWS;
}

static double mean_product(const float *a, const float *b)
{
    double sum = 0;
    for (int i = 0; i < DRAWS; i++)
        sum += (double)a[i] * b[i];
    return sum / DRAWS;
}

Test(building, initial_weights_follow_their_distributions_independently)
{
    rig test = {.describe_model = distributions};
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    float *normal = calloc(6 * (size_t)STRIDE, sizeof *normal);
    cr_assert(normal);
    float *uniform = normal + STRIDE, *other_seed = normal + 3 * STRIDE;
    normal[STRIDE - 1] = RIG_JUNK;
    cr_assert_eq(network_initialise(test.network, 0, 1, normal, &test.error), LEVIN_OK);
    cr_assert_eq(network_initialise(test.network, 0, 2, other_seed, &test.error), LEVIN_OK);

    /* Kolmogorov and Smirnov's bound at a level of one in a thousand. */
    const double bound = 1.95 / sqrt(DRAWS);
    for (int step = -12; step <= 12; step++) {
        const double x = step / 4.0;
        cr_expect_float_eq(share_below(normal, 2 * x), erfc(-x / M_SQRT2) / 2, bound);
        cr_expect_float_eq(share_below(uniform, x), (x + 3) / 6, bound);
    }
    cr_expect_float_eq(mean_product(normal, normal), 4, 0.05);
    cr_expect_float_eq(mean_product(normal, normal + 1), 0, 0.04);
    cr_expect_float_eq(mean_product(normal, other_seed), 0, 0.04);
    cr_expect_float_eq(mean_product(uniform, uniform + STRIDE), 0, 0.03);
    for (int i = DRAWS; i < STRIDE; i++)
        cr_expect_eq(normal[i], 0);
    free(normal);
    rig_free(&test);
}

static levin_status add_nothing(void *context, const levin_op *op, const levin_device *device,
                                levin_error *error)
{
    (void)context, (void)op, (void)device, (void)error;
    return LEVIN_OK;
}

static void custom_loss(levin_graph *g)
{
    const levin_custom_op loss = {sizeof loss, LEVIN_CUSTOM_LOSS, "hinge", NULL, add_nothing};
    levin_custom(g, &loss, levin_linear_layer(g, "head", g->input, 4), g->target);
}

Test(building, a_custom_operation_is_never_given_an_ignored_label)
{
    rig plain = {.describe_model = custom_loss};
    rig ignoring = {.describe_model = custom_loss, .ignores_labels = true};
    cr_expect_eq(rig_build(&plain), LEVIN_OK, "%s", plain.error.message);
    cr_expect_eq(rig_build(&ignoring), LEVIN_INVALID);
    cr_expect(strstr(ignoring.error.message, "hinge cannot skip the data's labels of -100"), "%s",
              ignoring.error.message);
    rig_free(&plain);
    rig_free(&ignoring);
}
