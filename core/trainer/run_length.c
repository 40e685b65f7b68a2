#include "core/trainer/run_length.h"
#include "core/data/sampler.h"
#include "sdk/support/integers.h"

#include <inttypes.h>

/* The step at which `epochs` are complete, or INT64_MAX. `left` samples remain of the present one.
 */
static int64_t step_after_epochs(const levin_run *run, int64_t left, int64_t epochs)
{
    if (epochs < 0)
        return INT64_MAX;
    if (epochs <= run->epoch)
        return run->step;
    int64_t later = 0;
    if (__builtin_mul_overflow(epochs - run->epoch - 1, run->steps_per_epoch, &later) ||
        later > INT64_MAX / 2)
        return INT64_MAX;
    return run->step + divide_up(left, run->global_batch) + later;
}

bool run_length_is_given(const run_config *config)
{
    return config->dev_batches || config->max_epochs.text || config->max_steps.text ||
           config->max_time.text;
}

static int64_t last_step(const run_config *config, const levin_run *run, int64_t left)
{
    const levin_value *epochs = &config->max_epochs, *steps = &config->max_steps;
    if (config->dev_batches)
        return step_after_epochs(run, left, run->epoch + 1);
    if (!run_length_is_given(config))
        return step_after_epochs(run, left, 1);
    return min_i64(steps->text && steps->integer >= 0 ? steps->integer : INT64_MAX,
                   step_after_epochs(run, left, epochs->text ? epochs->integer : -1));
}

levin_status run_length_measure(run_length *self, const run_config *config, int64_t samples,
                                int64_t cursor, levin_run *run, levin_error *error)
{
    const int64_t batches =
        config->drop_last ? samples / run->global_batch : divide_up(samples, run->global_batch);
    if (batches == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--drop-last leaves nothing to train on: a step takes %" PRId64
                          " samples, and there are %" PRId64 ". Lower the batch size.",
                          run->global_batch, samples);
    const int64_t limit = config_portion(&config->limit_train_batches, batches);
    run->steps_per_epoch = min_i64(batches, config->dev_batches ? config->dev_batches : limit);
    self->epoch_samples = min_i64(samples, run->steps_per_epoch * run->global_batch);
    self->last_step = last_step(config, run, max_i64(0, self->epoch_samples - cursor));
    run->last_step = self->last_step == INT64_MAX ? 0 : self->last_step;
    return LEVIN_OK;
}
