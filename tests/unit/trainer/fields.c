#include "core/data/fields.h"
#include "core/checkpoint/schema.h"
#include "core/checkpoint/weight_cache.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const levin_field TOKENS = {"tokens", LEVIN_I64, 2, {12, 3}, .variable_axes = 1};

static int64_t length(void *self, void *handle, int64_t index)
{
    (void)self, (void)handle;
    return index + 1;
}

/* Checks a set of TOKENS and one more field. */
static levin_status check(levin_field field, bool has_length, levin_error *error)
{
    const levin_data table = {sizeof table, .length = has_length ? length : NULL};
    const instance plugin = {.identity = &(levin_identity){.name = "rows"}, .table = &table};
    const levin_field fields[] = {TOKENS, field};
    return fields_check(&plugin, &(levin_dataset){.fields = fields, .field_count = 2}, "a.rows",
                        error);
}

Test(fields, a_plugin_that_describes_a_field_wrongly_is_refused)
{
    static const levin_field wrong[] = {
        {"", LEVIN_F32},
        {"\xff", LEVIN_F32},
        {"tokens", LEVIN_F32},
        {"x", 0},
        {"x", LEVIN_F64},
        {"x", LEVIN_BF16 + 1},
        {"x", LEVIN_F32, -1},
        {"x", LEVIN_F32, LEVIN_MAX_RANK + 1},
        {"x", LEVIN_F32, 1, {3}, .variable_axes = 2},
        {"x", LEVIN_F32, 2, {3, 0}},
        {"x", LEVIN_F32, 2, {INT64_C(1) << 30, INT64_C(1) << 40}},
    };
    levin_error error;
    for (size_t i = 0; i < LEVIN_COUNT(wrong); i++) {
        cr_assert_eq(check(wrong[i], true, &error), LEVIN_INVALID, "case %zu", i);
        cr_assert(strstr(error.message, "the data plugin rows gave a.rows the field"));
    }
    levin_field unterminated = {.type = LEVIN_F32};
    memset(unterminated.name, 'a', sizeof unterminated.name);
    cr_assert_eq(check(unterminated, true, &error), LEVIN_INVALID);

    const levin_field sound = {"mask", LEVIN_BOOL};
    cr_assert_eq(check(sound, true, &error), LEVIN_OK);
    cr_assert_eq(check(sound, false, &error), LEVIN_INVALID);
    cr_assert(strstr(error.message, "`length`"));
}

Test(fields, a_checkpoint_keeps_every_type_and_variable_axis)
{
    const levin_field fields[] = {TOKENS,
                                  {"flag", LEVIN_BOOL},
                                  {"mask", LEVIN_BF16, 2, {9, 9}, .variable_axes = 3},
                                  {"video", LEVIN_U8, LEVIN_MAX_RANK, {1, 2, 3, 4, 5, 6}}};
    const model_data saved = {
        .fields = fields, .field_count = LEVIN_COUNT(fields), .ignores_labels = true};
    json_t *json = schema_to_json(&saved);
    model_data read;
    levin_error error;
    cr_assert_eq(schema_from_json(json, &read, &error), LEVIN_OK);
    cr_assert(read.ignores_labels && read.field_count == saved.field_count);
    cr_assert_arr_eq(read.fields, fields, sizeof fields);
    free((levin_field *)read.fields);

    json_object_set_new(json_array_get(json_object_get(json, "fields"), 0), "variable_axes",
                        json_integer(4));
    cr_assert_eq(schema_from_json(json, &read, &error), LEVIN_INVALID);
    free((levin_field *)read.fields);
    json_decref(json);
}

Test(fields, a_program_sees_a_buffer_in_its_own_type)
{
    const int64_t steps = (INT64_C(1) << 40) + 1;
    const safetensors_entry entry = {"norm.steps", .type = element_of(LEVIN_I64)};
    buffer bytes = {0};
    levin_error error;
    cr_assert_eq(safetensors_header(&entry, 1, NULL, &bytes, &error), LEVIN_OK);
    cr_assert_eq(buffer_append(&bytes, &steps, sizeof steps, &error), LEVIN_OK);
    const int file = weight_cache_make_file();
    cr_assert_eq(write(file, bytes.data, bytes.size), (ssize_t)bytes.size);

    weight_cache cache = {0};
    levin_tensor view;
    cr_assert_eq(weight_cache_adopt(&cache, file, &error), LEVIN_OK);
    cr_assert_eq(weight_cache_view(&cache, "norm.steps", &view, &error), LEVIN_OK);
    cr_assert(view.type == LEVIN_I64 && view.rank == 0 && *(const int64_t *)view.data == steps);
    weight_cache_drop(&cache);
    buffer_free(&bytes);
    close(file);
}
