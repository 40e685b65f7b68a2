/* Which samples a rank takes, and when: pure functions of the seed, the epoch and the position. */
#ifndef LEVIN_CORE_SAMPLER_H
#define LEVIN_CORE_SAMPLER_H

#include "sdk/support/integers.h"

#include <stdbool.h>
#include <stdint.h>

/* The independent uses of --seed. Checkpoints depend on these numbers. */
enum { SEED_ORDER = 101, SEED_SPLIT, SEED_DATA, SEED_STEP };

/* The element at `position` of a random permutation of 0 to count - 1. It takes no memory, so any
 * rank or thread can start anywhere in an epoch of any size. */
int64_t sampler_permute(uint64_t key, int64_t count, int64_t position);

typedef struct batching {
    int64_t global; /* Samples in a step, over all ranks. */
    int64_t micro;  /* The most that a rank takes through the model at once. */
    int32_t rank, world_size;
    bool coupled; /* Ranks get whole micro-batches, which are then the same on any layout. */
} batching;

/* The samples of one forward pass on one rank. */
typedef struct micro_batch {
    int64_t position; /* Of the first sample, in the epoch's order. */
    int64_t count;    /* May be 0. */
    int64_t first;    /* Of the first sample, within the step. */
    int64_t step_samples;
    uint32_t index, per_step; /* Every rank has the same number of micro-batches in a step. */
} micro_batch;

/* Cuts positions `next` to `end` of an epoch into steps, gives each rank a near-equal contiguous
 * part of each, and cuts that into micro-batches. For coupled samples it cuts the step into
 * micro-batches first, and the parts are near-equal in number of those. */
typedef struct batch_sampler {
    batching batching;
    int64_t next, end;
    uint32_t index;
} batch_sampler;

/* Returns 0 at the end. */
int batch_sampler_next(batch_sampler *self, micro_batch *next);

/* The bucket for samples of up to `length`: the next of 8, 12, 16, 24, 32, 48 and so on. Few sizes
 * keep the prepared kernels few, and past the first these pad a sample by less than half. */
int64_t sampler_bucket(int64_t length);

#endif
