/* The data loader. Worker threads fill a ring of staging buffers with this rank's micro-batches,
 * ahead of the trainer thread, which copies each to the device in order. With no workers, the
 * trainer thread fills them itself.
 *
 * Variable axes are padded to a bucket size that the longest sample of the whole step decides, so a
 * sample is padded alike on any layout. */
#ifndef LEVIN_CORE_LOADER_H
#define LEVIN_CORE_LOADER_H

#include "core/data/fields.h"
#include "core/data/sampler.h"
#include "core/registry/instance.h"
#include "core/runtime/device.h"

#include <levin/data.h>

/* Some or all of a data set's samples. */
typedef struct subset {
    const instance *data;
    const char *name; /* As the user gave it. */
    levin_dataset set;
    int64_t first, count;
    /* `first` and `count` index `order`, if there is one; and that indexes the permutation of the
     * set that `key` selects, if it is `permuted`. */
    const int64_t *order;
    int permuted;
    uint64_t key;
    field_binding binding;
} subset;

/* The index in the set of the subset's sample at `position`. */
static inline int64_t subset_index(const subset *self, int64_t position)
{
    position = self->order ? self->order[self->first + position] : self->first + position;
    return self->permuted ? sampler_permute(self->key, self->set.count, position) : position;
}

typedef struct loader loader;

typedef struct loader_config {
    const subset *subset;
    batch_sampler sampler;
    uint64_t seed;
    int64_t epoch;
    int shuffled;
    int32_t part, workers;
} loader_config;

/* A micro-batch in the accelerator's memory, valid until the next `loader_next`. */
typedef struct device_batch {
    micro_batch samples;
    const void *const *tensors; /* By the model's SLOT_*; NULL for one that is not read. */
    int64_t length;
} device_batch;

/* The micro-batch as the network takes it. The caller adds the rest of `pass`. */
static inline network_batch device_batch_for_network(const device_batch *self, int32_t mode)
{
    const micro_batch *samples = &self->samples;
    return (network_batch){.pass = {.struct_size = sizeof(levin_pass),
                                    .mode = mode,
                                    .count = samples->count,
                                    .first_sample = samples->first,
                                    .inputs = self->tensors[SLOT_INPUT],
                                    .targets = self->tensors[SLOT_TARGET]},
                           .fields = self->tensors + SLOT_FIELDS,
                           .length = self->length,
                           .step_samples = samples->step_samples,
                           .index = samples->index,
                           .per_step = samples->per_step};
}

levin_status loader_start(const loader_config *config, device *target, loader **started,
                          levin_error *error);
/* Call it no more often than the sampler has micro-batches. */
levin_status loader_next(loader *self, device_batch *next, levin_error *error);
/* Ends the workers, wherever the sampler stands. Ignores NULL. */
void loader_stop(loader *self);

#endif
