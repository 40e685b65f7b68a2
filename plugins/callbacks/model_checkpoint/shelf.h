/* Rankings of checkpoints, and the files that rank 0 keeps for them.
 *
 * The files have a list of their own beside them, because they can be ahead of the ranking that a
 * run resumes with: a crash, or a run's closing validation, comes after last.safetensors. */
#ifndef LEVIN_CALLBACKS_SHELF_H
#define LEVIN_CALLBACKS_SHELF_H

#include "plugins/callbacks/common/watch.h"
#include "sdk/support/buffer.h"

/* A ranking is a buffer of these, lowest score first. */
typedef struct entry {
    double score;
    int64_t epoch, step;
} entry;

typedef struct file_name {
    char text[80];
} file_name;

file_name entry_name(const entry *self);

static inline int64_t ranking_length(const buffer *ranking)
{
    return (int64_t)(ranking->size / sizeof(entry));
}

/* Adds an entry after its equals, in place of any for the same step. */
levin_status ranking_insert(buffer *ranking, const entry *added, int64_t *place,
                            levin_error *error);

/* Lists a file that has been written, and removes all but the best `most`. */
levin_status shelf_add(const watch *metric, const entry *added, int64_t most, levin_error *error);
levin_status shelf_announce_best(const watch *metric, levin_error *error);

#endif
