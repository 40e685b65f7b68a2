#include "tests/fuzz/reader.h"

#include <math.h>

levin_status reader_encode_bytes(void *self, levin_bytes text, uint32_t flags,
                                 const levin_sink *ids, levin_error *error)
{
    (void)self, (void)flags;
    for (uint64_t i = 0; i < text.size; i++) {
        const int32_t id = ((const uint8_t *)text.data)[i];
        LEVIN_TRY(ids->write(ids->context, &id, sizeof id, error));
    }
    return LEVIN_OK;
}

void reader_create(data_harness *harness, const char *option)
{
    levin_error error;
    char *arguments[] = {(char *)option};
    *harness = (data_harness){.plugin = levin_plugin_entry_v1(), .share_limit = 1 << 24};
    REQUIRE(harness_create(harness, option != NULL, arguments, &error) == LEVIN_OK);
}

static void check_values(const levin_tensor *shape, const void *values, int64_t limit, int ignores)
{
    const int32_t *whole = values;
    const float *real = values;
    for (int64_t i = 0; values && i < levin_tensor_count(shape); i++)
        REQUIRE(shape->type == LEVIN_I32
                    ? (whole[i] >= 0 && whole[i] < limit) || (ignores && whole[i] == -100)
                    : isfinite(real[i]));
}

static void check_sample(const data_harness *harness, const levin_dataset *dataset, int64_t index)
{
    void *input = NULL, *target = NULL;
    levin_error error;
    for (uint32_t i = 0; i < dataset->field_count; i++) {
        void *batch = NULL;
        int64_t values = 0;
        const levin_status status =
            harness_field(harness, dataset, i, &index, 1, &batch, &values, &error);
        REQUIRE(status == LEVIN_OK || status == LEVIN_NO_MEMORY);
        free(batch);
    }
    if (dataset->fields)
        return;
    REQUIRE(harness_sample(harness, dataset, index, &input, &target, &error) == LEVIN_OK);
    check_values(&dataset->schema.input, input, dataset->schema.vocabulary, 0);
    check_values(&dataset->schema.target, target, dataset->schema.classes,
                 (dataset->flags & LEVIN_DATASET_IGNORES_LABELS) != 0);
    free(input);
    free(target);
}

levin_schema reader_open(data_harness *harness, int32_t part, const char *path,
                         const levin_schema *expected)
{
    static const levin_tokenizer table = {sizeof table, .encode = reader_encode_bytes};
    static const levin_tokenizer_info info = {sizeof info, .vocabulary = 256, .checksum = 1};
    static const levin_tokenizer_ref tokenizer = {&table, NULL, &info};
    const levin_data_request request = {
        sizeof request,
        part,
        path,
        part != LEVIN_PART_TRAIN,
        options_get(harness->options, "model.context")->integer,
        expected,
        options_get(harness->options, "model.fields")->integer ||
            options_get(harness->options, "data.text")->text,
        .tokenizer = options_get(harness->options, "data.text")->text ? &tokenizer : NULL};
    levin_dataset dataset = {sizeof dataset};
    levin_error error = {""};
    harness->data->recognise(harness->self, path);
    if (!fuzz_accepted(harness->data->open(harness->self, &request, &dataset, &error), &error))
        return (levin_schema){0};
    /* An archive of fields may be empty, or have only other splits. */
    REQUIRE(dataset.count > 0 || request.takes_fields);
    if (dataset.count == 0)
        return (levin_schema){0};
    check_sample(harness, &dataset, 0);
    check_sample(harness, &dataset, dataset.count - 1);
    return dataset.schema;
}

void reader_try(const char *path, const char *option)
{
    data_harness harness;
    reader_create(&harness, option);
    const levin_schema schema = reader_open(&harness, LEVIN_PART_TRAIN, path, NULL);
    reader_open(&harness, LEVIN_PART_PREDICT, path, NULL);
    if (schema.input.type)
        reader_open(&harness, LEVIN_PART_TEST, path, &schema);
    harness_destroy(&harness);
}
