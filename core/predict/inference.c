#include "core/predict/inference.h"

#include <inttypes.h>
#include <levin/random.h>
#include <math.h>

/* Whether an output has the target's values or, on its last axis, a score for each class of it. A
 * model that names no output may lay those out in any shape. A classifier of named fields has
 * classes but no target, and gives one row of scores. */
static bool predicts_target(const model_spec *spec, const levin_tensor *output)
{
    const levin_schema *schema = &spec->data.schema;
    const int64_t per_target = max_i64(1, schema->classes);
    if (!schema->target.type)
        return schema->classes > 0 && output->rank == 1 && output->shape[0] == schema->classes;
    return levin_tensor_count(output) == levin_tensor_count(&schema->target) * per_target &&
           (schema->classes == 0 || spec->prediction_count == 0 || output->rank < 2 ||
            output->shape[output->rank - 1] == schema->classes);
}

static prediction_layout layout_of(const predict_context *context, levin_tensor output)
{
    const model_spec *spec = network_spec(context->network);
    prediction_layout layout = {output};
    if (!context->config->prediction && predicts_target(spec, &output)) {
        layout = (prediction_layout){spec->data.schema.target, spec->data.schema.classes, true};
        if (levin_tensor_count(&layout.shape) == 1)
            layout.shape.rank = 0;
    } else if (context->config->probabilities && output.rank > 0 &&
               output.shape[output.rank - 1] > 1) {
        layout.classes = output.shape[--layout.shape.rank];
    }
    return layout;
}

levin_status inference_open(inference *self, const predict_context *context, int64_t samples,
                            int64_t length, levin_error *error)
{
    const levin_tensor output = network_prediction(context->network, length);
    *self = (inference){context, layout_of(context, output), levin_tensor_count(&output)};
    const uint64_t size = (uint64_t)(samples * self->per_sample) * sizeof(float);
    if (device_is_remote(context->device))
        LEVIN_TRY(
            device_allocate(context->device, LEVIN_MEMORY_DEVICE, size, &self->on_device, error));
    return device_allocate(context->device, LEVIN_MEMORY_STAGING, size, &self->outputs, error);
}

levin_status inference_run(inference *self, const device_batch *batch, levin_error *error)
{
    const predict_context *context = self->context;
    const micro_batch *samples = &batch->samples;
    network_batch run = device_batch_for_network(batch, LEVIN_PASS_PREDICT);
    run.past = self->past;
    run.pass.totals = &context->stats->on_device->sums.totals;
    run.pass.outputs = self->on_device ? self->on_device : self->outputs;
    /* A model may be random in evaluation too, and then each batch draws anew. */
    run.pass.random_key = levin_random(levin_random((uint64_t)context->config->seed, SEED_STEP),
                                       (uint64_t)(samples->position - samples->first));
    const int64_t count = samples->count * self->per_sample;
    const bool allows_infinity = !self->layout.is_target && self->layout.classes == 0;
    LEVIN_TRY(context->host->check(context->host, error));
    LEVIN_TRY(network_run(context->network, context->strategy, &run, error));
    if (self->on_device && count > 0)
        LEVIN_TRY(levin_device_copy(&context->device->table, LEVIN_COPY_TO_HOST, self->outputs,
                                    self->on_device, (uint64_t)count * sizeof(float), error));
    for (int64_t i = 0; i < count; i++)
        if (allows_infinity ? isnan(self->outputs[i]) : !isfinite(self->outputs[i]))
            return levin_fail(error, LEVIN_FAILED,
                              "the model's output for sample %" PRId64
                              " is not finite. Check the weights, "
                              "and the size of the inputs.",
                              samples->position + i / self->per_sample);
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
