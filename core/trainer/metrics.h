/* Named sums and weights, and their merging over ranks. */
#ifndef LEVIN_CORE_METRICS_H
#define LEVIN_CORE_METRICS_H

#include "core/distributed/process_group.h"

#include <jansson.h>

enum { METRIC_NAME_SIZE = 112 };

typedef struct metric {
    char name[METRIC_NAME_SIZE];
    double sum, weight;
} metric;

/* Starts zeroed. Metrics stay in the order of their first mention. */
typedef struct metrics {
    buffer items;
} metrics;

static inline size_t metrics_count(const metrics *self)
{
    return self->items.size / sizeof(metric);
}

static inline metric *metrics_at(const metrics *self, size_t index)
{
    return (metric *)self->items.data + index;
}

static inline void metrics_clear(metrics *self)
{
    self->items.size = 0;
}

/* Writes train_NAME, val_NAME or test_NAME, for a LEVIN_PART_*. */
void metric_name_in_part(char full[METRIC_NAME_SIZE], int32_t part, const char *name);

void metrics_free(metrics *self);

levin_status metrics_add(metrics *self, const char *name, double sum, double weight,
                         levin_error *error);
levin_status metrics_set(metrics *self, const char *name, double value, levin_error *error);
/* Calls `metrics_set` with the value of each metric of `from`. */
levin_status metrics_set_all(metrics *self, const metrics *from, levin_error *error);
/* Returns 0 if there is no such metric, or it has no weight. */
int metrics_value(const metrics *self, const char *name, double *value);

/* Makes `all` the sum of every rank's `mine`, by name. Every rank calls it; `group` is NULL for a
 * rank on its own. */
levin_status metrics_merge(const metrics *mine, process_group *group, metrics *all,
                           levin_error *error);

/* As {name: [sum, weight]}, where null stands for a sum that is not finite. */
json_t *metrics_to_json(const metrics *self);
levin_status metrics_from_json(metrics *self, json_t *json, levin_error *error);

#endif
