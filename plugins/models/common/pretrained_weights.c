#include "plugins/models/common/pretrained.h"

#include "sdk/support/comma_list.h"
#include "sdk/support/integers.h"
#include "sdk/support/shape.h"

#include <string.h>

enum { NAME_SIZE = 256 };

static levin_status index_weights(pretrained *self, levin_error *error)
{
    self->indices = json_object();
    for (size_t i = 0; i < self->weights.count; i++) {
        const char *name = self->format->import_name(self, self->weights.entries[i].name);
        if (name && json_object_set_new(self->indices, name, json_integer((json_int_t)i)) != 0)
            return out_of_memory(error);
    }
    return self->indices ? LEVIN_OK : out_of_memory(error);
}

/* Whether the run may do without the folder's own weights. */
static bool may_lack_weights(const pretrained *self)
{
    const levin_host *host = self->host;
    return host->run->command == LEVIN_COMMAND_PLAN || self->is_restored ||
           host->run_option(host, "init-weights")->text;
}

static void warn_of_hidden_folder(pretrained *self)
{
    const levin_host *host = self->host;
    const levin_value *model = host->run_option(host, "model");
    if (model->source == LEVIN_FROM_USER && !host->run_option(host, "init-weights")->text &&
        pretrained_recognise(self, model->text))
        levin_say(host, LEVIN_WARNING,
                  "--model=%s is the plugin, without the weights in the folder of that name. For "
                  "those, give --model=./%s.",
                  model->text, model->text);
}

levin_status pretrained_begin(pretrained *self, levin_error *error)
{
    self->in_head = false;
    self->new_layers[0] = '\0';
    if (!self->folder) {
        warn_of_hidden_folder(self);
        return LEVIN_OK;
    }
    if (may_lack_weights(self) && !model_folder_has(self->folder, MODEL_FOLDER_WEIGHTS) &&
        !model_folder_has(self->folder, MODEL_FOLDER_INDEX))
        return LEVIN_OK;
    if (!self->weights.path) {
        LEVIN_TRY(model_folder_open_weights(&self->weights, self->folder, error));
        LEVIN_TRY(index_weights(self, error));
    }
    json_decref(self->unclaimed);
    self->unclaimed = json_copy(self->indices);
    return self->unclaimed ? LEVIN_OK : out_of_memory(error);
}

static const safetensors_entry *find(const pretrained *self, const char *name)
{
    const json_t *index = json_object_get(self->indices, name);
    return index ? &self->weights.entries[json_integer_value(index)] : NULL;
}

levin_status pretrained_end(const pretrained *self, levin_error *error)
{
    if (self->status != LEVIN_OK) {
        *error = self->error;
        return self->status;
    }
    const char *extra = json_object_iter_key(json_object_iter(self->unclaimed));
    if (extra)
        return levin_fail(error, LEVIN_INVALID,
                          "%s holds %.200s, which is no part of the model that %s describes.",
                          self->weights.path, find(self, extra)->name, self->path);
    return LEVIN_OK;
}

void pretrained_unit(pretrained *self, levin_graph *graph, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(self->unit, sizeof self->unit, format, arguments);
    va_end(arguments);
    graph->unit(graph, self->unit);
}

static levin_status claim(pretrained *self, const levin_parameter *parameter, levin_error *error)
{
    const safetensors_entry *entry = find(self, parameter->name);
    if (!entry)
        return levin_fail(error, LEVIN_INVALID, "%s lacks %s, which %s calls for.",
                          self->weights.path, parameter->name, self->path);
    if (!element_is_real(entry->type))
        return levin_fail(error, LEVIN_INVALID,
                          "%s: %s is of type %.20s, but Levin reads weights in F32, F16 or BF16.",
                          self->weights.path, entry->name, entry->dtype);
    if (entry->rank != parameter->rank ||
        memcmp(entry->shape, parameter->shape, (size_t)entry->rank * sizeof *entry->shape) != 0)
        return levin_fail(error, LEVIN_INVALID, "%s: %s has the shape %s, but %s calls for %s.",
                          self->weights.path, entry->name,
                          shape_format(entry->rank, entry->shape).text, self->path,
                          shape_format(parameter->rank, parameter->shape).text);
    json_object_del(self->unclaimed, parameter->name);
    return LEVIN_OK;
}

/* Without the weights, as for a plan, the configuration's word counts. */
static bool is_bfloat16(const pretrained *self, const char *name)
{
    const safetensors_entry *entry = find(self, name);
    if (entry)
        return entry->type.kind == ELEMENT_BFLOAT;
    const json_t *type = pretrained_get(self->config, "dtype");
    const char *text = json_string_value(type ? type : pretrained_get(self->config, "torch_dtype"));
    return text && strcmp(text, "bfloat16") == 0;
}

static void join_name(const pretrained *self, const char *layer, const char *name,
                      char full[NAME_SIZE])
{
    (void)snprintf(full, NAME_SIZE, "%s%s%s%s%s", self->unit, *self->unit ? "." : "", layer,
                   *layer ? "." : "", name);
}

/* Passes over a part of the head that the folder lacks, or has for another number of outputs. */
static bool starts_anew(pretrained *self, const levin_parameter *parameter)
{
    const safetensors_entry *entry = find(self, parameter->name);
    if (!self->in_head || !self->weights.path ||
        (entry && (entry->rank != parameter->rank || entry->shape[0] == parameter->shape[0])))
        return false;
    json_object_del(self->unclaimed, parameter->name);
    if (parameter->rank > 1)
        comma_list_add(self->new_layers, sizeof self->new_layers, parameter->name);
    return true;
}

levin_node pretrained_declare(pretrained *self, levin_graph *graph, const char *layer,
                              levin_parameter parameter)
{
    char full[NAME_SIZE];
    join_name(self, layer, parameter.name, full);
    parameter.struct_size = sizeof parameter;
    parameter.name = full;
    parameter.flags = LEVIN_PARAMETER_FULL_NAME | (self->in_head ? LEVIN_PARAMETER_HEAD : 0);
    if (self->folder && !starts_anew(self, &parameter)) {
        parameter.init = LEVIN_INIT_FROM_MODEL;
        parameter.flags |= is_bfloat16(self, full) && !self->in_head ? LEVIN_PARAMETER_BF16 : 0;
        if (self->weights.path && self->status == LEVIN_OK)
            self->status = claim(self, &parameter, &self->error);
    }
    return graph->parameter(graph, &parameter);
}

levin_node pretrained_parameter(pretrained *self, levin_graph *graph, const char *layer,
                                const char *name, int64_t rows, int64_t columns, int32_t init,
                                double scale)
{
    const levin_parameter parameter = {
        .name = name, .rank = columns ? 2 : 1, .init = init, {rows, columns}, scale};
    return pretrained_declare(self, graph, layer, parameter);
}

levin_node pretrained_buffer(pretrained *self, levin_graph *graph, const char *layer,
                             const char *name, int64_t length, double value)
{
    char full[NAME_SIZE];
    join_name(self, layer, name, full);
    if (self->weights.path && self->status == LEVIN_OK)
        self->status = claim(self, &(levin_parameter){.name = full, .rank = 1, .shape = {length}},
                             &self->error);
    return graph->ops->buffer(graph, full, &(levin_shape){LEVIN_F32, 1, {length}}, value,
                              self->weights.path ? LEVIN_BUFFER_FROM_MODEL : 0);
}

levin_status pretrained_initial_values(void *opaque, const char *name, void *values,
                                       levin_error *error)
{
    const pretrained *self = opaque;
    const safetensors_entry *entry = find(self, name);
    if (!entry)
        return levin_fail(error, LEVIN_INVALID, "%s has no weights, and the run needs its %s.",
                          self->folder, name);
    return safetensors_read_floats(&self->weights, entry, values, error);
}

static levin_status read_part(const pretrained *self, safetensors_entry entry, int64_t first,
                              int64_t count, float *values, levin_error *error)
{
    entry.offset += (uint64_t)first * entry.type.size;
    entry.size = (uint64_t)count * entry.type.size;
    return safetensors_read_floats(&self->weights, &entry, values, error);
}

levin_status pretrained_check_tied(const pretrained *self, const char *parameter, const char *copy,
                                   levin_error *error)
{
    enum { CHUNK = 8192 };
    const safetensors_entry *a = find(self, parameter), *b = safetensors_find(&self->weights, copy);
    if (!a || !b || self->host->run->command == LEVIN_COMMAND_PLAN)
        return LEVIN_OK;
    bool same = a->count == b->count;
    for (int64_t first = 0; same && first < a->count; first += CHUNK) {
        float values[2][CHUNK];
        const int64_t count = min_i64(CHUNK, a->count - first);
        LEVIN_TRY(read_part(self, *a, first, count, values[0], error));
        LEVIN_TRY(read_part(self, *b, first, count, values[1], error));
        same = memcmp(values[0], values[1], (size_t)count * sizeof(float)) == 0;
    }
    if (same)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "%s: %s and %s differ, but the model ties them. Check tie_word_embeddings in "
                      "%s.",
                      self->weights.path, a->name, b->name, self->path);
}
