/* An evaluation's scores, on their way from the device to a tally, and what is made of that: the
 * metrics of --metrics, and a table of the classes. */
#ifndef LEVIN_CORE_SCORING_H
#define LEVIN_CORE_SCORING_H

#include "core/trainer/rank_state.h"
#include "core/trainer/tally.h"

/* A micro-batch's scores and stored targets in staging memory, which arrive with `mark`. */
typedef struct score_copy {
    float *scores;
    void *targets;
    int64_t target_count; /* 0 if it has been tallied. */
    uint64_t mark;
} score_copy;

/* If the model writes no scores, `on_device` is NULL, and only the loss is measured. */
typedef struct scoring {
    rank_state *rank;
    int32_t part;
    const bound_tensor *bound; /* The targets. */
    float *on_device;          /* What the model is to write to. */
    /* A GPU has two, so that the host tallies one micro-batch while the next one runs. */
    score_copy copies[2];
    uint32_t copy_count, next_copy;
    float *targets; /* Those being tallied. */
    tally tally;
    /* For LEVIN_CALLBACK_PREDICTIONS: the floats of this rank's micro-batches in the batch. */
    buffer batch_scores, batch_targets;
} scoring;

/* Refuses --metrics and callbacks that the built model cannot serve. */
levin_status scoring_check(const rank_state *rank, levin_error *error);
/* Says what may surprise the user about them, before the run begins. */
void scoring_describe(const rank_state *rank);

/* `self` needs `scoring_close`, even after a failure. */
levin_status scoring_open(scoring *self, rank_state *rank, int32_t part, levin_error *error);
void scoring_close(scoring *self);
/* Adds the micro-batch that the model has just been given, without waiting for it. */
levin_status scoring_add(scoring *self, const device_batch *batch, levin_error *error);
/* Sends the callbacks a batch's event, with its scores if they want those. */
levin_status scoring_emit(scoring *self, levin_event event, levin_error *error);
/* Logs the pass's metrics, and renews the rank's `classes`. Every rank calls
 * it, with the mean loss of them all. */
levin_status scoring_finish(scoring *self, double loss, levin_error *error);

/* Warns of each part whose last accuracy was no better than its commonest class's share. */
void scoring_warn_of_baseline(const rank_state *rank);

#endif
