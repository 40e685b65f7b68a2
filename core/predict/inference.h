/* Runs the model on a micro-batch, and brings its outputs to the host. */
#ifndef LEVIN_CORE_INFERENCE_H
#define LEVIN_CORE_INFERENCE_H

#include "core/predict/predict.h"

/* How to read the floats that the model gives for one sample. */
typedef struct prediction_layout {
    levin_tensor shape; /* Without the axis of the classes. */
    int64_t classes;    /* The scores for each element of that shape; 0 if it is one value. */
    bool is_target; /* They predict the schema's target, whose names and units the data knows. */
} prediction_layout;

/* Starts zeroed. */
typedef struct inference {
    const predict_context *context;
    prediction_layout layout;
    int64_t per_sample; /* Floats. */
    float *outputs;     /* In host memory. */
    float *on_device;
    int64_t past; /* As in `network_batch`. */
} inference;

/* Allocates for micro-batches of up to `samples`, with variable axes of up to `length`. */
levin_status inference_open(inference *self, const predict_context *context, int64_t samples,
                            int64_t length, levin_error *error);
/* Every rank calls it, with or without samples. NaN is an error, as is an infinite score or
 * target. */
levin_status inference_run(inference *self, const device_batch *batch, levin_error *error);
void inference_close(inference *self);

/* In place. */
void softmax(float *scores, int64_t count, double temperature);
/* The first of the highest scores. */
int64_t argmax(const float *scores, int64_t count);

#endif
