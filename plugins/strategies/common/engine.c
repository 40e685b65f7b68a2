/* Sets an engine up: its options, how its ranks start, and its memory. */
#include "plugins/strategies/common/engine.h"

#include "sdk/support/buffer.h"

#include <stdlib.h>

levin_status engine_create(const levin_host *host, size_t size, int32_t stage, void **self,
                           levin_error *error)
{
    engine *created = calloc(1, size);
    if (!created)
        return out_of_memory(error);
    const levin_value *cap = host->option(host, "bucket-cap-mb");
    created->host = host;
    created->wanted.stage = stage;
    created->wanted.bucket_bytes = cap->text ? (int64_t)(cap->real * (1 << 20)) : BUCKET_AUTOMATIC;
    *self = created;
    return LEVIN_OK;
}

void engine_destroy(void *opaque)
{
    engine *self = opaque;
    if (self->private_memory) {
        const levin_device *device = self->workload->device;
        device->accelerator->release(device->self, LEVIN_MEMORY_DEVICE, self->private_memory);
    }
    bucket_layout_free(&self->layout);
    free(self->slices);
    free(self);
}

levin_status engine_resolve_exec(void *self, const levin_situation *situation, levin_choice *choice,
                                 levin_error *error)
{
    (void)self, (void)situation, (void)error;
    choice->launch = LEVIN_LAUNCH_EXEC;
    return LEVIN_OK;
}

void engine_choose_fork(const levin_situation *situation, const char *under_launcher,
                        levin_choice *choice)
{
    if (situation->launched) {
        choice->replacement = under_launcher;
        choice->reason = "a launcher has already started the ranks";
    } else {
        choice->launch = LEVIN_LAUNCH_FORK;
    }
}

static uint64_t bytes_used(const arena *counted)
{
    return (uint64_t)counted->used * sizeof(float);
}

uint64_t engine_memory(void *opaque, const levin_workload *workload)
{
    const engine *self = opaque;
    bucket_layout layout = {0};
    arena all = {0};
    levin_error ignored;
    if (bucket_layout_create(&layout, &self->wanted, workload, &ignored) == LEVIN_OK)
        bucket_layout_assign(&layout, workload, &all, &all);
    bucket_layout_free(&layout);
    return bytes_used(&all);
}

static levin_status allocate(engine *self, levin_error *error)
{
    const levin_device *device = self->workload->device;
    const levin_group *group = self->workload->group;
    arena exchanged = {0}, private = {0};
    bucket_layout_assign(&self->layout, self->workload, &exchanged, &private);

    void *shared = NULL;
    if (exchanged.used > 0)
        LEVIN_TRY(group->allocate(group, bytes_used(&exchanged), &shared, error));
    if (private.used > 0)
        LEVIN_TRY(device->accelerator->allocate(
            device->self, LEVIN_MEMORY_DEVICE, bytes_used(&private), &self->private_memory, error));
    exchanged = (arena){shared, 0};
    private = (arena){self->private_memory, 0};
    bucket_layout_assign(&self->layout, self->workload, &exchanged, &private);
    return LEVIN_OK;
}

static levin_status list_slices(engine *self, levin_error *error)
{
    const levin_workload *workload = self->workload;
    self->slices = calloc((size_t)workload->unit_count + 1, sizeof *self->slices);
    if (!self->slices)
        return out_of_memory(error);
    for (uint32_t unit = 0; unit < workload->unit_count; unit++) {
        const unit_location *location = &self->layout.units[unit];
        const overlap own =
            shard_overlap(location, workload->units[unit].count, self->layout.own_shard);
        if (!location->bucket->trains || own.count == 0)
            continue;
        levin_slice *slice = &self->slices[self->slice_count++];
        *slice = (levin_slice){.unit = unit,
                               .offset = own.in_unit,
                               .count = own.count,
                               .weights = location->bucket->weights + own.in_shard,
                               .gradients = location->bucket->gradients + own.in_shard};
        for (uint32_t state = 0; state < workload->state_count; state++)
            slice->states[state] = location->bucket->states[state] + own.in_shard;
    }
    return LEVIN_OK;
}

levin_status engine_setup(void *opaque, const levin_workload *workload, levin_error *error)
{
    engine *self = opaque;
    self->workload = workload;
    LEVIN_TRY(bucket_layout_create(&self->layout, &self->wanted, workload, error));
    LEVIN_TRY(allocate(self, error));
    return list_slices(self, error);
}
