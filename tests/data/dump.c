/* Prints what a data plugin makes of files, as a JSON object per line:
 *
 *     data_dump PLUGIN.so [--OPTION=VALUE]... [PART PATH]...
 *
 * PART is train, val or test; the same with a + after it, for a file that the user named for that
 * purpose; or predict. The first set decides what is expected of the others, and each of those is
 * opened by a plugin restarted from its saved state. PATH may be empty. Of a set with more than
 * 1,000 samples, only the first and last 10 are printed. With --model.fields=true, a set of fields
 * is printed as one batch of up to 1,000 samples. */
#include "tests/data/harness.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SAMPLES = 1000 };

static json_t *list_values(const levin_tensor *tensor, const void *values)
{
    json_t *list = json_array();
    for (int64_t i = 0; values && i < levin_tensor_count(tensor); i++)
        json_array_append_new(list, tensor->type == LEVIN_I32
                                        ? json_integer(((const int32_t *)values)[i])
                                        : json_real(((const float *)values)[i]));
    return list;
}

static json_t *list_shape(const levin_tensor *tensor)
{
    json_t *list = json_array();
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(list, json_integer(tensor->shape[axis]));
    return list;
}

static levin_status add_sample(const data_harness *harness, const levin_dataset *dataset,
                               int64_t index, json_t *set, levin_error *error)
{
    const levin_schema *schema = &dataset->schema;
    void *input = NULL, *target = NULL;
    const levin_status status = harness_sample(harness, dataset, index, &input, &target, error);
    if (status == LEVIN_OK) {
        if (schema->target.type == LEVIN_F32 && harness->data->restore_targets)
            harness->data->restore_targets(harness->self, target,
                                           levin_tensor_count(&schema->target));
        json_array_append_new(json_object_get(set, "x"), list_values(&schema->input, input));
        json_array_append_new(json_object_get(set, "y"), list_values(&schema->target, target));
    }
    free(input);
    free(target);
    return status;
}

static json_t *field_value(int32_t type, const void *batch, int64_t index)
{
    if (type == LEVIN_F32) {
        const float value = ((const float *)batch)[index];
        return isfinite(value) ? json_real(value) : json_sprintf("%f", value);
    }
    return json_integer(type == LEVIN_I64   ? ((const int64_t *)batch)[index]
                        : type == LEVIN_I32 ? ((const int32_t *)batch)[index]
                                            : ((const uint8_t *)batch)[index]);
}

static levin_status add_field(const data_harness *harness, const levin_dataset *dataset,
                              uint32_t index, json_t *set, levin_error *error)
{
    static const char *const types[] = {[LEVIN_F32] = "float32",
                                        [LEVIN_I32] = "int32",
                                        [LEVIN_I64] = "int64",
                                        [LEVIN_U8] = "uint8",
                                        [LEVIN_BOOL] = "bool"};
    const levin_field *field = &dataset->fields[index];
    int64_t indices[MOST_SAMPLES], count = 0, values = 0;
    for (; count < dataset->count && count < MOST_SAMPLES; count++)
        indices[count] = count;
    void *batch = NULL;
    const levin_status status =
        harness_field(harness, dataset, index, indices, count, &batch, &values, error);
    json_t *list = json_array();
    for (int64_t i = 0; status == LEVIN_OK && i < count * values; i++)
        json_array_append_new(list, field_value(field->type, batch, i));
    const levin_tensor sample = levin_tensor_of(NULL, field->type, field->rank, field->shape);
    json_object_set_new(json_object_get(set, "fields"), field->name,
                        json_pack("{s:s,s:o,s:i,s:o}", "type", types[field->type], "shape",
                                  list_shape(&sample), "variable_axes", field->variable_axes,
                                  "values", list));
    free(batch);
    return status;
}

static levin_status print_set(const data_harness *harness, const levin_dataset *dataset,
                              levin_error *error)
{
    const levin_schema *schema = &dataset->schema;
    json_t *set =
        json_pack("{s:I,s:o,s:o,s:I,s:I,s:b,s:o,s:o,s:[],s:[],s:[],s:{}}", "count", dataset->count,
                  "shape", list_shape(&schema->input), "target_shape", list_shape(&schema->target),
                  "vocabulary", schema->vocabulary, "classes", schema->classes, "ignores_labels",
                  (dataset->flags & LEVIN_DATASET_IGNORES_LABELS) != 0, "fingerprint",
                  json_sprintf("%" PRIx64, dataset->fingerprint), "checksum",
                  json_sprintf("%" PRIx64, dataset->checksum), "names", "x", "y", "fields");
    for (int64_t i = 0; harness->data->class_name && i < schema->classes; i++)
        json_array_append_new(json_object_get(set, "names"),
                              json_string(harness->data->class_name(harness->self, i)));
    levin_status status = LEVIN_OK;
    for (uint32_t i = 0; i < dataset->field_count && status == LEVIN_OK; i++)
        status = add_field(harness, dataset, i, set, error);
    for (int64_t i = 0; schema->input.type && i < dataset->count && status == LEVIN_OK; i++) {
        if (dataset->count > MOST_SAMPLES && i == 10)
            i = dataset->count - 10;
        status = add_sample(harness, dataset, i, set, error);
    }
    json_dumpf(set, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(set);
    return status;
}

static levin_status dump_all(data_harness *harness, char **words, levin_error *error)
{
    levin_schema first = {0};
    for (int i = 0; words[i] && words[i + 1]; i += 2) {
        const char *part = words[i], *path = *words[i + 1] ? words[i + 1] : NULL;
        const levin_data_request request = {
            sizeof request,
            strstr(part, "train")  ? LEVIN_PART_TRAIN
            : strstr(part, "val")  ? LEVIN_PART_VALIDATION
            : strstr(part, "test") ? LEVIN_PART_TEST
                                   : LEVIN_PART_PREDICT,
            path,
            strchr(part, '+') || strcmp(part, "predict") == 0,
            options_get(harness->options, "model.context")->integer,
            i > 0 ? &first : NULL,
            (int32_t)options_get(harness->options, "model.fields")->integer};
        levin_dataset dataset = {sizeof dataset};
        if (i > 0)
            LEVIN_TRY(harness_restart(harness, error));
        LEVIN_TRY(harness->data->open(harness->self, &request, &dataset, error));
        LEVIN_TRY(print_set(harness, &dataset, error));
        first = i == 0 ? dataset.schema : first;
    }
    return LEVIN_OK;
}

int main(int count, char **words)
{
    void *library = count > 1 ? dlopen(words[1], RTLD_NOW) : NULL;
    const levin_plugin *(*entry)(void) = library ? dlsym(library, "levin_plugin_entry_v1") : NULL;
    if (!entry) {
        (void)fprintf(stderr, "cannot load the plugin: %s\n", dlerror());
        return 1;
    }
    int end = 2;
    while (end < count && strncmp(words[end], "--", 2) == 0)
        end++;
    data_harness harness = {.plugin = entry(), .verbose = 1};
    levin_error error;
    levin_status status = harness_create(&harness, end - 2, words + 2, &error);
    if (status == LEVIN_OK)
        status = dump_all(&harness, words + end, &error);
    if (status != LEVIN_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    harness_destroy(&harness);
    return status == LEVIN_OK ? 0 : status == LEVIN_INVALID ? 2 : 1;
}
