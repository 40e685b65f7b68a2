#include "sdk/support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_WRITERS = 100 };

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

levin_status cache_folder(char folder[PATH_MAX], const char *name, levin_error *error)
{
    static const char *const places[][2] = {
        {"LEVIN_CACHE", ""}, {"XDG_CACHE_HOME", "levin"}, {"HOME", ".cache/levin"}};
    for (size_t i = 0; i < LEVIN_COUNT(places); i++) {
        const char *base = getenv(places[i][0]);
        char caches[PATH_MAX];
        if (!base || !*base)
            continue;
        LEVIN_TRY(path_join(caches, base, places[i][1], error));
        return path_join(folder, caches, name, error);
    }
    return levin_fail(error, LEVIN_INVALID, "HOME is not set.");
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

int file_is_at(int descriptor, int folder, const char *name)
{
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && fstatat(folder, name, &named, 0) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

int files_same(const char *first, const char *second)
{
    struct stat a, b;
    return first && second && stat(first, &a) == 0 && stat(second, &b) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Whether `name` is this open file, now locked. A file system without locks grants every lock. */
static int lock_temporary(int descriptor, int folder, const char *name)
{
    return (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
           file_is_at(descriptor, folder, name);
}

static void remove_if_abandoned(int folder, const char *name)
{
    const int old = openat(folder, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (old < 0)
        return;
    if (lock_temporary(old, folder, name))
        unlinkat(folder, name, 0);
    close(old);
}

static levin_status create_temporary(staged_file *file, levin_error *error)
{
    for (int number = 0; number < MAX_WRITERS; number++) {
        (void)snprintf(file->temporary, sizeof file->temporary, ".%.230s%s%.0d.tmp",
                       base_name(file->path), number ? "." : "", number);
        remove_if_abandoned(file->folder, file->temporary);
        file->descriptor =
            openat(file->folder, file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file->descriptor < 0 && errno != EEXIST)
            return file_fail(error, LEVIN_FAILED, "write", file->path);
        if (file->descriptor < 0)
            continue;
        if (lock_temporary(file->descriptor, file->folder, file->temporary))
            return LEVIN_OK;
        close(file->descriptor);
    }
    return levin_fail(error, LEVIN_FAILED, "cannot write %s: %d other processes are writing it.",
                      file->path, MAX_WRITERS);
}

levin_status staged_file_open_at(staged_file *file, int folder, const char *folder_path,
                                 const char *name, levin_error *error)
{
    char parent[PATH_MAX + 1];
    LEVIN_TRY(path_join(file->path, folder_path, name, error));
    /* A rename would replace a device or a pipe, such as /dev/null, instead of writing to it. */
    struct stat about;
    if (fstatat(folder, name, &about, 0) == 0 && !S_ISREG(about.st_mode))
        return levin_fail(error, LEVIN_INVALID, "cannot write %s: it is not a regular file.",
                          file->path);
    (void)snprintf(parent, sizeof parent, "%.*s.", (int)(base_name(name) - name), name);
    file->folder = openat(folder, parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (file->folder < 0)
        return file_fail(error, LEVIN_FAILED, "write", file->path);
    const levin_status status = create_temporary(file, error);
    if (status != LEVIN_OK)
        close(file->folder);
    file->is_open = status == LEVIN_OK;
    file->size = 0;
    return status;
}

levin_status staged_file_open(staged_file *file, const char *path, levin_error *error)
{
    return staged_file_open_at(file, AT_FDCWD, "", path, error);
}

levin_status staged_file_write(staged_file *file, const void *data, size_t size, levin_error *error)
{
    LEVIN_TRY(file_write(file->descriptor, file->path, file->size, data, size, error));
    file->size += size;
    return LEVIN_OK;
}

void folder_sync(int folder)
{
    const int descriptor = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
}

/* The old file gets a second name, so that its own stays in place until the new file takes it. */
static int keep_backup(int folder, const char *name, const char *backup)
{
    char second[NAME_MAX + 1];
    (void)snprintf(second, sizeof second, ".%.230s.tmp", backup);
    unlinkat(folder, second, 0);
    if (linkat(folder, name, folder, second, 0) == 0) {
        const int renamed = renameat(folder, second, folder, backup) == 0;
        /* Renaming one link to a file over another leaves both. */
        if (renamed)
            unlinkat(folder, second, 0);
        return renamed;
    }
    if (errno == ENOENT || errno == ENOSPC || errno == EDQUOT || errno == EIO)
        return errno == ENOENT;
    /* File systems without hard links refuse them with various codes. */
    return renameat(folder, name, folder, backup) == 0 || errno == ENOENT;
}

levin_status staged_file_commit(staged_file *file, const char *backup, levin_error *error)
{
    const char *name = base_name(file->path);
    if (fsync(file->descriptor) != 0)
        return file_fail(error, LEVIN_FAILED, "write", file->path);
    if (!file_is_at(file->descriptor, file->folder, file->temporary))
        return levin_fail(error, LEVIN_FAILED,
                          "cannot write %s: another process removed its temporary file.",
                          file->path);
    if ((backup && !keep_backup(file->folder, name, backup)) ||
        renameat(file->folder, file->temporary, file->folder, name) != 0)
        return file_fail(error, LEVIN_FAILED, "replace", file->path);
    file->temporary[0] = '\0';
    (void)flock(file->descriptor, LOCK_UN);
    folder_sync(file->folder);
    return LEVIN_OK;
}

void staged_file_close(staged_file *file)
{
    if (!file->is_open)
        return;
    if (file->temporary[0] && file_is_at(file->descriptor, file->folder, file->temporary))
        unlinkat(file->folder, file->temporary, 0);
    close(file->descriptor);
    close(file->folder);
    file->is_open = 0;
}

levin_status file_replace_at(int folder, const char *folder_path, const char *name,
                             const void *data, size_t size, levin_error *error)
{
    staged_file file = {0};
    levin_status status = staged_file_open_at(&file, folder, folder_path, name, error);
    if (status == LEVIN_OK)
        status = staged_file_write(&file, data, size, error);
    if (status == LEVIN_OK)
        status = staged_file_commit(&file, NULL, error);
    staged_file_close(&file);
    return status;
}

levin_status file_replace(const char *path, const void *data, size_t size, levin_error *error)
{
    return file_replace_at(AT_FDCWD, "", path, data, size, error);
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
