#include "core/trainer/named_tensors.h"
#include "core/checkpoint/tensors.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct tensor_location {
    uint32_t index; /* As in tensors.h. */
    uint32_t plane;
} tensor_location;

/* Returns what follows the prefix, or NULL if `name` is NULL or lacks it. */
static const char *after(const char *name, const char *prefix)
{
    return name && strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool has_name(const model_state *state, tensor_location at, const char *name)
{
    const model_spec *spec = network_spec(state->network);
    const model_tensor tensor = model_tensor_at(spec, at.index);
    if (at.plane == 0)
        return tensor.type == LEVIN_F32 && strcmp(name, tensor.name) == 0;
    if (at.index >= spec->parameter_count || at.plane == state->averaged_plane ||
        spec->parameters[at.index].spec.flags & LEVIN_PARAMETER_FROZEN)
        return false;
    name =
        after(after(after(name, CHECKPOINT_STATE_PREFIX), state->state_names[at.plane - 1]), ".");
    return name && strcmp(name, tensor.name) == 0;
}

static levin_status locate(const model_state *state, const char *name, int64_t count,
                           tensor_location *at, levin_error *error)
{
    const model_spec *spec = network_spec(state->network);
    for (at->plane = 0; at->plane <= state->state_count; at->plane++) {
        for (at->index = 0; at->index < model_tensor_count(spec); at->index++) {
            if (!has_name(state, *at, name))
                continue;
            const int64_t actual = model_tensor_at(spec, at->index).count;
            if (actual == count)
                return LEVIN_OK;
            return levin_fail(error, LEVIN_INVALID,
                              "a callback takes %.200s for %" PRId64 " floats, but it has %" PRId64
                              ".",
                              name, count, actual);
        }
    }
    return levin_fail(
        error, LEVIN_INVALID,
        "a callback asks for %.200s, but the run has no tensor of floats by that name.", name);
}

/* The caller frees `*values`, even after a failure. */
static levin_status read_group(const model_state *state, uint32_t group, uint32_t plane,
                               float **values, levin_error *error)
{
    const levin_strategy *table = state->strategy->table;
    *values = malloc(model_state_transfer_bytes(state->network));
    return *values ? table->read(state->strategy->self, group, plane, *values, error)
                   : out_of_memory(error);
}

static void widen_bf16(const void *halves, int64_t count, float *values)
{
    memset(values, 0, (size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)&values[i] + 2, (const char *)halves + 2 * i, 2);
}

levin_status named_tensor_read(const model_state *state, const char *name, float *values,
                               int64_t count, levin_error *error)
{
    const model_spec *spec = network_spec(state->network);
    tensor_location at;
    LEVIN_TRY(locate(state, name, count, &at, error));
    if (at.index >= spec->parameter_count)
        return network_read_buffer(state->network, at.index - spec->parameter_count, values, error);
    const model_parameter *parameter = &spec->parameters[at.index];
    float *group = NULL;
    const levin_status status = read_group(state, parameter->group, at.plane, &group, error);
    if (status == LEVIN_OK && parameter->type == LEVIN_BF16)
        widen_bf16(group + parameter->offset, count, values);
    else if (status == LEVIN_OK)
        memcpy(values, group + parameter->offset, (size_t)count * sizeof *values);
    free(group);
    return status;
}

/* Returns why a change would be lost, or NULL. */
static const char *why_read_only(const model_state *state, uint32_t index)
{
    const model_spec *spec = network_spec(state->network);
    if (state->strategy->host.run->command == LEVIN_COMMAND_EXPORT)
        return "`export` copies from a file";
    if (state->base_checksum[0] && is_base(spec, index))
        return "LoRA's checkpoints hold only the adapters";
    if (index < spec->parameter_count && spec->parameters[index].type == LEVIN_BF16)
        return "it is not trained, and is held as bf16";
    return NULL;
}

levin_status named_tensor_write(const model_state *state, const char *name, const float *values,
                                int64_t count, levin_error *error)
{
    const model_spec *spec = network_spec(state->network);
    tensor_location at;
    LEVIN_TRY(locate(state, name, count, &at, error));
    const char *reason = why_read_only(state, at.index);
    if (reason)
        return levin_fail(error, LEVIN_INVALID, "a callback cannot change %.200s here: %s.", name,
                          reason);
    if (at.index >= spec->parameter_count)
        return network_write_buffer(state->network, at.index - spec->parameter_count, values,
                                    error);
    const model_parameter *parameter = &spec->parameters[at.index];
    const levin_strategy *table = state->strategy->table;
    float *group = NULL;
    levin_status status = read_group(state, parameter->group, at.plane, &group, error);
    if (status == LEVIN_OK) {
        memcpy(group + parameter->offset, values, (size_t)count * sizeof *values);
        status = table->write(state->strategy->self, parameter->group, at.plane, group, error);
    }
    free(group);
    return status;
}
