#include "core/predict/inference.h"

#include <inttypes.h>
#include <math.h>

static int64_t outputs_per_sample(const inference *self)
{
    return self->targets * (self->classes ? self->classes : 1);
}

levin_status inference_open(inference *self, const predict_context *context, int64_t samples,
                            levin_error *error)
{
    const levin_schema *schema = network_schema(context->network);
    *self = (inference){context, levin_tensor_count(&schema->target), schema->classes};
    const uint64_t size = (uint64_t)(samples * outputs_per_sample(self)) * sizeof(float);
    if (device_is_remote(context->device))
        LEVIN_TRY(
            device_allocate(context->device, LEVIN_MEMORY_DEVICE, size, &self->on_device, error));
    return device_allocate(context->device, LEVIN_MEMORY_STAGING, size, &self->outputs, error);
}

levin_status inference_run(inference *self, const device_batch *batch, levin_error *error)
{
    const predict_context *context = self->context;
    const micro_batch *samples = &batch->samples;
    const levin_pass pass = {.struct_size = sizeof pass,
                             .mode = LEVIN_PASS_PREDICT,
                             .count = samples->count,
                             .first_sample = samples->first,
                             .inputs = batch->inputs,
                             .totals = &context->stats->on_device->sums.totals,
                             .outputs = self->on_device ? self->on_device : self->outputs};
    const int64_t count = samples->count * outputs_per_sample(self);
    LEVIN_TRY(context->host->check(context->host, error));
    LEVIN_TRY(network_run(context->network, context->strategy, &pass, samples->index,
                          samples->per_step, error));
    if (self->on_device && count > 0)
        LEVIN_TRY(levin_device_copy(&context->device->table, LEVIN_COPY_TO_HOST, self->outputs,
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

void inference_close(inference *self)
{
    if (!self->context)
        return;
    device_release(self->context->device, LEVIN_MEMORY_DEVICE, self->on_device);
    device_release(self->context->device, LEVIN_MEMORY_STAGING, self->outputs);
}

int64_t argmax(const float *scores, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

void softmax(float *scores, int64_t count, double temperature)
{
    const double highest = scores[argmax(scores, count)];
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += scores[i] = (float)exp((scores[i] - highest) / temperature);
    for (int64_t i = 0; i < count; i++)
        scores[i] = (float)(scores[i] / sum);
}
