/* Reads one folder. Hidden files, and those that file managers leave, are passed over. A link is
 * taken for what it leads to. */
#ifndef LEVIN_DATA_IMAGES_DIRECTORY_H
#define LEVIN_DATA_IMAGES_DIRECTORY_H

#include "sdk/support/buffer.h"

#include <stdbool.h>
#include <sys/stat.h>

/* An image is known by the ending of its name, in any letter case. */
typedef enum entry_kind { ENTRY_IMAGE, ENTRY_OTHER, ENTRY_FOLDER } entry_kind;

typedef struct directory_entry {
    const char *name;
    entry_kind kind;
} directory_entry;

/* Starts zeroed. */
typedef struct directory {
    directory_entry *entries; /* Files and then folders, each by the bytes of their names. */
    size_t count, folders;
    struct stat about;
    buffer text;
} directory;

levin_status directory_read(directory *self, const char *path, levin_error *error);
void directory_free(directory *self);

static inline const directory_entry *directory_folder(const directory *self, size_t index)
{
    return &self->entries[self->count - self->folders + index];
}

/* Whether a path is an image, or a short search finds one below it; in any common format. */
bool path_has_images(const char *path);

#endif
