/* Builds `llama` from a folder. The input is its config.json and, optionally, its index and a
 * shard, with form feeds between them. */
#include "sdk/support/model_folder.h"
#include "core/compiler/compiler.h"
#include "core/config/options.h"
#include "tests/fuzz/fuzz.h"

#include <libgen.h>
#include <string.h>

enum { MOST_LAYERS = 4, MOST_VALUES = 4096 };

static const levin_field FIELDS[] = {{"input_ids", LEVIN_I64, 1, {9}, 1, 0},
                                     {"labels", LEVIN_I64, 1, {9}, 1, 0}};

static const levin_value *run_option(const levin_host *host, const char *name)
{
    return options_get(host->user, name);
}

static const levin_value *own_option(const levin_host *host, const char *name)
{
    char full[64];
    (void)snprintf(full, sizeof full, "model.%s", name);
    return run_option(host, full);
}

static levin_status set_option(const levin_host *host, const char *name, const char *text,
                               levin_error *error)
{
    return options_set(host->user, name, text, LEVIN_FROM_PLUGIN, error);
}

/* Returns the folder. */
static const char *write_folder(const uint8_t *data, size_t size)
{
    static const char *const names[] = {MODEL_FOLDER_CONFIG, MODEL_FOLDER_INDEX, "a.safetensors"};
    for (size_t i = 0, start = 0; i < LEVIN_COUNT(names); i++) {
        const size_t left = start < size ? size - start : 0;
        const uint8_t *end = left && i < 2 ? memchr(data + start, '\f', left) : NULL;
        const size_t length = end ? (size_t)(end - data) - start : left;
        const char *path = fuzz_file(names[i], left ? data + start : data, length);
        REQUIRE(length > 0 || remove(path) == 0);
        start += length + 1;
    }
    return dirname((char *)fuzz_file("b.safetensors", "\2\0\0\0\0\0\0\0{}", 10));
}

static void build(const levin_model *table, void *plugin)
{
    static float values[MOST_VALUES];
    const model_data fields = {.fields = FIELDS, .field_count = LEVIN_COUNT(FIELDS)};
    source_model model = {0};
    levin_error error = {""};
    if (fuzz_accepted(source_model_build(&model, "llama", table, plugin, &fields, &error), &error))
        for (const model_parameter *each = model.spec.parameters;
             each < model.spec.parameters + model.spec.parameter_count; each++)
            if (each->count <= MOST_VALUES)
                fuzz_accepted(table->initial_values(plugin, each->spec.name, values, &error),
                              &error);
    source_model_free(&model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const levin_plugin *entry = levin_plugin_entry_v1();
    options *set = NULL;
    levin_error error = {""};
    REQUIRE(options_create(&set, &error) == LEVIN_OK);
    REQUIRE(options_declare(set, "model", "", entry->options, entry->option_count, &error) ==
            LEVIN_OK);
    REQUIRE(options_set(set, "model", write_folder(data, size), LEVIN_FROM_USER, &error) ==
            LEVIN_OK);
    REQUIRE(options_set(set, "optimizer", "adamw", LEVIN_FROM_USER, &error) == LEVIN_OK);
    const levin_run run = {.struct_size = sizeof run, .command = LEVIN_COMMAND_PLAN};
    const levin_host host = {.struct_size = sizeof host,
                             .user = set,
                             .run = &run,
                             .option = own_option,
                             .run_option = run_option,
                             .set_option = set_option,
                             .say = fuzz_say};
    void *plugin = NULL;
    if (fuzz_accepted(entry->create(&host, &plugin, &error), &error) &&
        own_option(&host, "layers")->integer <= MOST_LAYERS)
        build(entry->table, plugin);
    entry->destroy(plugin);
    options_destroy(set);
    return 0;
}
