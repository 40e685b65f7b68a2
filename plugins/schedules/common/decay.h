/* What the schedules that decay towards --lr-scheduler.min-lr share. */
#ifndef LEVIN_SCHEDULES_DECAY_H
#define LEVIN_SCHEDULES_DECAY_H

#include <levin/schedule.h>

/* The `flags` slot of a schedule that always needs a length. */
static inline uint32_t has_length(void *self)
{
    (void)self;
    return LEVIN_SCHEDULE_HAS_LENGTH;
}

/* The share of `length` that `position` has covered, from 0 to 1. */
static inline double decay_progress(int64_t position, int64_t length)
{
    return position == 0 ? 0 : position < length ? (double)position / (double)length : 1;
}

/* A factor of 1 gives the base rate, and 0 the minimum. A decay that has not begun leaves the rate
 * alone, since a delayed warm-up may still be under way. */
static inline void decay_apply(levin_schedule_point *point, double min_lr, double factor)
{
    if (point->position > 0 || factor != 1)
        point->rate = min_lr + (point->base_rate - min_lr) * factor;
}

#endif
