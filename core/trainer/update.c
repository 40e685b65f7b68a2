/* From a strategy's summed gradients to new weights. The weight, the norm and the factor made of
 * them stay in the accelerator's memory, so a step needs no answer from a device. */
#include "core/trainer/session.h"

/* The part of a slice that lies in one trainable parameter. */
typedef struct run_of_weights {
    const levin_slice *slice;
    int64_t skip, count;
    uint32_t flags;
} run_of_weights;

typedef levin_status (*run_action)(session *self, const run_of_weights *run, levin_error *error);

static uint32_t first_of_unit(const network_parameter *parameters, uint32_t count, uint32_t unit)
{
    uint32_t low = 0;
    while (low < count) {
        const uint32_t middle = low + (count - low) / 2;
        if (parameters[middle].unit < unit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static levin_status each_run(session *self, const levin_slice *slices, uint32_t slice_count,
                             run_action action, levin_error *error)
{
    uint32_t count = 0;
    const network_parameter *parameters = network_parameters(self->network, &count);
    for (uint32_t s = 0; s < slice_count; s++) {
        const levin_slice *slice = &slices[s];
        for (uint32_t i = first_of_unit(parameters, count, slice->unit);
             i < count && parameters[i].unit == slice->unit; i++) {
            const network_parameter *parameter = &parameters[i];
            const int64_t begin =
                parameter->offset > slice->offset ? parameter->offset : slice->offset;
            const int64_t end =
                min_i64(parameter->offset + parameter->count, slice->offset + slice->count);
            const run_of_weights run = {slice, begin - slice->offset, end - begin,
                                        parameter->spec.flags};
            if (run.count > 0 && !(run.flags & LEVIN_PARAMETER_FROZEN))
                LEVIN_TRY(action(self, &run, error));
        }
    }
    return LEVIN_OK;
}

static levin_status add_squares(session *self, const run_of_weights *run, levin_error *error)
{
    const levin_device *table = &self->device.table;
    const levin_op op = {
        .struct_size = sizeof op,
        .code = LEVIN_OP_SUM_SQUARES,
        .inputs = {levin_device_vector(table, run->slice->gradients + run->skip, LEVIN_F32,
                                       run->count)},
        .output = levin_device_vector(table, &self->tally.sheet->squares, LEVIN_F64, 1),
    };
    return device_apply(&self->device, &op, error);
}

static levin_status optimise(session *self, const run_of_weights *run, levin_error *error)
{
    levin_update update = {.struct_size = sizeof update,
                           .decays = !(run->flags & LEVIN_PARAMETER_NO_DECAY),
                           .count = run->count,
                           .weights = run->slice->weights + run->skip,
                           .gradients = run->slice->gradients + run->skip,
                           .gradient_scale = &self->tally.sheet->gradient_scale,
                           .step = self->run.step + 1,
                           .learning_rate = self->run.learning_rate,
                           .device = &self->device.table};
    for (uint32_t i = 0; i < self->state.state_count; i++)
        update.states[i] = run->slice->states[i] + run->skip;
    const levin_optimizer *optimizer = self->optimizer->table;
    return optimizer->update(self->optimizer->self, &update, error);
}

levin_status session_update(const levin_workload *workload, int32_t holding,
                            const levin_slice *slices, uint32_t count, levin_error *error)
{
    session *self = (session *)((const char *)workload - offsetof(session, workload));
    tally_sheet *sheet = self->tally.sheet;
    const levin_device *table = &self->device.table;
    LEVIN_TRY(tally_await(&self->tally, error));
    if (self->clip > 0) {
        LEVIN_TRY(each_run(self, slices, count, add_squares, error));
        if (holding == LEVIN_SLICES_SHARD && workload->group)
            LEVIN_TRY(levin_group_exchange(workload->group, LEVIN_ALL_REDUCE, LEVIN_F64,
                                           &sheet->squares, 1, error));
    }
    const double *weight =
        holding == LEVIN_SLICES_LOCAL ? &sheet->own_weight : &sheet->sums.totals.weight;
    const levin_op scale = {
        .struct_size = sizeof scale,
        .code = LEVIN_OP_GRADIENT_SCALE,
        .reals = {self->clip},
        .inputs = {levin_device_vector(table, weight, LEVIN_F64, 1),
                   levin_device_vector(table, &sheet->squares, LEVIN_F64, 1)},
        .output = levin_device_vector(table, &sheet->gradient_scale, LEVIN_F32, 1),
    };
    LEVIN_TRY(device_apply(&self->device, &scale, error));
    return each_run(self, slices, count, optimise, error);
}
