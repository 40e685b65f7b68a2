/* The communication of a step. Each collective operation starts as soon as its data is ready and is
 * awaited only when its result is needed, so that it overlaps computation.
 *
 *     sharded     weights                     gradients
 *     nothing     replicated                  all-reduced in the last micro-batch
 *     optimizer   gathered after the update   reduce-scattered in the last micro-batch
 *     gradients   gathered after the update   reduce-scattered in every micro-batch and added to
 *     weights     gathered before each use    the shard, which frees the buffer for reuse
 *
 * A single rank may instead update each bucket within the backward pass, and keep no gradients. */
#include "plugins/strategies/common/comm_buffer.h"

static levin_status gather_weights(const engine *self, bucket *wanted, levin_error *error)
{
    comm_buffer *comm = wanted->weight_buffer;
    if (comm->owner == wanted)
        return LEVIN_OK;
    LEVIN_TRY(comm_wait(self, comm, error));
    comm->owner = wanted;
    const int64_t shard = visible_floats(wanted, wanted->shard);
    LEVIN_TRY(comm_copy(self, comm->data + self->layout.own_shard * shard, wanted->visible, shard,
                        error));
    return comm_start(self, comm, LEVIN_ALL_GATHER, visible_floats(wanted, wanted->count), error);
}

/* Returns the next bucket that this direction needs, or NULL. The backward pass enters a tied
 * bucket early, at its last user, so it is never prefetched and predicts no successor. */
static bucket *next_to_prefetch(const bucket_layout *layout, bucket *current, int32_t direction)
{
    if (direction != LEVIN_VISIT_BACKWARD)
        return current + 1 < layout->buckets + layout->bucket_count ? current + 1 : NULL;
    if (current->tied)
        return NULL;
    while (current > layout->buckets)
        if (!(--current)->tied)
            return current;
    return NULL;
}

static levin_status gather_for_visit(const engine *self, bucket *current, int32_t direction,
                                     levin_error *error)
{
    LEVIN_TRY(gather_weights(self, current, error));
    bucket *next = self->layout.reused_buffers > 1
                       ? next_to_prefetch(&self->layout, current, direction)
                       : NULL;
    return next ? gather_weights(self, next, error) : LEVIN_OK;
}

/* Waits for a buffer's reduction and moves the result to the shard, which frees the buffer. */
static levin_status finish_reduction(const engine *self, comm_buffer *comm, levin_error *error)
{
    LEVIN_TRY(comm_wait(self, comm, error));
    const bucket *summed = comm->owner;
    if (!summed)
        return LEVIN_OK;
    comm->owner = NULL;
    return levin_device_scale_add(self->workload->device, 1,
                                  comm->data + self->layout.own_shard * summed->shard,
                                  comm->accumulates, summed->gradients, summed->shard, error);
}

static int produces_gradients(const engine *self, const levin_visit *visit)
{
    return visit->direction == LEVIN_VISIT_BACKWARD &&
           self->workload->units[visit->unit].count > 0 &&
           self->layout.units[visit->unit].bucket->trains;
}

levin_status engine_enter(void *opaque, levin_visit *visit, levin_error *error)
{
    const engine *self = opaque;
    const unit_location *location = &self->layout.units[visit->unit];
    bucket *current = location->bucket;
    visit->weights = visit->gradients = NULL;
    visit->accumulate = 0;
    if (self->workload->units[visit->unit].count == 0)
        return LEVIN_OK;

    if (self->layout.stage == SHARD_WEIGHTS)
        LEVIN_TRY(gather_for_visit(self, current, visit->direction, error));
    LEVIN_TRY(comm_wait(self, current->weight_buffer, error));
    visit->weights = current->weight_buffer->data + visible_floats(current, location->offset);

    if (produces_gradients(self, visit)) {
        LEVIN_TRY(finish_reduction(self, current->gradient_buffer, error));
        visit->gradients = current->gradient_buffer->data + location->offset;
        visit->accumulate = self->layout.stage < SHARD_GRADIENTS && visit->pass > 0;
    }
    return LEVIN_OK;
}

/* Slices are in the order of their units, so those of a bucket are neighbours. */
static levin_status update_bucket(const engine *self, const bucket *finished, levin_error *error)
{
    const levin_slice *first = self->slices;
    while (self->layout.units[first->unit].bucket != finished)
        first++;
    return self->workload->update(self->workload, LEVIN_SLICES_WHOLE, first, finished->unit_count,
                                  error);
}

levin_status engine_leave(void *opaque, const levin_visit *visit, levin_error *error)
{
    const engine *self = opaque;
    bucket *current = self->layout.units[visit->unit].bucket;
    if (!produces_gradients(self, visit) || ++current->ready_units < current->unit_count)
        return LEVIN_OK;
    current->ready_units = 0;
    if (self->layout.updates_early)
        return update_bucket(self, current, error);

    comm_buffer *comm = current->gradient_buffer;
    if (self->layout.stage >= SHARD_GRADIENTS) {
        comm->owner = current;
        comm->accumulates = visit->pass > 0;
    } else if (visit->pass + 1 < visit->passes) {
        return LEVIN_OK;
    }
    const int32_t sum =
        self->layout.stage == SHARD_NOTHING ? LEVIN_ALL_REDUCE : LEVIN_REDUCE_SCATTER;
    return comm_start(self, comm, sum, current->count, error);
}

/* Starts to all-gather a bucket's new weights. Stage 3 leaves that to their next use. */
static levin_status gather_updated_weights(const engine *self, bucket *updated, levin_error *error)
{
    comm_buffer *comm = updated->weight_buffer;
    if (self->layout.stage == SHARD_WEIGHTS && comm->owner == updated)
        comm->owner = NULL;
    if (self->layout.stage == SHARD_NOTHING || self->layout.stage == SHARD_WEIGHTS)
        return LEVIN_OK;
    return comm_start(self, comm, LEVIN_ALL_GATHER, visible_floats(updated, updated->count), error);
}

uint16_t *engine_rounded_weights(void *opaque, const levin_slice *slice)
{
    const bucket *owner = ((const engine *)opaque)->layout.units[slice->unit].bucket;
    return (uint16_t *)owner->visible + (slice->weights - owner->weights);
}

levin_status engine_revise(void *opaque, levin_error *error)
{
    const engine *self = opaque;
    const bucket_layout *layout = &self->layout;
    /* Between steps, the last one's weights may still be on their way. */
    for (uint32_t index = 0; index < layout->bucket_count; index++)
        if (layout->buckets[index].trains)
            LEVIN_TRY(comm_wait(self, layout->buckets[index].weight_buffer, error));

    const int32_t holding = layout->shard_count > 1 ? LEVIN_SLICES_SHARD : LEVIN_SLICES_WHOLE;
    LEVIN_TRY(
        self->workload->update(self->workload, holding, self->slices, self->slice_count, error));

    for (uint32_t index = 0; index < layout->bucket_count; index++)
        if (layout->buckets[index].trains)
            LEVIN_TRY(gather_updated_weights(self, &layout->buckets[index], error));
    return LEVIN_OK;
}

levin_status engine_step(void *opaque, levin_error *error)
{
    const engine *self = opaque;
    const bucket_layout *layout = &self->layout;
    if (layout->updates_early)
        return LEVIN_OK;
    for (uint32_t index = layout->bucket_count; index-- > 0;)
        if (layout->buckets[index].trains)
            LEVIN_TRY(finish_reduction(self, layout->buckets[index].gradient_buffer, error));
    return engine_revise(opaque, error);
}
