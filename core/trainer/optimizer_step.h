/* The optimizer step. A strategy reduces the gradients and then calls its workload's `update`,
 * which is implemented here: divide by the loss's global weight, clip, and run the optimizer and
 * the callbacks' `updated` on the slices that this rank owns. The weight, the norm and the
 * resulting scale stay in device memory, so a step never waits for the device. Where the strategy
 * keeps bf16 copies of the weights, they are brought up to date too.
 *
 * To the strategy and to checkpoints, the callbacks' states and the average of the weights are
 * further states of the optimizer. That is how they are sharded, saved and loaded. */
#ifndef LEVIN_CORE_OPTIMIZER_STEP_H
#define LEVIN_CORE_OPTIMIZER_STEP_H

#include "core/runtime/step_stats.h"
#include "core/trainer/param_groups.h"
#include "core/trainer/plugin_set.h"
#include "core/trainer/schedule.h"

/* Some consecutive ones of the workload's states. */
typedef struct state_range {
    uint32_t first, count;
} state_range;

/* Operations of one code, which wait to be given to the accelerator together. */
typedef struct op_batch {
    levin_op *ops;
    const levin_op **pointers; /* To each of `ops`. */
    uint32_t count, capacity;
} op_batch;

typedef struct optimizer_step {
    levin_workload workload; /* First, so that the strategy's pointer leads back here. */
    const run_config *config;
    const plugin_set *plugins;
    const model_state *state;
    step_stats *stats;

    state_range optimizer_states, observer_states[MAX_OBSERVERS];
    bool calls_updated;           /* Some callback has that slot. */
    bool is_swapping;             /* `update` swaps the weights with their average. */
    parameter_settings *settings; /* By parameter; NULL without --param-groups. Owned. */
    double momentum;              /* Of the step under way; NaN for the optimizer's own. */
    op_batch empty_batch;         /* Owns the room that every batch uses. */
} optimizer_step;

/* Resolves --param-groups, and adds the callbacks' states to the optimizer's in `state`. */
levin_status optimizer_step_prepare(optimizer_step *self, model_state *state, levin_error *error);
void optimizer_step_free(optimizer_step *self);
/* Takes the next step's rates and momentum from the schedule. `*rate` is for a factor of 1. */
levin_status optimizer_step_schedule(optimizer_step *self, const schedule *from, double *rate,
                                     levin_error *error);
/* Replaces the parameter groups' rates by `rate` times their factors. */
void optimizer_step_set_rate(optimizer_step *self, double rate);

/* Exchanges the weights and their average, if there is one. Every rank calls it, between steps. */
levin_status optimizer_step_swap_average(optimizer_step *self, levin_error *error);

levin_status optimizer_step_update(const levin_workload *workload, int32_t holding,
                                   const levin_slice *slices, uint32_t count, levin_error *error);

#endif
