/* The learning rate of each step: the warm-up, and after it the schedule plugin's.
 *
 * A position counts completed steps, or with --lr-scheduler.interval=epoch completed epochs, and so
 * do all the options. */
#ifndef LEVIN_CORE_SCHEDULE_H
#define LEVIN_CORE_SCHEDULE_H

#include "core/config/config.h"
#include "core/registry/instance.h"

typedef struct schedule {
    const struct schedule_config *config;
    const instance *plugin;
    uint32_t flags; /* The plugin's LEVIN_SCHEDULE_*. */
    bool counts_epochs;
    double base_rate;
    int64_t decay_start, total; /* With their defaults worked out. */
} schedule;

typedef struct schedule_value {
    double rate;
    double momentum; /* NaN to leave the optimizer's own. */
} schedule_value;

uint32_t schedule_flags(const instance *plugin);
/* `run_steps` is the run's length, or 0 if it has none. If the schedule takes its length from that,
 * it records the option, so that checkpoints keep it. */
levin_status schedule_create(schedule *self, const run_config *config, const instance *plugin,
                             int64_t run_steps, levin_error *error);
/* For the run's next step, and a parameter group that has `factor` times --optimizer.lr. */
levin_status schedule_next(const schedule *self, double factor, schedule_value *value,
                           levin_error *error);
/* The number of steps after which the rate stays 0, or INT64_MAX. */
int64_t schedule_zero_from(const schedule *self);

#endif
