/* A rank's model: the built network, where its weights come from, and its memory estimate.
 *
 * Building needs only the data's schema, and planning only the micro-batch size. Neither touches a
 * device, so `levin plan` runs both, and a model that is too large is refused before any rank
 * starts. The strategy allocates the weights later. */
#ifndef LEVIN_CORE_MODEL_H
#define LEVIN_CORE_MODEL_H

#include "core/trainer/model_classes.h"
#include "core/trainer/plugin_set.h"

/* Starts zeroed. */
typedef struct rank_model {
    model_data data;   /* What it is built for. */
    uint64_t checksum; /* Of the file that --model names, or 0. */
    model_classes classes;
    network *network;
    const levin_parameter **parameters; /* For callbacks. */
    uint32_t parameter_count;
    model_state state;
    weight_source weights;
    uint64_t state_bytes, activation_bytes, total_bytes;
    buffer graph; /* For --dump-graph. */
} rank_model;

/* Builds the network, and applies --lora, --freeze, --train-only and --no-decay. Allocates no
 * weights. */
levin_status rank_model_build(rank_model *self, const model_data *data, const plugin_set *plugins,
                              const run_config *config, levin_error *error);
/* Plans the network for the data's largest micro-batch, and fails if the accelerator lacks the
 * memory. `workload` arrives with the job's size and the collective's flags, and is filled in for
 * the strategy. */
levin_status rank_model_plan(rank_model *self, const plugin_set *plugins, const data_module *data,
                             levin_workload *workload, levin_error *error);
/* Frees all but the network, which must go before the device does. */
void rank_model_free(rank_model *self);

#endif
