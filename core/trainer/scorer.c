#include "core/trainer/predict.h"

#include <inttypes.h>
#include <math.h>

static int64_t outputs_per_sample(const scorer *self)
{
    return self->targets * (self->classes ? self->classes : 1);
}

levin_status scorer_open(scorer *self, session *owner, int64_t samples, levin_error *error)
{
    const levin_schema *schema = network_schema(owner->network);
    *self = (scorer){owner, levin_tensor_count(&schema->target), schema->classes};
    const uint64_t size = (uint64_t)(samples * outputs_per_sample(self)) * sizeof(float);
    if (device_is_remote(&owner->device))
        LEVIN_TRY(
            device_allocate(&owner->device, LEVIN_MEMORY_DEVICE, size, &self->on_device, error));
    return device_allocate(&owner->device, LEVIN_MEMORY_STAGING, size, &self->outputs, error);
}

levin_status scorer_run(scorer *self, const delivery *batch, levin_error *error)
{
    session *owner = self->session;
    const parcel *samples = &batch->parcel;
    const levin_pass pass = {.struct_size = sizeof pass,
                             .mode = LEVIN_PASS_PREDICT,
                             .count = samples->count,
                             .first_sample = samples->first,
                             .inputs = batch->inputs,
                             .totals = &owner->tally.sheet->sums.totals,
                             .outputs = self->on_device ? self->on_device : self->outputs};
    const int64_t count = samples->count * outputs_per_sample(self);
    LEVIN_TRY(rank_client_check(owner->me, error));
    LEVIN_TRY(
        network_run(owner->network, owner->strategy, &pass, samples->pass, samples->passes, error));
    if (self->on_device && count > 0)
        LEVIN_TRY(levin_device_copy(&owner->device.table, LEVIN_COPY_TO_HOST, self->outputs,
                                    self->on_device, (uint64_t)count * sizeof(float), error));
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(self->outputs[i]))
            return levin_fail(error, LEVIN_FAILED,
                              "the model's output for sample %" PRId64
                              " is not finite. Check the weights, "
                              "and the size of the inputs.",
                              samples->position + i / outputs_per_sample(self));
    return LEVIN_OK;
}

void scorer_close(scorer *self)
{
    if (!self->session)
        return;
    device_release(&self->session->device, LEVIN_MEMORY_DEVICE, self->on_device);
    device_release(&self->session->device, LEVIN_MEMORY_STAGING, self->outputs);
}

int64_t scores_best(const float *scores, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

void scores_to_probabilities(float *scores, int64_t count, double temperature)
{
    const double highest = scores[scores_best(scores, count)];
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += scores[i] = (float)exp((scores[i] - highest) / temperature);
    for (int64_t i = 0; i < count; i++)
        scores[i] = (float)(scores[i] / sum);
}
