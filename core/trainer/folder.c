/* Opens the run's folder, and writes what describes the run there. A new folder is filled in an
 * order that is safe against a kill: it has no checkpoints/, and so cannot be resumed, until its
 * record, its options, its inherited logs and its first checkpoint are in place. */
#include "core/config/defaults.h"
#include "core/config/json.h"
#include "core/trainer/stages.h"

#include <string.h>

/* An evaluation gets a folder only for loggers or callbacks that the user asked for. */
static bool needs_folder(const run_config *config, bool has_loggers)
{
    const bool logs = has_loggers && (config->trains || config->logger.source == LEVIN_FROM_USER);
    return !config->dev_batches && (config_saves(config) || logs || config->callbacks.count > 0);
}

static levin_status use_saved_options(options *set, const safetensors *checkpoint,
                                      levin_error *error)
{
    json_t *saved = NULL;
    levin_status status = metadata_get(checkpoint, "options", &saved, error);
    const char *name = NULL;
    for (size_t i = 0; status == LEVIN_OK && (name = options_name(set, i)); i++) {
        const char *text = json_string_value(json_object_get(saved, name));
        if (options_get(set, name)->source == LEVIN_FROM_USER &&
            (option_role(name) & (OPTION_OF_MODEL | OPTION_OF_TRAINING)))
            status = options_set(set, name, text, LEVIN_FROM_USER, error);
    }
    json_decref(saved);
    return status;
}

/* hparams.yaml states only options that have trained, so those of a resume wait for its first
 * save. */
static levin_status write_options(const rank_state *self, levin_error *error)
{
    const resume_source *source = &self->shared->source;
    buffer text = {0};
    const levin_sink sink = buffer_sink(&text);
    options *whole = NULL;
    LEVIN_TRY(options_copy(self->config.options, &whole, error));
    levin_status status = options_set(
        whole, "init-weights", resume_init_weights(source, &self->config), LEVIN_FROM_USER, error);
    if (status == LEVIN_OK && self->options_are_old)
        status = use_saved_options(whole, source->checkpoint, error);
    if (status == LEVIN_OK)
        status = config_write(whole, &sink, error);
    options_destroy(whole);
    if (status == LEVIN_OK)
        status = file_replace_at(self->folder.descriptor, self->folder.path, RUN_OPTIONS, text.data,
                                 text.size, error);
    buffer_free(&text);
    return status;
}

levin_status rank_update_options(rank_state *self, levin_error *error)
{
    if (!self->options_are_old || self->run.step == self->shared->source.saved.step)
        return LEVIN_OK;
    self->options_are_old = false;
    LEVIN_TRY(run_folder_follow(&self->folder, rank_host(self), error));
    LEVIN_TRY(run_folder_check_claim(&self->folder, error));
    return write_options(self, error);
}

static levin_status inherit_logs(const rank_state *self, levin_error *error)
{
    buffer patterns = {0};
    levin_status status =
        buffer_append(&patterns, EVENT_FILE_PATTERN, sizeof EVENT_FILE_PATTERN, error);
    for (size_t i = 0; status == LEVIN_OK && i < self->plugins.logger_count; i++) {
        const char *name = self->plugins.observers[i]->identity->name;
        status = buffer_printf(&patterns, error, "metrics.%s%c%s.*%c", name, 0, name, 0);
    }
    if (status == LEVIN_OK)
        status =
            run_inherit_logs(&self->folder, self->shared->source.opened.path, &patterns, error);
    buffer_free(&patterns);
    return status;
}

/* The size of the trainable weights and their optimizer state, which every checkpoint exceeds. */
static uint64_t least_checkpoint_bytes(const rank_model *model)
{
    const model_spec *spec = network_spec(model->network);
    uint64_t values = 0;
    for (uint32_t i = 0; i < spec->parameter_count; i++)
        if (!(spec->parameters[i].spec.flags & LEVIN_PARAMETER_FROZEN))
            values += (uint64_t)spec->parameters[i].count;
    return values * (1 + model->state.state_count) * sizeof(float);
}

static levin_status claim_folder(rank_state *self, levin_error *error)
{
    const resume_source *source = &self->shared->source;
    run_folder *folder = &self->folder;
    LEVIN_TRY(run_folder_share(folder, &source->folder, error));
    if (!folder->path[0])
        LEVIN_TRY(run_create(&self->config, folder->path, error));
    if (!folder->is_locked)
        LEVIN_TRY(run_folder_lock(folder, 0, rank_host(self), error));
    if (!source->folder.path[0])
        return run_folder_claim(folder, error);
    /* Where the lock excludes nobody, the first check spares a live run that has just saved, and
     * the second covers a save that came just before the claim. */
    LEVIN_TRY(run_folder_follow(folder, rank_host(self), error));
    LEVIN_TRY(run_confirm_newest(folder, &source->opened, error));
    LEVIN_TRY(run_folder_claim(folder, error));
    return run_confirm_newest(folder, &source->opened, error);
}

static levin_status prepare_folder(rank_state *self, levin_error *error)
{
    const resume_source *source = &self->shared->source;
    const run_folder *folder = &self->folder;
    const safetensors *origin = source->resumes && !source->folder.path[0] ? &source->opened : NULL;
    LEVIN_TRY(claim_folder(self, error));
    LEVIN_TRY(run_record_write(folder, source->command, source->is_finished,
                               origin ? origin->path : NULL, NULL, error));
    self->options_are_old = source->resumes;
    if (origin || !source->resumes)
        LEVIN_TRY(write_options(self, error));
    if (origin)
        LEVIN_TRY(inherit_logs(self, error));
    if (!config_saves(&self->config))
        return LEVIN_OK;
    LEVIN_TRY(run_make_checkpoints(folder, origin, error));
    if (source->is_finished || (source->resumes && self->run.step >= self->length.last_step))
        return LEVIN_OK;
    return run_folder_check_room(folder, least_checkpoint_bytes(&self->model), error);
}

static levin_status share_path(rank_state *self, levin_error *error)
{
    if (!self->device.group)
        return LEVIN_OK;
    buffer name = {0};
    levin_status status = buffer_printf(&name, error, "%s", self->folder.path);
    if (status == LEVIN_OK)
        status = process_group_broadcast(self->device.group, &name, error);
    if (status == LEVIN_OK)
        (void)snprintf(self->folder.path, PATH_MAX, "%.*s", (int)name.size, name.data);
    buffer_free(&name);
    return status;
}

/* Whether the folder's last.safetensors is the checkpoint that the run resumes. */
static bool starts_with_last(const rank_state *self)
{
    const resume_source *source = &self->shared->source;
    if (!source->resumes || !source->folder.path[0])
        return source->resumes && config_saves(&self->config);
    return strcmp(strrchr(source->opened.path, '/') + 1, RUN_LAST) == 0;
}

levin_status rank_open_folder(rank_state *self, levin_error *error)
{
    if (!needs_folder(&self->config, self->run.has_loggers))
        return LEVIN_OK;
    if (self->run.rank == 0)
        LEVIN_TRY(prepare_folder(self, error));
    LEVIN_TRY(share_path(self, error));
    self->run.directory = self->folder.path;
    if (starts_with_last(self)) {
        LEVIN_TRY(
            run_checkpoint_path(self->folder.path, RUN_LAST, self->checkpoints.last_path, error));
        self->checkpoints.last_step = self->run.step;
    }
    const size_t loggers = self->run.rank == 0 ? self->plugins.logger_count : 0;
    return metric_log_open(&self->log, self->plugins.observers, loggers, self->config.options,
                           error);
}

static json_t *describe_result(const rank_state *self, bool stopped)
{
    json_t *values = json_object();
    for (size_t i = 0; i < metrics_count(&self->log.latest); i++) {
        const metric *item = metrics_at(&self->log.latest, i);
        json_put(&values, item->name, json_measure(item->sum / item->weight));
    }
    return json_pack("{sssIso}", "state", stopped ? "stopped" : "finished", "step",
                     (json_int_t)self->run.step, "metrics", values);
}

/* A run that a signal or --max-time ended has more to do. Only a job's commands are looked up, so
 * only they are marked as finished. */
levin_status rank_finish_folder(rank_state *self, levin_error *error)
{
    const bool timed_out =
        self->run.step < self->length.last_step && clock_seconds() >= self->stats.deadline;
    const bool stopped = self->stats.signal || timed_out;
    metric_log_finish(&self->log, stopped);
    if (!self->folder.is_locked)
        return LEVIN_OK;
    const resume_source *source = &self->shared->source;
    const bool finished = source->is_finished || (self->shared->selection.task.job && !stopped);
    json_t *result = describe_result(self, stopped);
    const levin_status status =
        result ? run_record_write(&self->folder, source->command, finished, NULL, result, error)
               : out_of_memory(error);
    json_decref(result);
    return status;
}
