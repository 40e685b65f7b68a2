/* The training loop.
 *
 * Every branch depends only on the step, the configuration and the all-reduced flags, so all ranks
 * take it together. After a step comes its boundary: logging, validation, the end of the epoch, and
 * last the checkpoints, each if it is due. Whatever a run does only because it is ending comes
 * after its final checkpoint. That order makes a resumed run identical to an unbroken one. */
#include "core/trainer/stages.h"

#include <inttypes.h>
#include <math.h>

enum { UNTIMED_STEPS = 5 };
static const double GRACE_SECONDS = 2, CLOSING_GRACE_SHARE = 0.1;

typedef struct fit_loop {
    rank_state *rank;
    loader *loader;
    int64_t validation_interval, steps_taken;
} fit_loop;

static levin_status emit(rank_state *self, int32_t kind, int64_t samples, levin_error *error)
{
    return rank_emit(rank_host(self), (levin_event){.kind = kind, .samples = samples}, error);
}

static int epoch_is_over(const rank_state *self)
{
    return self->progress.cursor >= self->length.epoch_samples;
}

static int run_is_over(const rank_state *self)
{
    return self->stats.stop || self->stats.signal || self->run.step >= self->length.last_step;
}

/* An interval counts steps across epochs if it is longer than one, or on request. */
static int validation_is_due(const fit_loop *self)
{
    const rank_state *rank = self->rank;
    if (rank->data.parts[LEVIN_PART_VALIDATION].count == 0)
        return 0;
    if (self->validation_interval > rank->run.steps_per_epoch ||
        rank->config.check_val_every_n_epoch == 0)
        return rank->run.step % self->validation_interval == 0;
    if ((rank->run.epoch + 1) % rank->config.check_val_every_n_epoch != 0)
        return 0;
    if (self->validation_interval == rank->run.steps_per_epoch)
        return epoch_is_over(rank);
    return rank->progress.batch % self->validation_interval == 0;
}

static levin_status check_finite(const rank_state *self, const step_sums *sums, levin_error *error)
{
    const double loss = sums->totals.loss;
    if (isfinite(loss) && isfinite(sums->state_squares))
        return LEVIN_OK;
    const char *last = self->checkpoints.last_path;
    return levin_fail(error, LEVIN_FAILED,
                      "%s step %" PRId64
                      ". %s%s. Lower --optimizer.lr, or set --gradient-clip-val.",
                      isnan(loss)   ? "the loss is not finite (NaN) at"
                      : isinf(loss) ? "the loss is not finite (infinite) at"
                                    : "the gradients have overflowed: the optimizer's state is not "
                                      "finite after",
                      self->run.step - (self->stats.ended - self->stats.taken),
                      last[0] ? "The last good checkpoint is " : "No checkpoint was written", last);
}

/* Takes the statistics of finished steps, which on a GPU arrive a few steps late. */
static levin_status take_results(rank_state *self, bool drain, levin_error *error)
{
    progress *at = &self->progress;
    for (step_sums sums; step_stats_is_due(&self->stats, drain);) {
        LEVIN_TRY(step_stats_take(&self->stats, &sums, error));
        const levin_totals *totals = &sums.totals;
        LEVIN_TRY(check_finite(self, &sums, error));
        at->loss = totals->weight > 0 ? totals->loss / totals->weight : NAN;
        self->gradient_norm =
            sums.gradient_weight > 0 ? sqrt(sums.gradient_squares) / sums.gradient_weight : NAN;
        at->epoch_loss += totals->loss;
        at->epoch_weight += totals->weight;
        at->samples[LEVIN_PART_TRAIN] += (int64_t)sums.flags.samples;
        metrics_clear(&self->log.step);
        LEVIN_TRY(rank_add_metrics(self, LEVIN_PART_TRAIN, &self->log.step, error));
        LEVIN_TRY(rank_add_metrics(self, LEVIN_PART_TRAIN, &self->log.epoch, error));
    }
    return LEVIN_OK;
}

static levin_status log_step(rank_state *self, levin_error *error)
{
    const int64_t begin = phase_begin(self);
    self->progress.logged_step = self->run.step;
    LEVIN_TRY(rank_log(self, "train_loss", self->progress.loss, error));
    LEVIN_TRY(rank_log_all(self, &self->log.step, error));
    LEVIN_TRY(emit(self, LEVIN_EVENT_LOG, 0, error));
    LEVIN_TRY(rank_publish(self, error));
    phase_end(self, "log", begin);
    return LEVIN_OK;
}

/* With the average of the weights, if the run keeps one. */
static levin_status evaluate(rank_state *rank, int32_t part, levin_error *error)
{
    if (rank->data.parts[part].count == 0)
        return LEVIN_OK;
    LEVIN_TRY(optimizer_step_swap_average(&rank->update, error));
    LEVIN_TRY(rank_evaluate(rank, part, error));
    return optimizer_step_swap_average(&rank->update, error);
}

/* --max-time abandons a validation `grace` seconds after the limit. */
static levin_status validate(rank_state *rank, double grace, bool *complete, levin_error *error)
{
    step_stats *stats = &rank->stats;
    stats->cutoff = stats->deadline + grace;
    LEVIN_TRY(evaluate(rank, LEVIN_PART_VALIDATION, error));
    *complete = !stats->signal && !stats->overtime;
    stats->cutoff = 0;
    stats->overtime = false;
    if (*complete)
        rank->progress.validated_step = rank->run.step;
    return LEVIN_OK;
}

static levin_status end_epoch(fit_loop *self, levin_error *error)
{
    rank_state *rank = self->rank;
    progress *at = &rank->progress;
    loader_stop(self->loader);
    self->loader = NULL;
    if (at->epoch_weight > 0)
        LEVIN_TRY(rank_log(rank, "train_loss_epoch", at->epoch_loss / at->epoch_weight, error));
    for (size_t i = 0; i < metrics_count(&rank->log.epoch); i++) {
        const metric *sums = metrics_at(&rank->log.epoch, i);
        char name[METRIC_NAME_SIZE + sizeof "_epoch"];
        (void)snprintf(name, sizeof name, "%s_epoch", sums->name);
        LEVIN_TRY(rank_log(rank, name, sums->sum / sums->weight, error));
    }
    metrics_clear(&rank->log.epoch);
    LEVIN_TRY(rank_publish(rank, error));
    LEVIN_TRY(emit(rank, LEVIN_EVENT_EPOCH_END, 0, error));
    LEVIN_TRY(rank_publish(rank, error));
    rank->run.epoch++;
    at->cursor = at->batch = 0;
    at->epoch_loss = at->epoch_weight = 0;
    rank->checkpoints.save_last = true;
    return LEVIN_OK;
}

/* A validation that a signal or --max-time interrupts is left to the resumed run. */
static levin_status finish_boundary(fit_loop *self, levin_error *error)
{
    rank_state *rank = self->rank;
    rank->progress.unfinished = 0;
    if (validation_is_due(self)) {
        bool complete = false;
        /* The validation that a resumed run owes is completed, or it might never get further. */
        LEVIN_TRY(
            validate(rank, self->steps_taken > 0 ? GRACE_SECONDS : INFINITY, &complete, error));
        rank->progress.unfinished = !complete;
    }
    if (epoch_is_over(rank) && !rank->progress.unfinished)
        LEVIN_TRY(end_epoch(self, error));
    LEVIN_TRY(step_stats_sync_flags(&rank->stats, error));
    rank->checkpoints.save_last |= run_is_over(rank);
    return rank_save(rank, true, error);
}

static levin_status train_step(fit_loop *self, levin_error *error)
{
    rank_state *rank = self->rank;
    progress *at = &rank->progress;
    if (!self->loader)
        LEVIN_TRY(data_module_start_loader(&rank->data, LEVIN_PART_TRAIN, at->cursor,
                                           rank->length.epoch_samples, &rank->device, &self->loader,
                                           error));
    if (at->cursor == 0)
        at->samples[LEVIN_PART_TRAIN] = 0;
    LEVIN_TRY(optimizer_step_schedule(&rank->update, &rank->length.schedule,
                                      &rank->run.learning_rate, error));
    rank_client_set_step(rank->device.client, rank->run.step + 1);
    LEVIN_TRY(emit(rank, LEVIN_EVENT_STEP_BEGIN, 0, error));

    int64_t samples = 0;
    LEVIN_TRY(rank_run_batch(rank, self->loader, NULL, &samples, error));
    const int64_t begin = phase_begin(rank);
    const levin_strategy *strategy = rank->plugins.strategy->table;
    LEVIN_TRY(strategy->step(rank->plugins.strategy->self, error));
    LEVIN_TRY(step_stats_end(&rank->stats, error));
    LEVIN_TRY(network_commit(rank->model.network, error));
    phase_end(rank, "update", begin);

    rank->run.step++;
    at->cursor += samples;
    at->batch++;
    LEVIN_TRY(take_results(rank, false, error));
    return emit(rank, LEVIN_EVENT_STEP_END, samples, error);
}

/* Most boundaries have no work, and at those the host does not wait for the device. */
static levin_status step(fit_loop *self, levin_error *error)
{
    rank_state *rank = self->rank;
    const int64_t begin = clock_nanoseconds();
    LEVIN_TRY(train_step(self, error));
    const int logs = rank->run.step % rank->config.log_every_n_steps == 0;
    /* Work that is still queued when the timing begins would count against the timed steps. */
    const int precedes_timing =
        self->steps_taken + 1 == UNTIMED_STEPS && device_is_remote(&rank->device);
    const int has_work = logs || precedes_timing || epoch_is_over(rank) ||
                         validation_is_due(self) || run_is_over(rank) ||
                         rank->checkpoints.save_last || rank->stats.save ||
                         rank->checkpoints.names.size > 0;
    if (has_work)
        LEVIN_TRY(take_results(rank, true, error));
    if (logs)
        LEVIN_TRY(log_step(rank, error));
    if (++self->steps_taken > UNTIMED_STEPS) {
        rank->timed_steps++;
        rank->timed_nanoseconds += clock_nanoseconds() - begin;
    }
    return has_work ? finish_boundary(self, error) : LEVIN_OK;
}

static levin_status train(fit_loop *self, levin_error *error)
{
    rank_state *rank = self->rank;
    LEVIN_TRY(step_stats_sync_flags(&rank->stats, error));
    /* A later fit of the job may have continued this run, and its checkpoint must stay as it is. */
    if (rank->shared->source.is_finished)
        return LEVIN_OK;
    /* A smaller --limit-train-batches can leave a resumed run past its epoch's end. */
    if (!rank->stats.signal && (rank->progress.unfinished || epoch_is_over(rank)))
        LEVIN_TRY(finish_boundary(self, error));
    while (!run_is_over(rank))
        LEVIN_TRY(step(self, error));
    rank->checkpoints.save_last |= rank->checkpoints.last_step != rank->run.step;
    return rank_save(rank, true, error);
}

/* The last checkpoint is safe by now, so the closing validation may take longer past --max-time. */
static levin_status finish_run(rank_state *rank, levin_error *error)
{
    const double grace = fmax(GRACE_SECONDS, CLOSING_GRACE_SHARE * rank->config.max_time.real);
    bool complete = true;
    if (rank->progress.logged_step != rank->run.step)
        LEVIN_TRY(log_step(rank, error));
    if (rank->progress.validated_step != rank->run.step)
        LEVIN_TRY(validate(rank, grace, &complete, error));
    if (!complete && !rank->stats.signal)
        levin_say(rank_host(rank), LEVIN_WARNING,
                  "--max-time ended the validation of step %" PRId64 " before it was complete.",
                  rank->run.step);
    /* A best checkpoint may come of that validation. */
    LEVIN_TRY(rank_save(rank, false, error));
    return evaluate(rank, LEVIN_PART_TEST, error);
}

levin_status rank_fit(rank_state *self, levin_error *error)
{
    fit_loop loop = {.rank = self,
                     .validation_interval = config_portion(&self->config.val_check_interval,
                                                           self->run.steps_per_epoch)};
    const levin_status status = train(&loop, error);
    device_abort_on_failure(&self->device, status, error);
    loader_stop(loop.loader);
    LEVIN_TRY(status);
    if (!isnan(self->progress.loss))
        LEVIN_TRY(metrics_set(&self->log.latest, "train_loss", self->progress.loss, error));
    LEVIN_TRY(metrics_set_all(&self->log.latest, &self->log.step, error));
    return self->stats.signal ? LEVIN_OK : finish_run(self, error);
}
