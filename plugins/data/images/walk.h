/* Finds the images of one part of the data, and their classes, without opening any.
 *
 * A folder is divided into parts if a subfolder named train, val or test has folders of its own, or
 * if it has no other subfolders than those; otherwise `train` is a class like `bus`. Each subfolder
 * of a part is a class, with all images at any depth below it. Prediction takes every image. */
#ifndef LEVIN_DATA_IMAGES_WALK_H
#define LEVIN_DATA_IMAGES_WALK_H

#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <levin/data.h>

typedef struct image_file {
    uint64_t name;  /* The offset in `names` of its path below the root. */
    int64_t folder; /* Its class's index in `folders`. */
} image_file;

/* Starts zeroed. */
typedef struct file_list {
    buffer files;   /* image_file, in sorted order. */
    buffer folders; /* uint64_t: the offset in `names` of each class's name, in sorted order. */
    buffer names;   /* NUL-terminated. */
} file_list;

/* Leaves the list empty if there is no such part. A root that is a file has an empty name. */
levin_status walk(const levin_host *host, const char *root, const levin_data_request *request,
                  file_list *found, levin_error *error);
void file_list_free(file_list *self);

/* Joins the root and a name from the list. */
levin_status walk_path(char path[PATH_MAX], const char *root, const char *name, levin_error *error);

#endif
