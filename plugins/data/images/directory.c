#include "plugins/data/images/directory.h"

#include "sdk/support/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const READ_ENDINGS[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", NULL};
static const char *const UNREAD_ENDINGS[] = {".bmp",  ".gif", ".tif", ".tiff", ".heic",
                                             ".avif", ".ppm", ".pgm", NULL};
static const char *const CLUTTER[] = {"Thumbs.db", "desktop.ini", "__MACOSX",
                                      "@eaDir",    "Icon\r",      NULL};

static bool is_among(const char *text, const char *const *list)
{
    while (text && *list && strcasecmp(text, *list) != 0)
        list++;
    return text && *list;
}

static bool is_clutter(const char *name)
{
    return name[0] == '.' || is_among(name, CLUTTER);
}

/* Most file systems give the type with the name, which saves a call for each file. */
static bool is_folder(DIR *stream, const struct dirent *entry)
{
    struct stat about;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(stream), entry->d_name, &about, 0) == 0 && S_ISDIR(about.st_mode);
}

/* Appends each entry to the text as a byte for its kind, and its name. */
static levin_status read_names(directory *self, DIR *stream, const char *path, levin_error *error)
{
    for (const struct dirent *entry; (errno = 0, entry = readdir(stream));) {
        if (is_clutter(entry->d_name))
            continue;
        const uint8_t kind = is_folder(stream, entry)                              ? ENTRY_FOLDER
                             : is_among(strrchr(entry->d_name, '.'), READ_ENDINGS) ? ENTRY_IMAGE
                                                                                   : ENTRY_OTHER;
        LEVIN_TRY(buffer_append(&self->text, &kind, 1, error));
        LEVIN_TRY(buffer_append(&self->text, entry->d_name, strlen(entry->d_name) + 1, error));
        self->count++;
        self->folders += kind == ENTRY_FOLDER;
    }
    if (errno != 0 || fstat(dirfd(stream), &self->about) != 0)
        return file_fail(error, LEVIN_INVALID, "list", path);
    return LEVIN_OK;
}

static int by_kind_then_name(const void *first, const void *second)
{
    const directory_entry *a = first, *b = second;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->name, b->name);
}

levin_status directory_read(directory *self, const char *path, levin_error *error)
{
    DIR *stream = opendir(path);
    if (!stream)
        return errno == ENOMEM ? out_of_memory(error)
                               : file_fail(error, LEVIN_INVALID, "list", path);
    const levin_status status = read_names(self, stream, path, error);
    closedir(stream);
    LEVIN_TRY(status);
    self->entries = malloc((self->count + 1) * sizeof *self->entries);
    if (!self->entries)
        return out_of_memory(error);
    const char *at = self->text.data;
    for (size_t i = 0; i < self->count; i++, at += 2 + strlen(at + 1))
        self->entries[i] = (directory_entry){at + 1, (entry_kind)*at};
    qsort(self->entries, self->count, sizeof *self->entries, by_kind_then_name);
    return LEVIN_OK;
}

void directory_free(directory *self)
{
    free(self->entries);
    buffer_free(&self->text);
}

static bool is_any_image(const char *name)
{
    const char *ending = strrchr(name, '.');
    return is_among(ending, READ_ENDINGS) || is_among(ending, UNREAD_ENDINGS);
}

static bool search(const char *path, int depth, int64_t *entries_left)
{
    DIR *stream = opendir(path);
    /* Opening the data will say that memory is short. */
    if (!stream)
        return errno == ENOMEM || (errno == ENOTDIR && is_any_image(path));
    bool found = false;
    for (const struct dirent *entry; !found && --*entries_left > 0 && (entry = readdir(stream));) {
        char below[PATH_MAX];
        levin_error ignored;
        if (is_clutter(entry->d_name))
            continue;
        found = is_folder(stream, entry)
                    ? depth > 0 && path_join(below, path, entry->d_name, &ignored) == LEVIN_OK &&
                          search(below, depth - 1, entries_left)
                    : is_any_image(entry->d_name);
    }
    closedir(stream);
    return found;
}

bool path_has_images(const char *path)
{
    enum { DEPTH = 6 };
    int64_t entries_left = 200000;
    return search(path, DEPTH, &entries_left);
}
