#include "core/checkpoint/resume.h"
#include "core/checkpoint/hub.h"
#include "core/checkpoint/run_best.h"
#include "core/config/paths.h"
#include "core/launch/spawn/parent.h"
#include "sdk/support/model_folder.h"
#include "sdk/support/plural.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* NFS keeps the lock of a machine that has died for its lease time, 90 s by default. */
static const double REMOTE_LOCK_SECONDS = 120;

static levin_status open_run(resume_source *self, const run_config *config, const levin_host *host,
                             const levin_task *task, levin_error *error)
{
    if (config->command == LEVIN_COMMAND_FIT && config_saves(config) && task->rank == 0 &&
        parent_info_get()->index == 0) {
        const double seconds = fmin(REMOTE_LOCK_SECONDS, config->timeout / 2);
        const levin_status status = run_folder_lock(&self->folder, seconds, host, error);
        /* With other tasks waiting, rank 0 tries again once they have met and can hear why. */
        if (status != LEVIN_OK && task->size <= 1)
            return status;
    }
    return run_open_newest(&self->folder, host, &self->opened, error);
}

static void leave_run(resume_source *self)
{
    run_folder_unlock(&self->folder);
    self->folder.path[0] = '\0';
}

static levin_status open_own_run(resume_source *self, const run_config *config,
                                 const levin_host *host, const levin_task *task, levin_error *error)
{
    run_match match = RUN_UNRELATED;
    const char *path = config->ckpt_path;
    LEVIN_TRY(run_find_own(config, self->command, self->folder.path, &match, error));
    if (match == RUN_SAME_JOB && !path)
        levin_say(host, LEVIN_NOTE,
                  "this job's run %s has other options, so this starts a run of its own",
                  self->folder.path);
    if (match >= RUN_SAME_TRAINING)
        LEVIN_TRY(open_run(self, config, host, task, error));
    self->is_finished = match == RUN_FINISHED && self->opened.path;
    self->is_inferred = match == RUN_SAME_TRAINING && self->opened.path;
    /* Without a checkpoint of its own, the job starts as it did the first time. */
    if (match < RUN_SAME_TRAINING || (!self->opened.path && path && strcmp(path, "last") != 0))
        leave_run(self);
    return LEVIN_OK;
}

/* The newest run has no checkpoint. Only the same training may start again in its folder. */
static levin_status restart_run(resume_source *self, const levin_host *host, levin_error *error)
{
    const char *run = self->folder.path;
    run_match match = RUN_UNRELATED;
    LEVIN_TRY(run_record_match(run, self->command, true, &match, error));
    if (match < RUN_SAME_TRAINING && !run_command_names_model(self->command))
        return levin_fail(error, LEVIN_INVALID,
                          "the newest run, %s, has no checkpoint to take the model and the data "
                          "from. Start it again with --config=%s/" RUN_OPTIONS
                          ", or give --ckpt-path an older run's checkpoint.",
                          run, run);
    levin_say(host, LEVIN_WARNING,
              "the newest run, %s, has no checkpoint, so this starts anew%s. To resume an older "
              "run, give --ckpt-path the path of its checkpoint.",
              run, match >= RUN_SAME_TRAINING ? " there" : "");
    if (match < RUN_SAME_TRAINING)
        leave_run(self);
    return LEVIN_OK;
}

static levin_status refuse_without_runs(const run_config *config, levin_error *error)
{
    char logs[PATH_MAX];
    LEVIN_TRY(run_logs_folder(config, logs, error));
    return levin_fail(
        error, LEVIN_INVALID, "--ckpt-path=%s, but no run under %.800s has a checkpoint.%s",
        config->ckpt_path, logs, config->name ? "" : " For a named run, give its --name.");
}

/* The newest run that has a checkpoint, or an empty path. */
static levin_status find_newest_saved(const run_config *config, const levin_host *host,
                                      char run[PATH_MAX], levin_error *error)
{
    char newest[PATH_MAX];
    LEVIN_TRY(run_find_newest(config, false, newest, error));
    LEVIN_TRY(run_find_newest(config, true, run, error));
    if (run[0] && strcmp(run, newest) != 0)
        levin_say(host, LEVIN_WARNING,
                  "the newest run, %s, has no checkpoint, so this takes the older %s.", newest,
                  run);
    return LEVIN_OK;
}

static levin_status open_last(resume_source *self, const run_config *config, const levin_host *host,
                              const levin_task *task, levin_error *error)
{
    LEVIN_TRY(config->trains ? run_find_newest(config, false, self->folder.path, error)
                             : find_newest_saved(config, host, self->folder.path, error));
    if (self->folder.path[0])
        LEVIN_TRY(open_run(self, config, host, task, error));
    if (config->trains)
        return self->folder.path[0] && !self->opened.path ? restart_run(self, host, error)
                                                          : LEVIN_OK;
    leave_run(self);
    return self->opened.path ? LEVIN_OK : refuse_without_runs(config, error);
}

/* An older run's best would be another model's, so only the newest run counts. */
static levin_status open_best(resume_source *self, const run_config *config, const levin_host *host,
                              levin_error *error)
{
    char run[PATH_MAX];
    best_checkpoint best;
    LEVIN_TRY(find_newest_saved(config, host, run, error));
    if (!run[0])
        return refuse_without_runs(config, error);
    LEVIN_TRY(run_find_best(run, &best, error));
    if (!best.path[0])
        return levin_fail(error, LEVIN_INVALID,
                          "--ckpt-path=best, but the newest run, %.700s, has no best checkpoint in "
                          "kept_checkpoints.json. Train with --model-checkpoint.monitor=val_loss, "
                          "or give --ckpt-path=last.",
                          run);
    levin_say(host, best.is_runner_up ? LEVIN_WARNING : LEVIN_NOTE,
              "the best checkpoint%s is %s, with %s %g at step %" PRId64,
              best.is_runner_up ? " that has not been removed" : "", best.path, best.metric,
              best.value, best.step);
    return checkpoint_open(&self->opened, best.path, error);
}

/* As `last`, for the run that the user has named. */
static levin_status open_folder(resume_source *self, const run_config *config,
                                const levin_host *host, const levin_task *task, levin_error *error)
{
    char checkpoints[PATH_MAX], *run = self->folder.path;
    LEVIN_TRY(path_join(run, "", config->ckpt_path, error));
    for (size_t length = strlen(run); length > 1 && run[length - 1] == '/';)
        run[--length] = '\0';
    LEVIN_TRY(path_join(checkpoints, run, RUN_CHECKPOINTS, error));
    if (access(checkpoints, F_OK) == 0 || errno != ENOENT)
        LEVIN_TRY(open_run(self, config, host, task, error));
    if (!self->opened.path)
        return levin_fail(
            error, LEVIN_INVALID,
            "--ckpt-path=%.800s is a folder, but has no checkpoint in " RUN_CHECKPOINTS
            "/. `levin runs` lists the runs' folders. A model folder, such as an exported one, "
            "goes in --model.",
            run);
    if (!config->trains)
        leave_run(self);
    return LEVIN_OK;
}

static levin_status open_checkpoint(resume_source *self, const run_config *config,
                                    const levin_host *host, const levin_task *task, bool has_cached,
                                    levin_error *error)
{
    const char *path = config->ckpt_path;
    char logs[PATH_MAX];
    LEVIN_TRY(run_logs_folder(config, logs, error)); /* Refuses a bad --name before any work. */
    if (config->trains && task->restarted && task->job)
        LEVIN_TRY(open_own_run(self, config, host, task, error));
    if (self->folder.path[0] || !path || (has_cached && !config->trains))
        return LEVIN_OK;
    struct stat about = {0};
    (void)stat(path, &about);
    if (strcmp(path, "last") == 0)
        return open_last(self, config, host, task, error);
    /* Release 1.0 took a file of this name. */
    if (strcmp(path, "best") == 0 && !S_ISREG(about.st_mode))
        return open_best(self, config, host, error);
    if (S_ISDIR(about.st_mode))
        return open_folder(self, config, host, task, error);
    return checkpoint_open(&self->opened, path, error);
}

/* An option that the user changed gets a warning. Another model or optimizer is refused. */
static levin_status compare_option(resume_source *self, const plugin_context *context,
                                   const char *name, const char *saved, levin_error *error)
{
    const levin_value *given = options_get(context->options, name);
    if (given->source != LEVIN_FROM_USER || options_same(given->text, saved) ||
        paths_same(given->text, saved))
        return LEVIN_OK;
    const int32_t kind = plugin_kind_named(name);
    if (kind == LEVIN_KIND_TOKENIZER)
        return LEVIN_OK; /* Its checksum decides, wherever it lies now. */
    if (kind == LEVIN_KIND_MODEL || kind == LEVIN_KIND_OPTIMIZER) {
        const plugin_entry *entry = registry_lookup(context->plugins, kind, given->text);
        if (!entry || entry == registry_lookup(context->plugins, kind, saved))
            return LEVIN_OK;
        return levin_fail(
            error, LEVIN_INVALID,
            "%s is a checkpoint of --%s=%s, not of --%s=%s. Drop the option%s.",
            self->checkpoint->path, name, saved, name, given->text,
            kind == LEVIN_KIND_MODEL ? "" : ", or start anew from its weights with --init-weights");
    }
    if (self->resumes && !(option_role(name) & OPTION_IS_PATH))
        levin_say(&context->services, LEVIN_WARNING,
                  "--%s=%s replaces the checkpoint's %s, so this is no exact resume.", name,
                  given->text, saved);
    else if (strncmp(name, "model.", strlen("model.")) == 0 ||
             strncmp(name, "lora.", strlen("lora.")) == 0 || strcmp(name, "val-split") == 0)
        levin_say(&context->services, LEVIN_WARNING,
                  "--%s=%s replaces the %s that the checkpoint was trained with.", name,
                  given->text, saved);
    static const char *const splitting[] = {"seed", "shuffle", "stratify"};
    for (size_t i = 0; i < LEVIN_COUNT(splitting); i++)
        if (strcmp(name, splitting[i]) == 0)
            self->split_option = splitting[i];
    return LEVIN_OK;
}

/* A branch on a hub may have moved on since the checkpoint was written. */
static levin_status keep_revision(const plugin_context *context, const char *name,
                                  const char *saved, levin_error *error)
{
    const levin_value *given = options_get(context->options, name);
    if (!given->text || !hub_same_model(context, given->text, saved))
        return LEVIN_OK;
    if (strchr(given->text, '@') && strcmp(given->text, saved) != 0)
        levin_say(&context->services, LEVIN_NOTE, "keeping the checkpoint's --%s=%s", name, saved);
    return options_set(context->options, name, saved, given->source, error);
}

/* A checkpoint has these options only if they were given. */
static levin_status compare_defaults(resume_source *self, const plugin_context *context,
                                     const json_t *saved, levin_error *error)
{
    if (!json_object_get(saved, "stratify"))
        LEVIN_TRY(compare_option(self, context, "stratify", "false", error));
    const char *rank = json_string_value(json_object_get(saved, "lora.rank"));
    if (!rank || json_object_get(saved, "lora.alpha"))
        return LEVIN_OK;
    char alpha[32];
    (void)snprintf(alpha, sizeof alpha, "%.0f", 2 * strtod(rank, NULL));
    return compare_option(self, context, "lora.alpha", alpha, error);
}

static levin_status restore_options(resume_source *self, const run_config *config,
                                    const plugin_context *context, json_t *saved,
                                    levin_error *error)
{
    /* When evaluating new --data, the checkpoint's --val-data and --test-data must not hide it. */
    const bool new_data = !self->resumes && config->data.source == LEVIN_FROM_USER;
    const bool new_split =
        config->val_split.source == LEVIN_FROM_USER && config->val_split.real > 0;
    const uint32_t wanted = OPTION_OF_MODEL | (self->resumes ? OPTION_OF_TRAINING : 0);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(saved, name, value)
    {
        const uint32_t role = option_role(name);
        const char *text = json_string_value(value);
        if (!(role & wanted) || !text || (new_data && (role & OPTION_IS_PATH)) ||
            (new_split && strcmp(name, "val-data") == 0))
            continue;
        LEVIN_TRY(keep_revision(context, name, text, error));
        LEVIN_TRY(compare_option(self, context, name, text, error));
        LEVIN_TRY(options_set(context->options, name, text, LEVIN_FROM_CHECKPOINT, error));
    }
    return compare_defaults(self, context, saved, error);
}

static levin_status open_init_weights(resume_source *self, const run_config *config,
                                      levin_error *error)
{
    const char *path = config->init_weights;
    if (!path)
        return LEVIN_OK;
    struct stat about;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode))
        LEVIN_TRY(model_folder_open_weights(&self->init_weights, path, error));
    else
        LEVIN_TRY(safetensors_open(&self->init_weights, path, error));
    /* An intact checkpoint is evaluated with its own model sizes and data encoding. An edited one
     * is only weights. */
    levin_error ignored;
    if (!config->trains &&
        checkpoint_open(&self->opened, self->init_weights.path, &ignored) == LEVIN_OK)
        self->checkpoint = &self->opened;
    return LEVIN_OK;
}

levin_status resume_source_find(resume_source *self, const run_config *config,
                                const plugin_context *context, const levin_task *task,
                                const safetensors *cached, levin_error *error)
{
    self->command = run_command_describe(context->options, task);
    if (!self->command)
        return out_of_memory(error);
    LEVIN_TRY(open_checkpoint(self, config, &context->services, task, cached, error));
    self->resumes = self->opened.path && config->trains;
    self->checkpoint = self->opened.path ? &self->opened : cached;
    if (!self->checkpoint) {
        LEVIN_TRY(hub_fetch(context, "init-weights", true, error));
        LEVIN_TRY(open_init_weights(self, config, error));
    }
    if (!self->checkpoint)
        return LEVIN_OK;
    json_t *saved = NULL;
    LEVIN_TRY(metadata_get(self->checkpoint, "options", &saved, error));
    const levin_status status = restore_options(self, config, context, saved, error);
    json_decref(saved);
    LEVIN_TRY(status);
    return metadata_get_state(self->checkpoint, &self->saved, error);
}

void resume_source_close(resume_source *self)
{
    safetensors_close(&self->opened);
    safetensors_close(&self->init_weights);
    free((levin_field *)self->saved.data.fields);
    run_folder_unlock(&self->folder);
    json_decref(self->command);
}

levin_status resume_restore_plugin(const resume_source *self, const instance *plugin,
                                   levin_error *error)
{
    const int32_t kind = plugin->identity->kind;
    if (self->checkpoint && (self->resumes || kind == LEVIN_KIND_MODEL || kind == LEVIN_KIND_DATA))
        return metadata_load_plugin(self->checkpoint, plugin, error);
    return LEVIN_OK;
}

bool resume_is_same_data(const resume_source *self, const levin_dataset *set)
{
    const training_state *saved = &self->saved;
    return saved->samples == set->count && saved->fingerprint == set->fingerprint &&
           (!saved->checksum || !set->checksum || saved->checksum == set->checksum);
}

levin_status resume_check_data(const resume_source *self, const levin_dataset *train,
                               const levin_host *host, levin_error *error)
{
    const bool is_same = resume_is_same_data(self, train);
    if (is_same && (!self->saved.checksum || !train->checksum))
        levin_say(host, LEVIN_NOTE,
                  "%s only a fingerprint of the data, which samples a large file, so a small edit "
                  "would not be noticed",
                  train->checksum ? "the checkpoint holds" : "the data plugin gives");
    if (is_same)
        return LEVIN_OK;
    if (self->is_inferred)
        return levin_fail(error, LEVIN_INVALID,
                          "this job left %s unfinished, but it was trained on other data. Give "
                          "each fit of the job its own --default-root-dir.",
                          self->folder.path);
    char how[96] = "as many samples, but other values";
    if (self->saved.samples != train->count)
        (void)snprintf(how, sizeof how, "%" PRId64 " sample%s then, %" PRId64 " now",
                       self->saved.samples, plural(self->saved.samples), train->count);
    if (self->saved.progress.cursor > 0)
        return levin_fail(error, LEVIN_INVALID,
                          "%s stands in the middle of an epoch of other data (%s). Give the same "
                          "data, or start anew from its weights with --init-weights.",
                          self->checkpoint->path, how);
    levin_say(host, LEVIN_WARNING,
              "the training data is not what %s was trained on, so this is no exact resume.",
              self->checkpoint->path);
    return LEVIN_OK;
}
