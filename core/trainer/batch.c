/* What training and evaluation have in common: one batch through the model. */
#include "core/trainer/stages.h"

#include <levin/random.h>

levin_status rank_run_batch(rank_state *self, loader *from, int32_t mode, int64_t *samples,
                            levin_error *error)
{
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
        const levin_pass pass = {.struct_size = sizeof pass,
                                 .mode = mode,
                                 .count = micro->count,
                                 .first_sample = micro->first,
                                 .random_key = levin_random(key, (uint64_t)self->run.step),
                                 .inputs = next.inputs,
                                 .targets = next.targets,
                                 .totals = &self->stats.on_device->sums.totals};
        begin = phase_begin(self);
        LEVIN_TRY(network_run(self->model.network, self->plugins.strategy, &pass, micro->index,
                              micro->per_step, error));
        phase_end(self, mode == LEVIN_PASS_TRAIN ? "forward and backward" : "forward", begin);
        own += micro->count;
    } while (micro->index + 1 < micro->per_step);
    *samples = micro->step_samples;
    return step_stats_reduce(&self->stats, own, error);
}
