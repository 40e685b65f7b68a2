/* Whole reads and writes whose errors name the path, and files that appear all at once. */
#ifndef LEVIN_SUPPORT_FILES_H
#define LEVIN_SUPPORT_FILES_H

#include <levin/types.h>
#include <limits.h>

/* Fails with "cannot VERB PATH: " and the text of errno. */
levin_status file_fail(levin_error *error, levin_status status, const char *verb, const char *path);

levin_status path_join(char joined[PATH_MAX], const char *folder, const char *name,
                       levin_error *error);
/* The path of one of Levin's caches: `name` under $LEVIN_CACHE, or else under the user's caches. */
levin_status cache_folder(char folder[PATH_MAX], const char *name, levin_error *error);
/* Makes a folder and any that are missing above it. */
levin_status folder_make(const char *path, levin_error *error);
/* Makes the renames in an open folder durable. Some network file systems refuse, and need none. */
void folder_sync(int folder);

/* Whether two paths, either of which may be NULL, lead to one existing file. */
int files_same(const char *first, const char *second);
/* Whether `name`, relative to `folder` as in openat, leads to the open file. */
int file_is_at(int descriptor, int folder, const char *name);

/* Opens a regular file that the user named; a failure is LEVIN_INVALID. */
levin_status file_open(const char *path, int *descriptor, uint64_t *size, levin_error *error);
/* Reads exactly `size` bytes; an early end is LEVIN_INVALID. */
levin_status file_read(int descriptor, const char *path, uint64_t offset, void *data, size_t size,
                       levin_error *error);
levin_status file_write(int descriptor, const char *path, uint64_t offset, const void *data,
                        size_t size, levin_error *error);
/* Copies a file of unknown size, such as one in /proc, to `sink`. Fails beyond 64 MiB, and never
 * blocks on a pipe or a device. */
levin_status file_read_all(const char *path, const levin_sink *sink, levin_error *error);

/* A file that is written beside its target and then renamed over it, so that a crash leaves the old
 * file or the new one. The temporary file is .NAME.tmp, and is locked while it is written. A second
 * writer takes .NAME.1.tmp, and one that a crash left is replaced, so they do not pile up. */
typedef struct staged_file {
    int is_open;
    int descriptor, folder;
    uint64_t size;
    char path[PATH_MAX];
    char temporary[NAME_MAX + 1]; /* Within `folder`. */
} staged_file;

levin_status staged_file_open(staged_file *file, const char *path, levin_error *error);
/* `name` is relative to an open folder, whose path is only for messages. */
levin_status staged_file_open_at(staged_file *file, int folder, const char *folder_path,
                                 const char *name, levin_error *error);
levin_status staged_file_write(staged_file *file, const void *data, size_t size,
                               levin_error *error);
/* Syncs and renames. If `backup` is not NULL, the old file takes that name in its folder. */
levin_status staged_file_commit(staged_file *file, const char *backup, levin_error *error);
/* Drops the temporary file unless it was committed. Safe on a zeroed struct. */
void staged_file_close(staged_file *file);

/* Replaces a small file, staged. */
levin_status file_replace(const char *path, const void *data, size_t size, levin_error *error);
levin_status file_replace_at(int folder, const char *folder_path, const char *name,
                             const void *data, size_t size, levin_error *error);

#endif
