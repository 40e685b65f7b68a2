/* Every operation that a model can use, at sizes that divide by nothing. The larger of each kind is
 * enough for three threads, and crosses the kernel's block sizes. */
#include "tests/unit/cpu/trial.h"

#include <criterion/criterion.h>
#include <math.h>

static int64_t draw(uint64_t seed, int64_t position, int64_t most)
{
    return 1 + (int64_t)((noise(seed, position) + 1.0) / 2 * (double)most);
}

Test(cpu_operations, linear_matches_with_every_fusion)
{
    for (int32_t code = LEVIN_OP_RELU - 1; code <= LEVIN_OP_SIGMOID; code++) {
        for (int extras = 0; extras < 4; extras++) {
            const uint64_t seed = (uint64_t)code * 4 + extras;
            levin_op op = linear_of(draw(seed, 0, 20), draw(seed, 1, 40), draw(seed, 2, 70),
                                    noise(seed, 3) > 0);
            op.activation = code < LEVIN_OP_RELU ? 0 : code;
            if (extras & 1)
                op.inputs[2] = FLOATS(op.output.shape[1]);
            if (extras & 2)
                op.inputs[3] = op.output;
            trial_run(op, 1);
        }
    }
}

Test(cpu_operations, linear_matches_across_blocks_and_threads)
{
    static const int64_t shapes[][3] = {{263, 19, 291}, {5, 531, 277}, {269, 261, 7}, {1, 1, 1}};
    for (size_t i = 0; i < 2 * LEVIN_COUNT(shapes); i++) {
        levin_op op = linear_of(shapes[i / 2][0], shapes[i / 2][1], shapes[i / 2][2], (int)i % 2);
        op.inputs[2] = FLOATS(shapes[i / 2][2]);
        op.activation = i % 2 ? LEVIN_OP_GELU : LEVIN_OP_RELU;
        trial_run(op, 0.5F);
    }
}

Test(cpu_operations, convolution_matches_with_and_without_a_pool)
{
    for (uint64_t seed = 0; seed < 20; seed++) {
        const int64_t pool = (int64_t)seed % 5, stride = draw(seed, 0, 2);
        const int64_t channels = draw(seed, 1, seed % 2 ? 13 : 2), least = 4 + stride * pool;
        const levin_tensor image = image_of(draw(seed, 2, 2), channels, least + draw(seed, 3, 3),
                                            least + draw(seed, 4, 5));
        const levin_tensor filters =
            FLOATS(draw(seed, 5, 37), channels, draw(seed, 6, 5), draw(seed, 7, 5));
        levin_op op = convolution_of(image, filters, stride, draw(seed, 8, 3) - 1, pool);
        op.activation = seed % 3 ? LEVIN_OP_RELU : 0;
        if (seed % 4)
            op.inputs[2] = FLOATS(filters.shape[0]);
        trial_run(op, 0.5F);
    }
}

Test(cpu_operations, convolution_matches_across_batches_of_windows_and_threads)
{
    for (int pool = 0; pool <= 2; pool += 2) {
        levin_op op = convolution_of(image_of(4, 2, 17, 19), FLOATS(83, 2, 3, 3), 1, 1, pool);
        op.inputs[2] = FLOATS(83);
        op.activation = LEVIN_OP_RELU;
        trial_run(op, 0.5F);
    }
}

Test(cpu_operations, any_one_gradient_can_be_asked_for_alone)
{
    const levin_tensor image = image_of(2, 3, 6, 5), filters = FLOATS(5, 3, 3, 3);
    const levin_op ops[] = {
        linear_of(7, 9, 5, 0),
        convolution_of(image, filters, 1, 1, 0),
        convolution_of(image, filters, 1, 1, 2),
        {.code = LEVIN_OP_LAYER_NORM, .inputs = {FLOATS(3, 5), FLOATS(5)}, .output = FLOATS(3, 5)},
    };
    for (size_t i = 0; i < 3 * LEVIN_COUNT(ops); i++) {
        levin_op op = ops[i / 3];
        op.inputs[2] = FLOATS(5);
        op.input_gradients[i % 3] = op.inputs[i % 3];
        trial_run(op, 1);
    }
}

Test(cpu_operations, pools_match_with_overlap_padding_and_ties)
{
    /* Channels, size, stride, padding. */
    static const int64_t cases[][4] = {{1, 2, 2, 0}, {19, 3, 2, 1}, {5, 2, 3, 1}, {181, 3, 3, 0}};
    for (size_t i = 0; i < 2 * LEVIN_COUNT(cases); i++) {
        const int64_t *c = cases[i / 2], spare = 2 * c[3] - c[1];
        trial_run((levin_op){.code = i % 2 ? LEVIN_OP_MAX_POOL : LEVIN_OP_AVERAGE_POOL,
                             .ints = {c[1], c[2], c[3]},
                             .inputs = {image_of(4, c[0], 9, 13)},
                             .output = image_of(4, c[0], (9 + spare) / c[2] + 1,
                                                (13 + spare) / c[2] + 1)},
                  0.25F);
    }
}

Test(cpu_operations, attention_matches_across_bands)
{
    static const int64_t shapes[][4] = {
        {1, 1, 1, 1}, {2, 7, 3, 5}, {1, 49, 1, 37}, {2, 101, 2, 17}, {1, 32, 2, 32}};
    for (size_t i = 0; i < LEVIN_COUNT(shapes); i++)
        trial_run(attention_of(shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]), 2);
}

static const int64_t tables[][2] = {{1, 3}, {5, 17}, {283, 259}};

Test(cpu_operations, norms_match)
{
    for (size_t i = 0; i < 3 * LEVIN_COUNT(tables); i++) {
        const levin_tensor x = FLOATS(tables[i / 3][0], tables[i / 3][1]);
        const levin_tensor row = FLOATS(x.shape[1]);
        trial_run((levin_op){.code = i % 3 ? LEVIN_OP_LAYER_NORM : LEVIN_OP_RMS_NORM,
                             .reals = {1e-5},
                             .inputs = {x, row, i % 3 == 2 ? row : (levin_tensor){0}},
                             .output = x},
                  3);
    }
}

Test(cpu_operations, activations_match_near_zero_and_far_from_it)
{
    for (int32_t code = LEVIN_OP_RELU; code <= LEVIN_OP_SIGMOID; code++) {
        levin_op op = {.code = code, .inputs = {FLOATS(7, 143)}, .output = FLOATS(7, 143)};
        trial_run(op, 1e-4F);
        trial_run(op, 150);
        op.inputs[0] = op.output = FLOATS(49001);
        trial_run(op, 6);
    }
}

Test(cpu_operations, dropout_draws_by_position_in_the_global_batch)
{
    static const double chances[] = {1, 0, 0.3};
    for (size_t i = 0; i < LEVIN_COUNT(tables); i++) {
        const levin_tensor x = FLOATS(tables[i][0], tables[i][1]);
        trial_run((levin_op){.code = LEVIN_OP_DROPOUT,
                             .reals = {chances[i]},
                             .random_key = 7,
                             .first_sample = 11,
                             .inputs = {x},
                             .output = x},
                  1);
    }
}

Test(cpu_operations, add_and_multiply_repeat_the_shorter_operand)
{
    for (size_t i = 0; i < 2 * LEVIN_COUNT(tables); i++) {
        const levin_tensor a = FLOATS(tables[i / 2][0], tables[i / 2][1]);
        const levin_tensor others[] = {a, FLOATS(a.shape[1]), FLOATS(1)};
        for (size_t j = 0; j < (a.shape[0] > 100 ? 2 : 3); j++)
            trial_run((levin_op){.code = i % 2 ? LEVIN_OP_ADD : LEVIN_OP_MULTIPLY,
                                 .inputs = {a, others[j]},
                                 .output = a},
                      1);
    }
}

Test(cpu_operations, copy_changes_the_layout)
{
    static const int64_t shapes[][4] = {{1, 1, 1, 1}, {3, 1, 5, 2}, {2, 5, 3, 1}, {17, 43, 7, 9}};
    for (size_t i = 0; i < LEVIN_COUNT(shapes); i++) {
        const int64_t *s = shapes[i];
        const levin_tensor plain = FLOATS(s[0], s[1], s[2], s[3]);
        const levin_tensor image = image_of(s[0], s[1], s[2], s[3]);
        trial_run((levin_op){.code = LEVIN_OP_COPY, .inputs = {plain}, .output = image}, 1);
        trial_run((levin_op){.code = LEVIN_OP_COPY, .inputs = {image}, .output = plain}, 1);
    }
}

Test(cpu_operations, concatenate_joins_along_any_axis)
{
    for (int axis = 1; axis < 4; axis++) {
        const int64_t c = axis == 1, h = axis == 2, w = axis == 3;
        trial_run((levin_op){.code = LEVIN_OP_CONCATENATE,
                             .ints = {axis},
                             .inputs = {image_of(2, 3, 3, 3), image_of(2, 3 + c, 3 + h, 3 + w)},
                             .output = image_of(2, 3 + 4 * c, 3 + 4 * h, 3 + 4 * w)},
                  1);
    }
    trial_run((levin_op){.code = LEVIN_OP_CONCATENATE,
                         .ints = {1},
                         .inputs = {FLOATS(5, 1), FLOATS(5, 19)},
                         .output = FLOATS(5, 20)},
              1);
}

Test(cpu_operations, embedding_sums_repeated_indices)
{
    for (size_t i = 0; i < LEVIN_COUNT(tables); i++)
        trial_run((levin_op){.code = LEVIN_OP_EMBEDDING,
                             .inputs = {SHAPED(LEVIN_I32, tables[i][0]), FLOATS(11, tables[i][1])},
                             .output = FLOATS(tables[i][0], tables[i][1])},
                  1);
}

Test(cpu_operations, losses_match_also_where_a_float_exponential_would_overflow)
{
    static const int64_t shapes[][2] = {{1, 1}, {5, 17}, {2, 3001}, {283, 131}};
    for (size_t i = 0; i < LEVIN_COUNT(shapes); i++) {
        const levin_tensor x = FLOATS(shapes[i][0], shapes[i][1]), totals = SHAPED(LEVIN_F64, 4);
        levin_op op = {.code = LEVIN_OP_CROSS_ENTROPY,
                       .inputs = {x, SHAPED(LEVIN_I32, shapes[i][0])},
                       .output = totals};
        trial_run(op, 3);
        trial_run(op, 200);
        op.code = LEVIN_OP_MEAN_SQUARED_ERROR;
        op.inputs[1] = x;
        trial_run(op, 3);
    }
}
