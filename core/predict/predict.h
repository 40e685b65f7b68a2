/* `levin predict`, in two forms: predictions for a data set, and text generated from --prompt.
 *
 * For a data set, each rank runs its part of every batch, and rank 0 gathers the parts and writes
 * them in order. Every rank makes every forward pass, even with no samples, since it may hold
 * shards of the weights. A signal ends either form early, with LEVIN_OK and no output file. */
#ifndef LEVIN_CORE_PREDICT_H
#define LEVIN_CORE_PREDICT_H

#include "core/predict/prompt.h"
#include "core/runtime/step_stats.h"

#include <levin/callback.h>

/* What prediction borrows from a rank whose model is in place. */
typedef struct predict_context {
    const run_config *config;
    const levin_host *host;
    const data_module *data;
    network *network;
    const instance *strategy;
    device *device;
    step_stats *stats;
    /* Sends an event to the callbacks. */
    levin_status (*emit)(const levin_host *host, levin_event event, levin_error *error);
    const prompt *prompt;
    bool prints_text; /* Generated text goes to standard output as it comes. */
} predict_context;

/* Checks --output. It needs no data or model. */
levin_status predict_check_options(const run_config *config, const resume_source *source,
                                   levin_error *error);
levin_status predict_dataset(const predict_context *context, levin_error *error);
/* Rank 0 gets the text in `answer`. */
levin_status predict_generate(const predict_context *context, buffer *answer, levin_error *error);

#endif
