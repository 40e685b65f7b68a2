/* The first byte chooses an option. Then comes a training table or, if it starts with a brace, a
 * saved state; and after a form feed, a later table. */
#include "tests/fuzz/reader.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const options[] = {NULL,
                                          "--data.target=a",
                                          "--data.header=false",
                                          "--data.header=true",
                                          "--data.task=classification",
                                          "--data.categorical=a",
                                          "--data.ignore=c",
                                          "--data.decimal=comma",
                                          "--data.text=b"};
    if (size < 2)
        return 0;
    const uint8_t *first = data + 1, *end = data + size, *feed = memchr(first, '\f', size - 1);
    const levin_bytes text = {first, (uint64_t)((feed ? feed : end) - first)};
    const uint8_t *later = feed ? feed + 1 : first;

    /* A file cannot hold a folder, so tokens go to a temporary file that leaves nothing. */
    REQUIRE(setenv("LEVIN_CACHE", fuzz_file("cache", data, 0), 1) == 0);
    data_harness harness;
    levin_error error = {""};
    levin_schema schema = {0};
    reader_create(&harness, options[data[0] % LEVIN_COUNT(options)]);
    if (*first == '{')
        fuzz_accepted(harness.plugin->load_state(harness.self, text, &error), &error);
    else
        schema =
            reader_open(&harness, LEVIN_PART_TRAIN, fuzz_file("a.csv", first, text.size), NULL);
    REQUIRE(harness_restart(&harness, &error) == LEVIN_OK);

    const char *path = fuzz_file("b.csv", later, (size_t)(end - later));
    const levin_schema *expected = schema.input.type ? &schema : NULL;
    const int accepted = reader_open(&harness, LEVIN_PART_TEST, path, expected).input.type != 0;
    /* What it was trained on, it can be tested on. */
    REQUIRE(accepted || !expected || feed);
    if (expected || options_get(harness.options, "data.text")->text)
        reader_open(&harness, LEVIN_PART_PREDICT, path, expected);
    harness_destroy(&harness);
    return 0;
}
