/* A callback watches the run, on every rank. Through the host it may log metrics, gather bytes, ask
 * to stop or to save, read and write tensors, and set the learning rate. */
#ifndef LEVIN_CALLBACK_H
#define LEVIN_CALLBACK_H

#include <levin/model.h>
#include <levin/optimizer.h>

LEVIN_BEGIN_DECLS

/* A step boundary is, as far as each is due: STEP_END, LOG, a validation pass, EPOCH_END, and then
 * the checkpoints. Ignore events that you do not know. */
enum {
    LEVIN_EVENT_START = 1, /* The ranks have met and the weights are in place. */
    LEVIN_EVENT_STEP_BEGIN,
    LEVIN_EVENT_STEP_END,
    LEVIN_EVENT_LOG, /* This step's metrics are about to be merged and written: add yours. */
    LEVIN_EVENT_PASS_BEGIN,
    LEVIN_EVENT_PASS_BATCH,
    LEVIN_EVENT_PASS_END, /* Of validation or test. Its metrics have been merged. */
    LEVIN_EVENT_EPOCH_END,
    LEVIN_EVENT_SAVED,
    LEVIN_EVENT_END /* The run is over, and did not fail. */
};

typedef struct levin_event {
    uint32_t struct_size;
    int32_t kind;
    int32_t part;           /* LEVIN_PART_*: the data being worked on. */
    int64_t batch, batches; /* Done so far, and in all, in this epoch or pass. */
    int64_t samples;        /* In the last step or batch, over all ranks. */
    double loss;            /* Of the latest step whose loss has reached the host, or NaN. */
    const char *path;       /* SAVED: the checkpoint. */
    uint32_t parameter_count;
    const levin_parameter *const *parameters;

    /* Since 1.1. */
    /* Of the same step as `loss`: the 2-norm of the whole mean gradient, before clipping. NaN
     * unless a callback has LEVIN_CALLBACK_GRADIENT_NORM. */
    double gradient_norm;
    /* PASS_BATCH of validation or test, if a callback has LEVIN_CALLBACK_PREDICTIONS; else NULL.
     * What the loss compares, as floats in host memory that are valid during the event: a row of
     * logits or values for each of this rank's samples, which may be none, or for each position in
     * them; and for each row its label, or a row of targets. */
    const levin_tensor *predictions, *targets;
} levin_event;

/* Since 1.1. A run pays for each of these only if one of its callbacks has the flag. */
enum {
    LEVIN_CALLBACK_ON_DEVICE = 1, /* `updated` works through the device, as an optimizer may. */
    LEVIN_CALLBACK_GRADIENT_NORM = 2,
    LEVIN_CALLBACK_PREDICTIONS = 4,
    /* `updated` maintains `average`, which starts as a copy of the trainable weights. It takes
     * their place in validation and test, events included, and in checkpoints, which also keep the
     * weights to resume with. One callback of a run may have it. */
    LEVIN_CALLBACK_AVERAGES = 8
};

typedef struct levin_callback {
    uint32_t struct_size;
    /* Optional. Refuses a run that it cannot serve, before any rank starts. `run->accelerator` and
     * `run->has_loggers` are known. */
    levin_status (*check)(void *self, levin_error *error);
    /* Every rank sees the same events in the same order, so it may call the host's `gather`, and
     * block. A failure ends the job. */
    levin_status (*event)(void *self, const levin_event *event, levin_error *error);
    /* Optional; having it turns tracing on. Called from any thread, one call at a time. */
    void (*span)(void *self, const levin_span *span);

    /* Since 1.1, and optional. */
    uint32_t flags; /* LEVIN_CALLBACK_*. */
    uint32_t reserved;
    /* As an optimizer's: floats to keep for each trainable weight, which the strategy shards and
     * checkpoints hold. LEVIN_MAX_STATES bounds the optimizer's, all callbacks' and the average
     * together. */
    uint32_t (*states)(void *self, const char *names[LEVIN_MAX_STATES]);
    /* Follows the optimizer's update of each run of weights that this rank owns, with the
     * callback's own `states`. What it writes to the weights reaches all ranks, and it must treat a
     * weight the same on any rank. It may be called within the backward pass. */
    levin_status (*updated)(void *self, const levin_update *update, levin_error *error);
} levin_callback;

LEVIN_END_DECLS
#endif
