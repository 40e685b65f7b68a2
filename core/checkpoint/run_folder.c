/* Takes over a run's folder. */
#include "core/checkpoint/run_folder.h"
#include "sdk/support/clock.h"
#include "sdk/support/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_FILE ".lock"
#define JOB_FILE ".job"

/* A restarted job may come back while its old rank 0 is still on its way out. */
static const double LOCK_WAIT_SECONDS = 3;

levin_status run_claim(const char *folder, const char *job, int *lock, levin_error *error)
{
    char path[PATH_MAX];
    LEVIN_TRY(path_join(path, folder, LOCK_FILE, error));
    *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0)
        return file_fail(error, LEVIN_FAILED, "write in", folder);
    /* Any other failure means a file system without locks, which is no reason to refuse. */
    const double deadline = clock_seconds() + LOCK_WAIT_SECONDS;
    while (flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (clock_seconds() > deadline)
            return levin_fail(error, LEVIN_INVALID,
                              "another run is writing to %s. Let it end, or use another "
                              "--default-root-dir.",
                              folder);
        clock_sleep(0.02);
    }
    if (!job)
        return LEVIN_OK;
    LEVIN_TRY(path_join(path, folder, JOB_FILE, error));
    return file_replace(path, job, strlen(job), error);
}

int run_belongs_to(const char *folder, const char *job)
{
    char path[PATH_MAX];
    char noted[1024];
    levin_error ignored;
    int descriptor = -1;
    uint64_t size = 0;
    if (path_join(path, folder, JOB_FILE, &ignored) != LEVIN_OK ||
        file_open(path, &descriptor, &size, &ignored) != LEVIN_OK)
        return 0;
    const int same = size == strlen(job) && size <= sizeof noted &&
                     file_read(descriptor, path, 0, noted, size, &ignored) == LEVIN_OK &&
                     memcmp(noted, job, size) == 0;
    close(descriptor);
    return same;
}

void run_set_aside_damaged(const char *folder, const char *resumed)
{
    static const char *const rotated[] = {RUN_LAST, RUN_PREVIOUS};
    for (size_t i = 0; i < LEVIN_COUNT(rotated); i++) {
        char path[PATH_MAX + 64];
        char aside[PATH_MAX + 128];
        (void)snprintf(path, sizeof path, "%s/" RUN_CHECKPOINTS "/%s", folder, rotated[i]);
        if (strcmp(path, resumed) == 0)
            return;
        (void)snprintf(aside, sizeof aside, "%s.damaged", path);
        (void)rename(path, aside);
    }
}

static levin_status copy_contents(int source, const char *from, uint64_t size, staged_file *copy,
                                  levin_error *error)
{
    char chunk[1 << 16];
    for (uint64_t at = 0; at < size; at += sizeof chunk) {
        const size_t count = size - at < sizeof chunk ? size - at : sizeof chunk;
        LEVIN_TRY(file_read(source, from, at, chunk, count, error));
        LEVIN_TRY(staged_file_write(copy, chunk, count, error));
    }
    return staged_file_commit(copy, NULL, error);
}

static levin_status copy_log(const char *run, const char *name, const char *folder,
                             levin_error *error)
{
    char from[PATH_MAX];
    char to[PATH_MAX];
    int source = -1;
    uint64_t size = 0;
    LEVIN_TRY(path_join(from, run, name, error));
    LEVIN_TRY(path_join(to, folder, name, error));
    if (file_open(from, &source, &size, error) != LEVIN_OK)
        return LEVIN_OK; /* A folder, such as the checkpoints'. */
    staged_file copy = {0};
    levin_status status = staged_file_open(&copy, to, error);
    if (status == LEVIN_OK)
        status = copy_contents(source, from, size, &copy, error);
    staged_file_close(&copy);
    close(source);
    return status;
}

levin_status run_inherit_logs(const char *folder, const char *checkpoint, levin_error *error)
{
    char resolved[PATH_MAX];
    char lock[PATH_MAX];
    if (!realpath(checkpoint, resolved))
        return LEVIN_OK;
    char *holder = dirname(resolved);
    if (strcmp(basename(holder), RUN_CHECKPOINTS) != 0)
        return LEVIN_OK;
    const char *run = dirname(holder);
    LEVIN_TRY(path_join(lock, run, LOCK_FILE, error));
    DIR *listing = access(lock, F_OK) == 0 ? opendir(run) : NULL;
    if (!listing)
        return LEVIN_OK;
    levin_status status = LEVIN_OK;
    for (const struct dirent *entry; status == LEVIN_OK && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (name[0] != '.' && strcmp(name, RUN_OPTIONS) != 0 && !strstr(name, ".safetensors"))
            status = copy_log(run, name, folder, error);
    }
    closedir(listing);
    return status;
}
