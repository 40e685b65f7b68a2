/* Matches a file's tensors to a model's, and hands them to the strategy and the network. */
#include "core/checkpoint/tensors.h"
#include "sdk/support/integers.h"
#include "sdk/support/shape.h"

#include <stdlib.h>
#include <xxhash.h>

uint64_t model_state_transfer_bytes(const network *net)
{
    const model_spec *spec = network_spec(net);
    int64_t largest = sizeof(float);
    for (const model_parameter *each = spec->parameters;
         each < spec->parameters + spec->parameter_count; each++)
        largest = max_i64(largest, (each->offset + (each->count + 15) / 16 * 16) *
                                       levin_type_size(LEVIN_F32));
    for (const model_buffer *each = spec->buffers; each < spec->buffers + spec->buffer_count;
         each++)
        largest = max_i64(largest, each->count * levin_type_size(each->shape.type));
    return (uint64_t)largest;
}

/* If it has not, `fault` says how they differ. */
static bool has_shape(const safetensors_entry *entry, const model_tensor *tensor,
                      levin_error *fault)
{
    if (entry->rank == tensor->rank &&
        memcmp(entry->shape, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape) == 0)
        return true;
    levin_error_set(fault, "its %s has the shape %s, and this model's has %s", entry->name,
                    shape_format(entry->rank, entry->shape).text,
                    shape_format(tensor->rank, tensor->shape).text);
    return false;
}

/* Returns the index of the tensor that has this name or alias, or -1. */
static int64_t find_tensor(const model_spec *spec, const char *name)
{
    for (uint32_t i = 0; i < model_tensor_count(spec); i++)
        if (strcmp(model_tensor_at(spec, i).name, name) == 0)
            return i;
    for (uint32_t i = 0; i < spec->alias_count; i++)
        if (strcmp(spec->aliases[i].name, name) == 0)
            return model_alias_tensor(spec, &spec->aliases[i]);
    return -1;
}

/* Tied tensors are one here, so a file in which they differ would lose one of the two. */
static levin_status check_tied(const safetensors *file, const safetensors_entry *first,
                               const safetensors_entry *second, const model_tensor *tensor,
                               levin_error *error)
{
    const size_t size = model_tensor_bytes(tensor);
    char *values = malloc(2 * size + 1);
    if (!values)
        return out_of_memory(error);
    levin_status status = safetensors_read(file, first, tensor->type, values, error);
    if (status == LEVIN_OK)
        status = safetensors_read(file, second, tensor->type, values + size, error);
    if (status == LEVIN_OK && memcmp(values, values + size, size) != 0)
        status = levin_fail(error, LEVIN_INVALID,
                            "%s is of another model: its %s and %s differ, and this model ties "
                            "them.",
                            file->path, first->name, second->name);
    free(values);
    return status;
}

/* Returns the model's name for a tensor in a file, or NULL to pass the tensor over. */
static const char *import_name(const weight_import *import, const char *name)
{
    const levin_model *model = import ? import->model->table : NULL;
    return model && model->import_name ? model->import_name(import->model->self, name) : name;
}

/* Returns the length of a wrapper's prefix, such as torch.compile's "_orig_mod." or DDP's
 * "module.": of those that all names share, the one whose removal matches the most tensors. */
static size_t wrapper_prefix(const safetensors *file, const model_spec *spec,
                             const weight_import *import)
{
    if (!import || file->count == 0)
        return 0;
    /* The entries are sorted by name, so all share what the first and the last share. */
    const char *first = file->entries[0].name, *last = file->entries[file->count - 1].name;
    size_t best = 0, most = 0;
    for (size_t length = 0;
         strncmp(first, last, length) == 0 && length < strlen(first) && most < file->count;
         length += strcspn(first + length, ".") + 1) {
        size_t matches = 0;
        for (size_t i = 0; i < file->count; i++) {
            const char *name = import_name(import, file->entries[i].name + length);
            matches += name && find_tensor(spec, name) >= 0;
        }
        best = matches > most ? length : best;
        most = matches > most ? matches : most;
    }
    return best;
}

/* Without --strict-loading, what would be an error is a note, and the caller goes on. */
static levin_status tolerate(const weight_source *self, const weight_import *import,
                             const levin_error *fault, levin_error *error)
{
    if (import && !import->is_strict) {
        levin_say(&import->model->host, LEVIN_NOTE, "passing over a tensor of %s: %s",
                  self->file->path, fault->message);
        return LEVIN_OK;
    }
    return levin_fail(error, LEVIN_INVALID, "%s is of another model: %.500s. Check the %s.",
                      self->file->path, fault->message,
                      import ? "--model options and the data, or load only what fits with "
                               "--strict-loading=false"
                             : "--model options and the data");
}

static bool is_head_for_other_classes(const network *net, uint32_t index,
                                      const safetensors_entry *entry)
{
    const parameter_range head = network_head(net);
    const model_tensor tensor = model_tensor_at(network_spec(net), index);
    return index >= head.first && index < head.end && entry->rank == tensor.rank &&
           memcmp(entry->shape + 1, tensor.shape + 1,
                  (size_t)(tensor.rank - 1) * sizeof *tensor.shape) == 0;
}

/* `named` marks the model's tensors that the file has, whether or not they fit. */
static levin_status match_entry(weight_source *self, const safetensors_entry *entry, size_t prefix,
                                const network *net, const weight_import *import, bool *named,
                                levin_error *error)
{
    const model_spec *spec = network_spec(net);
    const char *name = entry->name + prefix;
    if (strncmp(name, CHECKPOINT_STATE_PREFIX, strlen(CHECKPOINT_STATE_PREFIX)) == 0 &&
        find_tensor(spec, name) < 0)
        return LEVIN_OK;
    name = import_name(import, name);
    if (!name)
        return LEVIN_OK;
    const int64_t index = find_tensor(spec, name);
    levin_error fault;
    if (index < 0) {
        levin_error_set(&fault, "it holds %s, which this model lacks", entry->name);
        return tolerate(self, import, &fault, error);
    }
    named[index] = true;
    const model_tensor tensor = model_tensor_at(spec, (uint32_t)index);
    if (!has_shape(entry, &tensor, &fault)) {
        if (!import || !import->trains || !is_head_for_other_classes(net, (uint32_t)index, entry))
            return tolerate(self, import, &fault, error);
        self->other_classes = entry->shape[0];
        return LEVIN_OK;
    }
    if (self->entries[index] && spec->alias_count > 0)
        return check_tied(self->file, self->entries[index], entry, &tensor, error);
    self->entries[index] = entry;
    return LEVIN_OK;
}

static levin_status check_missing(const weight_source *self, const model_spec *spec, uint32_t index,
                                  const weight_import *import, levin_error *error)
{
    const model_tensor tensor = model_tensor_at(spec, index);
    const bool pins_base = safetensors_metadata(self->file, CHECKPOINT_BASE_KEY);
    if (!tensor.exported || (pins_base ? is_base(spec, index) : import && is_adapter(spec, index)))
        return LEVIN_OK;
    if (import && import->trains && is_head(spec, index)) {
        levin_say(&import->model->host, LEVIN_NOTE, "%s has no %s, so that starts anew",
                  self->file->path, tensor.name);
        return LEVIN_OK;
    }
    levin_error fault;
    levin_error_set(&fault, "it lacks %s", tensor.name);
    return tolerate(self, import, &fault, error);
}

static levin_status match_all(weight_source *self, const network *net, const weight_import *import,
                              bool *named, levin_error *error)
{
    const model_spec *spec = network_spec(net);
    const safetensors *file = self->file;
    const size_t prefix = wrapper_prefix(file, spec, import);
    if (prefix > 0)
        levin_say(
            &import->model->host, LEVIN_NOTE,
            "%s: every name starts with '%.*s', which is taken for a wrapper's prefix and dropped.",
            file->path, (int)prefix, file->entries[0].name);
    for (size_t i = 0; i < file->count; i++)
        LEVIN_TRY(match_entry(self, &file->entries[i], prefix, net, import, named, error));
    bool has_any = false;
    for (uint32_t i = 0; i < model_tensor_count(spec); i++) {
        has_any |= self->entries[i] != NULL;
        if (!named[i])
            LEVIN_TRY(check_missing(self, spec, i, import, error));
    }
    if (import && !has_any && model_tensor_count(spec) > 0)
        return levin_fail(error, LEVIN_INVALID,
                          "none of the tensors in %s fits this model. Check the --model options, "
                          "or leave out --init-weights.",
                          file->path);
    return LEVIN_OK;
}

levin_status weight_source_match(weight_source *self, const safetensors *file, const network *net,
                                 const weight_import *import, levin_error *error)
{
    const size_t count = model_tensor_count(network_spec(net)) + 1;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers. */
    *self = (weight_source){file, calloc(count, sizeof *self->entries), .has_states = !import};
    bool *named = calloc(count, sizeof *named);
    const levin_status status =
        self->entries && named ? match_all(self, net, import, named, error) : out_of_memory(error);
    free(named);
    return status;
}

void weight_source_free(weight_source *self)
{
    free(self->entries);
    *self = (weight_source){0};
}

/* A parameter that was frozen has no state in the file, and starts from zeros. */
static levin_status read_state(const weight_source *source, const char *state,
                               const model_tensor *tensor, float *values, levin_error *error)
{
    buffer name = {0};
    LEVIN_TRY(buffer_printf(&name, error, CHECKPOINT_STATE_PREFIX "%s.%s", state, tensor->name));
    const safetensors_entry *entry = safetensors_find(source->file, name.data);
    buffer_free(&name);
    if (!entry)
        return LEVIN_OK;
    levin_error fault;
    return has_shape(entry, tensor, &fault)
               ? safetensors_read_floats(source->file, entry, values, error)
               : tolerate(source, NULL, &fault, error);
}

static levin_status take_rows(const int64_t *rows, const model_parameter *parameter, float *values,
                              levin_error *error)
{
    const int64_t width = parameter->count / parameter->spec.shape[0];
    float *stored = malloc((size_t)parameter->count * sizeof *stored);
    if (!stored)
        return out_of_memory(error);
    memcpy(stored, values, (size_t)parameter->count * sizeof *stored);
    for (int64_t i = 0; i < parameter->spec.shape[0]; i++)
        memcpy(values + i * width, stored + rows[i] * width, (size_t)width * sizeof *stored);
    free(stored);
    return LEVIN_OK;
}

levin_status weight_source_read(const weight_source *self, const network *net, uint32_t parameter,
                                uint64_t seed, float *values, levin_error *error)
{
    LEVIN_TRY(self->file && self->entries[parameter]
                  ? safetensors_read_floats(self->file, self->entries[parameter], values, error)
                  : network_initialise_parameter(net, parameter, seed, values, error));
    const parameter_range head = self->head_rows ? network_head(net) : (parameter_range){0};
    if (parameter < head.first || parameter >= head.end)
        return LEVIN_OK;
    return take_rows(self->head_rows, &network_spec(net)->parameters[parameter], values, error);
}

typedef struct loading {
    const model_state *state;
    const weight_source *source;
    uint64_t seed;
    /* A sum over the parameters, so that it does not depend on how they are grouped. */
    uint64_t *base_hash;
    float *values;
} loading;

/* Keeps the upper half of each float, in place, and clears the rest. */
static void narrow_to_bf16(float *values, int64_t count)
{
    enum { CHUNK = 16 }; /* A parameter is padded to this, and a fixed size is vectorised. */
    unsigned char *bytes = (unsigned char *)values;
    for (int64_t first = 0; first < count; first += CHUNK) {
        uint32_t wide[CHUNK];
        uint16_t narrow[CHUNK];
        memcpy(wide, values + first, sizeof wide);
        for (int i = 0; i < CHUNK; i++)
            narrow[i] = (uint16_t)(wide[i] >> 16);
        memcpy(bytes + 2 * first, narrow, sizeof narrow);
    }
    memset(bytes + 2 * count, 0, (size_t)(2 * count));
}

static levin_status read_plane(const loading *self, uint32_t group, uint32_t plane,
                               levin_error *error)
{
    const model_state *state = self->state;
    const model_spec *spec = network_spec(state->network);
    memset(self->values, 0, (size_t)spec->groups[group].count * sizeof(float));
    for (uint32_t i = spec->first_members[group]; i < spec->first_members[group + 1]; i++) {
        const uint32_t index = spec->members[i];
        const model_parameter *parameter = &spec->parameters[index];
        const model_tensor tensor = model_tensor_at(spec, index);
        float *place = self->values + parameter->offset;
        if (plane > 0) {
            LEVIN_TRY(
                read_state(self->source, state->state_names[plane - 1], &tensor, place, error));
            continue;
        }
        LEVIN_TRY(
            weight_source_read(self->source, state->network, index, self->seed, place, error));
        if (is_base(spec, index))
            *self->base_hash +=
                XXH3_64bits_withSeed(place, (size_t)tensor.count * sizeof(float), index);
        if (parameter->type == LEVIN_BF16)
            narrow_to_bf16(place, tensor.count);
    }
    return LEVIN_OK;
}

static levin_status load_groups(const loading *self, levin_error *error)
{
    const instance *strategy = self->state->strategy;
    const model_spec *spec = network_spec(self->state->network);
    for (uint32_t group = 0; group < spec->group_count; group++) {
        const bool has_states = self->source->has_states && spec->groups[group].trainable;
        for (uint32_t plane = 0; plane <= (has_states ? self->state->state_count : 0); plane++) {
            LEVIN_TRY(read_plane(self, group, plane, error));
            LEVIN_TRY(((const levin_strategy *)strategy->table)
                          ->write(strategy->self, group, plane, self->values, error));
        }
    }
    return LEVIN_OK;
}

/* Frozen weights that came from another file than the model's own are saved like any others. */
static levin_status pin_base(model_state *state, const safetensors *file, uint64_t hash,
                             levin_error *error)
{
    const char *pinned = file ? safetensors_metadata(file, CHECKPOINT_BASE_KEY) : NULL;
    if (network_spec(state->network)->lora.rank == 0 || (file && !pinned))
        return LEVIN_OK;
    (void)snprintf(state->base_checksum, sizeof state->base_checksum, "%016" PRIx64, hash);
    if (pinned && strcmp(pinned, state->base_checksum) != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s holds only adapters, and they were trained on other weights than "
                          "--model has now. Give the --model that they were trained on.",
                          file->path);
    return LEVIN_OK;
}

/* An open network already has the initial values of its buffers. */
static levin_status load_buffers(const model_state *state, const weight_source *source,
                                 void *values, levin_error *error)
{
    const model_spec *spec = network_spec(state->network);
    for (uint32_t i = 0; source->file && i < spec->buffer_count; i++) {
        const safetensors_entry *entry = source->entries[spec->parameter_count + i];
        if (!entry)
            continue;
        LEVIN_TRY(
            safetensors_read(source->file, entry, spec->buffers[i].shape.type, values, error));
        LEVIN_TRY(network_write_buffer(state->network, i, values, error));
    }
    return LEVIN_OK;
}

levin_status model_state_load(model_state *state, const weight_source *source, uint64_t seed,
                              levin_error *error)
{
    uint64_t base_hash = 0;
    const loading self = {state, source, seed, &base_hash,
                          malloc(model_state_transfer_bytes(state->network))};
    levin_status status = self.values ? load_groups(&self, error) : out_of_memory(error);
    if (status == LEVIN_OK)
        status = pin_base(state, source->file, base_hash, error);
    if (status == LEVIN_OK)
        status = load_buffers(state, source, self.values, error);
    free(self.values);
    return status;
}
