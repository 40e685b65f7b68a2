/* What a run says of itself before it begins: its layout, and whatever may surprise its user. */
#include "core/trainer/stages.h"

#include <inttypes.h>

static void print_layout(const rank_state *self)
{
    const levin_host *host = rank_host(self);
    const json_t *reasons = self->shared->selection.reasons;
    const levin_run *run = &self->run;
    for (size_t i = 0; i < json_array_size(reasons); i++)
        levin_say(host, LEVIN_NOTE, "%s", json_string_value(json_array_get(reasons, i)));
    levin_say(host, LEVIN_NOTE, "%d rank%s of %d thread%s%s%s, %" PRId64 " samples a step",
              run->world_size, run->world_size == 1 ? "" : "s", run->threads,
              run->threads == 1 ? "" : "s", self->device.group ? " over " : "",
              self->device.group ? process_group_backend_name(self->device.group) : "",
              run->global_batch);
}

static void print_source(const rank_state *self)
{
    const levin_host *host = rank_host(self);
    const resume_source *source = &self->shared->source;
    if (self->config.data.source == LEVIN_FROM_DEFAULT)
        levin_say(host, LEVIN_NOTE, "no --data was given, so this trains on synthetic data");
    if (source->resumes)
        levin_say(host, LEVIN_NOTE, "resuming from %s at step %" PRId64, source->opened.path,
                  self->run.step);
    else if (source->folder[0])
        levin_say(host, LEVIN_WARNING,
                  "the newest run, %s, has no checkpoint, so this starts anew there. To resume an "
                  "older run, give --ckpt-path the path of its checkpoint.",
                  source->folder);
    else if (self->config.ckpt_path)
        levin_say(host, LEVIN_NOTE,
                  "there is no checkpoint to resume from yet, so this starts anew");
}

static void print_length(const rank_state *self)
{
    const levin_host *host = rank_host(self);
    const int64_t spent = schedule_zero_from(&self->length.schedule);
    if (self->run.step < self->length.last_step && spent < self->length.last_step)
        levin_say(host, LEVIN_WARNING,
                  "the learning rate is 0 after step %" PRId64 ", so later steps learn nothing. "
                  "Raise --lr-scheduler.total-steps, or set --lr-scheduler.min-lr.",
                  spent);
    if (self->shared->source.resumes && self->run.step >= self->length.last_step &&
        !self->progress.unfinished)
        levin_say(host, LEVIN_NOTE,
                  "the run has reached its limit. Raise --max-epochs or --max-steps to train on.");
}

static void warn_if_one_class(const rank_state *self)
{
    if (self->data.parts[LEVIN_PART_TRAIN].set.schema.classes == 1)
        levin_say(rank_host(self), LEVIN_WARNING,
                  "every training sample has the same class, so there is nothing to learn. Check "
                  "the labels, or for a table, which column --data.target names.");
}

/* An unused option is no error, since one configuration, or one trainer, serves several commands.
 */
static void warn_if_unused(const rank_state *self)
{
    const run_config *config = &self->config;
    const int32_t command = config->command;
    const struct {
        const char *name, *commands;
        bool unused;
    } uses[] = {
        {"val-data", "fit and validate",
         config->val_data.source == LEVIN_FROM_USER && !config->trains &&
             command != LEVIN_COMMAND_VALIDATE},
        {"test-data", "fit and test",
         config->test_data.source == LEVIN_FROM_USER && !config->trains &&
             command != LEVIN_COMMAND_TEST},
        {"output", "predict and export",
         config->output && command != LEVIN_COMMAND_PREDICT && command != LEVIN_COMMAND_EXPORT},
        {"prompt", "predict", config->prompt && command != LEVIN_COMMAND_PREDICT},
    };
    for (size_t i = 0; i < LEVIN_COUNT(uses); i++)
        if (uses[i].unused)
            levin_say(rank_host(self), LEVIN_WARNING, "--%s has no effect here; it is for %s.",
                      uses[i].name, uses[i].commands);
}

static void warn_if_seen(const rank_state *self, int32_t part)
{
    const subset *evaluated = &self->data.parts[part];
    const resume_source *source = &self->shared->source;
    if (source->checkpoint && source->saved.samples == evaluated->count &&
        source->saved.fingerprint == evaluated->set.fingerprint)
        levin_say(rank_host(self), LEVIN_WARNING,
                  "this is the data that the model was trained on. Give --data other samples to "
                  "see how it generalises.");
}

void rank_print_summary(const rank_state *self)
{
    if (self->run.rank != 0)
        return;
    print_layout(self);
    warn_if_unused(self);
    if (self->config.trains) {
        print_source(self);
        print_length(self);
        warn_if_one_class(self);
    }
    if (self->run.command == LEVIN_COMMAND_VALIDATE)
        warn_if_seen(self, LEVIN_PART_VALIDATION);
    if (self->run.command == LEVIN_COMMAND_TEST)
        warn_if_seen(self, LEVIN_PART_TEST);
}
