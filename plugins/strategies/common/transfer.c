/* Copies one unit between CPU memory and its shards, for initial weights and checkpoints. */
#include "plugins/strategies/common/comm_buffer.h"
#include "sdk/support/buffer.h"
#include "sdk/support/elements.h"
#include "sdk/support/integers.h"

#include <stdlib.h>
#include <string.h>

static levin_status copy_floats(const engine *self, int32_t direction, float *to, const float *from,
                                int64_t count, levin_error *error)
{
    if (count == 0)
        return LEVIN_OK;
    return levin_device_copy(self->workload->device, direction, to, from,
                             (uint64_t)count * sizeof(float), error);
}

/* Copies weights to the device in the type in which the model reads the bucket's. */
static levin_status write_visible(const engine *self, const bucket *owner, float *to,
                                  const float *values, int64_t count, levin_error *error)
{
    if (!owner->rounded)
        return copy_floats(self, LEVIN_COPY_TO_DEVICE, to, values, count, error);
    uint16_t *rounded = malloc((size_t)count * sizeof *rounded);
    if (!rounded)
        return out_of_memory(error);
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        rounded[i] = (uint16_t)element_round_to_bf16(bits);
    }
    const levin_status status =
        levin_device_copy(self->workload->device, LEVIN_COPY_TO_DEVICE, to, rounded,
                          (uint64_t)count * sizeof *rounded, error);
    free(rounded);
    return status;
}

/* Writes what the model reads of a unit: all of it, or where weights are sharded this rank's part.
 */
static levin_status write_weights(const engine *self, const unit_location *location,
                                  const float *values, int64_t count, levin_error *error)
{
    const bucket *owner = location->bucket;
    comm_buffer *comm = owner->weight_buffer;
    if (self->layout.stage < SHARD_WEIGHTS) {
        LEVIN_TRY(comm_wait(self, comm, error));
        return write_visible(self, owner, comm->data + visible_floats(owner, location->offset),
                             values, count, error);
    }
    if (comm->owner == owner)
        comm->owner = NULL;
    const overlap own = shard_overlap(location, count, self->layout.own_shard);
    if (own.count == 0)
        return LEVIN_OK;
    return write_visible(self, owner, owner->visible + visible_floats(owner, own.in_shard),
                         values + own.in_unit, own.count, error);
}

/* Returns NULL for a frozen bucket's optimizer state. */
static float *shard_of(const bucket *source, uint32_t plane)
{
    return plane == 0 ? source->weights : source->states[plane - 1];
}

levin_status engine_write(void *opaque, uint32_t unit, uint32_t plane, const float *values,
                          levin_error *error)
{
    const engine *self = opaque;
    const unit_location *location = &self->layout.units[unit];
    const int64_t count = self->workload->units[unit].count;
    float *shard = shard_of(location->bucket, plane);
    if (count == 0 || !shard)
        return LEVIN_OK;
    if (plane == 0)
        LEVIN_TRY(write_weights(self, location, values, count, error));
    const overlap own = shard_overlap(location, count, self->layout.own_shard);
    if (own.count == 0 || (plane == 0 && !location->bucket->rounded))
        return LEVIN_OK;
    return copy_floats(self, LEVIN_COPY_TO_DEVICE, shard + own.in_shard, values + own.in_unit,
                       own.count, error);
}

/* Broadcasts `count` floats from `owner` into `values`. They pass through a small staging buffer,
 * so that reading costs no device memory in proportion to the unit. */
static levin_status broadcast_shard(const engine *self, int32_t owner, const float *owned,
                                    float *values, int64_t count, levin_error *error)
{
    const bucket_layout *layout = &self->layout;
    const levin_group *group = self->workload->group;
    for (int64_t done = 0; done < count; done += layout->staging_count) {
        const int64_t piece = min_i64(count - done, layout->staging_count);
        const levin_exchange exchange = {sizeof exchange, LEVIN_BROADCAST, LEVIN_F32,
                                         owner,           layout->staging, piece};
        uint64_t ticket = 0;
        if (owner == layout->own_shard)
            LEVIN_TRY(comm_copy(self, layout->staging, owned + done, piece, error));
        LEVIN_TRY(group->start(group, &exchange, &ticket, error));
        LEVIN_TRY(group->wait(group, ticket, error));
        LEVIN_TRY(
            copy_floats(self, LEVIN_COPY_TO_HOST, values + done, layout->staging, piece, error));
    }
    return LEVIN_OK;
}

levin_status engine_read(void *opaque, uint32_t unit, uint32_t plane, float *values,
                         levin_error *error)
{
    const engine *self = opaque;
    const unit_location *location = &self->layout.units[unit];
    const int64_t count = self->workload->units[unit].count;
    const float *shard = shard_of(location->bucket, plane);
    if (count == 0)
        return LEVIN_OK;
    if (!shard) {
        memset(values, 0, (size_t)count * sizeof *values);
        return LEVIN_OK;
    }
    if (plane == 0 && self->layout.stage < SHARD_WEIGHTS && !location->bucket->rounded) {
        comm_buffer *comm = location->bucket->weight_buffer;
        LEVIN_TRY(comm_wait(self, comm, error));
        return copy_floats(self, LEVIN_COPY_TO_HOST, values, comm->data + location->offset, count,
                           error);
    }
    if (self->layout.shard_count == 1)
        return copy_floats(self, LEVIN_COPY_TO_HOST, values, shard + location->offset, count,
                           error);
    for (int32_t owner = 0; owner < self->layout.shard_count; owner++) {
        const overlap part = shard_overlap(location, count, owner);
        if (part.count > 0)
            LEVIN_TRY(broadcast_shard(self, owner, shard + part.in_shard, values + part.in_unit,
                                      part.count, error));
    }
    return LEVIN_OK;
}
