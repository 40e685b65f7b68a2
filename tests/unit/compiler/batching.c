/* Which losses the batch analysis shows to be independent of the micro-batches, and why others are
 * not. Calling a coupled loss independent would change results silently. */
#include "tests/unit/compiler/shorthand.h"

static levin_node classify(levin_graph *g, levin_node logits, levin_node labels)
{
    return OP(cross_entropy, &(levin_classification){sizeof(levin_classification), logits, labels});
}

static void flattened_tokens(levin_graph *g)
{
    LOSS(classify(g, RESHAPE(hidden(g), -1, 8), RESHAPE(OP(field, RIG_LABELS), -1)));
}

static void time_first_with_merged_heads(levin_graph *g)
{
    levin_node x = RESHAPE(PERMUTE(hidden(g), 1, 0, 2), T, -1, 4);
    x = PERMUTE(x, 1, 0, 2);
    x = OP(matmul, OP(softmax, OP(matmul, x, PERMUTE(x, 0, 2, 1)), -1), x);
    LOSS(MEAN(RESHAPE(PERMUTE(x, 1, 0, 2), -1, 8)));
}

static void plain_sum(levin_graph *g)
{
    LOSS(SUM(hidden(g), LEVIN_ALL_AXES));
}

static void means_and_a_penalty(levin_graph *g)
{
    const levin_node x = hidden(g), w = levin_vector(g, "w", 3, LEVIN_INIT_CONSTANT, 1);
    const levin_node by_sample = BINARY(DIVIDE, SUM(x, LEVIN_ALL_AXES), OP(integer, B));
    LOSS(BINARY(ADD, BINARY(SUBTRACT, MEAN(x), by_sample), SUM(w, 1)));
}

static void two_heads_with_the_same_labels(levin_graph *g)
{
    const levin_node x = hidden(g), labels = OP(field, RIG_LABELS);
    const levin_node second = classify(g, UNARY(TANH, x), labels);
    LOSS(BINARY(ADD, classify(g, x, labels), BINARY(MULTIPLY, OP(real, 0.3), second)));
}

static void coupled_metric(levin_graph *g)
{
    const levin_node loss = MEAN(hidden(g));
    OP(output, LEVIN_OUTPUT_METRIC, "root", UNARY(SQRT, loss));
    LOSS(loss);
}

static void running_mean(levin_graph *g)
{
    const levin_node x = hidden(g), mean = OP(buffer, "mean", &(levin_shape){LEVIN_F32}, 0, 0);
    OP(update, mean, BINARY(ADD, BINARY(MULTIPLY, mean, OP(real, 0.9)), MEAN(x)));
    LOSS(MEAN(BINARY(SUBTRACT, x, mean)));
}

static void running_sum(levin_graph *g)
{
    const levin_node x = hidden(g), seen = OP(buffer, "seen", &(levin_shape){LEVIN_F32}, 0, 0);
    OP(update, seen, SUM(x, LEVIN_ALL_AXES));
    LOSS(MEAN(x));
}

static void batch_norm(levin_graph *g)
{
    const levin_shape channels = {LEVIN_F32, 1, {8}};
    OP(locate, "model.py:12");
    LOSS(MEAN(
        OP(batch_norm, &(levin_batch_norm){sizeof(levin_batch_norm), PERMUTE(hidden(g), 0, 2, 1),
                                           .running_mean = OP(buffer, "m", &channels, 0, 0),
                                           .running_variance = OP(buffer, "v", &channels, 1, 0),
                                           .epsilon = 1e-5})));
}

static void similarities(levin_graph *g)
{
    const levin_node pooled = SUM(hidden(g), 2);
    LOSS(MEAN(OP(matmul, pooled, PERMUTE(pooled, 1, 0))));
}

static void accidental_broadcast(levin_graph *g)
{
    LOSS(MEAN(BINARY(SUBTRACT, SUM(hidden(g), 6), OP(field, RIG_Y))));
}

static void root_of_a_mean(levin_graph *g)
{
    LOSS(UNARY(SQRT, MEAN(hidden(g))));
}

static void centred(levin_graph *g)
{
    const levin_node x = hidden(g);
    LOSS(MEAN(UNARY(ABS, BINARY(SUBTRACT, x, MEAN(x)))));
}

static void different_counts(levin_graph *g)
{
    const levin_node x = hidden(g);
    LOSS(BINARY(ADD, classify(g, x, OP(field, RIG_LABELS)), MEAN(x)));
}

static void sum_and_a_penalty(levin_graph *g)
{
    const levin_node w = levin_vector(g, "w", 3, LEVIN_INIT_CONSTANT, 1);
    LOSS(BINARY(ADD, SUM(hidden(g), LEVIN_ALL_AXES), SUM(w, 1)));
}

static void learned_count(levin_graph *g)
{
    const levin_node x = hidden(g);
    LOSS(BINARY(DIVIDE, SUM(x, LEVIN_ALL_AXES), SUM(UNARY(EXP, x), LEVIN_ALL_AXES)));
}

static void softmax_over_samples(levin_graph *g)
{
    LOSS(MEAN(OP(softmax, hidden(g), 0)));
}

static void first_sample_only(levin_graph *g)
{
    LOSS(MEAN(OP(slice, hidden(g), 0, 0, 1, 1)));
}

static void weighted_by_place(levin_graph *g)
{
    LOSS(MEAN(BINARY(MULTIPLY, SUM(hidden(g), 6), OP(arange, B))));
}

/* [B,8] as [8,B] in the same memory order, which a transpose would not be. */
static void scrambled(levin_graph *g)
{
    LOSS(MEAN(OP(softmax, RESHAPE(SUM(hidden(g), 2), 8, B), 0)));
}

Test(batching, a_loss_is_independent_only_if_micro_batches_add_up_to_it)
{
    static const struct {
        void (*model)(levin_graph *g);
        const char *reason;
    } cases[] = {
        {flattened_tokens},
        {time_first_with_merged_heads},
        {plain_sum},
        {means_and_a_penalty},
        {two_heads_with_the_same_labels},
        {coupled_metric},
        {running_mean},
        {running_sum, "the buffer seen"},
        {batch_norm, "batch norm at model.py:12"},
        {similarities, "pairs of samples"},
        {accidental_broadcast, "two batch axes"},
        {root_of_a_mean, "not linear"},
        {centred, "flows back to the samples"},
        {different_counts, "different counts"},
        {sum_and_a_penalty, "different counts"},
        {learned_count, "not linear"},
        {softmax_over_samples, "along the batch axis"},
        {first_sample_only, "slice along the batch axis"},
        {weighted_by_place, "place in the batch"},
        {scrambled, "splits the batch axis"},
    };
    for (size_t i = 0; i < LEVIN_COUNT(cases); i++) {
        rig test = {.describe_model = cases[i].model, .has_sequences = true};
        cr_assert_eq(rig_build(&test), LEVIN_OK, "case %zu: %s", i, test.error.message);
        const char *reason = network_coupling(test.network, LEVIN_PASS_TRAIN);
        cr_expect(cases[i].reason ? reason && strstr(reason, cases[i].reason) : !reason,
                  "case %zu: %s", i, reason ? reason : "independent");
        rig_free(&test);
    }
}

Test(batching, batch_norm_couples_training_alone)
{
    rig test = {.describe_model = batch_norm, .has_sequences = true};
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    cr_expect_null(network_coupling(test.network, LEVIN_PASS_EVALUATE));
    rig_free(&test);
}
