/* Runs the model on a micro-batch, and brings its outputs to the host. */
#ifndef LEVIN_CORE_INFERENCE_H
#define LEVIN_CORE_INFERENCE_H

#include "core/predict/predict.h"

/* Starts zeroed. */
typedef struct inference {
    const predict_context *context;
    int64_t targets; /* Per sample. */
    int64_t classes; /* Scores per target; 0 if a target is one value. */
    float *outputs;  /* In host memory. */
    float *on_device;
} inference;

levin_status inference_open(inference *self, const predict_context *context, int64_t samples,
                            levin_error *error);
/* Every rank calls it, with or without samples. Outputs that are not finite are an error. */
levin_status inference_run(inference *self, const device_batch *batch, levin_error *error);
void inference_close(inference *self);

/* In place. */
void softmax(float *scores, int64_t count, double temperature);
/* The first of the highest scores. */
int64_t argmax(const float *scores, int64_t count);

#endif
