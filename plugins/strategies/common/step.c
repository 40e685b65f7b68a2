/* What moves during a step. Exchanges are started as early as their data allows and waited for as
 * late as its use allows, so that they run beside the passes.
 *
 *     sharded     weights                      gradients
 *     nothing     stay                         all-reduced in the last pass
 *     optimizer   gathered after the update    reduce-scattered in the last pass
 *     gradients   gathered after the update    reduce-scattered in every pass, and added to the
 *     weights     gathered before each use     share, which frees the bay for another bucket */
#include "plugins/strategies/common/bays.h"

static levin_status gather_weights(const engine *self, bucket *wanted, levin_error *error)
{
    bay *whole = wanted->weight_bay;
    if (whole->holder == wanted)
        return LEVIN_OK;
    LEVIN_TRY(bay_wait(self, whole, error));
    whole->holder = wanted;
    LEVIN_TRY(levin_device_scale_add(self->workload->device, 1, wanted->weights, 0,
                                     whole->data + self->place.mine * wanted->share, wanted->share,
                                     error));
    return bay_start(self, whole, LEVIN_ALL_GATHER, wanted->count, error);
}

/* The next bucket that the pass will have to gather, or NULL. Backward, a tied bucket is entered
 * out of turn: it is in place before the pass reaches it, and tells nothing of what comes next. */
static bucket *upcoming(const placement *place, bucket *current, int32_t direction)
{
    if (direction != LEVIN_VISIT_BACKWARD)
        return current + 1 < place->buckets + place->bucket_count ? current + 1 : NULL;
    if (current->tied)
        return NULL;
    while (current > place->buckets)
        if (!(--current)->tied)
            return current;
    return NULL;
}

static levin_status gather_for_visit(const engine *self, bucket *current, int32_t direction,
                                     levin_error *error)
{
    LEVIN_TRY(gather_weights(self, current, error));
    bucket *next = self->place.turns > 1 ? upcoming(&self->place, current, direction) : NULL;
    return next ? gather_weights(self, next, error) : LEVIN_OK;
}

/* Completes the sum that a bay was lent for, so that it can be used again. */
static levin_status settle_gradients(const engine *self, bay *whole, levin_error *error)
{
    LEVIN_TRY(bay_wait(self, whole, error));
    const bucket *summed = whole->holder;
    if (!summed)
        return LEVIN_OK;
    whole->holder = NULL;
    return levin_device_scale_add(self->workload->device, 1,
                                  whole->data + self->place.mine * summed->share, whole->adds,
                                  summed->gradients, summed->share, error);
}

static int yields_gradients(const engine *self, const levin_visit *visit)
{
    return visit->direction == LEVIN_VISIT_BACKWARD &&
           self->workload->units[visit->unit].count > 0 &&
           self->place.units[visit->unit].bucket->trains;
}

levin_status engine_enter(void *opaque, levin_visit *visit, levin_error *error)
{
    const engine *self = opaque;
    const unit_place *where = &self->place.units[visit->unit];
    bucket *current = where->bucket;
    visit->weights = visit->gradients = NULL;
    visit->accumulate = 0;
    if (self->workload->units[visit->unit].count == 0)
        return LEVIN_OK;

    if (self->place.stage == SHARD_WEIGHTS)
        LEVIN_TRY(gather_for_visit(self, current, visit->direction, error));
    LEVIN_TRY(bay_wait(self, current->weight_bay, error));
    visit->weights = current->weight_bay->data + where->offset;

    if (yields_gradients(self, visit)) {
        LEVIN_TRY(settle_gradients(self, current->gradient_bay, error));
        visit->gradients = current->gradient_bay->data + where->offset;
        visit->accumulate = self->place.stage < SHARD_GRADIENTS && visit->pass > 0;
    }
    return LEVIN_OK;
}

levin_status engine_leave(void *opaque, const levin_visit *visit, levin_error *error)
{
    const engine *self = opaque;
    bucket *current = self->place.units[visit->unit].bucket;
    if (!yields_gradients(self, visit) || ++current->finished_units < current->filled_units)
        return LEVIN_OK;
    current->finished_units = 0;

    bay *whole = current->gradient_bay;
    if (self->place.stage >= SHARD_GRADIENTS) {
        whole->holder = current;
        whole->adds = visit->pass > 0;
    } else if (visit->pass + 1 < visit->passes) {
        return LEVIN_OK;
    }
    const int32_t sum =
        self->place.stage == SHARD_NOTHING ? LEVIN_ALL_REDUCE : LEVIN_REDUCE_SCATTER;
    return bay_start(self, whole, sum, current->count, error);
}

/* Lets the other ranks have a bucket's new weights: now, or when they are next used. */
static levin_status publish_weights(const engine *self, bucket *updated, levin_error *error)
{
    bay *whole = updated->weight_bay;
    if (self->place.stage == SHARD_WEIGHTS && whole->holder == updated)
        whole->holder = NULL;
    if (self->place.stage == SHARD_NOTHING || self->place.stage == SHARD_WEIGHTS)
        return LEVIN_OK;
    return bay_start(self, whole, LEVIN_ALL_GATHER, updated->count, error);
}

levin_status engine_step(void *opaque, levin_error *error)
{
    const engine *self = opaque;
    const placement *place = &self->place;
    for (uint32_t index = place->bucket_count; index-- > 0;)
        if (place->buckets[index].trains)
            LEVIN_TRY(settle_gradients(self, place->buckets[index].gradient_bay, error));

    const int32_t holding = place->shares > 1 ? LEVIN_SLICES_SHARD : LEVIN_SLICES_WHOLE;
    LEVIN_TRY(
        self->workload->update(self->workload, holding, self->slices, self->slice_count, error));

    for (uint32_t index = 0; index < place->bucket_count; index++)
        if (place->buckets[index].trains)
            LEVIN_TRY(publish_weights(self, &place->buckets[index], error));
    return LEVIN_OK;
}
