/* Step statistics: the few numbers that the ranks all-reduce once per step or batch. They are the
 * loss, its weight, and each rank's flags to stop or to save. A model's own sums, for its metrics
 * and buffers, follow in a second all-reduce if it has any.
 *
 * A round is: `begin`; the model adds to `on_device->sums.totals`; `reduce`; `wait`, if the device
 * is to use the sums; `end`. Every rank takes part in every round. The sums stay in device memory
 * and are copied back behind the step's kernels. The host takes each result a fixed number of
 * rounds later, so it never drains the device, and all ranks act on a flag at the same step. */
#ifndef LEVIN_CORE_STEP_STATS_H
#define LEVIN_CORE_STEP_STATS_H

#include "core/launch/signals.h"
#include "core/runtime/device.h"

#include <stdatomic.h>
#include <stdbool.h>

enum { STEP_STATS_ROUNDS = 4 };

/* What the host contributes. After the all-reduce, a flag is the number of ranks that set it. */
typedef struct step_flags {
    double samples;
    double stop, save, overtime;
    double signals[STOP_SIGNAL_COUNT];
} step_flags;

typedef struct step_sums {
    levin_totals totals;
    step_flags flags;
    /* The optimizer step adds these after the all-reduce, as far as it needs them. */
    double state_squares;    /* Of this rank's optimizer state. */
    double gradient_squares; /* The squared norm of the summed gradient. */
    double gradient_weight;  /* What that gradient is divided by. */
} step_sums;

typedef struct device_stats {
    step_sums sums;
    double own_weight; /* This rank's part of the loss's weight. */
    float gradient_scale;
} device_stats;

/* Starts zeroed. */
typedef struct step_stats {
    atomic_int requests; /* This rank's LEVIN_REQUEST_* flags, not yet reduced. */
    double deadline;     /* When --max-time asks to stop. */
    bool stop, save;     /* Agreed by all ranks. The reader clears `save`. */
    int signal;          /* Likewise: a signal that some rank received, or 0. */
    double cutoff;       /* When to abandon the validation under way, or 0 for never. */
    bool overtime;       /* Agreed by all ranks: that time has passed. The reader clears it. */

    device *device;
    device_stats *on_device;
    struct step_staging *staging;
    uint64_t marks[STEP_STATS_ROUNDS];
    int64_t ended, taken; /* Rounds. */
    uint64_t ticket;

    int64_t metric_doubles;   /* A sum and a weight for each of the model's metrics. */
    const double *model_sums; /* This round's, on the device; or NULL. */
    double *metrics;          /* The metrics' part of those, for each round in flight. */
} step_stats;

levin_status step_stats_open(step_stats *self, device *target, double deadline,
                             uint32_t metric_count, levin_error *error);
void step_stats_close(step_stats *self);

levin_status step_stats_begin(step_stats *self, levin_error *error);
/* Starts the all-reduce, with this rank's sample count and flags, and that of `count` doubles of
 * the model's, in device memory. Those start with the metrics, unless there are none. */
levin_status step_stats_reduce(step_stats *self, int64_t samples, double *model_sums, int64_t count,
                               levin_error *error);
levin_status step_stats_wait(step_stats *self, levin_error *error);
levin_status step_stats_end(step_stats *self, levin_error *error);

/* Whether a result must be taken now: to keep up, or with `drain` to leave none behind. */
bool step_stats_is_due(const step_stats *self, bool drain);
/* Waits for the oldest result, and updates `stop`, `save` and `signal` from it. */
levin_status step_stats_take(step_stats *self, step_sums *sums, levin_error *error);
/* The result that was taken last, and the sum and weight of each metric in it. */
const step_sums *step_stats_last(const step_stats *self);
const double *step_stats_metrics(const step_stats *self);
/* A whole round for the flags alone. No earlier result may be outstanding. */
levin_status step_stats_sync_flags(step_stats *self, levin_error *error);

#endif
