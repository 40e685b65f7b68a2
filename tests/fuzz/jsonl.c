/* The tokenizer here makes each byte a token. Its template starts with the number of messages, so
 * no chat's text starts another's, and every turn is found by its marker. */
#include "sdk/support/buffer.h"
#include "tests/fuzz/reader.h"

#include <jansson.h>

enum { END = '\n', VOCABULARY = 256 };

static levin_status format_chat(void *self, levin_bytes chat, const levin_sink *text,
                                levin_error *error)
{
    (void)self;
    json_t *arguments = json_loadb(chat.data, chat.size, JSON_ALLOW_NUL, NULL);
    const json_t *messages = json_object_get(arguments, "messages");
    buffer out = {0};
    REQUIRE(buffer_printf(&out, error, "%zu", json_array_size(messages)) == LEVIN_OK);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const char *content = json_string_value(json_object_get(message, "content"));
        REQUIRE(buffer_printf(&out, error, "%s: %s\n",
                              json_string_value(json_object_get(message, "role")),
                              content ? content : "") == LEVIN_OK);
    }
    const levin_status status = text->write(text->context, out.data, out.size, error);
    buffer_free(&out);
    json_decref(arguments);
    return status;
}

static void check_sample(const data_harness *harness, const levin_dataset *dataset, int64_t index)
{
    for (uint32_t field = 0; field < dataset->field_count; field++) {
        const int is_class = dataset->fields[field].rank == 0;
        void *batch = NULL;
        int64_t count = 0;
        levin_error error;
        REQUIRE(harness_field(harness, dataset, field, &index, 1, &batch, &count, &error) ==
                LEVIN_OK);
        for (const int32_t *value = batch; value < (int32_t *)batch + count; value++)
            REQUIRE(is_class ? *value == 0 || (*value > 0 && *value < dataset->schema.classes)
                             : *value == -100 || (*value >= 0 && *value < VOCABULARY));
        free(batch);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const levin_tokenizer table = {sizeof table, .encode = reader_encode_bytes,
                                          .format_chat = format_chat};
    const levin_tokenizer_info info = {sizeof info, 0, VOCABULARY, 1, &(int32_t){END}, 1};
    const levin_tokenizer_ref tokenizer = {&table, NULL, &info};
    /* A file cannot hold a folder, so the tokens go to a temporary file that leaves nothing. */
    const char *path = fuzz_file("a.jsonl", data, size);
    REQUIRE(setenv("LEVIN_CACHE", path, 1) == 0);
    data_harness harness;
    reader_create(&harness, NULL);
    for (int32_t part = LEVIN_PART_TRAIN; part <= LEVIN_PART_PREDICT; part += LEVIN_PART_PREDICT) {
        const levin_data_request request = {
            sizeof request,         part, path, 1, .context = 64, .takes_fields = 1,
            .tokenizer = &tokenizer};
        levin_dataset dataset = {sizeof dataset};
        levin_error error = {""};
        if (!fuzz_accepted(harness.data->open(harness.self, &request, &dataset, &error), &error))
            continue;
        check_sample(&harness, &dataset, 0);
        check_sample(&harness, &dataset, dataset.count - 1);
        REQUIRE(harness_restart(&harness, &error) == LEVIN_OK);
    }
    harness_destroy(&harness);
    return 0;
}
