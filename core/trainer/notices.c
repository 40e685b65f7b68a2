/* What a run says of itself before it begins: its layout, and whatever may surprise its user. */
#include "core/trainer/session.h"

#include <inttypes.h>

static void tell_layout(const session *self)
{
    const levin_host *host = &self->context.services;
    const json_t *reasons = self->call->reasons;
    const levin_run *run = &self->run;
    for (size_t i = 0; i < json_array_size(reasons); i++)
        levin_say(host, LEVIN_NOTE, "%s", json_string_value(json_array_get(reasons, i)));
    levin_say(host, LEVIN_NOTE, "%d rank%s of %d thread%s%s%s, %" PRId64 " samples a step",
              run->world_size, run->world_size == 1 ? "" : "s", run->threads,
              run->threads == 1 ? "" : "s", self->device.ranks ? " over " : "",
              self->device.ranks ? process_group_backend_name(self->device.ranks) : "",
              run->global_batch);
}

static void tell_origin(const session *self)
{
    const levin_host *host = &self->context.services;
    const call *parent = self->call;
    if (session_option(self, "data")->source == LEVIN_FROM_DEFAULT)
        levin_say(host, LEVIN_NOTE, "no --data was given, so this trains on synthetic data");
    if (parent->resumes)
        levin_say(host, LEVIN_NOTE, "resuming from %s at step %" PRId64, parent->opened.path,
                  self->run.step);
    else if (parent->continued[0])
        levin_say(host, LEVIN_WARNING,
                  "the newest run, %s, has no checkpoint, so this starts anew there. To resume an "
                  "older run, give --ckpt-path the path of its checkpoint.",
                  parent->continued);
    else if (session_option(self, "ckpt-path")->text)
        levin_say(host, LEVIN_NOTE,
                  "there is no checkpoint to resume from yet, so this starts anew");
}

static void tell_length(const session *self)
{
    const levin_host *host = &self->context.services;
    const int64_t spent = schedule_spent_at(&self->schedule);
    if (self->run.step < self->last_step && spent < self->last_step)
        levin_say(host, LEVIN_WARNING,
                  "the learning rate is 0 after step %" PRId64 ", so later steps learn nothing. "
                  "Raise --lr-scheduler.total-steps, or set --lr-scheduler.min-lr.",
                  spent);
    if (self->call->resumes && self->run.step >= self->last_step && !self->position.unfinished)
        levin_say(host, LEVIN_NOTE,
                  "the run has reached its limit. Raise --max-epochs or --max-steps to train on.");
}

static void tell_if_one_class(const session *self)
{
    if (self->parts[LEVIN_PART_TRAIN].set.schema.classes == 1)
        levin_say(&self->context.services, LEVIN_WARNING,
                  "every training sample has the same class, so there is nothing to learn. Check "
                  "the labels, or for a table, which column --data.target names.");
}

/* No error, since one configuration, or one trainer, serves several commands. */
static void tell_unused(const session *self)
{
    enum {
        FIT = 1 << LEVIN_COMMAND_FIT,
        VALIDATE = 1 << LEVIN_COMMAND_VALIDATE,
        TEST = 1 << LEVIN_COMMAND_TEST,
        PREDICT = 1 << LEVIN_COMMAND_PREDICT,
        EXPORT = 1 << LEVIN_COMMAND_EXPORT
    };
    static const struct {
        const char *name, *users;
        int commands;
    } uses[] = {
        {"val-data", "fit and validate", FIT | VALIDATE},
        {"test-data", "fit and test", FIT | TEST},
        {"output", "predict and export", PREDICT | EXPORT},
        {"prompt", "predict", PREDICT},
    };
    for (size_t i = 0; i < LEVIN_COUNT(uses); i++)
        if (session_option(self, uses[i].name)->source == LEVIN_FROM_USER &&
            !(uses[i].commands >> self->run.command & 1))
            levin_say(&self->context.services, LEVIN_WARNING,
                      "--%s has no effect here; it is for %s.", uses[i].name, uses[i].users);
}

static void tell_if_seen(const session *self, int32_t part)
{
    const subset *judged = &self->parts[part];
    snapshot_data trained;
    levin_error ignored;
    if (self->call->checkpoint &&
        snapshot_read_data(self->call->checkpoint, &trained, &ignored) == LEVIN_OK &&
        trained.count == judged->count && trained.fingerprint == judged->set.fingerprint)
        levin_say(&self->context.services, LEVIN_WARNING,
                  "this is the data that the model was trained on. Give --data other samples to "
                  "see how it generalises.");
}

void session_introduce(const session *self)
{
    if (self->run.rank != 0)
        return;
    tell_layout(self);
    tell_unused(self);
    if (session_trains(self)) {
        tell_origin(self);
        tell_length(self);
        tell_if_one_class(self);
    }
    if (self->run.command == LEVIN_COMMAND_VALIDATE)
        tell_if_seen(self, LEVIN_PART_VALIDATION);
    if (self->run.command == LEVIN_COMMAND_TEST)
        tell_if_seen(self, LEVIN_PART_TEST);
}
