/* What the passes make of a graph, read from its printed form. The numbers are tests/ops' concern.
 */
#include "tests/unit/compiler/shorthand.h"

#include <math.h>

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

static void expect_count(void (*model)(levin_graph *g), const char *pass, const char *part,
                         int count)
{
    rig test = {
        .describe_model = model, .fuses = true, .has_instructions = true, .has_sequences = true};
    const char *text = rig_dump(&test, pass);
    cr_expect_eq(occurrences(text, part), count, "'%s' in:\n%s", part, text);
    rig_free(&test);
}

static levin_node scaled(levin_graph *g, levin_node x, double factor)
{
    return BINARY(MULTIPLY, OP(real, factor), x);
}

static levin_node spelled_gelu(levin_graph *g, levin_node x, levin_node argument, double cubic)
{
    const levin_node cube = BINARY(POWER, argument, OP(real, 3));
    const levin_node inner =
        scaled(g, BINARY(ADD, argument, scaled(g, cube, cubic)), sqrt(2 / M_PI));
    return BINARY(MULTIPLY, scaled(g, x, 0.5), BINARY(ADD, OP(real, 1), UNARY(TANH, inner)));
}

static void gpt2_gelu(levin_graph *g)
{
    const levin_node x = hidden(g);
    LOSS(MEAN(spelled_gelu(g, x, x, 0.044715)));
}

static void nearly_gelu(levin_graph *g)
{
    const levin_node x = hidden(g);
    LOSS(MEAN(
        BINARY(ADD, spelled_gelu(g, x, x, 0.0447), spelled_gelu(g, x, OP(detach, x), 0.044715))));
}

Test(rewrites, a_spelled_out_activation_fuses_into_its_layer_and_a_near_miss_does_not)
{
    expect_count(gpt2_gelu, "epilogues", "= linear + gelu", 1);
    expect_count(nearly_gelu, "epilogues", "gelu", 0);
}

static levin_node spelled_rms_norm(levin_graph *g, levin_node x, bool detached)
{
    levin_node mean = RESHAPE(OP(mean, BINARY(MULTIPLY, x, x), 4), B, T, 1);
    mean = detached ? OP(detach, mean) : mean;
    x = BINARY(MULTIPLY, x, UNARY(RSQRT, BINARY(ADD, mean, OP(real, 1e-6))));
    return BINARY(MULTIPLY, levin_vector(g, detached ? "a" : "b", 8, LEVIN_INIT_CONSTANT, 1), x);
}

static void two_norms(levin_graph *g)
{
    LOSS(MEAN(spelled_rms_norm(g, spelled_rms_norm(g, hidden(g), false), true)));
}

Test(rewrites, rms_norm_is_recognised_unless_its_gradient_is_another)
{
    expect_count(two_norms, "patterns", "= rms norm", 1);
}

/* Four heads on two groups, which are repeated by hand. */
static void attend(levin_graph *g, int32_t comparison, bool pads)
{
    const levin_node x = hidden(g), places = OP(arange, T);
    const levin_node queries = PERMUTE(RESHAPE(x, B, T, 4, 2), 0, 2, 1, 3);
    levin_node keys = RESHAPE(OP(slice, x, 2, 0, 4, 1), B, T, 2, 1, 2);
    keys = RESHAPE(OP(expand, PERMUTE(keys, 0, 2, 3, 1, 4), SIZES(B, 2, 2, T, 2)), B, 4, T, 2);
    levin_node mask = OP(binary, comparison, places, RESHAPE(places, T, 1));
    if (pads)
        mask = BINARY(AND, mask, OP(cast, RESHAPE(OP(field, RIG_LABELS), B, 1, 1, T), LEVIN_BOOL));
    const levin_attention attention = {sizeof attention, queries, keys, keys, mask};
    LOSS(MEAN(BINARY(ADD, OP(attention, &attention), OP(attention, &attention))));
}

static void causal(levin_graph *g)
{
    attend(g, LEVIN_FN_LESS_EQUAL, false);
}

static void causal_and_padded(levin_graph *g)
{
    attend(g, LEVIN_FN_LESS_EQUAL, true);
}

static void strictly_earlier(levin_graph *g)
{
    attend(g, LEVIN_FN_LESS, false);
}

Test(rewrites, attention_reads_grouped_heads_in_place_and_needs_no_causal_mask)
{
    expect_count(causal, "patterns", "= copy", 0);
    expect_count(causal, "patterns", "= where", 0);
    expect_count(causal, "patterns", "= causal attention", 2);
    expect_count(causal_and_padded, "patterns", "= causal attention", 2);
    expect_count(causal_and_padded, "patterns", "= where", 1);
    expect_count(strictly_earlier, "patterns", "= causal attention", 0);
}

static void chain(levin_graph *g, int length)
{
    levin_node x = OP(field, RIG_X);
    for (int i = 0; i < length; i++)
        x = UNARY(SIN, BINARY(ADD, x, OP(real, i)));
    LOSS(MEAN(levin_linear_layer(g, "", x, 8)));
}

static void short_chain(levin_graph *g)
{
    chain(g, 10);
}

static void long_chain(levin_graph *g)
{
    chain(g, 100);
}

Test(rewrites, a_chain_makes_one_pass_over_memory_as_far_as_a_program_reaches)
{
    expect_count(short_chain, "schedule", "  add + sin", 1);
    /* It has 300 steps, and the later programs work in place. */
    expect_count(long_chain, "schedule", " + ...: block0 f32[B,T,8] -> block0 f32[B,T,8]\n", 3);
}

static void many_slices(levin_graph *g)
{
    const levin_node x = hidden(g);
    levin_node total = OP(real, 0);
    for (int i = 0; i < 8; i++)
        total = BINARY(ADD, total, UNARY(SIN, OP(slice, x, 2, i, 1, 1)));
    LOSS(MEAN(total));
}

Test(rewrites, the_gradients_of_many_slices_are_added_in_place)
{
    expect_count(many_slices, "schedule", "  fill:", 1);
    expect_count(many_slices, "schedule", "  copy: block", 0);
}

static void first_token(levin_graph *g)
{
    LOSS(MEAN(OP(slice, UNARY(SIN, hidden(g)), 1, 0, 1, 1)));
}

Test(rewrites, only_the_position_that_is_read_is_computed)
{
    expect_count(first_token, "narrow", "f32[B,1,8] = sin", 1);
}

static levin_node normalised(levin_graph *g, levin_node x)
{
    return OP(batch_norm, &(levin_batch_norm){sizeof(levin_batch_norm), x, .epsilon = 1e-5});
}

/* Two batch norms take their ReLU, one of them with a residual. The last is also read elsewhere. */
static void residual_block(levin_graph *g)
{
    const levin_node x = RESHAPE(hidden(g), -1, 8);
    const levin_node branch = normalised(g, UNARY(RELU, normalised(g, x)));
    const levin_node y = normalised(g, UNARY(RELU, BINARY(ADD, branch, x)));
    LOSS(MEAN(BINARY(MULTIPLY, UNARY(RELU, y), y)));
}

Test(rewrites, batch_norm_takes_a_residual_and_a_relu_unless_its_own_result_is_read)
{
    expect_count(residual_block, "patterns", "= relu", 1);
    expect_count(residual_block, "patterns", "= add", 0);
}

/* No layer takes so many axes. */
static void pre_norm_block(levin_graph *g)
{
    const levin_node x = UNARY(TANH, RESHAPE(hidden(g), B, T, 1, 1, 1, 1, 8));
    LOSS(MEAN(UNARY(EXP, BINARY(ADD, x, OP(layer_norm, x, 0, 0, 1e-5)))));
}

Test(rewrites, a_norms_gradient_adds_that_of_the_residual_stream)
{
    expect_count(pre_norm_block, "differentiate", "= norm_gradient", 1);
    expect_count(pre_norm_block, "differentiate", "= add", 1);
}

/* The first sum is read before its norm, and so must be made by then. */
static void two_pre_norm_blocks(levin_graph *g)
{
    levin_node x = RESHAPE(hidden(g), B, T, 1, 1, 1, 1, 8), total = 0;
    for (int i = 0; i < 2; i++) {
        x = BINARY(ADD, OP(softmax, x, -1), x);
        total = i == 0 ? MEAN(x) : total;
        x = OP(layer_norm, x, 0, 0, 1e-5);
    }
    LOSS(BINARY(ADD, total, MEAN(x)));
}

Test(rewrites, a_norm_computes_the_sum_that_it_is_the_first_to_read)
{
    rig test = {
        .describe_model = two_pre_norm_blocks, .has_instructions = true, .has_sequences = true};
    const int before = occurrences(rig_dump(&test, "destinations"), "= add");
    rig_free(&test);
    expect_count(two_pre_norm_blocks, "residuals", "= add", before - 1);
}
