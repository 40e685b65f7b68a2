/* The few numbers that ranks add up once a step: the loss, its weight, and their votes.
 *
 * They are summed where the accelerator's memory is, and come back to the host behind the step's
 * work. The host reads them a fixed number of rounds later, so that it never drains a device, and
 * every rank learns each result at the same point of its loop. */
#ifndef LEVIN_CORE_TALLY_H
#define LEVIN_CORE_TALLY_H

#include "core/trainer/device.h"

enum { TALLY_SIGNALS = 4, TALLY_ROUNDS = 4 };

/* What only the host knows. A vote is the number of ranks in favour. */
typedef struct ballot {
    double samples;
    double stop, save;
    double signals[TALLY_SIGNALS];
} ballot;

typedef struct tally_sums {
    levin_totals totals;
    ballot ballot;
} tally_sums;

/* In the accelerator's memory. */
typedef struct tally_sheet {
    tally_sums sums;
    double own_weight; /* This rank's part of the weight. */
    double squares;    /* Of the gradient. */
    float gradient_scale;
} tally_sheet;

typedef struct tally_result {
    int32_t part; /* LEVIN_PART_*, or TALLY_NO_PART for a round that only votes. */
    int64_t step;
    tally_sums sums;
} tally_result;

enum { TALLY_NO_PART = -1 };

/* Starts zeroed. */
typedef struct tally {
    device *device;
    tally_sheet *sheet;
    struct tally_staging *staging;
    struct {
        int32_t part;
        int64_t step;
        uint64_t mark;
    } rounds[TALLY_ROUNDS];
    int64_t ended, taken;
    uint64_t ticket;
} tally;

levin_status tally_open(tally *self, device *target, levin_error *error);
void tally_close(tally *self);

/* A round is: begin; the model adds to the sheet's totals; cast; await, if the accelerator is to
 * use the sums; end. Every rank takes part in every round. */
levin_status tally_begin(tally *self, levin_error *error);
levin_status tally_cast(tally *self, const ballot *mine, levin_error *error);
levin_status tally_await(tally *self, levin_error *error);
levin_status tally_end(tally *self, int32_t part, int64_t step, levin_error *error);

/* Whether a result must be taken now: to keep up, or with `drain` to leave none out. */
int tally_is_due(const tally *self, int drain);
/* The oldest result. Blocks until it is there. */
levin_status tally_take(tally *self, tally_result *result, levin_error *error);

void ballot_set_signal(ballot *self, int signal);
/* A signal that some rank received, or 0. */
int ballot_signal(const ballot *self);

#endif
