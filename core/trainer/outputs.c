/* What a run writes: its folder, its options, its logs and its checkpoints. Rank 0 does the
 * writing, and a failure there ends the job on all ranks. */
#include "core/trainer/stages.h"
#include "sdk/support/files.h"

#include <string.h>

static bool saves(const run_config *config)
{
    return config->trains && config->enable_checkpointing && !config->dev_batches;
}

/* An evaluation gets a folder only for loggers or callbacks that the user asked for. */
static bool needs_folder(const run_config *config, bool has_loggers)
{
    const bool logs = has_loggers && (config->trains || config->logger.source == LEVIN_FROM_USER);
    return !config->dev_batches && (saves(config) || logs || config->callbacks.count > 0);
}

static const char *first_init_weights(const rank_state *self)
{
    const resume_source *source = &self->shared->source;
    return source->resumes ? source->saved.init_weights : self->config.init_weights;
}

static levin_status write_options(const rank_state *self, levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, self->folder.path, RUN_OPTIONS, error));
    buffer text = {0};
    const levin_sink sink = buffer_sink(&text);
    options *whole = NULL;
    LEVIN_TRY(options_copy(self->config.options, &whole, error));
    levin_status status =
        options_set(whole, "init-weights", first_init_weights(self), LEVIN_FROM_USER, error);
    if (status == LEVIN_OK)
        status = config_write(whole, &sink, error);
    options_destroy(whole);
    if (status == LEVIN_OK)
        status = file_replace(path, text.data, text.size, error);
    buffer_free(&text);
    return status;
}

static levin_status make_folder(rank_state *self, levin_error *error)
{
    const resume_source *source = &self->shared->source;
    if (source->folder[0])
        memcpy(self->folder.path, source->folder, PATH_MAX);
    else
        LEVIN_TRY(run_create(self->config.default_root_dir, self->folder.path, error));
    LEVIN_TRY(
        run_claim(self->folder.path, self->shared->selection.task.job, &self->folder.lock, error));
    if (source->resumes && source->folder[0])
        run_set_aside_damaged(self->folder.path, source->checkpoint->path);
    else if (source->resumes)
        LEVIN_TRY(run_inherit_logs(self->folder.path, source->checkpoint->path, error));
    LEVIN_TRY(write_options(self, error));
    if (!saves(&self->config))
        return LEVIN_OK;
    char checkpoints[PATH_MAX];
    LEVIN_TRY(path_join(checkpoints, self->folder.path, RUN_CHECKPOINTS, error));
    return folder_make(checkpoints, error);
}

static levin_status share_folder(rank_state *self, levin_error *error)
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

static levin_status checkpoint_path(const rank_state *self, const char *name, char path[PATH_MAX],
                                    levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(path_join(folder, self->folder.path, RUN_CHECKPOINTS, error));
    return path_join(path, folder, name, error);
}

levin_status rank_open_outputs(rank_state *self, levin_error *error)
{
    if (!needs_folder(&self->config, self->run.has_loggers))
        return LEVIN_OK;
    if (self->run.rank == 0)
        LEVIN_TRY(make_folder(self, error));
    LEVIN_TRY(share_folder(self, error));
    self->run.directory = self->folder.path;

    char last[PATH_MAX];
    LEVIN_TRY(checkpoint_path(self, RUN_LAST, last, error));
    const char *resumed = self->shared->source.resumes && self->shared->source.folder[0]
                              ? strrchr(self->shared->source.checkpoint->path, '/')
                              : NULL;
    if (resumed && strcmp(resumed + 1, RUN_LAST) == 0) {
        memcpy(self->checkpoints.last_path, last, PATH_MAX);
        self->checkpoints.last_step = self->run.step;
    }
    const size_t loggers = self->run.rank == 0 ? self->plugins.logger_count : 0;
    return metric_log_open(&self->log, self->plugins.observers, loggers, error);
}

/* `resumable` adds what only a resumed run needs, and then every rank must call. */
static levin_status fill_metadata(rank_state *self, bool resumable, json_t *metadata,
                                  levin_error *error)
{
    /* Evaluating changes nothing, and may not have opened the data that the checkpoint describes.
     */
    const safetensors *source = self->shared->source.checkpoint;
    if (source && !self->config.trains)
        return json_object_update(metadata, json_object_get(source->header, "__metadata__")) == 0
                   ? LEVIN_OK
                   : out_of_memory(error);
    const plugin_set *plugins = &self->plugins;
    if (resumable) {
        LEVIN_TRY(metric_log_save(&self->log, self->device.group, metadata, error));
        if (self->run.rank != 0)
            return LEVIN_OK;
        LEVIN_TRY(metadata_put_plugin(metadata, plugins->optimizer, error));
        LEVIN_TRY(metadata_put_plugin(metadata, plugins->strategy, error));
        for (size_t i = 0; i < plugins->observer_count; i++)
            LEVIN_TRY(metadata_put_plugin(metadata, plugins->observers[i], error));
    }
    const levin_dataset *train = &self->data.parts[LEVIN_PART_TRAIN].set;
    const training_state state = {.data = self->model.data,
                                  .model_checksum = self->model.checksum,
                                  .samples = train->count,
                                  .fingerprint = train->fingerprint,
                                  .global_batch = self->data.global_batch,
                                  .micro_batch = self->data.requested_micro_batch,
                                  .epoch_samples = self->length.epoch_samples,
                                  .step = self->run.step,
                                  .epoch = self->run.epoch,
                                  .learning_rate = self->run.learning_rate,
                                  .progress = self->progress,
                                  .init_weights = first_init_weights(self)};
    LEVIN_TRY(metadata_put_state(metadata, &state, &plugins->context, error));
    LEVIN_TRY(metadata_put_plugin(metadata, plugins->model, error));
    return metadata_put_plugin(metadata, self->data.plugins[0], error);
}

static levin_status write_state(rank_state *self, bool resumable, int descriptor, const char *path,
                                levin_error *error)
{
    model_state state = self->model.state;
    if (!resumable)
        state.state_count = 0;
    json_t *metadata = json_object();
    levin_status status =
        metadata ? fill_metadata(self, resumable, metadata, error) : out_of_memory(error);
    if (status == LEVIN_OK)
        status = checkpoint_write(&state, metadata, descriptor, path, error);
    json_decref(metadata);
    return status;
}

static levin_status write_checkpoint(rank_state *self, const char *path, const char *backup,
                                     levin_error *error)
{
    const int writes = self->run.rank == 0;
    staged_file file = {0};
    levin_status status = metric_log_flush(&self->log, error);
    if (status == LEVIN_OK && writes)
        status = staged_file_open(&file, path, error);
    if (status == LEVIN_OK)
        status = write_state(self, true, writes ? file.descriptor : -1, path, error);
    /* Only the rename replaces the old checkpoint, so a failure above loses nothing. */
    if (status == LEVIN_OK && writes)
        status = staged_file_commit(&file, backup, error);
    staged_file_close(&file);
    return status;
}

static levin_status save_one(rank_state *self, const char *name, levin_error *error)
{
    const int is_last = strcmp(name, RUN_LAST) == 0;
    const int64_t begin = phase_begin(self);
    char path[PATH_MAX];
    char previous[PATH_MAX];
    LEVIN_TRY(checkpoint_path(self, name, path, error));
    LEVIN_TRY(checkpoint_path(self, RUN_PREVIOUS, previous, error));
    LEVIN_TRY(write_checkpoint(self, path, is_last ? previous : NULL, error));
    phase_end(self, "checkpoint", begin);
    if (is_last) {
        memcpy(self->checkpoints.last_path, path, PATH_MAX);
        self->checkpoints.last_step = self->run.step;
    }
    return rank_emit(rank_host(self), (levin_event){.kind = LEVIN_EVENT_SAVED, .path = path},
                     error);
}

/* The named files come first: if the run dies between, a resume from the older `last` writes them
 * again. */
levin_status rank_save(rank_state *self, bool with_last, levin_error *error)
{
    checkpoint_policy *policy = &self->checkpoints;
    const bool last = with_last && (policy->save_last || self->stats.save);
    buffer names = policy->names;
    policy->names = (buffer){0};
    policy->save_last = self->stats.save = false;
    levin_status status = last ? buffer_append(&names, RUN_LAST, sizeof RUN_LAST, error) : LEVIN_OK;
    for (size_t at = 0; saves(&self->config) && status == LEVIN_OK && at < names.size;
         at += strlen(names.data + at) + 1)
        status = save_one(self, names.data + at, error);
    buffer_free(&names);
    return status;
}

levin_status rank_cache_weights(rank_state *self, levin_error *error)
{
    const run_shared *shared = self->shared;
    const bool unchanged = !self->config.trains && shared->cached_weights &&
                           shared->source.checkpoint == shared->cached_weights;
    if (shared->weights_file < 0 || unchanged)
        return LEVIN_OK;
    return write_state(self, false, rank_has_caller(self) ? shared->weights_file : -1,
                       "the temporary file of weights", error);
}
