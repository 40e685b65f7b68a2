/* Where weights, gradients and optimizer state lie.
 *
 * Neighbouring units form a *bucket*, which is exchanged in one piece. A sharded bucket is cut into
 * one equal *share* per rank. A whole bucket's weights or gradients stand in a *bay*: one of its
 * own where they are replicated, or one that the buckets take turns in where they are sharded. */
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
    int64_t automatic_ceiling; /* Bytes that an automatic size stays within, or 0. */
} sharding;

typedef struct bucket bucket;

typedef struct bay {
    float *data;
    uint64_t ticket; /* Of the exchange that has borrowed `data`, or 0. */
    /* Whose gathered weights these are, or whose summed gradients have yet to be moved to its
     * share. Only for what is sharded. */
    bucket *holder;
    int adds; /* That share already holds an earlier pass's gradients. */
} bay;

struct bucket {
    int64_t count; /* Floats, padded so that every share is aligned. */
    int64_t share;
    int trains;
    int tied; /* It stays entered while others come and go, so it never takes turns. */
    uint32_t filled_units, finished_units; /* That have weights; whose gradient is complete. */
    bay *weight_bay, *gradient_bay;
    /* This rank's share. Of what is replicated, these point into the bay. */
    float *weights, *gradients, *states[LEVIN_MAX_STATES];
};

typedef struct unit_place {
    bucket *bucket;
    int64_t offset;
} unit_place;

/* Hands out pieces of one allocation, or only counts them while `base` is NULL. */
typedef struct arena {
    float *base;
    int64_t used;
} arena;

typedef struct placement {
    int32_t stage;  /* The one in effect. */
    int32_t shares; /* In each bucket: 1 if nothing is sharded. */
    int32_t mine;
    uint32_t turns; /* Bays that sharded buckets take turns in, for weights and for gradients. */
    uint32_t bucket_count;
    bucket *buckets;
    unit_place *units;
    bay *bays;
    float *relay; /* Carries shares between ranks when a unit is read. */
    int64_t relay_count;
} placement;

/* Groups the units. It allocates nothing in proportion to their sizes. */
levin_status placement_create(placement *self, const sharding *wanted,
                              const levin_workload *workload, levin_error *error);
/* Gives everything an address: in `exchanged` if a collective will touch it. */
void placement_assign(placement *self, const levin_workload *workload, arena *exchanged,
                      arena *private);
void placement_free(placement *self);

/* The floats that a unit and one share of its bucket have in common. */
typedef struct overlap {
    int64_t in_unit, in_share, count;
} overlap;

overlap placement_overlap(const unit_place *unit, int64_t unit_count, int32_t share);

#endif
