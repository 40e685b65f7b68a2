/* The base of the built-in data plugins. A data_source is an arena: it owns every allocation and
 * file mapping behind the data sets that a plugin opens, and frees them together. Plain files are
 * memory-mapped. Data that must be decoded is written once per machine into shared memory. Either
 * way, the ranks of a machine hold one copy. */
#ifndef LEVIN_DATA_SOURCE_H
#define LEVIN_DATA_SOURCE_H

#include "sdk/support/shape.h"

#include <levin/data.h>

/* The `self` of a data plugin, or its first member. Its memory lasts until `source_destroy`, so a
 * failed `open` needs no cleanup. */
typedef struct data_source {
    const levin_host *host;
    struct allocation *allocations;
} data_source;

/* Implementations of levin_plugin.create and levin_plugin.destroy. */
levin_status source_create(const levin_host *host, void **self, levin_error *error);
void source_destroy(void *self);

/* Returns zeroed memory, or NULL. */
void *source_allocate(data_source *self, size_t size);
/* Maps a whole file, so that the ranks of a machine share its pages. An empty file is refused. */
levin_status source_map(data_source *self, const char *path, levin_bytes *bytes,
                        levin_error *error);
/* The same for the first `size` bytes of an open file. */
levin_status source_map_open(data_source *self, int descriptor, const char *path, uint64_t size,
                             levin_bytes *bytes, levin_error *error);
/* Returns shared memory that one rank of the machine fills. `path` and `what` form its key, and
 * name it in the error if it is too large. */
levin_status source_share(data_source *self, const char *path, const char *what, uint64_t size,
                          levin_fill fill, void *context, const void **memory, levin_error *error);

#define SOURCE_PATH_OPTION                                                                         \
    {                                                                                              \
        "path", LEVIN_OPTION_PATH, NULL, "What to read in this format, whatever its name"          \
    }

/* Returns the request's path, or else --data.path. */
levin_status source_path(const data_source *self, const levin_data_request *request,
                         const char **path, levin_error *error);

/* Whether a path ends in `suffix`, in any letter case. */
int path_has_suffix(const char *path, const char *suffix);
/* Reads a regular file's first bytes. Returns 0 if it has fewer, or cannot be read. */
int path_peek(const char *path, void *start, size_t size);

/* Returns the split (LEVIN_PART_*) that serves a request, given which of the training, validation
 * and test splits exist; or -1. */
int request_split(const levin_data_request *request, const int exists[LEVIN_PART_PREDICT]);
/* Whether a file that is not divided into splits serves the request. */
static inline int request_wants_main_split(const levin_data_request *request)
{
    return request->part == LEVIN_PART_TRAIN || request->any_part;
}
/* Whether targets are neither read nor checked: prediction with an already built model. */
static inline int request_ignores_targets(const levin_data_request *request)
{
    return request->part == LEVIN_PART_PREDICT && request->expected;
}

/* The most of a mapped file that is read only to hash it or to check its integers. */
#define SOURCE_MAX_SCAN (256 << 20)

/* Adds bytes to a data set's fingerprint, which samples what is over 4 MiB, and if `whole` to its
 * checksum, which takes every byte. `whole` must be the same in all calls for one set. */
void dataset_hash(levin_dataset *dataset, const void *data, uint64_t size, int whole);
/* Tells the user if a training set has no checksum. */
void dataset_note_sampling(const levin_host *host, const levin_data_request *request,
                           const levin_dataset *dataset, const char *path);

/* Names for a message: "a, b, c", or "a, b and 7 more" once there is no room. Starts zeroed. */
typedef struct name_list {
    char text[400];
    size_t count, shown, length;
} name_list;

void name_list_add(name_list *self, const char *quote, const char *name);

/* Whether whole-number targets are classes, which they are if two of these hold: the distinct ones
 * are few, they repeat, and they count up from 0 or 1 without a gap. */
static inline int integers_look_like_classes(int64_t count, int64_t distinct, double low,
                                             double high)
{
    const int gapless = (low == 0 || low == 1) && high - low + 1 == (double)distinct;
    return (distinct <= 20) + (count >= 2 * distinct) + gapless >= 2;
}

static inline shape_text shape_list(int32_t rank, const int64_t *shape)
{
    return shape_join(rank, shape, ", ");
}
/* Refuses samples that the model was not built for. Axes of length one do not count, and a flat
 * sample fits any shape of its size. `what` names the samples in the message. */
levin_status shape_check(const char *what, const levin_tensor *found, const levin_tensor *expected,
                         levin_error *error);

#endif
