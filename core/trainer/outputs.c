/* Writes checkpoints, and the weights that a library call leaves. Rank 0 does the writing, and a
 * failure there ends the job on all ranks. */
#include "core/trainer/stages.h"

#include <string.h>

/* `resumable` adds what only a resumed run needs, and then every rank must call. */
static levin_status fill_metadata(rank_state *self, bool resumable, json_t *metadata,
                                  levin_error *error)
{
    /* Evaluating changes nothing, and may not have opened the data that the checkpoint describes.
     */
    const safetensors *source =
        self->reopened.path ? &self->reopened : self->shared->source.checkpoint;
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
        LEVIN_TRY(metadata_put_plugin(metadata, plugins->schedule, error));
        LEVIN_TRY(metadata_put_plugin(metadata, plugins->strategy, error));
        for (size_t i = 0; i < plugins->observer_count; i++) {
            LEVIN_TRY(metadata_put_plugin_use(metadata, plugins->observers[i], error));
            LEVIN_TRY(metadata_put_plugin(metadata, plugins->observers[i], error));
        }
        LEVIN_TRY(metadata_put_plugin_use(metadata, plugins->model, error));
        LEVIN_TRY(metadata_put_plugin_use(metadata, plugins->optimizer, error));
        LEVIN_TRY(metadata_put_plugin_use(metadata, self->data.plugins[0], error));
    }
    const levin_dataset *train = &self->data.parts[LEVIN_PART_TRAIN].set;
    const training_state state = {.data = self->model.data,
                                  .model_checksum = self->model.checksum,
                                  .tokenizer_checksum = self->data.tokenizer.info.checksum,
                                  .samples = train->count,
                                  .fingerprint = train->fingerprint,
                                  .checksum = train->checksum,
                                  .global_batch = self->data.global_batch,
                                  .micro_batch = self->data.requested_micro_batch,
                                  .epoch_samples = self->length.epoch_samples,
                                  .step = self->run.step,
                                  .epoch = self->run.epoch,
                                  .learning_rate = self->run.learning_rate,
                                  .progress = self->progress,
                                  .init_weights =
                                      resume_init_weights(&self->shared->source, &self->config)};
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

static levin_status write_checkpoint(rank_state *self, const char *name, levin_error *error)
{
    run_folder *folder = &self->folder;
    if (self->run.rank != 0)
        return write_state(self, true, -1, name, error);
    LEVIN_TRY(metric_log_flush(&self->log, error));
    staged_file file = {0};
    levin_status status = run_folder_stage(folder, name, &file, error);
    if (status == LEVIN_OK)
        status = write_state(self, true, file.descriptor, file.path, error);
    if (status == LEVIN_OK)
        status = run_folder_check_claim(folder, error);
    /* Only the rename replaces the old checkpoint, so a failure above loses nothing. */
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, strcmp(name, RUN_LAST) ? NULL : RUN_PREVIOUS, error);
    staged_file_close(&file);
    /* If the folder has been removed, that is the cause to report. */
    LEVIN_TRY(run_folder_follow(folder, rank_host(self), error));
    return status;
}

static levin_status save_one(rank_state *self, const char *name, levin_error *error)
{
    const int64_t begin = phase_begin(self);
    char path[PATH_MAX];
    LEVIN_TRY(write_checkpoint(self, name, error));
    phase_end(self, "checkpoint", begin);
    LEVIN_TRY(run_checkpoint_path(self->folder.path, name, path, error));
    if (strcmp(name, RUN_LAST) == 0) {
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
    if (status == LEVIN_OK && names.size > 0)
        status = rank_update_options(self, error);
    for (size_t at = 0; config_saves(&self->config) && status == LEVIN_OK && at < names.size;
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
