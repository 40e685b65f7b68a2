/* What a run says of itself before it begins: its layout, and whatever may surprise its user. */
#include "core/trainer/stages.h"
#include "sdk/support/comma_list.h"
#include "sdk/support/plural.h"

#include <inttypes.h>

/* One line, with no word of strategies or launchers for a lone rank. `levin plan` has the reasons.
 */
static void print_layout(const rank_state *self)
{
    const selection *chosen = &self->shared->selection;
    const levin_run *run = &self->run;
    char parallel[160] = "", launcher[64] = "";
    if (self->device.group)
        (void)snprintf(parallel, sizeof parallel, " (%s over %s)", chosen->strategy,
                       process_group_backend_name(self->device.group));
    if (chosen->task.launched)
        (void)snprintf(launcher, sizeof launcher, " under %s", chosen->environment->identity->name);
    if (self->config.trains || run->world_size > 1)
        levin_say(rank_host(self), LEVIN_NOTE,
                  "%d rank%s of %d thread%s on %s%s%s, %" PRId64 " sample%s a step",
                  run->world_size, plural(run->world_size), run->threads, plural(run->threads),
                  chosen->accelerator, parallel, launcher, run->global_batch,
                  plural(run->global_batch));
}

static void print_coupling(const rank_state *self)
{
    const levin_host *host = rank_host(self);
    const data_module *data = &self->data;
    const char *reason = data_module_coupling(data);
    const char *name = network_spec(self->model.network)->coupled_metric;
    const int32_t command = self->run.command;
    /* A plugin that makes each rank's batches itself means them to be part of the result. */
    if (data->parts[data_main_part(&self->config)].set.flags & LEVIN_DATASET_EQUAL_SHARES)
        return;
    if (name && command != LEVIN_COMMAND_PREDICT && command != LEVIN_COMMAND_EXPORT)
        levin_say(host, LEVIN_WARNING,
                  "the metric %s is no mean over samples. It is averaged over micro-batches, so it "
                  "changes with --batch-size and the ranks.",
                  name);
    if (!reason)
        return;
    const int64_t micro = data->requested_micro_batch;
    const int64_t per_step = divide_up(data->global_batch, micro);
    levin_say(host, LEVIN_NOTE,
              "samples are coupled (%s), so the result also depends on the micro-batch of %" PRId64,
              reason, micro);
    if (per_step < self->run.world_size)
        levin_say(host, LEVIN_WARNING,
                  "a step has %" PRId64 " micro-batch%s for %d ranks, so some ranks idle. "
                  "Make the global batch a multiple of --batch-size times the ranks.",
                  per_step, per_step == 1 ? "" : "es", self->run.world_size);
    const int64_t last_step = self->length.epoch_samples % data->global_batch;
    if (data->coupling[LEVIN_PART_TRAIN] && last_step % micro == 1)
        levin_say(host, LEVIN_WARNING,
                  "each epoch ends with a micro-batch of one sample, which has no others to be "
                  "compared with. --drop-last leaves that step out.");
}

static void print_unread_fields(const rank_state *self)
{
    const network *net = self->model.network;
    const model_data *data = &network_spec(net)->data;
    char names[600] = "";
    for (uint32_t i = 0; i < data->field_count; i++)
        if (!network_reads(net, LEVIN_PASS_TRAIN, SLOT_FIELDS + i) &&
            !network_reads(net, LEVIN_PASS_EVALUATE, SLOT_FIELDS + i))
            comma_list_add(names, sizeof names, data->fields[i].name);
    if (names[0])
        levin_say(rank_host(self), LEVIN_NOTE, "training does not read the data's %s", names);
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
    else if (self->config.ckpt_path || source->folder.path[0])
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
    if (self->shared->source.is_finished)
        levin_say(host, LEVIN_NOTE, "this fit finished before the job was restarted");
    else if (self->shared->source.resumes && !run_length_is_given(&self->config))
        levin_say(
            host, LEVIN_NOTE,
            "a checkpoint holds no limit, so this run ends with its first epoch. To train on, give "
            "--max-epochs or --max-steps.");
    else if (self->shared->source.resumes && self->run.step >= self->length.last_step &&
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
        {"output", "predict, export and tokenize",
         config->output && command != LEVIN_COMMAND_PREDICT && command != LEVIN_COMMAND_EXPORT},
        {"dump-graph", "plan", config->dump_graph != NULL},
        {"prediction", "predict", config->prediction && command != LEVIN_COMMAND_PREDICT},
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
        resume_is_same_data(source, &evaluated->set))
        levin_say(rank_host(self), LEVIN_WARNING,
                  "this is the data that the model was trained on. Give --data other samples to "
                  "see how it generalises.");
}

void rank_print_summary(const rank_state *self)
{
    if (self->run.rank != 0)
        return;
    print_layout(self);
    print_coupling(self);
    warn_if_unused(self);
    scoring_describe(self);
    if (self->config.trains) {
        print_source(self);
        print_length(self);
        print_unread_fields(self);
        warn_if_one_class(self);
    }
    if (self->run.command == LEVIN_COMMAND_VALIDATE)
        warn_if_seen(self, LEVIN_PART_VALIDATION);
    if (self->run.command == LEVIN_COMMAND_TEST)
        warn_if_seen(self, LEVIN_PART_TEST);
}
