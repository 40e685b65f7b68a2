/* A schedule gives the learning rate of each step after the warm-up. Since 1.1.
 *
 * Levin does the warm-up, and counts in steps or in epochs as --lr-scheduler.interval says. A
 * schedule's options are --lr-scheduler.NAME, and the host's `option` also reads Levin's own of
 * that form, such as "min-lr". During the warm-up, the momentum is the optimizer's own. */
#ifndef LEVIN_SCHEDULE_H
#define LEVIN_SCHEDULE_H

#include <levin/callback.h>

LEVIN_BEGIN_DECLS

typedef struct levin_schedule_point {
    uint32_t struct_size;
    int64_t position; /* Steps or epochs completed since the warm-up: 0 or more. */
    /* The position at which the schedule ends. A run may go beyond it, and a long warm-up may leave
     * it at 0. It means nothing without LEVIN_SCHEDULE_HAS_LENGTH. */
    int64_t length;
    double base_rate; /* --optimizer.lr, times a parameter group's factor. */

    double rate;     /* The result. It arrives as the rate without a schedule. */
    double momentum; /* A second result, with LEVIN_SCHEDULE_SETS_MOMENTUM. */
} levin_schedule_point;

enum {
    LEVIN_SCHEDULE_HAS_LENGTH = 1,   /* Levin refuses a run whose length is unknown. */
    LEVIN_SCHEDULE_SETS_MOMENTUM = 2 /* Levin refuses an optimizer that cannot follow. */
};

typedef struct levin_schedule {
    uint32_t struct_size;
    /* Optional. Its LEVIN_SCHEDULE_* flags, which may depend on its options. */
    uint32_t (*flags)(void *self);
    /* Fills in the results. It changes no state: Levin asks for each parameter group, and may ask
     * for any position. */
    void (*evaluate)(void *self, levin_schedule_point *point);
    /* Optional. As a callback's, before those, and only in a fit. What it learns here belongs in
     * `save_state`, and must be the same on every rank, as the host's `metric` is. */
    levin_status (*event)(void *self, const levin_event *event, levin_error *error);
} levin_schedule;

LEVIN_END_DECLS
#endif
