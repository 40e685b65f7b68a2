/* One pass over the validation or test data, in which each sample counts once. */
#include "core/trainer/stages.h"

#include <inttypes.h>

typedef struct evaluation {
    int32_t part;
    double loss, weight, samples;
    metrics means; /* The accuracy, and the model's own. */
    scoring scores;
} evaluation;

static bool is_interrupted(const rank_state *self)
{
    return self->stats.signal || self->stats.overtime;
}

static levin_status add_results(rank_state *self, bool drain, evaluation *sum, levin_error *error)
{
    for (step_sums batch; step_stats_is_due(&self->stats, drain);) {
        LEVIN_TRY(step_stats_take(&self->stats, &batch, error));
        sum->loss += batch.totals.loss;
        sum->weight += batch.totals.weight;
        sum->samples += batch.flags.samples;
        LEVIN_TRY(rank_add_metrics(self, sum->part, &sum->means, error));
    }
    return LEVIN_OK;
}

static levin_status run_batches(rank_state *self, loader *from, levin_event event, evaluation *sum,
                                levin_error *error)
{
    event.kind = LEVIN_EVENT_PASS_BATCH;
    while (event.batch < event.batches && !is_interrupted(self)) {
        LEVIN_TRY(rank_run_batch(self, from, &sum->scores, &event.samples, error));
        LEVIN_TRY(step_stats_end(&self->stats, error));
        LEVIN_TRY(add_results(self, false, sum, error));
        event.batch++;
        LEVIN_TRY(scoring_emit(&sum->scores, event, error));
    }
    LEVIN_TRY(add_results(self, true, sum, error));
    self->stats.overtime &= event.batch < event.batches;
    return LEVIN_OK;
}

static levin_status log_results(rank_state *self, evaluation *sum, levin_error *error)
{
    self->progress.samples[sum->part] = (int64_t)sum->samples;
    if (sum->weight > 0)
        LEVIN_TRY(rank_log(self, sum->part == LEVIN_PART_TEST ? "test_loss" : "val_loss",
                           sum->loss / sum->weight, error));
    LEVIN_TRY(rank_log_all(self, &sum->means, error));
    if (sum->weight > 0)
        LEVIN_TRY(scoring_finish(&sum->scores, sum->loss / sum->weight, error));
    return rank_publish(self, error);
}

levin_status rank_evaluate(rank_state *self, int32_t part, levin_error *error)
{
    const int is_test = part == LEVIN_PART_TEST;
    const int64_t samples = self->data.parts[part].count;
    const int64_t all = divide_up(samples, self->data.global_batch);
    const run_config *config = &self->config;
    const levin_value *option = is_test ? &config->limit_test_batches : &config->limit_val_batches;
    const int64_t limit = config->dev_batches ? config->dev_batches : config_portion(option, all);
    levin_event event = {
        .kind = LEVIN_EVENT_PASS_BEGIN, .part = part, .batches = min_i64(all, limit)};
    if (event.batches == 0 || self->stats.signal)
        return LEVIN_OK;

    const int64_t begin = phase_begin(self);
    loader *from = NULL;
    evaluation sum = {part};
    LEVIN_TRY(rank_emit(rank_host(self), event, error));
    /* After the event, at which an unfinished epoch gets its last line of progress. */
    if (is_test && config->trains)
        levin_say(rank_host(self), LEVIN_NOTE, "testing the %sweights of the last step, %" PRId64,
                  self->model.state.averaged_plane ? "averaged " : "", self->run.step);
    const int64_t end = min_i64(samples, event.batches * self->data.global_batch);
    LEVIN_TRY(data_module_start_loader(&self->data, part, 0, end, &self->device, &from, error));
    levin_status status = scoring_open(&sum.scores, self, part, error);
    if (status == LEVIN_OK)
        status = run_batches(self, from, event, &sum, error);
    device_abort_on_failure(&self->device, status, error);
    loader_stop(from);
    phase_end(self, is_test ? "test" : "validation", begin);
    if (status == LEVIN_OK && !is_interrupted(self))
        status = log_results(self, &sum, error);
    scoring_close(&sum.scores);
    metrics_free(&sum.means);
    if (status != LEVIN_OK || is_interrupted(self))
        return status;

    event.kind = LEVIN_EVENT_PASS_END;
    event.batch = event.batches;
    LEVIN_TRY(rank_emit(rank_host(self), event, error));
    return rank_publish(self, error);
}
