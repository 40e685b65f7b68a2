/* The input is a tokenizer.json and, after a form feed, a text to encode. */
#include "sdk/support/buffer.h"
#include "tests/fuzz/fuzz.h"

#include <levin/tokenizer.h>
#include <string.h>

static void encode_and_decode(const levin_tokenizer *table, void *self, levin_bytes text,
                              int64_t vocabulary)
{
    buffer encoded = {0}, decoded = {0};
    const levin_sink to_ids = buffer_sink(&encoded), to_text = buffer_sink(&decoded);
    levin_error error = {""};
    if (fuzz_accepted(table->encode(self, text, LEVIN_ENCODE_ADD_SPECIAL, &to_ids, &error),
                      &error)) {
        const int32_t *ids = (const int32_t *)encoded.data;
        const int64_t count = (int64_t)(encoded.size / sizeof *ids);
        for (int64_t i = 0; i < count; i++)
            REQUIRE(ids[i] >= 0 && ids[i] < vocabulary);
        (void)fuzz_accepted(table->decode(self, ids, count, &to_text, &error), &error);
    }
    buffer_free(&encoded);
    buffer_free(&decoded);
}

/* The file serves as its own tokenizer_config.json too. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const levin_plugin *plugin = levin_plugin_entry_v1();
    const levin_tokenizer *table = plugin->table;
    const uint8_t *feed = memchr(data, '\f', size);
    const size_t file_size = feed ? (size_t)(feed - data) : size;
    levin_tokenizer_info info = {sizeof info};
    levin_error error = {""};
    void *self = NULL;
    REQUIRE(plugin->create(NULL, &self, &error) == LEVIN_OK);
    (void)fuzz_file("tokenizer_config.json", data, file_size);
    if (fuzz_accepted(
            table->open(self, fuzz_file("tokenizer.json", data, file_size), &info, &error),
            &error)) {
        REQUIRE(info.padding_id >= 0 && info.padding_id < info.vocabulary);
        encode_and_decode(table, self, (levin_bytes){data + file_size, size - file_size},
                          info.vocabulary);
    }
    plugin->destroy(self);
    return 0;
}
