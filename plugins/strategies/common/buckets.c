#include "plugins/strategies/common/buckets.h"

#include "sdk/support/buffer.h"
#include "sdk/support/integers.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 16, /* Floats in a cache line. */
    /* A bucket is large enough to amortise a network's latency, and small enough that little is
     * left to send when the backward pass ends. */
    DEFAULT_BUCKET_BYTES = 4 << 20,
    STAGING_FLOATS = 1 << 19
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
static void group_units(bucket_layout *self, int64_t limit, const levin_workload *workload)
{
    bucket *open = self->buckets;
    for (uint32_t index = 0; index < workload->unit_count; index++) {
        const levin_unit *unit = &workload->units[index];
        const int trains = workload->trains && unit->trainable;
        const int rounded = workload->rounded && workload->rounded[index];
        const int shards = self->stage >= SHARD_GRADIENTS;
        const int paired = shards && unit->last_user == index + 1 && !unit->trainable &&
                           unit[1].trainable && unit[1].last_user == index + 1;
        const int tied = shards && unit->last_user > index && !paired;
        if (unit->count > 0) {
            if (open->count > 0 &&
                (tied || open->tied || paired || open->paired || trains != open->trains ||
                 rounded != open->rounded || unit->count > limit - open->count))
                open++;
            open->trains = trains;
            open->rounded = rounded;
            open->tied = tied;
            open->paired = paired;
            open->unit_count++;
        }
        self->units[index] = (unit_location){open, open->count};
        open->count += unit->count;
    }
    self->bucket_count = (uint32_t)(open - self->buckets) + 1;
}

levin_status bucket_layout_create(bucket_layout *self, const sharding *wanted,
                                  const levin_workload *workload, levin_error *error)
{
    self->updates_early = workload->updates_early && wanted->stage == SHARD_NOTHING;
    self->stage = self->updates_early ? SHARD_GRADIENTS : stage_for(wanted, workload);
    self->shard_count =
        self->stage == SHARD_NOTHING ? 1 : (int32_t)max_i64(workload->world_size, 1);
    self->own_shard = self->shard_count > 1 && workload->group ? workload->group->rank : 0;
    /* Double buffering lets one bucket be communicated while another is computed with. */
    self->reused_buffers = is_local(workload) || self->updates_early ? 1 : 2;

    const size_t most = (size_t)workload->unit_count + 1;
    self->buckets = calloc(most, sizeof *self->buckets);
    self->units = calloc(most, sizeof *self->units);
    self->buffers = calloc(2 * most, sizeof *self->buffers);
    if (!self->buckets || !self->units || !self->buffers)
        return out_of_memory(error);

    group_units(self, bucket_bytes(wanted, self->stage, workload) / (int64_t)sizeof(float),
                workload);
    const int64_t multiple = (int64_t)ALIGNMENT * self->shard_count;
    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        each->shard = (each->count + multiple - 1) / multiple * ALIGNMENT;
        each->count = each->shard * self->shard_count;
        if (self->shard_count > 1)
            self->staging_count =
                max_i64(self->staging_count, min_i64(each->shard, STAGING_FLOATS));
    }
    return LEVIN_OK;
}

void bucket_layout_free(bucket_layout *self)
{
    free(self->buckets);
    free(self->units);
    free(self->buffers);
    *self = (bucket_layout){0};
}

static float *arena_take(arena *from, int64_t count)
{
    float *piece = from->base ? from->base + from->used : NULL;
    from->used += (count + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return piece;
}

static comm_buffer **buffer_of(bucket *self, int gradients)
{
    return gradients ? &self->gradient_buffer : &self->weight_buffer;
}

/* Assigns the buffers for weights or for gradients, each as large as its largest bucket. */
static void assign_buffers(bucket_layout *self, int gradients, arena *from)
{
    const int sharded = self->stage >= (gradients ? SHARD_GRADIENTS : SHARD_WEIGHTS);
    comm_buffer *unused = self->buffers + (gradients ? self->bucket_count : 0);
    /* By whether a bucket is paired, and then by slot. */
    comm_buffer *shared[2][2] = {{NULL}};
    int64_t sizes[2][2] = {{0}};
    uint32_t slots[2] = {0, 0};
    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        if (gradients && !each->trains)
            continue;
        const int64_t count = gradients ? each->count : visible_floats(each, each->count);
        if (!sharded || each->tied) {
            unused->data = arena_take(from, count);
            *buffer_of(each, gradients) = unused++;
            continue;
        }
        const int pool = each->paired;
        const uint32_t slot = slots[pool];
        if (!shared[pool][slot])
            shared[pool][slot] = unused++;
        sizes[pool][slot] = max_i64(sizes[pool][slot], count);
        *buffer_of(each, gradients) = shared[pool][slot];
        slots[pool] = self->reused_buffers > 1 ? 1 - slot : 0;
    }
    for (int i = 0; i < 4; i++)
        if (shared[i / 2][i % 2])
            shared[i / 2][i % 2]->data = arena_take(from, sizes[i / 2][i % 2]);
}

static float *shard_in(const bucket_layout *self, const comm_buffer *comm, int64_t shard)
{
    return comm->data ? comm->data + self->own_shard * shard : NULL;
}

void bucket_layout_assign(bucket_layout *self, const levin_workload *workload, arena *exchanged,
                          arena *private)
{
    const int single_rank = workload->world_size == 1;
    assign_buffers(self, 0, single_rank || self->stage == SHARD_NOTHING ? private : exchanged);
    assign_buffers(self, 1, single_rank ? private : exchanged);
    self->staging = arena_take(exchanged, self->staging_count);

    for (bucket *each = self->buckets; each < self->buckets + self->bucket_count; each++) {
        const int64_t visible = visible_floats(each, each->shard);
        each->visible = self->stage >= SHARD_WEIGHTS ? arena_take(private, visible)
                                                     : shard_in(self, each->weight_buffer, visible);
        each->weights = each->rounded ? arena_take(private, each->shard) : each->visible;
        if (!each->trains)
            continue;
        each->gradients = self->stage >= SHARD_GRADIENTS && !self->updates_early
                              ? arena_take(private, each->shard)
                              : shard_in(self, each->gradient_buffer, each->shard);
        for (uint32_t state = 0; state < workload->state_count; state++)
            each->states[state] = arena_take(private, each->shard);
    }
}

overlap shard_overlap(const unit_location *unit, int64_t unit_count, int32_t shard)
{
    const int64_t start = shard * unit->bucket->shard;
    const int64_t first = max_i64(unit->offset, start);
    const int64_t end = min_i64(unit->offset + unit_count, start + unit->bucket->shard);
    return (overlap){first - unit->offset, first - start, max_i64(end - first, 0)};
}
