/* What the two forms of `levin predict` share: rows of predictions, and a prompt's continuation. */
#ifndef LEVIN_CORE_PREDICT_H
#define LEVIN_CORE_PREDICT_H

#include "core/trainer/session.h"

/* Takes inputs through the model, and brings its outputs to the host. Starts zeroed. */
typedef struct scorer {
    session *session;
    int64_t targets; /* Per sample. */
    int64_t classes; /* Scores per target; 0 if a target is one value. */
    float *outputs;  /* In host memory. */
    float *on_device;
} scorer;

levin_status scorer_open(scorer *self, session *owner, int64_t samples, levin_error *error);
/* Every rank calls it, with or without samples. Outputs that are not finite are an error. */
levin_status scorer_run(scorer *self, const delivery *batch, levin_error *error);
void scorer_close(scorer *self);

/* Turns scores into probabilities, in place. */
void scores_to_probabilities(float *scores, int64_t count, double temperature);
/* The first of the highest. */
int64_t scores_best(const float *scores, int64_t count);

/* continuation.c. Every rank calls it; rank 0 gets the text as its answer. */
levin_status predict_continuation(session *self, levin_error *error);

#endif
