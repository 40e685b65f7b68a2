/* What the data plugins share: an owner for the memory behind their sets, and ways to fill it. */
#ifndef LEVIN_DATA_SOURCE_H
#define LEVIN_DATA_SOURCE_H

#include "sdk/support/shape.h"

#include <levin/data.h>

/* The `self` of a data plugin, or its first member. All that it hands out lasts until
 * `source_destroy`, so a failed `open` has nothing to undo. */
typedef struct source {
    const levin_host *host;
    struct holding *holdings;
} source;

/* These two fit the slots of levin_plugin. */
levin_status source_create(const levin_host *host, void **self, levin_error *error);
void source_destroy(void *self);

/* Zeroed memory, or NULL. */
void *source_allocate(source *self, size_t size);
/* Maps a whole file, so that the ranks of a machine share its pages. An empty file is refused. */
levin_status source_map(source *self, const char *path, levin_bytes *bytes, levin_error *error);
/* Memory that one rank of the machine fills. `path` and `what` name it, to the ranks and in the
 * message if it is too large. */
levin_status source_share(source *self, const char *path, const char *what, uint64_t size,
                          levin_fill fill, void *context, const void **memory, levin_error *error);

#define SOURCE_PATH_OPTION                                                                         \
    {                                                                                              \
        "path", LEVIN_OPTION_TEXT, NULL, "What to read in this format, whatever its name"          \
    }

/* The request's path, or else that option. */
levin_status source_path(const source *self, const levin_data_request *request, const char **path,
                         levin_error *error);

/* Whether a path ends in `suffix`, in any letter case. */
int path_has_suffix(const char *path, const char *suffix);
/* Reads a regular file's first bytes. Returns 0 if it has fewer, or cannot be read. */
int path_peek(const char *path, void *start, size_t size);

/* The part that serves a request, given whether the training, validation and test parts exist;
 * or -1. */
int request_part(const levin_data_request *request, const int present[LEVIN_PART_PREDICT]);
/* Whether a file of one part serves a request. */
static inline int request_takes_whole_file(const levin_data_request *request)
{
    return request->part == LEVIN_PART_TRAIN || request->any_part;
}
/* Predicting with a model whose outputs are known has no use for targets, right or wrong. */
static inline int request_ignores_targets(const levin_data_request *request)
{
    return request->part == LEVIN_PART_PREDICT && request->expected;
}

/* Adds bytes to a fingerprint: all of them up to 4 MiB, and evenly spread pieces beyond that. */
uint64_t fingerprint_add(uint64_t fingerprint, const void *data, uint64_t size);

static inline shape_text shape_list(int32_t rank, const int64_t *shape)
{
    return shape_join(rank, shape, ", ");
}
/* Refuses samples that the model was not built for. Axes of length one do not count, and a flat
 * sample fits any shape of its size. `what` names the samples in the message. */
levin_status shape_check(const char *what, const levin_tensor *found, const levin_tensor *expected,
                         levin_error *error);

#endif
