/* Moves one unit between the host's memory and wherever its shares are. */
#include "plugins/strategies/common/bays.h"

#include <string.h>

static levin_status copy_floats(const engine *self, int32_t direction, float *to, const float *from,
                                int64_t count, levin_error *error)
{
    if (count == 0)
        return LEVIN_OK;
    return levin_device_copy(self->workload->device, direction, to, from,
                             (uint64_t)count * sizeof(float), error);
}

static int is_replicated_weights(const engine *self, uint32_t plane)
{
    return plane == 0 && self->place.stage < SHARD_WEIGHTS;
}

/* NULL for the state of what is not trained. */
static float *share_of(const bucket *held, uint32_t plane)
{
    return plane == 0 ? held->weights : held->states[plane - 1];
}

levin_status engine_write(void *opaque, uint32_t unit, uint32_t plane, const float *values,
                          levin_error *error)
{
    const engine *self = opaque;
    const unit_place *where = &self->place.units[unit];
    const int64_t count = self->workload->units[unit].count;
    bay *whole = where->bucket->weight_bay;
    float *share = share_of(where->bucket, plane);
    if (count == 0 || !share)
        return LEVIN_OK;
    if (is_replicated_weights(self, plane)) {
        LEVIN_TRY(bay_wait(self, whole, error));
        return copy_floats(self, LEVIN_COPY_TO_DEVICE, whole->data + where->offset, values, count,
                           error);
    }
    if (plane == 0 && whole->holder == where->bucket)
        whole->holder = NULL;
    const overlap own = placement_overlap(where, count, self->place.mine);
    if (own.count == 0)
        return LEVIN_OK;
    return copy_floats(self, LEVIN_COPY_TO_DEVICE, share + own.in_share, values + own.in_unit,
                       own.count, error);
}

/* Brings every rank `count` floats that only `owner` has. The relay is small, so that reading costs
 * no device memory in proportion to the unit. */
static levin_status relay(const engine *self, int32_t owner, const float *owned, float *values,
                          int64_t count, levin_error *error)
{
    const placement *place = &self->place;
    const levin_group *group = self->workload->group;
    for (int64_t done = 0; done < count; done += place->relay_count) {
        const int64_t piece = count - done < place->relay_count ? count - done : place->relay_count;
        const levin_exchange exchange = {sizeof exchange, LEVIN_BROADCAST, LEVIN_F32,
                                         owner,           place->relay,    piece};
        uint64_t ticket = 0;
        if (owner == place->mine)
            LEVIN_TRY(levin_device_scale_add(self->workload->device, 1, owned + done, 0,
                                             place->relay, piece, error));
        LEVIN_TRY(group->start(group, &exchange, &ticket, error));
        LEVIN_TRY(group->wait(group, ticket, error));
        LEVIN_TRY(copy_floats(self, LEVIN_COPY_TO_HOST, values + done, place->relay, piece, error));
    }
    return LEVIN_OK;
}

levin_status engine_read(void *opaque, uint32_t unit, uint32_t plane, float *values,
                         levin_error *error)
{
    const engine *self = opaque;
    const unit_place *where = &self->place.units[unit];
    const int64_t count = self->workload->units[unit].count;
    const float *share = share_of(where->bucket, plane);
    if (count == 0)
        return LEVIN_OK;
    if (!share) {
        memset(values, 0, (size_t)count * sizeof *values);
        return LEVIN_OK;
    }
    if (is_replicated_weights(self, plane)) {
        bay *whole = where->bucket->weight_bay;
        LEVIN_TRY(bay_wait(self, whole, error));
        return copy_floats(self, LEVIN_COPY_TO_HOST, values, whole->data + where->offset, count,
                           error);
    }
    if (self->place.shares == 1)
        return copy_floats(self, LEVIN_COPY_TO_HOST, values, share + where->offset, count, error);
    for (int32_t owner = 0; owner < self->place.shares; owner++) {
        const overlap part = placement_overlap(where, count, owner);
        if (part.count > 0)
            LEVIN_TRY(relay(self, owner, share + part.in_share, values + part.in_unit, part.count,
                            error));
    }
    return LEVIN_OK;
}
