/* One run in one process: a call of fit, validate, test, predict, export, tokenize, gather or plan.
 *
 *     configuration -> environment -> resume source -> accelerator -> strategy -> placement
 *                   -> plugins -> set-up -> launch -> rank_main
 *
 * A job's only task sets up before it starts the other ranks, so that a mistake gets one message
 * and forked ranks inherit one copy of the data. A launcher's tasks set up after the rendezvous. */
#ifndef LEVIN_CORE_RUN_H
#define LEVIN_CORE_RUN_H

#include "core/trainer/rank_state.h"

typedef struct trainer_run {
    run_shared shared;
    rank_state primary;       /* This process's first rank. */
    run_config thread_config; /* For the other ranks, if they are threads. */
    bool delegated;           /* Another program ran the ranks, which reported for themselves. */
    int32_t delegated_status;
} trainer_run;

/* Reads the options and scans for plugins. The caller has filled `shared` up to `weights_file`. */
levin_status run_configure(trainer_run *self, const options *given, int32_t command,
                           levin_error *error);
levin_status run_execute(trainer_run *self, levin_error *error);
/* After either call has failed: tells a launcher's other tasks, if they may be waiting for it. */
void run_announce_failure(const trainer_run *self, levin_status status, const levin_error *cause);
void run_destroy(trainer_run *self);

static inline int32_t failure_exit_status(levin_status status)
{
    return status == LEVIN_INVALID || status == LEVIN_UNSUPPORTED ? 2 : 1;
}

#endif
