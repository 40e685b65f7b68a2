/* What a model is told when it errs in a call of levin/tensor.h, or asks for too much. */
#include "tests/unit/compiler/shorthand.h"

static void mismatched(levin_graph *g)
{
    levin_graph_unit(g, "h.0");
    OP(locate, "model.py:7");
    LOSS(MEAN(BINARY(ADD, hidden(g), OP(arange, 3))));
}

static void fixed_batch(levin_graph *g)
{
    RESHAPE(hidden(g), 5, -1);
}

static void missing_axis(levin_graph *g)
{
    OP(softmax, hidden(g), 3);
}

static void repeated_axis(levin_graph *g)
{
    PERMUTE(hidden(g), 0, 1, -2);
}

static void slice_too_far(levin_graph *g)
{
    OP(slice, hidden(g), 2, 2, 4, 2);
}

static void real_index(levin_graph *g)
{
    OP(gather, hidden(g), 2, OP(field, RIG_X));
}

static void invented_symbol(levin_graph *g)
{
    OP(arange, INT64_MIN + 12345);
}

static void vector_loss(levin_graph *g)
{
    LOSS(hidden(g));
}

static void strided_over_a_length(levin_graph *g)
{
    OP(max_pool, PERMUTE(hidden(g), 0, 2, 1), (int64_t[]){2}, &(levin_window){{2}, {0}, {1}});
}

static void update_of_no_buffer(levin_graph *g)
{
    OP(update, hidden(g), OP(real, 0));
}

static void half_a_node(levin_graph *g)
{
    UNARY(EXP, OP(by_mode, hidden(g), 0));
}

static void buffer_named_as_a_weight(levin_graph *g)
{
    OP(buffer, "hidden.bias", &(levin_shape){LEVIN_F32}, 0, 0);
    LOSS(MEAN(hidden(g)));
}

static void norm_without_a_size(levin_graph *g)
{
    OP(batch_norm, &(levin_batch_norm){.x = hidden(g), .epsilon = 1e-5});
}

static void loss_without_a_size(levin_graph *g)
{
    OP(cross_entropy,
       &(levin_classification){.logits = hidden(g), .labels = OP(field, RIG_LABELS)});
}

/* As a model that was built with later headers fills it. */
static void attend_within(levin_graph *g, int64_t window)
{
    const levin_node x = RESHAPE(hidden(g), B, 1, T, 8);
    const struct {
        levin_attention known;
        int64_t window;
    } later = {{sizeof later, x, x, x}, window};
    LOSS(MEAN(OP(attention, &later.known)));
}

static void later_field_set(levin_graph *g)
{
    attend_within(g, 2);
}

static void later_field_unset(levin_graph *g)
{
    attend_within(g, 0);
}

Test(tensor_calls, a_later_field_that_is_zero_is_no_mistake)
{
    rig test = {.describe_model = later_field_unset, .has_sequences = true};
    cr_expect_eq(rig_build(&test), LEVIN_OK, "%s", test.error.message);
    rig_free(&test);
}

Test(tensor_calls, the_first_mistake_is_reported_with_its_place_and_shapes)
{
    static const struct {
        void (*model)(levin_graph *g);
        const char *message;
    } cases[] = {
        {mismatched, "model rig, unit h.0, at model.py:7: f32[3]"},
        {mismatched, "does not broadcast to [B,T,8]."},
        {fixed_batch, "f32[B,T,8] cannot be reshaped to [5,-1] for every batch."},
        {missing_axis, "f32[B,T,8] has no axis 3."},
        {repeated_axis, "each axis once"},
        {slice_too_far, "no slice of 4 elements from 2 on, 2 apart"},
        {real_index, "an index must be an integer"},
        {invented_symbol, "neither a number nor a symbol"},
        {vector_loss, "loss must be a scalar, but is f32[B,T,8]."},
        {strided_over_a_length, "needs a fixed length"},
        {update_of_no_buffer, "is not a buffer"},
        {half_a_node, "can only be a metric"},
        {buffer_named_as_a_weight, "declares hidden.bias twice"},
        {norm_without_a_size, "struct_size of 0. Set that to sizeof(levin_batch_norm)."},
        {loss_without_a_size, "struct_size of 0. Set that to sizeof(levin_classification)."},
        {later_field_set, "a levin_attention has an unknown field"},
    };
    for (size_t i = 0; i < LEVIN_COUNT(cases); i++) {
        rig test = {.describe_model = cases[i].model, .has_sequences = true};
        cr_expect_eq(rig_build(&test), LEVIN_INVALID, "%s", cases[i].message);
        cr_expect(strstr(test.error.message, cases[i].message), "%s", test.error.message);
        rig_free(&test);
    }
}

static void too_few_positions(levin_graph *g)
{
    const levin_node table =
        levin_matrix(g, "positions", RIG_LENGTH - 1, 8, LEVIN_INIT_CONSTANT, 0);
    LOSS(MEAN(levin_add(g, hidden(g), levin_first_rows(g, table, T))));
}

Test(tensor_calls, a_length_past_a_table_is_refused_before_anything_runs)
{
    rig test = {
        .describe_model = too_few_positions, .has_instructions = true, .has_sequences = true};
    cr_assert_eq(rig_build(&test), LEVIN_OK, "%s", test.error.message);
    cr_expect_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 4, false), LEVIN_INVALID);
    cr_expect(
        strstr(test.error.message, "T = 6, the model's tensor f32[T,8] is a slice that reaches"),
        "%s", test.error.message);
    rig_free(&test);
}

static void exponential(levin_graph *g)
{
    LOSS(MEAN(UNARY(EXP, hidden(g))));
}

Test(tensor_calls, an_accelerator_without_instructions_refuses_them_by_name)
{
    rig test = {.describe_model = exponential, .has_sequences = true};
    cr_assert_eq(rig_build(&test), LEVIN_OK);
    cr_expect_eq(rig_plan(&test, LEVIN_PASS_TRAIN, 4, false), LEVIN_INVALID);
    cr_expect(strstr(test.error.message, "accelerator rig cannot run exp"), "%s",
              test.error.message);
    rig_free(&test);
}
