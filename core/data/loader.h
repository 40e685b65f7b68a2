/* The data loader. Worker threads fill a ring of staging buffers with this rank's micro-batches,
 * ahead of the trainer thread, which copies each to the device in order. With no workers, the
 * trainer thread fills them itself. */
#ifndef LEVIN_CORE_LOADER_H
#define LEVIN_CORE_LOADER_H

#include "core/data/sampler.h"
#include "core/registry/instance.h"
#include "core/runtime/device.h"

#include <levin/data.h>

/* Some or all of a data set's samples. */
typedef struct subset {
    const instance *data;
    levin_dataset set;
    int64_t first, count;
    int permuted; /* `first` and `count` index a fixed permutation of the set. */
} subset;

typedef struct loader loader;

typedef struct loader_config {
    const subset *subset;
    batch_sampler sampler;
    uint64_t seed;
    int64_t epoch;
    int shuffled;
    int with_targets;
    int32_t workers;
} loader_config;

/* A micro-batch in the accelerator's memory, valid until the next `loader_next`. */
typedef struct device_batch {
    micro_batch samples;
    const void *inputs, *targets;
} device_batch;

levin_status loader_start(const loader_config *config, device *target, loader **started,
                          levin_error *error);
/* Call it no more often than the sampler has micro-batches. */
levin_status loader_next(loader *self, device_batch *next, levin_error *error);
/* Ends the workers, wherever the sampler stands. Ignores NULL. */
void loader_stop(loader *self);

#endif
