/* What training and evaluation have in common: one batch through the model. */
#include "core/trainer/stages.h"

#include <levin/random.h>
#include <string.h>

levin_status rank_run_batch(rank_state *self, loader *from, scoring *scores, int64_t *samples,
                            levin_error *error)
{
    const int32_t mode = scores ? LEVIN_PASS_EVALUATE : LEVIN_PASS_TRAIN;
    const uint64_t key = levin_random((uint64_t)self->config.seed, SEED_STEP);
    device_batch next = {0};
    const micro_batch *micro = &next.samples;
    int64_t own = 0;
    LEVIN_TRY(step_stats_begin(&self->stats, error));
    do {
        LEVIN_TRY(rank_client_check(self->device.client, error));
        int64_t begin = phase_begin(self);
        LEVIN_TRY(loader_next(from, &next, error));
        phase_end(self, "data", begin);
        network_batch batch = device_batch_for_network(&next, mode);
        batch.pass.random_key = levin_random(key, (uint64_t)self->run.step);
        batch.pass.totals = &self->stats.on_device->sums.totals;
        batch.pass.outputs = scores ? scores->on_device : NULL;
        begin = phase_begin(self);
        LEVIN_TRY(network_run(self->model.network, self->plugins.strategy, &batch, error));
        phase_end(self, mode == LEVIN_PASS_TRAIN ? "forward and backward" : "forward", begin);
        if (scores)
            LEVIN_TRY(scoring_add(scores, &next, error));
        own += micro->count;
    } while (micro->index + 1 < micro->per_step);
    *samples = micro->step_samples;
    int64_t count = 0;
    double *sums = network_sums(self->model.network, mode, &count);
    return step_stats_reduce(&self->stats, own, sums, count, error);
}

levin_status rank_add_metrics(const rank_state *self, int32_t part, metrics *sums,
                              levin_error *error)
{
    const model_spec *spec = network_spec(self->model.network);
    const levin_totals *totals = &step_stats_last(&self->stats)->totals;
    bool has_own_accuracy = false;
    char name[METRIC_NAME_SIZE];
    for (size_t i = 0; i < spec->metric_count; i++) {
        const double *pair = step_stats_metrics(&self->stats) + 2 * i;
        has_own_accuracy |= pair[1] != 0 && strcmp(spec->metrics[i], "acc") == 0;
        metric_name_in_part(name, part, spec->metrics[i]);
        if (pair[1] != 0)
            LEVIN_TRY(metrics_add(sums, name, pair[0], pair[1], error));
    }
    if (has_own_accuracy || totals->judged == 0)
        return LEVIN_OK;
    metric_name_in_part(name, part, "acc");
    return metrics_add(sums, name, totals->correct, totals->judged, error);
}
