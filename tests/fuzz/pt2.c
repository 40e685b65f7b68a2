/* Reads a .pt2 file and imports it. An input that is no zip file is the program and its two lists
 * of tensors, with form feeds between them, so that no checksum hides what comes after the zip
 * reader. */
#include "core/compiler/compiler.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <zip.h>

enum { STORAGES = 20, STORAGE_BYTES = 2048 };

/* Those of tests/reference/operator_cases.py. */
static const levin_field FIELDS[] = {
    {"x", LEVIN_F32, 3, {4, 6, 6}, 0, 0}, {"y", LEVIN_F32, 3, {4, 6, 6}, 0, 0},
    {"p", LEVIN_F32, 3, {4, 6, 6}, 0, 0}, {"i", LEVIN_I64, 3, {4, 6, 6}, 0, 0},
    {"s", LEVIN_F32, 2, {6, 6}, 0, 0},    {"t", LEVIN_F32, 2, {6, 6}, 0, 0},
    {"v", LEVIN_F32, 1, {6}, 0, 0},       {"k", LEVIN_I64, 1, {6}, 0, 0},
    {"c", LEVIN_I64, 0, {0}, 0, 0},
};

static void add_entry(zip_t *zip, const char *name, const void *data, size_t size)
{
    char path[64];
    (void)snprintf(path, sizeof path, "model/%s", name);
    const zip_int64_t index = zip_file_add(zip, path, zip_source_buffer(zip, data, size, 0), 0);
    REQUIRE(index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0);
}

static const char *write_archive(const uint8_t *data, size_t size)
{
    static const char *const TEXTS[] = {"models/model.json",
                                        "data/weights/model_weights_config.json",
                                        "data/constants/model_constants_config.json"};
    static const char zeros[STORAGE_BYTES];
    const char *path = fuzz_file("a.pt2", "", 0);
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    REQUIRE(zip);
    add_entry(zip, "archive_format", "pt2", 3);
    add_entry(zip, "archive_version", "0", 1);
    add_entry(zip, "byteorder", "little", 6);
    for (size_t i = 0, start = 0; i < LEVIN_COUNT(TEXTS) && start < size; i++) {
        const uint8_t *end = memchr(data + start, '\f', size - start);
        const size_t length = end ? (size_t)(end - data) - start : size - start;
        add_entry(zip, TEXTS[i], data + start, length);
        start += length + 1;
    }
    for (int i = 0; i < STORAGES; i++) {
        char name[40];
        (void)snprintf(name, sizeof name, "data/weights/weight_%d", i);
        add_entry(zip, name, zeros, sizeof zeros);
        (void)snprintf(name, sizeof name, "data/constants/tensor_%d", i);
        add_entry(zip, name, zeros, sizeof zeros);
    }
    REQUIRE(zip_close(zip) == 0);
    return path;
}

static const levin_value *model_option(const levin_host *host, const char *name)
{
    static const levin_value unset;
    return strcmp(name, "model") == 0 ? host->user : &unset;
}

static void read_weights(const levin_model *table, void *plugin, const model_spec *spec)
{
    static float values[STORAGE_BYTES];
    levin_error error = {""};
    for (const model_parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count;
         p++)
        if (p->count <= STORAGE_BYTES)
            fuzz_accepted(table->initial_values(plugin, p->spec.name, values, &error), &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const int is_zip = size >= 2 && memcmp(data, "PK", 2) == 0;
    levin_value path = {.text =
                            is_zip ? fuzz_file("a.pt2", data, size) : write_archive(data, size)};
    const levin_run run = {.struct_size = sizeof run, .command = LEVIN_COMMAND_FIT};
    const levin_host host = {.struct_size = sizeof host,
                             .user = &path,
                             .run = &run,
                             .option = model_option,
                             .run_option = model_option,
                             .say = fuzz_say};
    const levin_plugin *entry = levin_plugin_entry_v1();
    const model_data fields = {.fields = FIELDS, .field_count = LEVIN_COUNT(FIELDS)};
    levin_error error = {""};
    void *plugin = NULL;
    source_model model = {0};
    const char *coupling = NULL;
    REQUIRE(entry->create(&host, &plugin, &error) == LEVIN_OK);
    if (fuzz_accepted(source_model_build(&model, "pt2", entry->table, plugin, &fields, &error),
                      &error)) {
        fuzz_accepted(find_coupling(&model, LEVIN_PASS_TRAIN, &coupling, &error), &error);
        read_weights(entry->table, plugin, &model.spec);
    }
    source_model_free(&model);
    entry->destroy(plugin);
    return 0;
}
