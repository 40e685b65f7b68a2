/* Named arrays in a .safetensors or .npz file, or the one array of an .npy file, named "x". */
#ifndef LEVIN_DATA_ARCHIVE_H
#define LEVIN_DATA_ARCHIVE_H

#include "plugins/data/common/array.h"
#include "sdk/support/safetensors.h"

enum { ARCHIVE_SAFETENSORS = 1, ARCHIVE_NPZ, ARCHIVE_NPY };

/* Starts zeroed. */
typedef struct archive {
    const char *path;
    int format;
    size_t count;
    uint64_t file_size;
    safetensors tensors;
    struct zip *zip;
} archive;

typedef struct archive_name {
    char text[64];
} archive_name;

/* Detects the format from a file's first bytes or else its suffix. Returns 0 if it is unknown. */
int archive_format(const char *path);
levin_status archive_open(archive *self, const char *path, levin_error *error);
void archive_close(archive *self);

/* Returns an array's name, truncated if it is long. */
archive_name archive_name_at(const archive *self, size_t index);
/* Fills in an array whose path and name are set. Its data outlives the archive. */
levin_status archive_read(const archive *self, data_source *source, size_t index, array *values,
                          levin_error *error);

#endif
