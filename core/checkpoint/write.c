/* Streams a model's state into a checkpoint. Parameters lie in the order in which the strategy
 * hands them over: by storage group, and within one by plane. */
#include "core/checkpoint/tensors.h"
#include "sdk/support/files.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

typedef struct tensor_source {
    uint32_t tensor, plane;
} tensor_source;

typedef struct writer {
    const model_state *state;
    const model_spec *spec;
    int descriptor;
    const char *path;
    uint64_t offset;
    XXH3_state_t *hash;
    size_t count;
    tensor_source *sources;
    safetensors_entry *entries;
    bool is_extended; /* It has a tensor that version 1 lacks. */
    buffer header;
    float *values;
} writer;

/* The plane in which the strategy holds what the file has as `plane`. The average of the weights,
 * if there is one, changes places with them. */
static uint32_t held_plane(const writer *self, uint32_t index, uint32_t plane)
{
    const uint32_t averaged = self->state->averaged_plane;
    if (index >= self->spec->parameter_count ||
        self->spec->parameters[index].spec.flags & LEVIN_PARAMETER_FROZEN)
        return plane;
    return plane == 0 ? averaged : plane == averaged ? 0 : plane;
}

static levin_status add_tensor(writer *self, uint32_t index, uint32_t plane, levin_error *error)
{
    model_tensor tensor = model_tensor_at(self->spec, index);
    if (index < self->spec->parameter_count)
        tensor.type = self->spec->parameters[index].type;
    self->is_extended |= index >= self->spec->parameter_count || tensor.type != LEVIN_F32 ||
                         is_adapter(self->spec, index);
    buffer name = {0};
    if (plane == 0)
        LEVIN_TRY(buffer_printf(&name, error, "%s", tensor.name));
    else
        LEVIN_TRY(buffer_printf(&name, error, CHECKPOINT_STATE_PREFIX "%s.%s",
                                self->state->state_names[plane - 1], tensor.name));
    self->entries[self->count] = model_tensor_entry(&tensor, name.data);
    self->sources[self->count++] = (tensor_source){index, held_plane(self, index, plane)};
    return LEVIN_OK;
}

/* Lists those whose elements have that size. */
static levin_status list_parameters(writer *self, int64_t size, levin_error *error)
{
    const model_spec *spec = self->spec;
    for (uint32_t group = 0; group < spec->group_count; group++)
        for (uint32_t plane = 0; plane <= self->state->state_count; plane++)
            for (uint32_t i = spec->first_members[group]; i < spec->first_members[group + 1]; i++) {
                const model_parameter *parameter = &spec->parameters[spec->members[i]];
                const bool pinned =
                    self->state->base_checksum[0] && is_base(spec, spec->members[i]);
                if (levin_type_size(parameter->type) == size && !pinned &&
                    (plane == 0 || !(parameter->spec.flags & LEVIN_PARAMETER_FROZEN)))
                    LEVIN_TRY(add_tensor(self, spec->members[i], plane, error));
            }
    return LEVIN_OK;
}

static levin_status list_tensors(writer *self, levin_error *error)
{
    const model_spec *spec = self->spec;
    const size_t most = (size_t)model_tensor_count(spec) * (1 + self->state->state_count);
    self->sources = calloc(most + 1, sizeof *self->sources);
    self->entries = calloc(most + 1, sizeof *self->entries);
    if (!self->sources || !self->entries)
        return out_of_memory(error);
    for (int64_t size = WIDEST_ELEMENT; size > 0; size /= 2) {
        LEVIN_TRY(list_parameters(self, size, error));
        for (uint32_t i = 0; i < spec->buffer_count; i++)
            if (levin_type_size(spec->buffers[i].shape.type) == size)
                LEVIN_TRY(add_tensor(self, spec->parameter_count + i, 0, error));
    }
    return LEVIN_OK;
}

static levin_status emit(writer *self, const void *data, size_t size, levin_error *error)
{
    if (self->descriptor < 0)
        return LEVIN_OK;
    XXH3_64bits_update(self->hash, data, size);
    self->offset += size;
    return file_write(self->descriptor, self->path, self->offset - size, data, size, error);
}

static levin_status emit_header(writer *self, json_t *metadata, levin_error *error)
{
    char version[16];
    (void)snprintf(version, sizeof version, "%d", self->is_extended ? CHECKPOINT_VERSION : 1);
    /* The checksum goes first, where a reader finds it in the first bytes of the file. */
    const char *base = self->state->base_checksum;
    json_t *all =
        json_pack("{s:s, s:s, s:s*}", CHECKPOINT_CHECKSUM_KEY, CHECKPOINT_BLANK_CHECKSUM,
                  CHECKPOINT_VERSION_KEY, version, CHECKPOINT_BASE_KEY, base[0] ? base : NULL);
    buffer header = {0};
    const levin_status status =
        all && json_object_update_missing(all, metadata) == 0
            ? safetensors_header(self->entries, self->count, all, &header, error)
            : out_of_memory(error);
    json_decref(all);
    self->header = header;
    LEVIN_TRY(status);
    return emit(self, self->header.data, self->header.size, error);
}

static int all_finite(const float *values, int64_t count)
{
    const uint32_t exponent = 0x7f800000;
    uint32_t bad = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bad |= (bits & exponent) == exponent;
    }
    return !bad;
}

static levin_status refuse_value(const writer *self, size_t index, levin_error *error)
{
    return levin_fail(error, LEVIN_FAILED,
                      "%s is not finite after step %" PRId64 ", so it was not saved, and the last "
                      "checkpoint is unchanged. Lower --optimizer.lr, or set --gradient-clip-val.",
                      self->entries[index].name, self->state->strategy->host.run->step);
}

static levin_status emit_parameter(writer *self, size_t index, levin_error *error)
{
    const instance *strategy = self->state->strategy;
    const levin_strategy *table = strategy->table;
    const model_parameter *parameters = self->spec->parameters;
    const tensor_source *source = &self->sources[index];
    const model_parameter *parameter = &parameters[source->tensor];
    if (index == 0 || source[-1].tensor >= self->spec->parameter_count ||
        source[-1].plane != source->plane ||
        parameters[source[-1].tensor].group != parameter->group)
        LEVIN_TRY(
            table->read(strategy->self, parameter->group, source->plane, self->values, error));
    const float *values = self->values + parameter->offset;
    if (parameter->type == LEVIN_F32 && !all_finite(values, parameter->count))
        return refuse_value(self, index, error);
    return emit(self, values, (size_t)(parameter->count * levin_type_size(parameter->type)), error);
}

/* A buffer may be infinite on purpose, as a mask or a running maximum is. */
static levin_status emit_buffer(writer *self, size_t index, levin_error *error)
{
    const uint32_t number = self->sources[index].tensor - self->spec->parameter_count;
    const model_tensor tensor = model_tensor_at(self->spec, self->sources[index].tensor);
    LEVIN_TRY(network_read_buffer(self->state->network, number, self->values, error));
    const bool is_checked = tensor.type == LEVIN_F32 && self->spec->buffers[number].sum >= 0;
    for (int64_t i = 0; is_checked && i < tensor.count; i++)
        if (isnan(self->values[i]))
            return refuse_value(self, index, error);
    return emit(self, self->values, model_tensor_bytes(&tensor), error);
}

static levin_status emit_tensors(writer *self, levin_error *error)
{
    for (size_t i = 0; i < self->count; i++)
        LEVIN_TRY(self->sources[i].tensor < self->spec->parameter_count
                      ? emit_parameter(self, i, error)
                      : emit_buffer(self, i, error));
    return LEVIN_OK;
}

static levin_status write_checksum(writer *self, levin_error *error)
{
    if (self->descriptor < 0)
        return LEVIN_OK;
    char digits[sizeof CHECKPOINT_BLANK_CHECKSUM];
    (void)snprintf(digits, sizeof digits, "%016" PRIx64, (uint64_t)XXH3_64bits_digest(self->hash));
    const char *place = checkpoint_find_checksum(self->header.data, self->header.size);
    if (!place)
        return levin_fail(error, LEVIN_FAILED, "the header of %s has no checksum.", self->path);
    return file_write(self->descriptor, self->path, (uint64_t)(place - self->header.data), digits,
                      sizeof digits - 1, error);
}

static levin_status write_all(writer *self, json_t *metadata, levin_error *error)
{
    self->hash = XXH3_createState();
    self->values = malloc(model_state_transfer_bytes(self->state->network));
    if (!self->hash || !self->values)
        return out_of_memory(error);
    XXH3_64bits_reset(self->hash);
    LEVIN_TRY(list_tensors(self, error));
    if (self->descriptor >= 0)
        LEVIN_TRY(emit_header(self, metadata, error));
    LEVIN_TRY(emit_tensors(self, error));
    return write_checksum(self, error);
}

levin_status checkpoint_write(const model_state *state, json_t *metadata, int descriptor,
                              const char *path, levin_error *error)
{
    writer self = {state, network_spec(state->network), descriptor, path};
    const levin_status status = write_all(&self, metadata, error);
    for (size_t i = 0; i < self.count; i++)
        free((char *)self.entries[i].name);
    free(self.entries);
    free(self.sources);
    free(self.values);
    buffer_free(&self.header);
    XXH3_freeState(self.hash);
    return status;
}
