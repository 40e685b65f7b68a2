/* What a run writes: its folder, its options, its logs and its checkpoints. Rank 0 does the
 * writing, and a failure there ends the job on all ranks. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"
#include "sdk/support/files.h"

#include <levin/logger.h>
#include <string.h>

static int saves(const session *self)
{
    return session_trains(self) && session_option(self, "enable-checkpointing")->integer &&
           !settings_dev_batches(self->context.options);
}

/* An evaluation leaves a folder only for loggers or callbacks that were asked for. */
static int leaves_folder(const session *self)
{
    if (settings_dev_batches(self->context.options))
        return 0;
    const int has_callbacks = session_option(self, "callbacks")->count > 0;
    if (session_trains(self))
        return saves(self) || self->run.has_loggers || has_callbacks;
    return has_callbacks ||
           (self->run.has_loggers && session_option(self, "logger")->source == LEVIN_FROM_USER);
}

static levin_status write_options(const session *self, levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, self->directory, RUN_OPTIONS, error));
    buffer text = {0};
    const levin_sink sink = buffer_sink(&text);
    options *whole = NULL;
    LEVIN_TRY(options_copy(self->context.options, &whole, error));
    levin_status status =
        options_set(whole, "init-weights", snapshot_initial_weights(self), LEVIN_FROM_USER, error);
    if (status == LEVIN_OK)
        status = settings_write(whole, &sink, error);
    options_destroy(whole);
    if (status == LEVIN_OK)
        status = file_replace(path, text.data, text.size, error);
    buffer_free(&text);
    return status;
}

static levin_status make_folder(session *self, levin_error *error)
{
    const call *parent = self->call;
    if (parent->continued[0])
        memcpy(self->directory, parent->continued, PATH_MAX);
    else
        LEVIN_TRY(
            run_create(session_option(self, "default-root-dir")->text, self->directory, error));
    LEVIN_TRY(run_claim(self->directory, parent->task.job, &self->lock, error));
    if (parent->resumes && parent->continued[0])
        run_set_aside_damaged(self->directory, parent->checkpoint->path);
    else if (parent->resumes)
        LEVIN_TRY(run_inherit_logs(self->directory, parent->checkpoint->path, error));
    LEVIN_TRY(write_options(self, error));
    if (!saves(self))
        return LEVIN_OK;
    char checkpoints[PATH_MAX];
    LEVIN_TRY(path_join(checkpoints, self->directory, RUN_CHECKPOINTS, error));
    return folder_make(checkpoints, error);
}

static levin_status share_folder(session *self, levin_error *error)
{
    if (!self->device.ranks)
        return LEVIN_OK;
    buffer name = {0};
    levin_status status = buffer_printf(&name, error, "%s", self->directory);
    if (status == LEVIN_OK)
        status = process_group_broadcast(self->device.ranks, &name, error);
    if (status == LEVIN_OK)
        (void)snprintf(self->directory, PATH_MAX, "%.*s", (int)name.size, name.data);
    buffer_free(&name);
    return status;
}

static levin_status checkpoint_path(const session *self, const char *name, char path[PATH_MAX],
                                    levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(path_join(folder, self->directory, RUN_CHECKPOINTS, error));
    return path_join(path, folder, name, error);
}

levin_status session_open_outputs(session *self, levin_error *error)
{
    if (!leaves_folder(self))
        return LEVIN_OK;
    if (self->run.rank == 0)
        LEVIN_TRY(make_folder(self, error));
    LEVIN_TRY(share_folder(self, error));
    self->run.directory = self->directory;

    char last[PATH_MAX];
    LEVIN_TRY(checkpoint_path(self, RUN_LAST, last, error));
    const char *resumed = self->call->resumes && self->call->continued[0]
                              ? strrchr(self->call->checkpoint->path, '/')
                              : NULL;
    if (resumed && strcmp(resumed + 1, RUN_LAST) == 0) {
        memcpy(self->checkpoint, last, PATH_MAX);
        self->saved_step = self->run.step;
    }
    for (size_t i = 0; self->run.rank == 0 && i < self->observer_count; i++) {
        const instance *observer = self->observers[i];
        if (observer->identity->kind == LEVIN_KIND_LOGGER)
            LEVIN_TRY(((const levin_logger *)observer->table)->open(observer->self, error));
    }
    self->loggers_open = self->run.rank == 0;
    return LEVIN_OK;
}

levin_status session_flush_loggers(session *self, levin_error *error)
{
    for (size_t i = 0; self->loggers_open && i < self->observer_count; i++) {
        const instance *observer = self->observers[i];
        const levin_logger *logger = observer->table;
        if (observer->identity->kind == LEVIN_KIND_LOGGER && logger->flush)
            LEVIN_TRY(logger->flush(observer->self, error));
    }
    return LEVIN_OK;
}

static levin_status write_state(session *self, int whole, int descriptor, const char *path,
                                levin_error *error)
{
    model_state state = self->state;
    if (!whole)
        state.state_count = 0;
    json_t *metadata = json_object();
    levin_status status =
        metadata ? snapshot_take(self, whole, metadata, error) : out_of_memory(error);
    if (status == LEVIN_OK)
        status = checkpoint_write(&state, metadata, descriptor, path, error);
    json_decref(metadata);
    return status;
}

static levin_status write_checkpoint(session *self, const char *path, const char *backup,
                                     levin_error *error)
{
    const int writes = self->run.rank == 0;
    staged_file file = {0};
    levin_status status = session_flush_loggers(self, error);
    if (status == LEVIN_OK && writes)
        status = staged_file_open(&file, path, error);
    if (status == LEVIN_OK)
        status = write_state(self, 1, writes ? file.descriptor : -1, path, error);
    /* Only the rename replaces the old checkpoint, so a failure above loses nothing. */
    if (status == LEVIN_OK && writes)
        status = staged_file_commit(&file, backup, error);
    staged_file_close(&file);
    return status;
}

static levin_status save_one(session *self, const char *name, levin_error *error)
{
    const int is_last = strcmp(name, RUN_LAST) == 0;
    const int64_t begin = session_phase_begin(self);
    char path[PATH_MAX];
    char previous[PATH_MAX];
    LEVIN_TRY(checkpoint_path(self, name, path, error));
    LEVIN_TRY(checkpoint_path(self, RUN_PREVIOUS, previous, error));
    LEVIN_TRY(write_checkpoint(self, path, is_last ? previous : NULL, error));
    session_phase_end(self, "checkpoint", begin);
    if (is_last) {
        memcpy(self->checkpoint, path, PATH_MAX);
        self->saved_step = self->run.step;
    }
    return session_announce(self, (levin_event){.kind = LEVIN_EVENT_SAVED, .path = path}, error);
}

levin_status session_save_named(session *self, levin_error *error)
{
    buffer names = self->save_names;
    self->save_names = (buffer){0};
    levin_status status = LEVIN_OK;
    for (size_t at = 0; saves(self) && status == LEVIN_OK && at < names.size;
         at += strlen(names.data + at) + 1)
        status = save_one(self, names.data + at, error);
    buffer_free(&names);
    return status;
}

/* The named ones come first: if the run dies between, resuming from the older `last` writes them
 * again. */
levin_status session_save(session *self, levin_error *error)
{
    const int last = self->save_last;
    self->save_last = 0;
    LEVIN_TRY(session_save_named(self, error));
    return saves(self) && last ? save_one(self, RUN_LAST, error) : LEVIN_OK;
}

levin_status session_keep_weights(session *self, levin_error *error)
{
    const call *parent = self->call;
    if (parent->weights_file < 0 ||
        (!session_trains(self) && parent->checkpoint && parent->checkpoint == parent->kept))
        return LEVIN_OK;
    return write_state(self, 0, session_answers_caller(self) ? parent->weights_file : -1,
                       "the temporary file of weights", error);
}
