/* The top-k list of checkpoints, and the files that rank 0 keeps for it.
 *
 * The list exists twice: in the callback's state, and in kept_checkpoints.json. The file can be
 * ahead of the state that a run resumes with, because a crash, or a run's closing validation, comes
 * after last.safetensors. So only the file decides what is deleted. */
#ifndef LEVIN_CALLBACKS_TOP_K_H
#define LEVIN_CALLBACKS_TOP_K_H

#include "plugins/callbacks/common/monitor.h"
#include "sdk/support/buffer.h"

/* One checkpoint. A ranking is a buffer of entries, lowest score first. */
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
levin_status ranking_insert(buffer *ranking, const entry *added, int64_t *position,
                            levin_error *error);

/* Lists a file that has been written, and removes all but the best `most`. */
levin_status top_k_add(const monitor *metric, const entry *added, int64_t top_k,
                       levin_error *error);
levin_status top_k_report_best(const monitor *metric, levin_error *error);

#endif
