#include "core/checkpoint/schema.h"
#include "core/config/json.h"
#include "sdk/support/buffer.h"

#include <stdlib.h>
#include <string.h>

static const char *const TYPE_NAMES[] = {"none", "F32", "F64", "I32", "U8", "I64", "BOOL", "BF16"};

/* As `json_put`, for an array. */
static void append(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) == 0)
        return;
    json_decref(*array);
    *array = NULL;
}

static json_t *shape_to_json(int32_t type, int32_t rank, const int64_t *shape)
{
    json_t *sizes = json_array();
    for (int32_t axis = 0; axis < rank; axis++)
        append(&sizes, json_integer(shape[axis]));
    return json_pack("{ssso}", "type", TYPE_NAMES[type], "shape", sizes);
}

static bool shape_from_json(json_t *json, levin_tensor *tensor)
{
    const char *name = NULL;
    json_t *sizes = NULL;
    if (json_unpack(json, "{ssso}", "type", &name, "shape", &sizes) != 0 ||
        json_array_size(sizes) > LEVIN_MAX_RANK)
        return false;
    int64_t shape[LEVIN_MAX_RANK];
    int64_t count = 1;
    const int32_t rank = (int32_t)json_array_size(sizes);
    for (int32_t axis = 0; axis < rank; axis++) {
        shape[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
        if (shape[axis] < 1 || __builtin_mul_overflow(count, shape[axis], &count))
            return false;
    }
    for (int32_t type = 0; type < (int32_t)LEVIN_COUNT(TYPE_NAMES); type++) {
        if (strcmp(name, TYPE_NAMES[type]) == 0) {
            *tensor = levin_tensor_of(NULL, type, rank, shape);
            return true;
        }
    }
    return false;
}

static json_t *field_to_json(const levin_field *field)
{
    json_t *json = shape_to_json(field->type, field->rank, field->shape);
    json_put(&json, "name", json_string(field->name));
    json_put(&json, "variable_axes", json_integer(field->variable_axes));
    return json;
}

static bool field_from_json(json_t *json, levin_field *field)
{
    const char *name = NULL;
    json_int_t variable_axes = 0;
    levin_tensor sample;
    if (json_unpack(json, "{sssI}", "name", &name, "variable_axes", &variable_axes) != 0 ||
        strlen(name) >= sizeof field->name || !shape_from_json(json, &sample) || !sample.type ||
        (uint64_t)variable_axes >> sample.rank)
        return false;
    *field = (levin_field){
        .type = sample.type, .rank = sample.rank, .variable_axes = (uint32_t)variable_axes};
    memcpy(field->name, name, strlen(name));
    memcpy(field->shape, sample.shape, sizeof field->shape);
    return true;
}

json_t *schema_to_json(const model_data *data)
{
    const levin_tensor *input = &data->schema.input, *target = &data->schema.target;
    json_t *json =
        json_pack("{sososIsI}", "input", shape_to_json(input->type, input->rank, input->shape),
                  "target", shape_to_json(target->type, target->rank, target->shape), "vocabulary",
                  (json_int_t)data->schema.vocabulary, "classes", (json_int_t)data->schema.classes);
    if (data->ignores_labels)
        json_put(&json, "ignores_labels", json_true());
    if (data->field_count == 0)
        return json;
    json_t *fields = json_array();
    for (uint32_t i = 0; i < data->field_count; i++)
        append(&fields, field_to_json(&data->fields[i]));
    json_put(&json, "fields", fields);
    return json;
}

levin_status schema_from_json(json_t *json, model_data *data, levin_error *error)
{
    levin_schema *schema = &data->schema;
    const json_t *listed = json_object_get(json, "fields");
    const size_t count = json_array_size(listed);
    levin_field *fields = count ? calloc(count, sizeof *fields) : NULL;
    *data = (model_data){.fields = fields,
                         .field_count = (uint32_t)count,
                         .ignores_labels = json_is_true(json_object_get(json, "ignores_labels"))};
    if (count > 0 && !fields)
        return out_of_memory(error);
    for (size_t i = 0; i < count; i++)
        if (!field_from_json(json_array_get(listed, i), &fields[i]))
            return LEVIN_INVALID;
    schema->vocabulary = json_integer_value(json_object_get(json, "vocabulary"));
    schema->classes = json_integer_value(json_object_get(json, "classes"));
    /* The schema's tensors leave room for the batch axis. */
    const bool valid = shape_from_json(json_object_get(json, "input"), &schema->input) &&
                       shape_from_json(json_object_get(json, "target"), &schema->target) &&
                       schema->input.rank < LEVIN_MAX_RANK && schema->target.rank < LEVIN_MAX_RANK;
    return valid ? LEVIN_OK : LEVIN_INVALID;
}
