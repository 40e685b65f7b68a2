/* Matches a file's tensors to a model's parameters, and hands them to the strategy. */
#include "core/checkpoint/checkpoint.h"
#include "sdk/support/shape.h"

#include <stdlib.h>
#include <string.h>

uint64_t model_state_transfer_bytes(const network *net)
{
    uint32_t count = 0;
    const levin_unit *units = network_units(net, &count);
    int64_t largest = 1;
    for (uint32_t i = 0; i < count; i++)
        if (units[i].count > largest)
            largest = units[i].count;
    return (uint64_t)largest * sizeof(float);
}

static levin_status check_shape(const safetensors *file, const safetensors_entry *entry,
                                const levin_parameter *spec, levin_error *error)
{
    if (entry->rank == spec->rank &&
        memcmp(entry->shape, spec->shape, (size_t)spec->rank * sizeof *spec->shape) == 0)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "%s is of another model: its %s has the shape %s, and this model's has "
                      "%s. Check the --model options and the data.",
                      file->path, entry->name, shape_format(entry->rank, entry->shape).text,
                      shape_format(spec->rank, spec->shape).text);
}

static levin_status match_entry(weight_source *self, const safetensors_entry *entry,
                                const network *net, const instance *importer, levin_error *error)
{
    const levin_model *model = importer ? importer->table : NULL;
    const char *name = entry->name;
    if (model && model->import_name)
        name = model->import_name(importer->self, name);
    if (!name)
        return LEVIN_OK;
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(net, &count);
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(parameters[i].spec.name, name) == 0) {
            self->entries[i] = entry;
            return check_shape(self->file, entry, &parameters[i].spec, error);
        }
    }
    return levin_fail(error, LEVIN_INVALID,
                      "%s is of another model: it holds %s, which this model lacks. Check the "
                      "--model options.",
                      self->file->path, entry->name);
}

levin_status weight_source_match(weight_source *self, const safetensors *file, const network *net,
                                 const instance *importer, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(net, &count);
    self->file = file;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is an array of pointers. */
    self->entries = calloc(count + 1, sizeof *self->entries);
    if (!self->entries)
        return out_of_memory(error);
    for (size_t i = 0; i < file->count; i++) {
        const safetensors_entry *entry = &file->entries[i];
        if (strncmp(entry->name, CHECKPOINT_STATE_PREFIX, strlen(CHECKPOINT_STATE_PREFIX)) != 0)
            LEVIN_TRY(match_entry(self, entry, net, importer, error));
    }
    for (uint32_t i = 0; i < count; i++)
        if (!self->entries[i])
            return levin_fail(error, LEVIN_INVALID,
                              "%s is of another model: it lacks %s. Check the --model options.",
                              file->path, parameters[i].spec.name);
    return LEVIN_OK;
}

void weight_source_free(weight_source *self)
{
    free(self->entries);
    *self = (weight_source){0};
}

/* A parameter that was frozen has no state in the file, and starts from zeros. */
static levin_status read_state(const safetensors *file, const char *state,
                               const levin_parameter *spec, float *values, levin_error *error)
{
    buffer name = {0};
    LEVIN_TRY(buffer_printf(&name, error, CHECKPOINT_STATE_PREFIX "%s.%s", state, spec->name));
    const safetensors_entry *entry = safetensors_find(file, name.data);
    buffer_free(&name);
    if (!entry)
        return LEVIN_OK;
    LEVIN_TRY(check_shape(file, entry, spec, error));
    return safetensors_read_floats(file, entry, values, error);
}

static levin_status read_plane(const model_state *state, const weight_source *source, uint32_t unit,
                               uint32_t plane, float *values, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(state->network, &count);
    for (uint32_t i = 0; i < count; i++) {
        if (parameters[i].unit != unit)
            continue;
        float *place = values + parameters[i].offset;
        if (plane == 0)
            LEVIN_TRY(safetensors_read_floats(source->file, source->entries[i], place, error));
        else
            LEVIN_TRY(read_state(source->file, state->state_names[plane - 1], &parameters[i].spec,
                                 place, error));
    }
    return LEVIN_OK;
}

static levin_status load_units(const model_state *state, const weight_source *source, uint64_t seed,
                               float *values, levin_error *error)
{
    const levin_strategy *strategy = state->strategy->table;
    uint32_t count = 0;
    const levin_unit *units = network_units(state->network, &count);
    for (uint32_t unit = 0; unit < count; unit++) {
        const uint32_t planes =
            1 + (source->file && units[unit].trainable ? state->state_count : 0);
        for (uint32_t plane = 0; plane < planes; plane++) {
            if (source->file) {
                memset(values, 0, (size_t)units[unit].count * sizeof *values);
                LEVIN_TRY(read_plane(state, source, unit, plane, values, error));
            } else {
                network_initialise(state->network, unit, seed, values);
            }
            LEVIN_TRY(strategy->write(state->strategy->self, unit, plane, values, error));
        }
    }
    return LEVIN_OK;
}

levin_status model_state_load(const model_state *state, const weight_source *source, uint64_t seed,
                              levin_error *error)
{
    float *values = malloc(model_state_transfer_bytes(state->network));
    if (!values)
        return out_of_memory(error);
    const levin_status status = load_units(state, source, seed, values, error);
    free(values);
    return status;
}
