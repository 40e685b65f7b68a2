/* A strategy: each rank holds the whole model, and gradients are summed before every update.
 *
 *     levin fit --strategy=@NAME@ --devices=2
 *
 * Start with `step`. The slots are explained in <levin/strategy.h>. */
#include <levin/strategy.h>
#include <stdlib.h>

typedef struct strategy {
    const levin_workload *workload;
    levin_slice *units; /* Where each unit's weights, gradients and optimizer state are. */
    float *gradients;   /* The gradients of all units, contiguous. */
    int64_t count;
} strategy;

static levin_status resolve(void *opaque, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)opaque, (void)situation, (void)error;
    choice->launch = LEVIN_LAUNCH_EXEC;
    return LEVIN_OK;
}

static levin_status setup(void *opaque, const levin_workload *workload, levin_error *error)
{
    strategy *self = opaque;
    self->workload = workload;
    self->units = calloc(workload->unit_count, sizeof *self->units);
    if (!self->units)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    for (uint32_t unit = 0; unit < workload->unit_count; unit++)
        self->count += workload->units[unit].count;

    /* The group frees this memory, and can exchange it without a copy. */
    void *memory = NULL;
    const uint64_t size = (2 + workload->state_count) * (uint64_t)self->count * sizeof(float);
    LEVIN_TRY(workload->group->allocate(workload->group, size, &memory, error));
    float *next = self->gradients = memory;
    for (uint32_t unit = 0; unit < workload->unit_count; unit++) {
        levin_slice *slice = &self->units[unit];
        slice->unit = unit;
        slice->count = workload->units[unit].count;
        slice->gradients = next;
        slice->weights = next + self->count;
        for (uint32_t state = 0; state < workload->state_count; state++)
            slice->states[state] = next + (2 + state) * self->count;
        next += slice->count;
    }
    return LEVIN_OK;
}

static float *plane_of(const levin_slice *slice, uint32_t plane)
{
    return plane == 0 ? slice->weights : slice->states[plane - 1];
}

static levin_status write_unit(void *opaque, uint32_t unit, uint32_t plane, const float *values,
                               levin_error *error)
{
    const strategy *self = opaque;
    const levin_slice *slice = &self->units[unit];
    return levin_device_copy(self->workload->device, LEVIN_COPY_TO_DEVICE, plane_of(slice, plane),
                             values, (uint64_t)slice->count * sizeof *values, error);
}

static levin_status read_unit(void *opaque, uint32_t unit, uint32_t plane, float *values,
                              levin_error *error)
{
    const strategy *self = opaque;
    const levin_slice *slice = &self->units[unit];
    return levin_device_copy(self->workload->device, LEVIN_COPY_TO_HOST, values,
                             plane_of(slice, plane), (uint64_t)slice->count * sizeof *values,
                             error);
}

static levin_status enter(void *opaque, levin_visit *visit, levin_error *error)
{
    const strategy *self = opaque;
    (void)error;
    visit->weights = self->units[visit->unit].weights;
    visit->gradients = (float *)self->units[visit->unit].gradients;
    visit->accumulate = visit->pass > 0;
    return LEVIN_OK;
}

static levin_status step(void *opaque, levin_error *error)
{
    const strategy *self = opaque;
    const levin_workload *workload = self->workload;
    LEVIN_TRY(levin_group_exchange(workload->group, LEVIN_ALL_REDUCE, LEVIN_F32, self->gradients,
                                   self->count, error));
    return workload->update(workload, LEVIN_SLICES_WHOLE, self->units, workload->unit_count, error);
}

static levin_status create(const levin_host *host, void **self, levin_error *error)
{
    (void)host;
    *self = calloc(1, sizeof(strategy));
    return *self ? LEVIN_OK : levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
}

static void destroy(void *opaque)
{
    strategy *self = opaque;
    free(self->units);
    free(self);
}

static const levin_strategy table = {
    .struct_size = sizeof table,
    .fidelity = LEVIN_STRATEGY_EXACT, /* `levin check-plugin` verifies this. */
    .resolve = resolve,
    .setup = setup,
    .write = write_unit,
    .read = read_unit,
    .enter = enter,
    .step = step,
};

static const levin_plugin plugin = {
    .struct_size = sizeof plugin, .table = &table, .create = create, .destroy = destroy};

LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "@NAME@", "", "0.1", 0, "Sums gradients over replicas");
