#include "sdk/support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

levin_status file_fail(levin_error *error, levin_status status, const char *verb, const char *path)
{
    return levin_fail(error, status, "cannot %s %s: %s.", verb, path, strerror(errno));
}

static levin_status too_long(const char *path, levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID, "the path %.200s... is too long.", path);
}

levin_status path_join(char joined[PATH_MAX], const char *folder, const char *name,
                       levin_error *error)
{
    const size_t length = strlen(folder);
    const char *slash = length == 0 || folder[length - 1] == '/' ? "" : "/";
    if (snprintf(joined, PATH_MAX, "%s%s%s", folder, slash, name) >= PATH_MAX)
        return too_long(folder, error);
    return LEVIN_OK;
}

levin_status folder_make(const char *path, levin_error *error)
{
    char partial[PATH_MAX];
    LEVIN_TRY(path_join(partial, path, "", error));
    for (char *slash = strchr(partial, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (slash == partial)
            continue;
        *slash = '\0';
        if (mkdir(partial, 0777) != 0 && errno != EEXIST)
            return file_fail(error, LEVIN_FAILED, "make the folder", partial);
        *slash = '/';
    }
    return LEVIN_OK;
}

levin_status file_open(const char *path, int *descriptor, uint64_t *size, levin_error *error)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for ever. */
    const int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (opened < 0)
        return file_fail(error, LEVIN_INVALID, "open", path);
    struct stat about;
    if (fstat(opened, &about) != 0 || !S_ISREG(about.st_mode)) {
        close(opened);
        return levin_fail(error, LEVIN_INVALID, "%s is not a regular file.", path);
    }
    *descriptor = opened;
    *size = (uint64_t)about.st_size;
    return LEVIN_OK;
}

levin_status file_read(int descriptor, const char *path, uint64_t offset, void *data, size_t size,
                       levin_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got =
            pread(descriptor, (char *)data + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return levin_fail(error, LEVIN_INVALID, "%s is truncated.", path);
        if (got < 0 && errno != EINTR)
            return file_fail(error, LEVIN_FAILED, "read", path);
        done += got > 0 ? (size_t)got : 0;
    }
    return LEVIN_OK;
}

levin_status file_write(int descriptor, const char *path, uint64_t offset, const void *data,
                        size_t size, levin_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t put =
            pwrite(descriptor, (const char *)data + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return file_fail(error, LEVIN_FAILED, "write", path);
        done += put > 0 ? (size_t)put : 0;
    }
    return LEVIN_OK;
}

static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

levin_status staged_file_open(staged_file *file, const char *path, levin_error *error)
{
    const int folder = folder_length(path);
    if (snprintf(file->temporary, PATH_MAX, "%.*s.%s.tmp", folder, path, path + folder) >= PATH_MAX)
        return too_long(path, error);
    memcpy(file->path, path, strlen(path) + 1);
    /* A rename would replace a device or a pipe, such as /dev/null, instead of writing to it. */
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return levin_fail(error, LEVIN_INVALID, "cannot write %s: it is not a regular file.", path);
    unlink(file->temporary);
    file->descriptor = open(file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor < 0)
        return file_fail(error, LEVIN_FAILED, "write", path);
    file->is_open = 1;
    file->size = 0;
    return LEVIN_OK;
}

levin_status staged_file_write(staged_file *file, const void *data, size_t size, levin_error *error)
{
    LEVIN_TRY(file_write(file->descriptor, file->path, file->size, data, size, error));
    file->size += size;
    return LEVIN_OK;
}

/* Makes a rename durable. Some network file systems refuse this, and need none. */
static void sync_folder_of(const char *path)
{
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
}

levin_status staged_file_commit(staged_file *file, const char *backup, levin_error *error)
{
    if (fsync(file->descriptor) != 0)
        return file_fail(error, LEVIN_FAILED, "write", file->path);
    if (backup && rename(file->path, backup) != 0 && errno != ENOENT)
        return file_fail(error, LEVIN_FAILED, "replace", backup);
    if (rename(file->temporary, file->path) != 0)
        return file_fail(error, LEVIN_FAILED, "replace", file->path);
    file->temporary[0] = '\0';
    sync_folder_of(file->path);
    return LEVIN_OK;
}

void staged_file_close(staged_file *file)
{
    if (!file->is_open)
        return;
    close(file->descriptor);
    if (file->temporary[0])
        unlink(file->temporary);
    file->is_open = 0;
}

levin_status file_replace(const char *path, const void *data, size_t size, levin_error *error)
{
    staged_file file = {0};
    levin_status status = staged_file_open(&file, path, error);
    if (status == LEVIN_OK)
        status = staged_file_write(&file, data, size, error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    staged_file_close(&file);
    return status;
}

static levin_status read_to_end(int file, const char *path, const levin_sink *sink,
                                levin_error *error)
{
    for (size_t total = 0; total <= 64 << 20;) {
        char chunk[4096];
        const ssize_t count = read(file, chunk, sizeof chunk);
        if (count <= 0)
            return count == 0 ? LEVIN_OK : file_fail(error, LEVIN_FAILED, "read", path);
        LEVIN_TRY(sink->write(sink->context, chunk, (uint64_t)count, error));
        total += (size_t)count;
    }
    return levin_fail(error, LEVIN_FAILED, "%s is larger than 64 MiB.", path);
}

levin_status file_read_all(const char *path, const levin_sink *sink, levin_error *error)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return file_fail(error, LEVIN_FAILED, "open", path);
    const levin_status status = read_to_end(file, path, sink, error);
    close(file);
    return status;
}
