/* The memory layout of weights, gradients and optimizer state.
 *
 * Neighbouring units form a *bucket*, which one collective operation moves, as in PyTorch's DDP. A
 * sharded bucket is cut into one equal *shard* per rank. The model reads a bucket's whole weights,
 * and writes its whole gradients, in a *communication buffer*. A replicated bucket has buffers of
 * its own. Sharded buckets reuse one buffer, or two in alternation (double buffering) where
 * communication can overlap computation.
 *
 * The weight buffer of a *rounded* bucket holds bf16, two to a float. Its fp32 weights exist only
 * as shards, and never travel. */
#ifndef LEVIN_STRATEGIES_BUCKETS_H
#define LEVIN_STRATEGIES_BUCKETS_H

#include <levin/strategy.h>

/* What is sharded. The numbers are ZeRO's stages, and each includes the ones before it. */
enum { SHARD_NOTHING, SHARD_OPTIMIZER, SHARD_GRADIENTS, SHARD_WEIGHTS };

enum { BUCKET_AUTOMATIC = -1 };

typedef struct sharding {
    int32_t stage;
    /* A bucket takes units up to this size, and always at least one; or BUCKET_AUTOMATIC. */
    int64_t bucket_bytes;
    int64_t automatic_ceiling; /* The upper bound of an automatic size, or 0. */
} sharding;

typedef struct bucket bucket;

typedef struct comm_buffer {
    float *data;
    uint64_t ticket; /* The pending operation on `data`, or 0. */
    /* The bucket whose gathered weights are here, or whose reduced gradients have yet to be moved
     * to its shard. NULL in a buffer that is not sharded. */
    bucket *owner;
    int accumulates; /* The owner's shard holds an earlier micro-batch's gradients. */
} comm_buffer;

struct bucket {
    int64_t count; /* Floats, padded so that every share is aligned. */
    int64_t shard;
    int trains, rounded;
    int tied; /* Tied weights get a dedicated buffer. */
    /* Frozen weights that are used together with the next, trainable bucket, as under LoRA. Such
     * buckets reuse buffers among themselves. */
    int paired;
    uint32_t unit_count,
        ready_units; /* Its units with weights; those whose gradient is complete. */
    comm_buffer *weight_buffer, *gradient_buffer;
    /* This rank's shard. A replicated array points into the communication buffer. */
    float *weights, *gradients, *states[LEVIN_MAX_STATES];
    float *visible; /* That shard as the model reads it: `weights`, or their bf16 copy. */
};

/* The floats of the weight buffer that hold so many of a bucket's weights. */
static inline int64_t visible_floats(const bucket *self, int64_t weights)
{
    return self->rounded ? weights / 2 : weights;
}

typedef struct unit_location {
    bucket *bucket;
    int64_t offset;
} unit_location;

/* A bump allocator, which only counts while `base` is NULL. */
typedef struct arena {
    float *base;
    int64_t used;
} arena;

typedef struct bucket_layout {
    int32_t stage;       /* The stage in effect, which may differ from the requested one. */
    int32_t shard_count; /* Shards in each bucket: 1 if nothing is sharded. */
    int32_t own_shard;
    /* Each bucket is updated as soon as its gradients are complete. They then reuse a buffer, as
     * sharded ones do, and need no shard. */
    int updates_early;
    uint32_t
        reused_buffers; /* Buffers that sharded buckets reuse: 2 for double buffering, else 1. */
    uint32_t bucket_count;
    bucket *buckets;
    unit_location *units;
    comm_buffer *buffers;
    float *staging; /* Carries shards between ranks when a unit is read. */
    int64_t staging_count;
} bucket_layout;

/* Groups the units into buckets. Its own memory does not grow with their sizes. */
levin_status bucket_layout_create(bucket_layout *self, const sharding *wanted,
                                  const levin_workload *workload, levin_error *error);
/* Assigns every address: from `exchanged` if a collective operation touches the array. */
void bucket_layout_assign(bucket_layout *self, const levin_workload *workload, arena *exchanged,
                          arena *private);
void bucket_layout_free(bucket_layout *self);

/* The floats that a unit and one shard of its bucket have in common. */
typedef struct overlap {
    int64_t in_unit, in_shard, count;
} overlap;

overlap shard_overlap(const unit_location *unit, int64_t unit_count, int32_t shard);

#endif
