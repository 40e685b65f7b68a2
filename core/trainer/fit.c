/* The training loop.
 *
 * Every branch here depends only on the step, the options and what all ranks have voted for, so
 * all ranks take it together. Checkpoints are written last in a step's boundary, and whatever a run
 * does only because it is ending comes after them: that is what makes a resumed run the same as an
 * unbroken one. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"
#include "sdk/support/clock.h"

#include <math.h>

enum { UNTIMED_STEPS = 5 };

typedef struct loop {
    session *session;
    loader *loader;
    int64_t log_interval, validation_interval, validation_epochs;
    int64_t steps_taken;
} loop;

static levin_status announce(session *self, int32_t kind, int64_t samples, levin_error *error)
{
    return session_announce(self, (levin_event){.kind = kind, .samples = samples}, error);
}

static int epoch_is_over(const session *self)
{
    return self->position.cursor >= self->epoch_samples;
}

static int run_is_over(const session *self)
{
    return self->stop || self->signal || self->run.step >= self->last_step;
}

/* An interval longer than an epoch counts steps across epochs. */
static int validation_is_due(const loop *self)
{
    const session *rank = self->session;
    if (rank->parts[LEVIN_PART_VALIDATION].count == 0)
        return 0;
    if (self->validation_interval > rank->run.steps_per_epoch)
        return rank->run.step % self->validation_interval == 0;
    if ((rank->run.epoch + 1) % self->validation_epochs != 0)
        return 0;
    if (self->validation_interval == rank->run.steps_per_epoch)
        return epoch_is_over(rank);
    return rank->position.batch % self->validation_interval == 0;
}

static levin_status log_step(session *self, levin_error *error)
{
    const int64_t begin = session_phase_begin(self);
    self->position.logged_step = self->run.step;
    LEVIN_TRY(session_log(self, "train_loss", self->position.loss, error));
    LEVIN_TRY(announce(self, LEVIN_EVENT_LOG, 0, error));
    LEVIN_TRY(session_publish(self, error));
    session_phase_end(self, "log", begin);
    return LEVIN_OK;
}

static levin_status validate(session *self, levin_error *error)
{
    LEVIN_TRY(session_evaluate(self, LEVIN_PART_VALIDATION, error));
    if (!self->signal)
        self->position.validated_step = self->run.step;
    return LEVIN_OK;
}

static levin_status end_epoch(loop *self, levin_error *error)
{
    session *rank = self->session;
    progress *at = &rank->position;
    loader_stop(self->loader);
    self->loader = NULL;
    if (at->epoch_weight > 0)
        LEVIN_TRY(session_log(rank, "train_loss_epoch", at->epoch_loss / at->epoch_weight, error));
    LEVIN_TRY(session_publish(rank, error));
    LEVIN_TRY(announce(rank, LEVIN_EVENT_EPOCH_END, 0, error));
    LEVIN_TRY(session_publish(rank, error));
    rank->run.epoch++;
    at->cursor = at->batch = 0;
    at->epoch_loss = at->epoch_weight = 0;
    rank->save_last = 1;
    return LEVIN_OK;
}

/* A signal does not wait for validation, which the resumed run then starts with. */
static levin_status finish_boundary(loop *self, levin_error *error)
{
    session *rank = self->session;
    rank->position.unfinished = 0;
    if (validation_is_due(self)) {
        LEVIN_TRY(validate(rank, error));
        rank->position.unfinished = rank->signal != 0;
    }
    if (epoch_is_over(rank) && !rank->position.unfinished)
        LEVIN_TRY(end_epoch(self, error));
    LEVIN_TRY(session_vote(rank, error));
    rank->save_last |= run_is_over(rank);
    return session_save(rank, error);
}

static levin_status train_step(loop *self, levin_error *error)
{
    session *rank = self->session;
    progress *at = &rank->position;
    if (!self->loader)
        LEVIN_TRY(session_start_loader(rank, LEVIN_PART_TRAIN, at->cursor, rank->epoch_samples,
                                       &self->loader, error));
    if (at->cursor == 0)
        at->samples[LEVIN_PART_TRAIN] = 0;
    rank->run.learning_rate = rank->rate_scale * schedule_rate(&rank->schedule, rank->run.step);
    rank_client_set_step(rank->me, rank->run.step + 1);
    LEVIN_TRY(announce(rank, LEVIN_EVENT_STEP_BEGIN, 0, error));

    int64_t samples = 0;
    LEVIN_TRY(session_run_batch(rank, self->loader, LEVIN_PASS_TRAIN, &samples, error));
    const int64_t begin = session_phase_begin(rank);
    const levin_strategy *strategy = rank->strategy->table;
    LEVIN_TRY(strategy->step(rank->strategy->self, error));
    LEVIN_TRY(tally_end(&rank->tally, LEVIN_PART_TRAIN, rank->run.step + 1, error));
    session_phase_end(rank, "update", begin);

    rank->run.step++;
    at->cursor += samples;
    at->batch++;
    LEVIN_TRY(session_settle(rank, 0, error));
    return announce(rank, LEVIN_EVENT_STEP_END, samples, error);
}

/* Most steps have nothing to do at their boundary, and there a device runs on undisturbed. */
static levin_status step(loop *self, levin_error *error)
{
    session *rank = self->session;
    const int64_t begin = clock_nanoseconds();
    LEVIN_TRY(train_step(self, error));
    const int logs = rank->run.step % self->log_interval == 0;
    const int pauses = logs || epoch_is_over(rank) || validation_is_due(self) ||
                       run_is_over(rank) || rank->save_last || rank->save_names.size > 0;
    if (pauses)
        LEVIN_TRY(session_settle(rank, 1, error));
    if (logs)
        LEVIN_TRY(log_step(rank, error));
    if (++self->steps_taken > UNTIMED_STEPS) {
        rank->timed_steps++;
        rank->timed_nanoseconds += clock_nanoseconds() - begin;
    }
    return pauses ? finish_boundary(self, error) : LEVIN_OK;
}

static levin_status train(loop *self, levin_error *error)
{
    session *rank = self->session;
    LEVIN_TRY(session_vote(rank, error));
    /* A smaller --limit-train-batches can leave a resumed run past its epoch's end. */
    if (!rank->signal && (rank->position.unfinished || epoch_is_over(rank)))
        LEVIN_TRY(finish_boundary(self, error));
    while (!run_is_over(rank))
        LEVIN_TRY(step(self, error));
    rank->save_last |= rank->saved_step != rank->run.step;
    return session_save(rank, error);
}

static levin_status conclude(session *self, levin_error *error)
{
    if (self->position.logged_step != self->run.step)
        LEVIN_TRY(log_step(self, error));
    if (self->position.validated_step != self->run.step)
        LEVIN_TRY(validate(self, error));
    /* A best checkpoint may come of that validation. */
    LEVIN_TRY(session_save_named(self, error));
    return session_evaluate(self, LEVIN_PART_TEST, error);
}

levin_status session_fit(session *self, levin_error *error)
{
    loop running = {
        .session = self,
        .log_interval = session_option(self, "log-every-n-steps")->integer,
        .validation_epochs = session_option(self, "check-val-every-n-epoch")->integer,
    };
    LEVIN_TRY(settings_portion(self->context.options, "val-check-interval",
                               self->run.steps_per_epoch, &running.validation_interval, error));
    const levin_status status = train(&running, error);
    session_stop_loader(self, running.loader, status, error);
    LEVIN_TRY(status);
    if (!isnan(self->position.loss))
        LEVIN_TRY(metrics_set(&self->latest, "train_loss", self->position.loss, error));
    return self->signal ? LEVIN_OK : conclude(self, error);
}
