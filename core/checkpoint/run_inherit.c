/* Fills a new run folder with what it inherits from the checkpoint that it resumes. */
#include "core/checkpoint/run_folder.h"
#include "sdk/support/integers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNFINISHED "." RUN_CHECKPOINTS ".tmp"

static levin_status copy_file(int source, const char *from, uint64_t size, const run_folder *folder,
                              const char *name, levin_error *error)
{
    char chunk[1 << 16];
    staged_file copy = {0};
    levin_status status = staged_file_open_at(&copy, folder->descriptor, folder->path, name, error);
    while (status == LEVIN_OK && copy.size < size) {
        const size_t count = (size_t)min_i64((int64_t)(size - copy.size), sizeof chunk);
        status = file_read(source, from, copy.size, chunk, count, error);
        if (status == LEVIN_OK)
            status = staged_file_write(&copy, chunk, count, error);
    }
    if (status == LEVIN_OK)
        status = staged_file_commit(&copy, NULL, error);
    staged_file_close(&copy);
    return status;
}

static levin_status copy_log(const char *run, const char *name, const run_folder *folder,
                             levin_error *error)
{
    char from[PATH_MAX];
    int source = -1;
    uint64_t size = 0;
    LEVIN_TRY(path_join(from, run, name, error));
    if (file_open(from, &source, &size, error) != LEVIN_OK)
        return LEVIN_OK; /* A folder, or a log that its owner keeps private. */
    const levin_status status = copy_file(source, from, size, folder, name, error);
    close(source);
    return status;
}

static bool matches(const buffer *patterns, const char *name)
{
    for (size_t at = 0; at < patterns->size; at += strlen(patterns->data + at) + 1)
        if (fnmatch(patterns->data + at, name, 0) == 0)
            return true;
    return false;
}

levin_status run_inherit_logs(const run_folder *self, const char *checkpoint,
                              const buffer *patterns, levin_error *error)
{
    char resolved[PATH_MAX];
    char lock[PATH_MAX];
    if (!realpath(checkpoint, resolved))
        return LEVIN_OK;
    char *holder = dirname(resolved);
    if (strcmp(basename(holder), RUN_CHECKPOINTS) != 0)
        return LEVIN_OK;
    const char *run = dirname(holder);
    LEVIN_TRY(path_join(lock, run, RUN_LOCK, error));
    if (access(lock, F_OK) != 0)
        return LEVIN_OK;
    DIR *listing = opendir(run);
    if (!listing)
        return errno == ENOMEM ? out_of_memory(error) : LEVIN_OK;
    levin_status status = LEVIN_OK;
    for (const struct dirent *entry; status == LEVIN_OK && (entry = readdir(listing));)
        if (matches(patterns, entry->d_name))
            status = copy_log(run, entry->d_name, self, error);
    closedir(listing);
    return status;
}

levin_status run_make_checkpoints(const run_folder *self, const safetensors *origin,
                                  levin_error *error)
{
    const int folder = self->descriptor;
    if (mkdirat(folder, origin ? UNFINISHED : RUN_CHECKPOINTS, 0777) != 0 && errno != EEXIST)
        return file_fail(error, LEVIN_FAILED, "write in", self->path);
    if (!origin)
        return LEVIN_OK;
    LEVIN_TRY(copy_file(origin->descriptor, origin->path, origin->file_size, self,
                        UNFINISHED "/" RUN_LAST, error));
    /* A mounted object store may rename files but not folders. */
    if (renameat(folder, UNFINISHED, folder, RUN_CHECKPOINTS) != 0 &&
        (mkdirat(folder, RUN_CHECKPOINTS, 0777) != 0 ||
         renameat(folder, UNFINISHED "/" RUN_LAST, folder, RUN_CHECKPOINTS "/" RUN_LAST) != 0))
        return file_fail(error, LEVIN_FAILED, "write in", self->path);
    folder_sync(folder);
    return LEVIN_OK;
}
