/* How long an epoch and the run are, and the learning-rate schedule over that length. */
#ifndef LEVIN_CORE_RUN_LENGTH_H
#define LEVIN_CORE_RUN_LENGTH_H

#include "core/trainer/schedule.h"

typedef struct run_length {
    int64_t epoch_samples;
    int64_t last_step; /* INT64_MAX if no limit ends the run. */
    schedule schedule;
} run_length;

/* `cursor` of the training set's `samples` are done in the run's present epoch. Also sets the run's
 * `steps_per_epoch` and `last_step`. */
levin_status run_length_measure(run_length *self, const run_config *config, int64_t samples,
                                int64_t cursor, levin_run *run, levin_error *error);

/* Whether any option limits the run. Without one, it ends with its first epoch. */
bool run_length_is_given(const run_config *config);

#endif
