/* A callback watches the run, on every rank. Through the host it may log metrics, gather bytes,
 * and ask to stop or to save. */
#ifndef LEVIN_CALLBACK_H
#define LEVIN_CALLBACK_H

#include <levin/model.h>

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
} levin_event;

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
} levin_callback;

LEVIN_END_DECLS
#endif
