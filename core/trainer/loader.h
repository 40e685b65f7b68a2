/* Brings a rank's parcels to the accelerator, ahead of time if there are workers. */
#ifndef LEVIN_CORE_LOADER_H
#define LEVIN_CORE_LOADER_H

#include "core/registry/instance.h"
#include "core/trainer/device.h"
#include "core/trainer/sampler.h"

#include <levin/data.h>

/* Some or all of a data set's samples. */
typedef struct subset {
    const instance *data;
    levin_dataset set;
    int64_t first, count;
    int scattered; /* Those are places in a fixed permutation of the set, not in the set. */
} subset;

typedef struct loader loader;

typedef struct loader_order {
    const subset *samples;
    itinerary itinerary;
    uint64_t seed;
    int64_t epoch;
    int shuffled;
    int with_targets;
    int32_t workers;
} loader_order;

/* The accelerator's memory, valid until the next call. */
typedef struct delivery {
    parcel parcel;
    const void *inputs, *targets;
} delivery;

levin_status loader_start(const loader_order *order, device *target, loader **started,
                          levin_error *error);
/* Call it no more often than the itinerary has parcels. */
levin_status loader_next(loader *self, delivery *next, levin_error *error);
/* Ends the workers, wherever the itinerary stands. Ignores NULL. */
void loader_stop(loader *self);

#endif
