/* The metric log. A metric is a name, a sum and a weight. Logging adds to this rank's pending sums
 * and never communicates. Publishing, at points that all ranks reach together, merges them by name,
 * updates the latest values and writes a record to the loggers. */
#ifndef LEVIN_CORE_METRIC_LOG_H
#define LEVIN_CORE_METRIC_LOG_H

#include "core/checkpoint/metadata.h"
#include "core/trainer/metrics.h"

/* Starts zeroed. */
typedef struct metric_log {
    metrics pending, latest;
    metrics step;             /* The model's own, over all ranks, in the last training step. */
    metrics epoch;            /* The same, summed over the epoch so far. */
    instance *const *loggers; /* The open ones: none but on rank 0. */
    size_t logger_count;
} metric_log;

levin_status metric_log_open(metric_log *self, instance *const *loggers, size_t count,
                             const options *set, levin_error *error);
void metric_log_finish(const metric_log *self, bool stopped);
levin_status metric_log_flush(const metric_log *self, levin_error *error);

/* Every rank calls these two. `group` is NULL for a lone rank. */
levin_status metric_log_publish(metric_log *self, process_group *group, int64_t step, int64_t epoch,
                                levin_error *error);
levin_status metric_log_save(const metric_log *self, process_group *group, json_t *metadata,
                             levin_error *error);
/* The saved pending sums are those of all ranks, so only rank 0 is to keep them. */
levin_status metric_log_restore(metric_log *self, const safetensors *checkpoint,
                                levin_error *error);

#endif
