/* A network's life: built, planned, opened, prepared and destroyed. */
#include "core/graph/state.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

static levin_status index_units(network *self, levin_error *error)
{
    const blueprint *graph = &self->graph;
    self->first_parameters = calloc(graph->unit_count + 1, sizeof *self->first_parameters);
    self->visits = calloc(graph->unit_count, sizeof *self->visits);
    self->weights = calloc(graph->parameter_count + 1, sizeof *self->weights);
    self->gradients = calloc(graph->parameter_count + 1, sizeof *self->gradients);
    if (!self->first_parameters || !self->visits || !self->weights || !self->gradients)
        return out_of_memory(error);
    for (uint32_t unit = 0, next = 0; unit < graph->unit_count; unit++) {
        while (next < graph->parameter_count && graph->parameters[next].unit == unit)
            next++;
        self->first_parameters[unit + 1] = next;
    }
    return LEVIN_OK;
}

levin_status network_build(instance *model, const model_data *data, network **built,
                           levin_error *error)
{
    network *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->model = model;
    levin_status status = blueprint_build(&self->graph, model, &data->schema, error);
    self->spec = (model_spec){.name = model->identity->name,
                              .data = *data,
                              .units = self->graph.units,
                              .parameters = self->graph.parameters,
                              .unit_count = self->graph.unit_count,
                              .parameter_count = self->graph.parameter_count};
    self->spec.data.schema = self->graph.schema;
    if (status == LEVIN_OK)
        status = index_units(self, error);
    if (status == LEVIN_OK)
        *built = self;
    else
        network_destroy(self);
    return status;
}

static void forget_plan(network *self)
{
    for (size_t mode = 0; mode < LEVIN_COUNT(self->programs); mode++) {
        program *planned = &self->programs[mode];
        while (planned->kernel_sets) {
            kernel_set *set = planned->kernel_sets;
            planned->kernel_sets = set->next;
            free(set);
        }
        free(planned->homes);
        free(planned->steps);
        free(planned->actions);
        free(planned->blocks);
        free(planned->overwritten);
        *planned = (program){0};
    }
    if (self->arena)
        self->device->accelerator->release(self->device->self, LEVIN_MEMORY_DEVICE, self->arena);
    self->arena = NULL;
    self->arena_size = 0;
    self->device = NULL;
}

void network_destroy(network *self)
{
    if (!self)
        return;
    forget_plan(self);
    blueprint_free(&self->graph);
    free(self->first_parameters);
    free(self->visits);
    free(self->weights);
    free(self->gradients);
    free(self);
}

const model_spec *network_spec(const network *self)
{
    return &self->spec;
}

/* The operations of graph.h keep samples apart, and have no fields, metrics or buffers. */
const char *network_coupling(const network *self, int32_t mode)
{
    (void)self, (void)mode;
    return NULL;
}

bool network_reads(const network *self, int32_t mode, uint32_t slot)
{
    (void)self;
    return slot == SLOT_INPUT || (slot == SLOT_TARGET && mode != LEVIN_PASS_PREDICT);
}

levin_tensor network_prediction(const network *self, int64_t length)
{
    (void)length;
    const levin_schema *schema = &self->graph.schema;
    const int64_t count =
        levin_tensor_count(&schema->target) * (schema->classes ? schema->classes : 1);
    return levin_tensor_of(NULL, LEVIN_F32, 1, &count);
}

double *network_sums(const network *self, int32_t mode, int64_t *count)
{
    (void)self, (void)mode;
    *count = 0;
    return NULL;
}

levin_status network_commit(network *self, levin_error *error)
{
    (void)self, (void)error;
    return LEVIN_OK;
}

levin_status network_write_buffer(network *self, uint32_t index, const void *values,
                                  levin_error *error)
{
    (void)self, (void)values;
    return levin_fail(error, LEVIN_FAILED, "the model has no buffer %u.", index);
}

levin_status network_read_buffer(network *self, uint32_t index, void *values, levin_error *error)
{
    return network_write_buffer(self, index, values, error);
}

void network_mark(network *self, uint32_t parameter, uint32_t flags)
{
    model_parameter *parameters = self->graph.parameters;
    const uint32_t unit = parameters[parameter].unit;
    parameters[parameter].spec.flags |= flags;
    self->graph.units[unit].trainable = 0;
    for (uint32_t i = self->first_parameters[unit]; i < self->first_parameters[unit + 1]; i++)
        self->graph.units[unit].trainable |= !(parameters[i].spec.flags & LEVIN_PARAMETER_FROZEN);
}

/* The modes never run at once, so they share the arena. */
static levin_status plan_mode(network *self, const instance *accelerator, int32_t mode,
                              levin_error *error)
{
    program *planned = &self->programs[mode];
    *planned = (program){.graph = &self->graph, .accelerator = accelerator, .use = self->use};
    planned->use.mode = mode;
    LEVIN_TRY(program_lower(planned, error));
    LEVIN_TRY(program_schedule(planned, error));
    LEVIN_TRY(arena_place(planned->blocks, planned->block_count, &planned->bytes, error));
    if (planned->bytes > self->arena_size)
        self->arena_size = planned->bytes;
    return LEVIN_OK;
}

levin_status network_plan(network *self, const instance *accelerator, const network_use *use,
                          uint64_t *activation_bytes, levin_error *error)
{
    forget_plan(self);
    self->use = *use;
    self->use.samples = use->samples > 1 ? use->samples : 1;
    if (network_has_own_code(self)) {
        const levin_model *model = self->model->table;
        const levin_accelerator *table = accelerator->table;
        if ((table->flags & LEVIN_ACCELERATOR_DEVICE) && !(model->flags & LEVIN_MODEL_ON_DEVICE))
            return levin_fail(error, LEVIN_INVALID,
                              "model %s has its own code for the host's memory, so it cannot run "
                              "on accelerator %s. Use --accelerator=cpu.",
                              self->model->identity->name, accelerator->identity->name);
    } else {
        LEVIN_TRY(plan_mode(self, accelerator, use->mode, error));
        if (use->mode == LEVIN_PASS_TRAIN)
            LEVIN_TRY(plan_mode(self, accelerator, LEVIN_PASS_EVALUATE, error));
    }
    *activation_bytes = self->arena_size;
    return LEVIN_OK;
}

levin_status network_open(network *self, const levin_device *device, levin_error *error)
{
    const levin_model *model = self->model->table;
    self->device = device;
    if (network_has_own_code(self) && model->reserve)
        return model->reserve(self->model->self, self->use.samples, device, error);
    if (self->arena_size == 0)
        return LEVIN_OK;
    void *arena = NULL;
    LEVIN_TRY(device->accelerator->allocate(device->self, LEVIN_MEMORY_DEVICE, self->arena_size,
                                            &arena, error));
    self->arena = arena;
    return LEVIN_OK;
}

levin_status network_check_pass(const network *self, int32_t mode, int64_t samples,
                                levin_error *error)
{
    const bool planned = mode == self->use.mode ||
                         (mode == LEVIN_PASS_EVALUATE && self->use.mode == LEVIN_PASS_TRAIN);
    if (self->device && planned && samples >= 0 && samples <= self->use.samples)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED,
                      "a pass of %" PRId64 " samples in mode %d was not planned for.", samples,
                      mode);
}

levin_status network_kernels(network *self, program *planned, int64_t samples,
                             void *const **kernels, levin_error *error)
{
    kernel_set *set = planned->kernel_sets;
    while (set && set->samples != samples)
        set = set->next;
    if (!set) {
        set = calloc(1, sizeof *set + planned->step_count * sizeof set->kernels[0]);
        if (!set)
            return out_of_memory(error);
        /* Linked at once so that it is freed, but without its size until it is complete. */
        set->next = planned->kernel_sets;
        planned->kernel_sets = set;
        for (uint32_t i = 0; i < planned->step_count; i++) {
            levin_op op;
            program_describe(planned, &planned->steps[i], samples, &op);
            if (op.code != LEVIN_OP_CUSTOM)
                LEVIN_TRY(self->device->accelerator->prepare(self->device->self, &op,
                                                             &set->kernels[i], error));
        }
        set->samples = samples;
    }
    *kernels = set->kernels;
    return LEVIN_OK;
}

levin_status network_prepare(network *self, int32_t mode, int64_t samples, int64_t length,
                             levin_error *error)
{
    (void)length;
    LEVIN_TRY(network_check_pass(self, mode, samples, error));
    if (samples == 0 || network_has_own_code(self))
        return LEVIN_OK;
    void *const *kernels;
    return network_kernels(self, &self->programs[mode], samples, &kernels, error);
}
