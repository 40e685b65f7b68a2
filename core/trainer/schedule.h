/* The learning rate as a function of the step. */
#ifndef LEVIN_CORE_SCHEDULE_H
#define LEVIN_CORE_SCHEDULE_H

#include "core/config/options.h"

typedef struct schedule {
    int32_t shape;
    int32_t logarithmic_warmup;
    double base, first, warmup_start, floor, gamma; /* `first` is negative if it was not given. */
    int64_t warmup_delay, warmup_steps, decay_delay, decay_start, total_steps, step_size;
} schedule;

/* Declares --lr-scheduler and every --lr-scheduler.* option. */
levin_status schedule_declare(options *settings, levin_error *error);
/* Reads them, and --optimizer.lr. `run_steps` is the run's length, or 0 if it has none. Where the
 * schedule takes its length from that, the option is set, so that checkpoints keep it. */
levin_status schedule_read(schedule *self, options *settings, int64_t run_steps,
                           levin_error *error);
/* The rate for the update that follows `step` completed ones. */
double schedule_rate(const schedule *self, int64_t step);
/* The first `step` from which that rate stays 0, or INT64_MAX. */
int64_t schedule_spent_at(const schedule *self);

#endif
