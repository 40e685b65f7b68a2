/* Reads a run's best checkpoint from the list that the model_checkpoint callback keeps. That list
 * is in order, so the metric's direction is decided in the callback alone. */
#ifndef LEVIN_CORE_RUN_BEST_H
#define LEVIN_CORE_RUN_BEST_H

#include "core/checkpoint/run_folder.h"

typedef struct best_checkpoint {
    char path[PATH_MAX]; /* Empty if the run keeps none by a metric. */
    char metric[128];
    double value;
    int64_t step;
    bool is_runner_up; /* A better one has been removed. */
} best_checkpoint;

levin_status run_find_best(const char *run, best_checkpoint *best, levin_error *error);

#endif
