/* Where a call's weights come from: a checkpoint, an earlier call, a weights file, or the seed. */
#include "core/trainer/session.h"
#include "core/trainer/settings.h"
#include "sdk/support/files.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static levin_status find_run(call *self, const char *job_name, levin_error *error)
{
    const session *primary = &self->primary;
    const run_search search = {.root = session_option(primary, "default-root-dir")->text,
                               .job = job_name,
                               .needs_checkpoint = !session_trains(primary),
                               .host = &primary->context.services};
    return run_find(&search, self->continued, &self->opened, error);
}

static levin_status open_checkpoint(call *self, levin_error *error)
{
    const session *primary = &self->primary;
    const char *path = session_option(primary, "ckpt-path")->text;
    if (session_trains(primary) && self->task.restarted && self->task.job) {
        LEVIN_TRY(find_run(self, self->task.job, error));
        /* Without a checkpoint of its own, the job starts as it did the first time. */
        if (self->opened.path || (self->continued[0] && (!path || strcmp(path, "last") == 0)))
            return LEVIN_OK;
        self->continued[0] = '\0';
    }
    if (!path || (self->kept && !session_trains(primary)))
        return LEVIN_OK;
    if (strcmp(path, "best") == 0 && access(path, F_OK) != 0)
        return levin_fail(
            error, LEVIN_INVALID,
            "--ckpt-path takes `last` or a file. With --model-checkpoint.monitor, the "
            "best is the first in the run's kept_checkpoints.json.");
    if (strcmp(path, "last") != 0)
        return checkpoint_open(&self->opened, path, error);
    LEVIN_TRY(find_run(self, NULL, error));
    if (session_trains(primary))
        return LEVIN_OK;
    self->continued[0] = '\0';
    if (self->opened.path)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "--ckpt-path=last, but no run under %s/levin_logs has a checkpoint.",
                      session_option(primary, "default-root-dir")->text);
}

/* Changing an option on purpose is allowed, but not in silence; and not what the tensors are. */
static levin_status compare(call *self, const char *name, const char *saved, levin_error *error)
{
    const session *primary = &self->primary;
    const levin_value *given = session_option(primary, name);
    if (given->source != LEVIN_FROM_USER || options_same(given->text, saved))
        return LEVIN_OK;
    const int is_model = strcmp(name, "model") == 0;
    if (is_model || strcmp(name, "optimizer") == 0) {
        const int32_t kind = is_model ? LEVIN_KIND_MODEL : LEVIN_KIND_OPTIMIZER;
        const plugin_entry *entry = registry_lookup(self->plugins, kind, given->text);
        if (!entry || entry == registry_lookup(self->plugins, kind, saved))
            return LEVIN_OK;
        return levin_fail(error, LEVIN_INVALID,
                          "%s is a checkpoint of --%s=%s, not of --%s=%s. Drop the option%s.",
                          self->checkpoint->path, name, saved, name, given->text,
                          is_model ? "" : ", or start anew from its weights with --init-weights");
    }
    if (self->resumes && !(setting_role(name) & SETTING_IS_PATH))
        levin_say(&primary->context.services, LEVIN_WARNING,
                  "--%s=%s replaces the checkpoint's %s, so this is no exact resume.", name,
                  given->text, saved);
    else if (strncmp(name, "model.", strlen("model.")) == 0 || strcmp(name, "val-split") == 0)
        levin_say(&primary->context.services, LEVIN_WARNING,
                  "--%s=%s replaces the %s that the checkpoint was trained with.", name,
                  given->text, saved);
    if (strcmp(name, "seed") == 0 || strcmp(name, "shuffle") == 0)
        self->resplit = strcmp(name, "seed") == 0 ? "seed" : "shuffle";
    return LEVIN_OK;
}

static levin_status take_options(call *self, json_t *saved, levin_error *error)
{
    session *primary = &self->primary;
    /* New data to evaluate must not be hidden by the files that training was checked on. */
    const int new_data =
        !self->resumes && session_option(primary, "data")->source == LEVIN_FROM_USER;
    const uint32_t wanted = SETTING_OF_MODEL | (self->resumes ? SETTING_OF_TRAINING : 0);
    const levin_value *share = session_option(primary, "val-split");
    const int new_split = share->source == LEVIN_FROM_USER && share->real > 0;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(saved, name, value)
    {
        const uint32_t role = setting_role(name);
        if (!(role & wanted) || !json_is_string(value) || (new_data && (role & SETTING_IS_PATH)) ||
            (new_split && strcmp(name, "val-data") == 0))
            continue;
        LEVIN_TRY(compare(self, name, json_string_value(value), error));
        LEVIN_TRY(options_set(primary->context.options, name, json_string_value(value),
                              LEVIN_FROM_CHECKPOINT, error));
    }
    return LEVIN_OK;
}

static levin_status open_initial(call *self, levin_error *error)
{
    const char *path = session_option(&self->primary, "init-weights")->text;
    if (!path && session_trains(&self->primary))
        return LEVIN_OK;
    if (!path)
        return levin_fail(error, LEVIN_INVALID,
                          "there are no weights to work with. Give --ckpt-path=FILE, "
                          "--ckpt-path=last or --init-weights=FILE.");
    char inside[PATH_MAX];
    struct stat about;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) {
        LEVIN_TRY(path_join(inside, path, "model.safetensors", error));
        path = inside;
    }
    LEVIN_TRY(safetensors_open(&self->initial, path, error));
    /* To evaluate a checkpoint's weights is to evaluate the checkpoint, with its model's sizes and
     * its data's encoding. One that was edited is only weights. */
    levin_error ignored;
    if (!session_trains(&self->primary) &&
        checkpoint_open(&self->opened, path, &ignored) == LEVIN_OK)
        self->checkpoint = &self->opened;
    return LEVIN_OK;
}

levin_status origin_find(call *self, levin_error *error)
{
    LEVIN_TRY(open_checkpoint(self, error));
    self->resumes = self->opened.path && session_trains(&self->primary);
    self->checkpoint = self->opened.path ? &self->opened : self->kept;
    if (!self->checkpoint)
        LEVIN_TRY(open_initial(self, error));
    if (!self->checkpoint)
        return LEVIN_OK;
    json_t *saved = NULL;
    LEVIN_TRY(snapshot_read(self->checkpoint, "options", &saved, error));
    const levin_status status = take_options(self, saved, error);
    json_decref(saved);
    return status;
}
