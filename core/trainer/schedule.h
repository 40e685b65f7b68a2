/* Learning-rate schedules: the rate as a pure function of the step, so a resume needs no state.
 *
 * The rate rises during the warm-up, and then decays from --optimizer.lr towards the minimum. A new
 * schedule is a shape in schedule.c, and its name and options in core/config. */
#ifndef LEVIN_CORE_SCHEDULE_H
#define LEVIN_CORE_SCHEDULE_H

#include "core/config/config.h"

typedef struct schedule {
    const struct schedule_config *config;
    int32_t shape;
    double base;
    int64_t decay_start, total_steps, step_size; /* With their defaults worked out. */
} schedule;

/* `run_steps` is the run's length, or 0 if it has none. If the schedule takes its length from that,
 * it records the option, so that checkpoints keep it. */
levin_status schedule_create(schedule *self, const run_config *config, int64_t run_steps,
                             levin_error *error);
/* The rate for the update that follows `step` completed ones. */
double schedule_rate(const schedule *self, int64_t step);
/* The first `step` from which that rate stays 0, or INT64_MAX. */
int64_t schedule_zero_from(const schedule *self);

#endif
