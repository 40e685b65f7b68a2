#include "core/data/tokenize.h"

#include "core/data/npy_header.h"
#include "core/launch/signals.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { CHUNK = 1 << 16, DEFAULT_CONTEXT = 1024, SCHEMA_COLUMNS = 2 };

/* Starts zeroed, but for the first member. */
typedef struct tokenize_job {
    const instance *plugin;
    levin_dataset set;
    staged_file file;
    buffer pending; /* Not yet written. */
    int64_t tokens;
    int64_t *indices;
    /* Room for the schema's input and target, and then for each field. */
    void **columns;
    int64_t *values; /* The memory of all the columns. */
} tokenize_job;

static bool ends_with(const char *path, const char *suffix)
{
    const char *ending = path ? strrchr(path, '.') : NULL;
    return ending && strcasecmp(ending, suffix) == 0;
}

bool tokenize_needs_model(const run_config *config)
{
    return ends_with(config->output, ".jsonl");
}

/* Makes room for `samples`, each with up to `values` integers in each column. */
static levin_status allocate(tokenize_job *self, int64_t samples, int64_t values,
                             levin_error *error)
{
    const uint32_t count = SCHEMA_COLUMNS + self->set.field_count;
    self->indices = calloc((size_t)samples, sizeof *self->indices);
    self->columns = calloc(count, sizeof *self->columns);
    self->values = calloc((size_t)(samples * values) * count, sizeof *self->values);
    if (!self->indices || !self->columns || !self->values)
        return out_of_memory(error);
    for (uint32_t i = 0; i < count; i++)
        self->columns[i] = self->values + i * samples * values;
    return LEVIN_OK;
}

static levin_status fill(tokenize_job *self, int64_t first, levin_batch batch, levin_error *error)
{
    if (signals_pending())
        return levin_fail(error, LEVIN_STOPPED, "a signal stopped it, and nothing was written.");
    for (int64_t i = 0; i < batch.count; i++)
        self->indices[i] = first + i;
    batch.struct_size = sizeof batch;
    batch.indices = self->indices;
    return ((const levin_data *)self->plugin->table)
        ->fill(self->plugin->self, self->set.handle, &batch, error);
}

static levin_status flush(tokenize_job *self, levin_error *error)
{
    const size_t size = self->pending.size;
    self->pending.size = 0;
    return staged_file_write(&self->file, self->pending.data, size, error);
}

static levin_status append_ids(tokenize_job *self, const int32_t *ids, int64_t count, bool is_wide,
                               levin_error *error)
{
    self->tokens += count;
    if (is_wide)
        return buffer_append(&self->pending, ids, (size_t)count * sizeof *ids, error);
    for (int64_t i = 0; i < count; i++)
        LEVIN_TRY(buffer_append(&self->pending, &(uint16_t){(uint16_t)ids[i]}, 2, error));
    return LEVIN_OK;
}

/* With a context of 1, the stream is the first sample's input and then every target. */
static levin_status write_stream(tokenize_job *self, const char *output, levin_error *error)
{
    const levin_schema *schema = &self->set.schema;
    const int64_t total = self->set.count + 1;
    const bool is_wide = schema->vocabulary > UINT16_MAX + 1;
    if (schema->vocabulary == 0 || schema->classes != schema->vocabulary ||
        levin_tensor_count(&schema->input) != 1 || levin_tensor_count(&schema->target) != 1)
        return levin_fail(error, LEVIN_INVALID,
                          "this data is not one stream of tokens. To see its samples, give "
                          "--output=FILE.jsonl.");
    LEVIN_TRY(allocate(self, CHUNK, 1, error));
    if (ends_with(output, ".npy"))
        LEVIN_TRY(npy_header_write(&self->pending, is_wide ? "u4" : "u2", 1, &total, error));
    else if (is_wide)
        levin_say(&self->plugin->host, LEVIN_NOTE,
                  "the ids are uint32, which a .bin file does not record; an .npy file would");
    for (int64_t first = 0; first < self->set.count; first += CHUNK) {
        const levin_batch batch = {.count = min_i64(CHUNK, self->set.count - first),
                                   .inputs = self->values,
                                   .targets = self->values + CHUNK};
        LEVIN_TRY(fill(self, first, batch, error));
        LEVIN_TRY(append_ids(self, batch.inputs, first == 0, is_wide, error));
        LEVIN_TRY(append_ids(self, batch.targets, batch.count, is_wide, error));
        LEVIN_TRY(flush(self, error));
    }
    return LEVIN_OK;
}

static levin_status append_member(buffer *line, const levin_field *field, const void *values,
                                  int64_t length, levin_error *error)
{
    const int64_t count = field->rank == 0 ? 1 : field->variable_axes ? length : field->shape[0];
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list,
                              json_integer(field->type == LEVIN_I32   ? ((int32_t *)values)[i]
                                           : field->type == LEVIN_I64 ? ((int64_t *)values)[i]
                                                                      : ((uint8_t *)values)[i]));
    json_t *member = json_pack("{sO}", field->name, field->rank ? list : json_array_get(list, 0));
    char *text = json_dumps(member, JSON_EMBED);
    const levin_status status =
        text ? buffer_printf(line, error, "%s, ", text) : out_of_memory(error);
    free(text);
    json_decref(member);
    json_decref(list);
    return status;
}

static levin_status append_sample(tokenize_job *self, const levin_field *fields, uint32_t count,
                                  int64_t index, levin_error *error)
{
    const levin_data *table = self->plugin->table;
    const bool named = self->set.field_count > 0;
    void **columns = self->columns + (named ? SCHEMA_COLUMNS : 0);
    levin_batch batch = {.count = 1, .fields = named ? columns : NULL};
    if (!named)
        batch.inputs = columns[0], batch.targets = count > 1 ? columns[1] : NULL;
    if (fields_longest_axis(fields, count) > 0)
        batch.length = table->length(self->plugin->self, self->set.handle, index);
    LEVIN_TRY(fill(self, index, batch, error));
    self->tokens += fields[0].variable_axes ? batch.length : max_i64(1, fields[0].shape[0]);
    LEVIN_TRY(buffer_append(&self->pending, "{", 1, error));
    for (uint32_t i = 0; i < count; i++)
        LEVIN_TRY(append_member(&self->pending, &fields[i], columns[i], batch.length, error));
    self->pending.size -= strlen(", ");
    return buffer_append(&self->pending, "}\n", 2, error);
}

/* A set without fields has its input and its target, as x and y. */
static levin_status write_samples(tokenize_job *self, levin_error *error)
{
    const levin_tensor *x = &self->set.schema.input, *y = &self->set.schema.target;
    const levin_field plain[] = {{"x", x->type, x->rank, {x->shape[0]}},
                                 {"y", y->type, y->rank, {y->shape[0]}}};
    const levin_field *fields = self->set.field_count ? self->set.fields : plain;
    const uint32_t count = self->set.field_count ? self->set.field_count : y->type ? 2 : 1;
    int64_t longest = 1;
    for (uint32_t i = 0; i < count; i++) {
        if (fields[i].rank > 1 || fields[i].type == LEVIN_F32 || fields[i].type == LEVIN_BF16)
            return levin_fail(error, LEVIN_INVALID,
                              "the field %s of this data is not a list of tokens.", fields[i].name);
        longest = max_i64(longest, fields[i].rank ? fields[i].shape[0] : 1);
    }
    LEVIN_TRY(allocate(self, 1, max_i64(longest, fields_longest_axis(fields, count)), error));
    for (int64_t index = 0; index < self->set.count; index++) {
        LEVIN_TRY(append_sample(self, fields, count, index, error));
        if (self->pending.size >= CHUNK)
            LEVIN_TRY(flush(self, error));
    }
    return flush(self, error);
}

static levin_status check_options(const data_module *data, levin_error *error)
{
    const run_config *config = data->config;
    const char *output = config->output;
    if (config->data.source == LEVIN_FROM_DEFAULT ||
        (!ends_with(output, ".npy") && !ends_with(output, ".bin") && !ends_with(output, ".jsonl")))
        return levin_fail(error, LEVIN_INVALID,
                          "tokenize needs --data=FILE, and an --output that ends in .npy, .bin or "
                          ".jsonl.");
    if (files_same(output, config->data.text) ||
        files_same(output, options_get(config->options, "data.path")->text))
        return levin_fail(error, LEVIN_INVALID,
                          "--output=%s would replace the data. Choose another.", output);
    if (!data->tokenizer.plugin && !config->tokenizer.text)
        return levin_fail(error, LEVIN_INVALID,
                          "there is no tokenizer. Give --tokenizer=FILE, a model's folder as "
                          "--model, or --tokenizer=none for bytes.");
    return LEVIN_OK;
}

static levin_status run(tokenize_job *self, data_module *data, const instance *model,
                        levin_error *error)
{
    const char *name = data->config->data.text, *output = data->config->output;
    const levin_model *table = model ? model->table : NULL;
    const levin_data_request request = {
        .struct_size = sizeof request,
        .path = registry_lookup(data->context->plugins, LEVIN_KIND_DATA, name) ? NULL : name,
        .context = !table           ? 1
                   : table->context ? table->context(model->self)
                                    : DEFAULT_CONTEXT,
        .takes_fields = 1,
        .tokenizer = tokenizer_lend(&data->tokenizer)};
    LEVIN_TRY(check_options(data, error));
    if (staged_file_open(&self->file, output, error) != LEVIN_OK)
        return LEVIN_INVALID;
    self->set.struct_size = sizeof self->set;
    LEVIN_TRY(((const levin_data *)self->plugin->table)
                  ->open(self->plugin->self, &request, &self->set, error));
    if (self->set.count <= 0)
        return levin_fail(error, LEVIN_INVALID, "%s has no samples.", name);
    LEVIN_TRY(fields_check(self->plugin, &self->set, name, error));
    LEVIN_TRY(model ? write_samples(self, error) : write_stream(self, output, error));
    return staged_file_commit(&self->file, NULL, error);
}

levin_status tokenize(data_module *data, const instance *model, int64_t *tokens, levin_error *error)
{
    tokenize_job self = {data->plugins[LEVIN_PART_TRAIN]};
    const levin_status status = run(&self, data, model, error);
    *tokens = status == LEVIN_OK ? self.tokens : 0;
    free(self.values);
    free((void *)self.columns);
    free(self.indices);
    buffer_free(&self.pending);
    staged_file_close(&self.file);
    return status;
}
