#include "plugins/strategies/common/buckets.h"

#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 16, /* Floats in a cache line. */
    /* Large enough to amortise a network's latency, and small enough that little is left to send
     * when the backward pass ends. */
    DEFAULT_BUCKET_BYTES = 4 << 20,
    RELAY_FLOATS = 1 << 19
};

static int is_local(const levin_workload *workload)
{
    return (workload->collective_flags & LEVIN_COLLECTIVE_LOCAL) != 0;
}

static int32_t stage_for(const sharding *wanted, const levin_workload *workload)
{
    if (!workload->trains && wanted->stage < SHARD_WEIGHTS)
        return SHARD_NOTHING;
    /* An all-reduce is a reduce-scatter and an all-gather. Where neither can hide behind the
     * backward pass, updating between them costs nothing and divides the optimizer's work. */
    if (wanted->stage == SHARD_NOTHING && is_local(workload) && workload->world_size > 1)
        return SHARD_OPTIMIZER;
    return wanted->stage;
}

static int64_t bucket_bytes(const sharding *wanted, int32_t stage, const levin_workload *workload)
{
    if (wanted->bucket_bytes != BUCKET_AUTOMATIC)
        return wanted->bucket_bytes;
    if (stage == SHARD_WEIGHTS)
        return 0;
    const int64_t ceiling = wanted->automatic_ceiling > 0 ? wanted->automatic_ceiling : INT64_MAX;
    /* With no overlap to gain and no memory to save, the fewest exchanges are the fastest. */
    if (stage < SHARD_GRADIENTS && (is_local(workload) || workload->world_size == 1))
        return ceiling;
    return min_i64(DEFAULT_BUCKET_BYTES, ceiling);
}

/* A unit without weights joins whichever bucket is open. */
static void group_units(placement *self, int64_t limit, const levin_workload *workload)
{
    bucket *open = self->buckets;
    for (uint32_t index = 0; index < workload->unit_count; index++) {
        const levin_unit *unit = &workload->units[index];
        const int trains = workload->trains && unit->trainable;
        const int tied = self->stage >= SHARD_GRADIENTS && unit->last_user > index;
        if (unit->count > 0) {
            if (open->count > 0 &&
                (tied || open->tied || trains != open->trains || unit->count > limit - open->count))
                open++;
            open->trains = trains;
            open->tied = tied;
            open->filled_units++;
        }
        self->units[index] = (unit_place){open, open->count};
        open->count += unit->count;
    }
    self->bucket_count = (uint32_t)(open - self->buckets) + 1;
}

levin_status placement_create(placement *self, const sharding *wanted,
                              const levin_workload *workload, levin_error *error)
{
    self->stage = stage_for(wanted, workload);
    self->shares = self->stage == SHARD_NOTHING ? 1 : (int32_t)max_i64(workload->world_size, 1);
    self->mine = self->shares > 1 && workload->group ? workload->group->rank : 0;
    /* A second bay lets one bucket travel while another is computed with. */
    self->turns = is_local(workload) ? 1 : 2;

    const size_t most = (size_t)workload->unit_count + 1;
    self->buckets = calloc(most, sizeof *self->buckets);
    self->units = calloc(most, sizeof *self->units);
    self->bays = calloc(2 * most, sizeof *self->bays);
    if (!self->buckets || !self->units || !self->bays)
        return out_of_memory(error);

    group_units(self, bucket_bytes(wanted, self->stage, workload) / (int64_t)sizeof(float),
                workload);
    const int64_t granule = (int64_t)ALIGNMENT * self->shares;
    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        each->share = (each->count + granule - 1) / granule * ALIGNMENT;
        each->count = each->share * self->shares;
        if (self->shares > 1)
            self->relay_count = max_i64(self->relay_count, min_i64(each->share, RELAY_FLOATS));
    }
    return LEVIN_OK;
}

void placement_free(placement *self)
{
    free(self->buckets);
    free(self->units);
    free(self->bays);
    *self = (placement){0};
}

static float *take(arena *from, int64_t count)
{
    float *piece = from->base ? from->base + from->used : NULL;
    from->used += count;
    return piece;
}

static bay **bay_of(bucket *self, int gradients)
{
    return gradients ? &self->gradient_bay : &self->weight_bay;
}

/* Gives the buckets their bays for weights or for gradients, each as large as its largest user. */
static void assign_bays(placement *self, int gradients, arena *from)
{
    const int sharded = self->stage >= (gradients ? SHARD_GRADIENTS : SHARD_WEIGHTS);
    bay *unused = self->bays + (gradients ? self->bucket_count : 0);
    bay *shared[2] = {NULL, NULL};
    int64_t sizes[2] = {0, 0};
    uint32_t turn = 0, opened = 0;
    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        if (gradients && !each->trains)
            continue;
        if (!sharded || each->tied) {
            unused->data = take(from, each->count);
            *bay_of(each, gradients) = unused++;
            continue;
        }
        if (turn == opened)
            shared[opened++] = unused++;
        sizes[turn] = max_i64(sizes[turn], each->count);
        *bay_of(each, gradients) = shared[turn];
        turn = self->turns > 1 ? 1 - turn : 0;
    }
    for (turn = 0; turn < opened; turn++)
        shared[turn]->data = take(from, sizes[turn]);
}

static float *share_in(const placement *self, const bucket *of, const bay *whole)
{
    return whole->data ? whole->data + self->mine * of->share : NULL;
}

void placement_assign(placement *self, const levin_workload *workload, arena *exchanged,
                      arena *private)
{
    const int alone = workload->world_size == 1;
    assign_bays(self, 0, alone || self->stage == SHARD_NOTHING ? private : exchanged);
    assign_bays(self, 1, alone ? private : exchanged);
    self->relay = take(exchanged, self->relay_count);

    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        each->weights = self->stage >= SHARD_WEIGHTS ? take(private, each->share)
                                                     : share_in(self, each, each->weight_bay);
        if (!each->trains)
            continue;
        each->gradients = self->stage >= SHARD_GRADIENTS ? take(private, each->share)
                                                         : share_in(self, each, each->gradient_bay);
        for (uint32_t state = 0; state < workload->state_count; state++)
            each->states[state] = take(private, each->share);
    }
}

overlap placement_overlap(const unit_place *unit, int64_t unit_count, int32_t share)
{
    const int64_t start = share * unit->bucket->share;
    const int64_t first = max_i64(unit->offset, start);
    const int64_t end = min_i64(unit->offset + unit_count, start + unit->bucket->share);
    return (overlap){first - unit->offset, first - start, max_i64(end - first, 0)};
}
