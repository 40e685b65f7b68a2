#include "core/trainer/optimizer_step.h"
#include "sdk/support/integers.h"

enum { STATE_CHECK_INTERVAL = 32 };
static const double HUGE_LOSS = 1e12;

/* The part of a slice that lies in one trainable parameter. */
typedef struct weight_segment {
    const levin_slice *slice;
    int64_t skip, count;
    uint32_t flags;
} weight_segment;

typedef levin_status (*segment_action)(const optimizer_step *self, const weight_segment *segment,
                                       levin_error *error);

static levin_status each_segment(const optimizer_step *self, const levin_slice *slices,
                                 uint32_t slice_count, segment_action action, levin_error *error)
{
    const model_spec *spec = network_spec(self->network);
    for (uint32_t s = 0; s < slice_count; s++) {
        const levin_slice *slice = &slices[s];
        for (uint32_t i = spec->first_members[slice->unit];
             i < spec->first_members[slice->unit + 1]; i++) {
            const model_parameter *parameter = &spec->parameters[spec->members[i]];
            const int64_t begin =
                parameter->offset > slice->offset ? parameter->offset : slice->offset;
            const int64_t end =
                min_i64(parameter->offset + parameter->count, slice->offset + slice->count);
            const weight_segment segment = {slice, begin - slice->offset, end - begin,
                                            parameter->spec.flags};
            if (segment.count > 0 && !(segment.flags & LEVIN_PARAMETER_FROZEN))
                LEVIN_TRY(action(self, &segment, error));
        }
    }
    return LEVIN_OK;
}

static levin_status add_squares(const optimizer_step *self, const float *values, int64_t count,
                                double *sum, levin_error *error)
{
    const levin_device *table = self->workload.device;
    const levin_op op = {
        .struct_size = sizeof op,
        .code = LEVIN_OP_SUM_SQUARES,
        .inputs = {levin_device_vector(table, values, LEVIN_F32, count)},
        .output = levin_device_vector(table, sum, LEVIN_F64, 1),
    };
    return device_apply(self->stats->device, &op, error);
}

static levin_status add_gradient_squares(const optimizer_step *self, const weight_segment *segment,
                                         levin_error *error)
{
    return add_squares(self, segment->slice->gradients + segment->skip, segment->count,
                       &self->stats->on_device->gradient_squares, error);
}

static levin_status add_state_squares(const optimizer_step *self, const weight_segment *segment,
                                      levin_error *error)
{
    for (uint32_t i = 0; i < self->workload.state_count; i++)
        LEVIN_TRY(add_squares(self, segment->slice->states[i] + segment->skip, segment->count,
                              &self->stats->on_device->sums.state_squares, error));
    return LEVIN_OK;
}

/* An infinite second moment stays infinite, and freezes its weight while the loss stays finite.
 * Looking for one costs a pass over the state, so most steps do not. It takes a gradient above
 * 1e19, which nearly always comes with a huge loss; but only the host's is known without a wait. */
static bool checks_state(const optimizer_step *self)
{
    const levin_run *run = self->optimizer->host.run;
    if (run->step % STATE_CHECK_INTERVAL == 0 || run->step + 1 == run->last_step)
        return true;
    const levin_totals *totals = &self->stats->on_device->sums.totals;
    return !device_is_remote(self->stats->device) && totals->loss > HUGE_LOSS * totals->weight;
}

static levin_status apply_optimizer(const optimizer_step *self, const weight_segment *segment,
                                    levin_error *error)
{
    levin_update update = {.struct_size = sizeof update,
                           .decays = !(segment->flags & LEVIN_PARAMETER_NO_DECAY),
                           .count = segment->count,
                           .weights = segment->slice->weights + segment->skip,
                           .gradients = segment->slice->gradients + segment->skip,
                           .gradient_scale = &self->stats->on_device->gradient_scale,
                           .step = self->optimizer->host.run->step + 1,
                           .learning_rate = self->optimizer->host.run->learning_rate,
                           .device = self->workload.device};
    for (uint32_t i = 0; i < self->workload.state_count; i++)
        update.states[i] = segment->slice->states[i] + segment->skip;
    const levin_optimizer *optimizer = self->optimizer->table;
    return optimizer->update(self->optimizer->self, &update, error);
}

levin_status optimizer_step_update(const levin_workload *workload, int32_t holding,
                                   const levin_slice *slices, uint32_t count, levin_error *error)
{
    const optimizer_step *self = (const optimizer_step *)workload;
    device_stats *stats = self->stats->on_device;
    const levin_device *table = self->workload.device;
    LEVIN_TRY(step_stats_wait(self->stats, error));
    if (self->clip > 0) {
        LEVIN_TRY(each_segment(self, slices, count, add_gradient_squares, error));
        if (holding == LEVIN_SLICES_SHARD && workload->group)
            LEVIN_TRY(levin_group_exchange(workload->group, LEVIN_ALL_REDUCE, LEVIN_F64,
                                           &stats->gradient_squares, 1, error));
    }
    const double *weight =
        holding == LEVIN_SLICES_LOCAL ? &stats->own_weight : &stats->sums.totals.weight;
    const levin_op scale = {
        .struct_size = sizeof scale,
        .code = LEVIN_OP_GRADIENT_SCALE,
        .reals = {self->clip},
        .inputs = {levin_device_vector(table, weight, LEVIN_F64, 1),
                   levin_device_vector(table, &stats->gradient_squares, LEVIN_F64, 1)},
        .output = levin_device_vector(table, &stats->gradient_scale, LEVIN_F32, 1),
    };
    LEVIN_TRY(device_apply(self->stats->device, &scale, error));
    LEVIN_TRY(each_segment(self, slices, count, apply_optimizer, error));
    return checks_state(self) ? each_segment(self, slices, count, add_state_squares, error)
                              : LEVIN_OK;
}
