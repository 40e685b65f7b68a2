#include "tests/data/harness.h"

#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"

#include <stdlib.h>
#include <string.h>

typedef struct shared_block {
    struct shared_block *next;
    max_align_t memory[];
} shared_block;

static const levin_value *run_option(const levin_host *host, const char *name)
{
    return options_get(((const data_harness *)host)->options, name);
}

static const levin_value *option(const levin_host *host, const char *name)
{
    char full[64];
    (void)snprintf(full, sizeof full, "data.%s", name);
    return run_option(host, full);
}

static levin_status set_option(const levin_host *host, const char *name, const char *text,
                               levin_error *error)
{
    return options_set(((const data_harness *)host)->options, name, text, LEVIN_FROM_PLUGIN, error);
}

static void say(const levin_host *host, int32_t level, const char *text)
{
    if (((const data_harness *)host)->verbose)
        (void)fprintf(stderr, "%s: %s\n", level == LEVIN_WARNING ? "warning" : "note", text);
}

static levin_status check(const levin_host *host, levin_error *error)
{
    (void)host, (void)error;
    return LEVIN_OK;
}

static levin_status share(const levin_host *host, const char *key, uint64_t size, levin_fill fill,
                          void *context, const void **memory, levin_error *error)
{
    (void)key;
    data_harness *harness = host->user;
    shared_block *block =
        harness->share_limit && size > harness->share_limit ? NULL : malloc(sizeof *block + size);
    if (!block)
        return out_of_memory(error);
    block->next = harness->blocks;
    harness->blocks = block;
    *memory = block->memory;
    return fill(context, block->memory, size, error);
}

levin_status harness_create(data_harness *harness, int count, char *const *arguments,
                            levin_error *error)
{
    static const levin_option others[] = {{"seed", LEVIN_OPTION_INTEGER, "0", ""},
                                          {"model.context", LEVIN_OPTION_INTEGER, "0", ""},
                                          {"model.fields", LEVIN_OPTION_BOOLEAN, "false", ""},
                                          {"init-weights", LEVIN_OPTION_TEXT, NULL, ""},
                                          {"model.vocab", LEVIN_OPTION_INTEGER, NULL, ""}};
    static const levin_run run = {sizeof run, .world_size = 1, .local_size = 1, .threads = 1};
    const levin_plugin *plugin = harness->plugin;
    harness->host = (levin_host){sizeof harness->host,
                                 .user = harness,
                                 .option = option,
                                 .say = say,
                                 .run = &run,
                                 .check = check,
                                 .share = share,
                                 .run_option = run_option,
                                 .set_option = set_option};
    harness->data = plugin->table;
    LEVIN_TRY(options_create(&harness->options, error));
    LEVIN_TRY(options_parse(harness->options, count, arguments, error));
    LEVIN_TRY(options_declare(harness->options, NULL, "Run", others, LEVIN_COUNT(others), error));
    LEVIN_TRY(options_declare(harness->options, "data", "Data", plugin->options,
                              plugin->option_count, error));
    LEVIN_TRY(options_check_known(harness->options, (const char *[]){NULL}, error));
    return plugin->create(&harness->host, &harness->self, error);
}

levin_status harness_restart(data_harness *harness, levin_error *error)
{
    const levin_plugin *plugin = harness->plugin;
    buffer state = {0};
    const levin_sink sink = buffer_sink(&state);
    levin_status status =
        plugin->save_state ? plugin->save_state(harness->self, &sink, error) : LEVIN_OK;
    plugin->destroy(harness->self);
    harness->self = NULL;
    if (status == LEVIN_OK)
        status = plugin->create(&harness->host, &harness->self, error);
    if (status == LEVIN_OK && plugin->load_state)
        status = plugin->load_state(harness->self, (levin_bytes){state.data, state.size}, error);
    buffer_free(&state);
    return status;
}

void harness_destroy(data_harness *harness)
{
    if (harness->self)
        harness->plugin->destroy(harness->self);
    while (harness->blocks) {
        shared_block *first = harness->blocks;
        harness->blocks = first->next;
        free(first);
    }
    options_destroy(harness->options);
}

levin_status harness_sample(const data_harness *harness, const levin_dataset *dataset,
                            int64_t index, void **input, void **target, levin_error *error)
{
    const levin_schema *schema = &dataset->schema;
    *input = malloc((size_t)levin_tensor_count(&schema->input) * sizeof(float));
    *target = schema->target.type
                  ? malloc((size_t)levin_tensor_count(&schema->target) * sizeof(float))
                  : NULL;
    if (!*input || (schema->target.type && !*target))
        return out_of_memory(error);
    const levin_batch batch = {sizeof batch, 1, &index, .inputs = *input, .targets = *target};
    return harness->data->fill(harness->self, dataset->handle, &batch, error);
}

levin_status harness_field(const data_harness *harness, const levin_dataset *dataset,
                           uint32_t field, const int64_t *indices, int64_t count, void **batch,
                           int64_t *values, levin_error *error)
{
    const levin_field *described = &dataset->fields[field];
    int64_t length = 0;
    for (int64_t i = 0; i < count; i++)
        length = max_i64(length, harness->data->length(harness->self, dataset->handle, indices[i]));
    *values = 1;
    for (int32_t axis = 0; axis < described->rank; axis++)
        *values *= described->variable_axes >> axis & 1 ? length : described->shape[axis];
    const size_t size = (size_t)(count * *values * levin_type_size(described->type));
    void **fields = calloc(dataset->field_count, sizeof *fields);
    *batch = harness->share_limit && size > harness->share_limit ? NULL : malloc(size + 1);
    levin_status status = fields && *batch ? LEVIN_OK : out_of_memory(error);
    if (status == LEVIN_OK) {
        fields[field] = memset(*batch, 0x55, size); /* So that a value left unwritten shows. */
        const levin_batch request = {sizeof request, count, indices, .fields = fields,
                                     .length = length};
        status = harness->data->fill(harness->self, dataset->handle, &request, error);
    }
    free(fields);
    return status;
}
