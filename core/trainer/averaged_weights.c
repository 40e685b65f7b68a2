#include "core/trainer/averaged_weights.h"

#include <stdlib.h>
#include <string.h>

static bool is_trainable(const model_parameter *parameter)
{
    return !(parameter->spec.flags & LEVIN_PARAMETER_FROZEN);
}

static bool has_current_weights(const safetensors *checkpoint)
{
    static const char prefix[] = CHECKPOINT_STATE_PREFIX CURRENT_WEIGHTS_STATE ".";
    for (size_t i = 0; checkpoint && i < checkpoint->count; i++)
        if (strncmp(checkpoint->entries[i].name, prefix, strlen(prefix)) == 0)
            return true;
    return false;
}

/* A parameter that was frozen has only its own tensor, which is already in `values`. */
static levin_status read_current(const safetensors *checkpoint, const model_parameter *parameter,
                                 float *values, levin_error *error)
{
    buffer name = {0};
    LEVIN_TRY(buffer_printf(&name, error, CHECKPOINT_STATE_PREFIX CURRENT_WEIGHTS_STATE ".%s",
                            parameter->spec.name));
    const safetensors_entry *entry = safetensors_find(checkpoint, name.data);
    buffer_free(&name);
    if (!entry)
        return LEVIN_OK;
    if (entry->count != parameter->count)
        return levin_fail(error, LEVIN_INVALID, "%s is damaged: its %s and %s differ in size.",
                          checkpoint->path, entry->name, parameter->spec.name);
    return safetensors_read_floats(checkpoint, entry, values, error);
}

static levin_status start_group(const model_state *state, const safetensors *checkpoint,
                                uint32_t group, float *values, levin_error *error)
{
    const model_spec *spec = network_spec(state->network);
    const levin_strategy *table = state->strategy->table;
    void *strategy = state->strategy->self;
    LEVIN_TRY(table->read(strategy, group, 0, values, error));
    if (state->averaged_plane)
        LEVIN_TRY(table->write(strategy, group, state->averaged_plane, values, error));
    if (!checkpoint)
        return LEVIN_OK;
    for (uint32_t i = spec->first_members[group]; i < spec->first_members[group + 1]; i++) {
        const model_parameter *parameter = &spec->parameters[spec->members[i]];
        if (is_trainable(parameter))
            LEVIN_TRY(read_current(checkpoint, parameter, values + parameter->offset, error));
    }
    return table->write(strategy, group, 0, values, error);
}

levin_status averaged_weights_start(const model_state *state, const safetensors *checkpoint,
                                    levin_error *error)
{
    if (!has_current_weights(checkpoint))
        checkpoint = NULL;
    if (!state->averaged_plane && !checkpoint)
        return LEVIN_OK;
    const model_spec *spec = network_spec(state->network);
    float *values = malloc(model_state_transfer_bytes(state->network));
    levin_status status = values ? LEVIN_OK : out_of_memory(error);
    for (uint32_t group = 0; group < spec->group_count && status == LEVIN_OK; group++)
        if (spec->groups[group].trainable)
            status = start_group(state, checkpoint, group, values, error);
    free(values);
    return status;
}

static levin_status swap_group(const model_state *state, uint32_t group, float *weights,
                               float *average, levin_error *error)
{
    const model_spec *spec = network_spec(state->network);
    const levin_strategy *table = state->strategy->table;
    void *strategy = state->strategy->self;
    LEVIN_TRY(table->read(strategy, group, 0, weights, error));
    LEVIN_TRY(table->read(strategy, group, state->averaged_plane, average, error));
    /* A frozen parameter has no average, and a callback may have written to it. */
    for (uint32_t i = spec->first_members[group]; i < spec->first_members[group + 1]; i++) {
        const model_parameter *parameter = &spec->parameters[spec->members[i]];
        if (!is_trainable(parameter))
            memcpy(average + parameter->offset, weights + parameter->offset,
                   (size_t)parameter->count * sizeof *weights);
    }
    LEVIN_TRY(table->write(strategy, group, 0, average, error));
    return table->write(strategy, group, state->averaged_plane, weights, error);
}

levin_status averaged_weights_swap(const model_state *state, levin_error *error)
{
    const model_spec *spec = network_spec(state->network);
    const uint64_t bytes = model_state_transfer_bytes(state->network);
    float *weights = malloc(bytes), *average = malloc(bytes);
    levin_status status = weights && average ? LEVIN_OK : out_of_memory(error);
    for (uint32_t group = 0; group < spec->group_count && status == LEVIN_OK; group++)
        if (spec->groups[group].trainable)
            status = swap_group(state, group, weights, average, error);
    free(weights);
    free(average);
    return status;
}
