/* Which samples a rank takes, and when: pure functions of the seed, the epoch and the position. */
#ifndef LEVIN_CORE_SAMPLER_H
#define LEVIN_CORE_SAMPLER_H

#include "sdk/support/integers.h"

#include <stdint.h>

/* The independent uses of --seed. Checkpoints depend on these numbers. */
enum { SEED_ORDER = 101, SEED_SPLIT, SEED_DATA, SEED_STEP };

/* The element at `position` of a random permutation of 0 to count - 1. It takes no memory, so any
 * rank or thread can start anywhere in an epoch of any size. */
int64_t sampler_permute(uint64_t key, int64_t count, int64_t position);

typedef struct batching {
    int64_t global; /* Samples in a step, over all ranks. */
    int64_t pass;   /* The most that a rank takes through the model at once. */
    int32_t rank, world_size;
} batching;

/* One rank's samples for one pass of one step. */
typedef struct parcel {
    int64_t position; /* Of the first sample, in the epoch's order. */
    int64_t count;    /* May be 0. */
    int64_t first;    /* Of the first sample, within the step. */
    int64_t step_samples;
    uint32_t pass, passes; /* Every rank makes the same number of passes. */
} parcel;

/* A walk over positions `next` to `end` of an epoch. */
typedef struct itinerary {
    batching batching;
    int64_t next, end;
    uint32_t pass;
} itinerary;

/* Returns 0 at the end. */
int itinerary_next(itinerary *self, parcel *next);

static inline int64_t divide_up(int64_t count, int64_t size)
{
    return (count + size - 1) / size;
}

#endif
