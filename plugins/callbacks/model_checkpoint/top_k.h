/* The top-k list of checkpoints, and the files that rank 0 keeps for it.
 *
 * kept_checkpoints.json alone decides what is deleted. It holds k, so that it outlasts a resume
 * without the callback, and it keeps the lists of metrics that were monitored earlier, whose files
 * are never deleted. */
#ifndef LEVIN_CALLBACKS_TOP_K_H
#define LEVIN_CALLBACKS_TOP_K_H

#include "plugins/common/monitor.h"
#include "sdk/support/buffer.h"

#include <jansson.h>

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

/* Rank 0's copy of the file. Starts zeroed, but for `metric`. */
typedef struct kept_list {
    const monitor *metric;
    int64_t top_k; /* INT64_MAX for all; -1 while the file does not say. */
    buffer ranking;
    int64_t unwritten; /* Entries that the file lacks. */
    json_t *earlier;   /* The lists of other metrics. */
} kept_list;

levin_status kept_list_read(kept_list *self, levin_error *error);
/* Lists an entry, if its file exists, and removes all files but the best k. A long list to which
 * files are only added is rewritten at intervals, which keeps the cost per file constant. */
levin_status kept_list_add(kept_list *self, const entry *added, levin_error *error);
int kept_list_has(const kept_list *self, int64_t step);
levin_status kept_list_flush(kept_list *self, levin_error *error);
levin_status kept_list_report_best(const kept_list *self, levin_error *error);
void kept_list_free(kept_list *self);

#endif
