#include "core/checkpoint/run_record.h"
#include "core/config/config.h"
#include "core/config/json.h"
#include "core/config/names.h"
#include "core/config/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RECORD_FILE ".run"
/* Release 1.0 wrote only this file, which holds the job's name. */
#define JOB_FILE ".job"

enum { MAX_COMMANDS = 64, MAX_RECORD_BYTES = 16 << 20 };

static const char *group_of(const char *name, const char *text)
{
    const uint32_t role = option_role(name);
    if ((role & OPTION_IS_PATH) || strcmp(name, "init-weights") == 0 ||
        (strcmp(name, "model") == 0 && strchr(text, '/')) ||
        (strcmp(name, "ckpt-path") == 0 && strcmp(text, "last") != 0))
        return "inputs";
    const bool is_batch =
        names_include("batch-size|global-batch-size|accumulate-grad-batches", '|', name);
    return is_batch || (role & (OPTION_OF_MODEL | OPTION_OF_TRAINING)) ? "training" : "other";
}

json_t *run_command_describe(const options *given, const levin_task *task)
{
    json_t *command = json_pack("{so si s{} s{} s{}}", "job", json_text(task->job), "restarts",
                                task->restarted, "training", "inputs", "other");
    const char *name = NULL;
    for (size_t i = 0; command && (name = options_name(given, i)); i++) {
        const levin_value *value = options_get(given, name);
        if (value->source != LEVIN_FROM_USER || !value->text || !text_is_utf8(name))
            continue;
        char absolute[PATH_MAX];
        const char *group = group_of(name, value->text);
        const bool is_file = strcmp(group, "inputs") == 0 && realpath(value->text, absolute);
        if (json_object_set_new(json_object_get(command, group), name,
                                is_file ? json_path(absolute) : json_text(value->text)) != 0) {
            json_decref(command);
            return NULL;
        }
    }
    return command;
}

bool run_command_names_model(const json_t *command)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(command, "training"), name, value)
    {
        if (option_role(name) & OPTION_OF_MODEL)
            return true;
    }
    return json_object_size(json_object_get(command, "inputs")) > 0;
}

static bool agree(const json_t *left, const json_t *right, const char *key)
{
    return json_equal(json_object_get(left, key), json_object_get(right, key));
}

/* A job that copies its data to a temporary folder gives another path each time. */
static bool inputs_have_moved(json_t *recorded, const json_t *present)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(recorded, name, value)
    {
        char path[PATH_MAX];
        levin_error ignored;
        const bool is_gone =
            json_is_string(value) &&
            path_expand(name, json_string_value(value), path, &ignored) == LEVIN_OK &&
            path[0] == '/' && access(path, F_OK) != 0;
        if (!json_object_get(present, name) || !(is_gone || agree(recorded, present, name)))
            return false;
    }
    return json_object_size(recorded) == json_object_size(present);
}

static run_match compare(const json_t *recorded, const json_t *command, bool any_job)
{
    const bool finished = json_is_true(json_object_get(recorded, "finished"));
    if (!any_job && !agree(recorded, command, "job"))
        return RUN_UNRELATED;
    if (!agree(recorded, command, "training"))
        return RUN_SAME_JOB;
    if (agree(recorded, command, "inputs") && agree(recorded, command, "other"))
        return finished ? RUN_FINISHED : RUN_SAME_COMMAND;
    return !finished && inputs_have_moved(json_object_get(recorded, "inputs"),
                                          json_object_get(command, "inputs"))
               ? RUN_SAME_TRAINING
               : RUN_SAME_JOB;
}

/* Leaves `text` empty if there is no such file. `folder` may be AT_FDCWD. */
static levin_status read_text(int folder, const char *name, const char *path, buffer *text,
                              levin_error *error)
{
    const int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return errno == ENOENT ? LEVIN_OK : file_fail(error, LEVIN_FAILED, "read", path);
    levin_status status = LEVIN_OK;
    char chunk[4096];
    for (ssize_t count = 0; status == LEVIN_OK && text->size < MAX_RECORD_BYTES &&
                            (count = read(file, chunk, sizeof chunk)) != 0;)
        status = count < 0 ? file_fail(error, LEVIN_FAILED, "read", path)
                           : buffer_append(text, chunk, (size_t)count, error);
    close(file);
    return status;
}

/* A record that is missing or damaged is NULL, and so matches nothing. */
static levin_status read_record(int folder, const char *name, const char *path, json_t **record,
                                levin_error *error)
{
    buffer text = {0};
    const levin_status status = read_text(folder, name, path, &text, error);
    *record = status == LEVIN_OK && text.data ? json_loads(text.data, 0, NULL) : NULL;
    buffer_free(&text);
    return status;
}

static levin_status match_job_file(const char *folder, const char *job, run_match *match,
                                   levin_error *error)
{
    char path[PATH_MAX];
    buffer text = {0};
    LEVIN_TRY(path_join(path, folder, JOB_FILE, error));
    const levin_status status = read_text(AT_FDCWD, path, path, &text, error);
    if (text.data && strcmp(text.data, job) == 0)
        *match = RUN_SAME_TRAINING;
    buffer_free(&text);
    return status;
}

levin_status run_record_match(const char *folder, const json_t *command, bool any_job,
                              run_match *match, levin_error *error)
{
    char path[PATH_MAX];
    json_t *record = NULL;
    *match = RUN_UNRELATED;
    LEVIN_TRY(path_join(path, folder, RECORD_FILE, error));
    LEVIN_TRY(read_record(AT_FDCWD, path, path, &record, error));
    const char *job = json_string_value(json_object_get(command, "job"));
    if (!record && job)
        return match_job_file(folder, job, match, error);
    const json_t *commands = json_object_get(record, "commands");
    for (size_t i = 0; i < json_array_size(commands); i++) {
        const json_t *recorded = json_array_get(commands, i);
        /* What has finished since the job's last restart was an earlier line of its script. */
        if (!any_job && agree(recorded, command, "restarts") &&
            json_is_true(json_object_get(recorded, "finished")))
            continue;
        const run_match found = compare(recorded, command, any_job);
        *match = found > *match ? found : *match;
    }
    json_decref(record);
    return LEVIN_OK;
}

static json_t *list_commands(const json_t *earlier, const json_t *command, bool finished)
{
    json_t *commands = json_array(), *added = json_deep_copy(command);
    const size_t count = json_array_size(earlier);
    for (size_t i = count < MAX_COMMANDS ? 0 : count + 1 - MAX_COMMANDS; i < count; i++)
        if (compare(json_array_get(earlier, i), command, false) < RUN_SAME_TRAINING)
            json_array_append(commands, json_array_get(earlier, i));
    json_put(&added, "finished", json_boolean(finished));
    if (json_array_append_new(commands, added) == 0)
        return commands;
    json_decref(commands);
    return NULL;
}

levin_status run_record_write(const run_folder *folder, const json_t *command, bool finished,
                              const char *origin, json_t *result, levin_error *error)
{
    char path[PATH_MAX];
    json_t *old = NULL;
    LEVIN_TRY(read_record(folder->descriptor, RECORD_FILE, folder->path, &old, error));
    json_t *source = origin ? json_path(realpath(origin, path) ? path : origin)
                            : json_incref(json_object_get(old, "resumed_from"));
    json_t *record = json_pack("{so?sosO?}", "resumed_from", source, "commands",
                               list_commands(json_object_get(old, "commands"), command, finished),
                               "result", result);
    char *text = json_dumps(record, JSON_INDENT(2));
    const levin_status status = text ? file_replace_at(folder->descriptor, folder->path,
                                                       RECORD_FILE, text, strlen(text), error)
                                     : out_of_memory(error);
    free(text);
    json_decref(record);
    json_decref(old);
    return status;
}

json_t *run_record_result(const char *folder)
{
    char path[PATH_MAX];
    json_t *record = NULL;
    levin_error ignored;
    if (path_join(path, folder, RECORD_FILE, &ignored) == LEVIN_OK)
        (void)read_record(AT_FDCWD, path, path, &record, &ignored);
    json_t *result = json_incref(json_object_get(record, "result"));
    json_decref(record);
    return result;
}
