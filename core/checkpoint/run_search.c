#include "core/checkpoint/run_search.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOGS "levin_logs"
#define VERSION "version_"

/* The N of version_N, or -1. */
static long version_of(const char *name)
{
    if (strncmp(name, VERSION, strlen(VERSION)) != 0)
        return -1;
    const char *digits = name + strlen(VERSION);
    const size_t length = strspn(digits, "0123456789");
    return length > 0 && length < 10 && !digits[length] ? strtol(digits, NULL, 10) : -1;
}

static int is_version(const struct dirent *entry)
{
    return version_of(entry->d_name) >= 0;
}

static int newest_first(const struct dirent **a, const struct dirent **b)
{
    return (int)(version_of((*b)->d_name) - version_of((*a)->d_name));
}

static void free_listing(struct dirent **entries, int count)
{
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
}

/* A folder that does not exist is empty. */
static levin_status list(const char *folder, int (*wanted)(const struct dirent *),
                         int (*order)(const struct dirent **, const struct dirent **),
                         struct dirent ***entries, int *count, levin_error *error)
{
    *count = scandir(folder, entries, wanted, order);
    if (*count >= 0)
        return LEVIN_OK;
    *count = 0;
    *entries = NULL;
    if (errno == ENOMEM)
        return out_of_memory(error);
    return errno == ENOENT ? LEVIN_OK : file_fail(error, LEVIN_FAILED, "list", folder);
}

static bool can_be_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (*at == '/' || (unsigned char)*at < ' ')
            return false;
    return name[0] && name[0] != '.' && version_of(name) < 0 && strlen(name) <= NAME_MAX;
}

levin_status run_logs_folder(const run_config *config, char logs[PATH_MAX], levin_error *error)
{
    const char *root = config->default_root_dir, *name = config->name;
    char all[PATH_MAX];
    if (name && !can_be_name(name))
        return levin_fail(error, LEVIN_INVALID,
                          "--name='%.300s' cannot name a folder of runs. A name has 1 to %d bytes "
                          "and no slash or control character, does not start with a dot, and is "
                          "not " VERSION "N.",
                          name, NAME_MAX);
    LEVIN_TRY(path_join(name ? all : logs, strcmp(root, ".") == 0 ? "" : root, LOGS, error));
    return name ? path_join(logs, all, name, error) : LEVIN_OK;
}

static int is_checkpoint(const struct dirent *entry)
{
    const char *ending = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && ending && strcmp(ending, ".safetensors") == 0;
}

static int priority(const char *name)
{
    return strcmp(name, RUN_LAST) == 0 ? 2 : strcmp(name, RUN_PREVIOUS) == 0;
}

/* The others are the best by some metric, and their names hold their steps. */
static int preferred_first(const struct dirent **a, const struct dirent **b)
{
    const int order = priority((*b)->d_name) - priority((*a)->d_name);
    return order ? order : strverscmp((*b)->d_name, (*a)->d_name);
}

static levin_status list_checkpoints(const char *run, struct dirent ***entries, int *count,
                                     levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(path_join(folder, run, RUN_CHECKPOINTS, error));
    return list(folder, is_checkpoint, preferred_first, entries, count, error);
}

/* `*is_damaged` tells a fault in the file's contents from a failure to read it. */
static levin_status open_checkpoint(const char *run, const char *name, safetensors *file,
                                    bool *is_damaged, levin_error *error)
{
    char path[PATH_MAX];
    int descriptor = -1;
    uint64_t size = 0;
    *is_damaged = false;
    LEVIN_TRY(run_checkpoint_path(run, name, path, error));
    LEVIN_TRY(file_open(path, &descriptor, &size, error));
    const levin_status status = checkpoint_adopt(file, descriptor, size, path, error);
    *is_damaged = status == LEVIN_INVALID;
    return status;
}

levin_status run_open_newest(const run_folder *run, const levin_host *host, safetensors *file,
                             levin_error *error)
{
    struct dirent **entries = NULL;
    int count = 0;
    LEVIN_TRY(list_checkpoints(run->path, &entries, &count, error));
    levin_status status = LEVIN_OK;
    for (int i = 0; i < count; i++) {
        bool is_damaged = false;
        status = open_checkpoint(run->path, entries[i]->d_name, file, &is_damaged, error);
        if (!is_damaged || i + 1 == count)
            break;
        levin_say(host, LEVIN_WARNING, "%s Skipping it for the older %s.", error->message,
                  entries[i + 1]->d_name);
    }
    free_listing(entries, count);
    return status;
}

static levin_status overtaken(const run_folder *run, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID,
                      "another run saved to %s while this one was starting. Start it again.",
                      run->path);
}

/* `name` comes before the resumed checkpoint, so it was damaged, or was written since. */
static levin_status set_aside(const run_folder *run, const char *name, levin_error *error)
{
    char inside[PATH_MAX], aside[PATH_MAX + 16];
    safetensors file = {0};
    bool is_damaged = false;
    const levin_status status = open_checkpoint(run->path, name, &file, &is_damaged, error);
    safetensors_close(&file);
    if (!is_damaged)
        return status == LEVIN_OK ? overtaken(run, error) : status;
    LEVIN_TRY(path_join(inside, RUN_CHECKPOINTS, name, error));
    (void)snprintf(aside, sizeof aside, "%s.damaged", inside);
    if (priority(name) > 0 && renameat(run->descriptor, inside, run->descriptor, aside) != 0)
        return file_fail(error, LEVIN_FAILED, "write in", run->path);
    return LEVIN_OK;
}

levin_status run_confirm_newest(const run_folder *run, const safetensors *resumed,
                                levin_error *error)
{
    char inside[PATH_MAX];
    const char *own = resumed->path ? strrchr(resumed->path, '/') + 1 : "";
    LEVIN_TRY(path_join(inside, RUN_CHECKPOINTS, own, error));
    if (resumed->path && !file_is_at(resumed->descriptor, run->descriptor, inside))
        return overtaken(run, error);
    struct dirent **entries = NULL;
    int count = 0;
    LEVIN_TRY(list_checkpoints(run->path, &entries, &count, error));
    levin_status status = LEVIN_OK;
    for (int i = 0; status == LEVIN_OK && i < count && strcmp(entries[i]->d_name, own) != 0; i++)
        status = set_aside(run, entries[i]->d_name, error);
    free_listing(entries, count);
    return status;
}

/* A visitor sees each run that has a checkpoints folder, newest first, until it sets `*done`. */
typedef levin_status (*run_visitor)(const char *run, void *context, bool *done, levin_error *error);

static levin_status visit_run(const char *logs, const char *name, run_visitor visit, void *context,
                              bool *done, levin_error *error)
{
    char run[PATH_MAX], checkpoints[PATH_MAX];
    LEVIN_TRY(path_join(run, logs, name, error));
    LEVIN_TRY(path_join(checkpoints, run, RUN_CHECKPOINTS, error));
    if (access(checkpoints, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR))
        return LEVIN_OK;
    return visit(run, context, done, error);
}

static levin_status each_run(const run_config *config, run_visitor visit, void *context,
                             levin_error *error)
{
    char logs[PATH_MAX];
    struct dirent **runs = NULL;
    int count = 0;
    LEVIN_TRY(run_logs_folder(config, logs, error));
    LEVIN_TRY(list(logs, is_version, newest_first, &runs, &count, error));
    levin_status status = LEVIN_OK;
    bool done = false;
    for (int i = 0; i < count && status == LEVIN_OK && !done; i++)
        status = visit_run(logs, runs[i]->d_name, visit, context, &done, error);
    free_listing(runs, count);
    return status;
}

typedef struct run_search {
    char *found;
    bool needs_checkpoint;
    const json_t *command;
    run_match match;
} run_search;

static levin_status take_newest(const char *run, void *context, bool *done, levin_error *error)
{
    const run_search *search = context;
    struct dirent **entries = NULL;
    int count = 0;
    LEVIN_TRY(list_checkpoints(run, &entries, &count, error));
    free_listing(entries, count);
    *done = count > 0 || !search->needs_checkpoint;
    return *done ? path_join(search->found, "", run, error) : LEVIN_OK;
}

levin_status run_find_newest(const run_config *config, bool needs_checkpoint, char folder[PATH_MAX],
                             levin_error *error)
{
    folder[0] = '\0';
    return each_run(config, take_newest, &(run_search){folder, needs_checkpoint}, error);
}

/* A root that several users share may hold runs that are private to the others. */
static bool belongs_to_another_user(const char *run)
{
    struct stat about;
    return stat(run, &about) == 0 && about.st_uid != geteuid() && access(run, R_OK | X_OK) != 0;
}

static levin_status take_best_match(const char *run, void *context, bool *done, levin_error *error)
{
    run_search *search = context;
    run_match match = RUN_UNRELATED;
    *done = false;
    if (!belongs_to_another_user(run))
        LEVIN_TRY(run_record_match(run, search->command, false, &match, error));
    if (match <= search->match && match < RUN_SAME_COMMAND)
        return LEVIN_OK;
    search->match = match;
    return path_join(search->found, "", run, error);
}

levin_status run_find_own(const run_config *config, const json_t *command, char folder[PATH_MAX],
                          run_match *match, levin_error *error)
{
    run_search search = {.found = folder, .command = command};
    folder[0] = '\0';
    LEVIN_TRY(each_run(config, take_best_match, &search, error));
    *match = search.match;
    return LEVIN_OK;
}

levin_status run_create(const run_config *config, char folder[PATH_MAX], levin_error *error)
{
    char logs[PATH_MAX];
    struct dirent **runs = NULL;
    int count = 0;
    LEVIN_TRY(run_logs_folder(config, logs, error));
    LEVIN_TRY(folder_make(logs, error));
    LEVIN_TRY(list(logs, is_version, newest_first, &runs, &count, error));
    long version = count > 0 ? version_of(runs[0]->d_name) + 1 : 0;
    free_listing(runs, count);
    for (;; version++) {
        char name[32];
        (void)snprintf(name, sizeof name, VERSION "%ld", version);
        LEVIN_TRY(path_join(folder, logs, name, error));
        if (mkdir(folder, 0777) == 0)
            return LEVIN_OK;
        if (errno != EEXIST)
            return file_fail(error, LEVIN_FAILED, "make the folder", folder);
    }
}

static levin_status visit_versions(const char *logs, const char *name, named_run_visitor visit,
                                   void *context, levin_error *error)
{
    struct dirent **runs = NULL;
    int count = 0;
    levin_status status = list(logs, is_version, newest_first, &runs, &count, error);
    for (int i = count - 1; status == LEVIN_OK && i >= 0; i--) {
        char run[PATH_MAX];
        status = path_join(run, logs, runs[i]->d_name, error);
        if (status == LEVIN_OK)
            status = visit(run, name, context, error);
    }
    free_listing(runs, count);
    return status;
}

static int is_name(const struct dirent *entry)
{
    return can_be_name(entry->d_name);
}

levin_status run_visit_all(const run_config *config, named_run_visitor visit, void *context,
                           levin_error *error)
{
    char logs[PATH_MAX], named[PATH_MAX];
    LEVIN_TRY(run_logs_folder(config, logs, error));
    LEVIN_TRY(visit_versions(logs, config->name, visit, context, error));
    if (config->name)
        return LEVIN_OK;
    struct dirent **names = NULL;
    int count = 0;
    levin_status status = list(logs, is_name, versionsort, &names, &count, error);
    for (int i = 0; status == LEVIN_OK && i < count; i++) {
        /* The slash passes over plain files, and R_OK over other users' private folders. */
        char folder[NAME_MAX + 2];
        (void)snprintf(folder, sizeof folder, "%s/", names[i]->d_name);
        status = path_join(named, logs, folder, error);
        if (status == LEVIN_OK && access(named, R_OK) == 0)
            status = visit_versions(named, names[i]->d_name, visit, context, error);
    }
    free_listing(names, count);
    return status;
}
