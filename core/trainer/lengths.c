/* How large a batch is, and how long an epoch and the run are. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"

#include <inttypes.h>

/* No buffer need be larger than a rank's share of the largest part. */
static int64_t largest_share(const session *self)
{
    int64_t samples = 1;
    for (int part = 0; part < PART_COUNT; part++)
        if (self->parts[part].count > samples)
            samples = self->parts[part].count;
    return divide_up(samples, self->run.world_size);
}

/* The global batch is the mathematics. The pass only bounds how much is computed at once. */
levin_status session_size_batches(session *self, levin_error *error)
{
    const levin_value *size = session_option(self, "batch-size");
    const levin_value *passes = session_option(self, "accumulate-grad-batches");
    const levin_value *global = session_option(self, "global-batch-size");
    const int64_t world = self->run.world_size;
    const int sized = size->source != LEVIN_FROM_DEFAULT;
    const int split = passes->source != LEVIN_FROM_DEFAULT;
    int64_t whole = 0;
    if (__builtin_mul_overflow(size->integer * passes->integer, world, &whole))
        return levin_fail(error, LEVIN_INVALID, "--batch-size=%s is too large.", size->text);
    const int64_t asked = global->text ? global->integer : whole;
    int64_t pass = sized ? size->integer : INT64_MAX;
    whole = asked;

    const call *parent = self->call;
    const int unsaid = !sized && !split && !global->text;
    if (parent->checkpoint && (parent->resumes || (unsaid && !session_trains(self)))) {
        snapshot_data saved;
        LEVIN_TRY(snapshot_read_data(parent->checkpoint, &saved, error));
        if (global->source != LEVIN_FROM_USER)
            whole = saved.global_batch;
        if (!sized && !split)
            pass = saved.pass;
        if (whole != asked && !unsaid)
            levin_say(&self->context.services, LEVIN_NOTE,
                      "keeping the checkpoint's global batch of %" PRId64 ", not %" PRId64
                      ". --global-batch-size changes it.",
                      whole, asked);
    }
    if (parent->resumes) {
        /* So that hparams.yaml has it, whatever the layout is now. */
        char text[24];
        (void)snprintf(text, sizeof text, "%" PRId64, whole);
        LEVIN_TRY(options_set(self->context.options, "global-batch-size", text,
                              LEVIN_FROM_CHECKPOINT, error));
    }
    self->saved_pass = min_i64(pass, divide_up(divide_up(whole, world), passes->integer));
    pass = min_i64(self->saved_pass, largest_share(self));
    self->batching = (batching){whole, pass, self->run.rank, self->run.world_size};
    self->run.global_batch = whole;
    return LEVIN_OK;
}

/* The step at which the epochs run out, or INT64_MAX. */
static int64_t step_after_epochs(const session *self, int64_t epochs)
{
    const levin_run *run = &self->run;
    if (epochs < 0)
        return INT64_MAX;
    if (epochs <= run->epoch)
        return run->step;
    const int64_t left = self->epoch_samples - min_i64(self->position.cursor, self->epoch_samples);
    int64_t later = 0;
    if (__builtin_mul_overflow(epochs - run->epoch - 1, run->steps_per_epoch, &later) ||
        later > INT64_MAX / 2)
        return INT64_MAX;
    return run->step + divide_up(left, run->global_batch) + later;
}

static int64_t last_step(const session *self)
{
    if (settings_dev_batches(self->context.options))
        return step_after_epochs(self, self->run.epoch + 1);
    const levin_value *epochs = session_option(self, "max-epochs");
    const levin_value *steps = session_option(self, "max-steps");
    if (!epochs->text && !steps->text && !session_option(self, "max-time")->text)
        return step_after_epochs(self, 1);
    return min_i64(steps->text && steps->integer >= 0 ? steps->integer : INT64_MAX,
                   step_after_epochs(self, epochs->text ? epochs->integer : -1));
}

/* A checkpoint supplies no limits, but this one changes which samples are seen. */
static levin_status compare_epochs(const session *self, levin_error *error)
{
    snapshot_data saved;
    LEVIN_TRY(snapshot_read_data(self->call->checkpoint, &saved, error));
    if (saved.epoch_samples > 0 && saved.epoch_samples != self->epoch_samples)
        levin_say(&self->context.services, LEVIN_WARNING,
                  "an epoch had %" PRId64 " samples and now has %" PRId64 ", so this is no exact "
                  "resume. A checkpoint does not supply --limit-train-batches.",
                  saved.epoch_samples, self->epoch_samples);
    return LEVIN_OK;
}

levin_status session_measure_run(session *self, levin_error *error)
{
    levin_run *run = &self->run;
    const int64_t samples = self->parts[LEVIN_PART_TRAIN].count;
    const int64_t dev = settings_dev_batches(self->context.options);
    const int64_t batches = divide_up(samples, run->global_batch);
    int64_t limit = 0;
    LEVIN_TRY(
        settings_portion(self->context.options, "limit-train-batches", batches, &limit, error));
    run->steps_per_epoch = min_i64(batches, dev ? dev : limit);
    self->epoch_samples = min_i64(samples, run->steps_per_epoch * run->global_batch);
    if (self->call->resumes && !dev)
        LEVIN_TRY(compare_epochs(self, error));
    self->last_step = last_step(self);
    run->last_step = self->last_step == INT64_MAX ? 0 : self->last_step;

    /* Found wrong now, and not at the end of the first epoch. */
    static const char *const portions[] = {"limit-val-batches", "limit-test-batches",
                                           "val-check-interval"};
    for (size_t i = 0; i < LEVIN_COUNT(portions); i++)
        LEVIN_TRY(settings_portion(self->context.options, portions[i], 1, &limit, error));
    /* To the schedule, a length of 0 means a run without end. */
    return schedule_read(&self->schedule, self->context.options,
                         self->last_step == 0 ? 1 : run->last_step, error);
}
