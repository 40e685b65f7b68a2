/* Finds what --ckpt-path=last means, and numbers new runs. */
#include "core/checkpoint/run_folder.h"
#include "sdk/support/files.h"

#include <dirent.h>
#include <errno.h>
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

/* A folder that does not exist is empty. One that cannot be read is not: taking it for empty would
 * start a long run all over again. */
static levin_status list(const char *folder, int (*wanted)(const struct dirent *),
                         int (*order)(const struct dirent **, const struct dirent **),
                         struct dirent ***entries, int *count, levin_error *error)
{
    *count = scandir(folder, entries, wanted, order);
    if (*count >= 0)
        return LEVIN_OK;
    *count = 0;
    *entries = NULL;
    return errno == ENOENT ? LEVIN_OK : file_fail(error, LEVIN_FAILED, "list", folder);
}

static levin_status logs_folder(const char *root, char logs[PATH_MAX], levin_error *error)
{
    return path_join(logs, strcmp(root, ".") == 0 ? "" : root, LOGS, error);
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

static levin_status open_newest(const levin_host *host, const char *folder, safetensors *file,
                                levin_error *error)
{
    struct dirent **entries = NULL;
    int count = 0;
    LEVIN_TRY(list(folder, is_checkpoint, preferred_first, &entries, &count, error));
    levin_status status = LEVIN_OK;
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        status = path_join(path, folder, entries[i]->d_name, error);
        if (status == LEVIN_OK)
            status = checkpoint_open(file, path, error);
        if (status != LEVIN_INVALID || i + 1 == count)
            break;
        levin_say(host, LEVIN_WARNING, "%s Skipping it for the older %s.", error->message,
                  entries[i + 1]->d_name);
    }
    free_listing(entries, count);
    return status;
}

static levin_status try_run(const run_search *search, const char *run, int *found,
                            safetensors *file, levin_error *error)
{
    char checkpoints[PATH_MAX];
    LEVIN_TRY(path_join(checkpoints, run, RUN_CHECKPOINTS, error));
    if (access(checkpoints, F_OK) != 0 || (search->job && !run_belongs_to(run, search->job)))
        return LEVIN_OK;
    LEVIN_TRY(open_newest(search->host, checkpoints, file, error));
    *found = file->path || !search->needs_checkpoint;
    return LEVIN_OK;
}

levin_status run_find(const run_search *search, char folder[PATH_MAX], safetensors *file,
                      levin_error *error)
{
    char logs[PATH_MAX];
    struct dirent **runs = NULL;
    int count = 0;
    LEVIN_TRY(logs_folder(search->root, logs, error));
    LEVIN_TRY(list(logs, is_version, newest_first, &runs, &count, error));
    levin_status status = LEVIN_OK;
    int found = 0;
    for (int i = 0; i < count && status == LEVIN_OK && !found; i++) {
        status = path_join(folder, logs, runs[i]->d_name, error);
        if (status == LEVIN_OK)
            status = try_run(search, folder, &found, file, error);
    }
    if (!found)
        folder[0] = '\0';
    free_listing(runs, count);
    return status;
}

levin_status run_create(const char *root, char folder[PATH_MAX], levin_error *error)
{
    char logs[PATH_MAX];
    struct dirent **runs = NULL;
    int count = 0;
    LEVIN_TRY(logs_folder(root, logs, error));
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
