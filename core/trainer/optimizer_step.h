/* The optimizer step. A strategy reduces the gradients and then calls its workload's `update`,
 * which is implemented here: divide by the loss's global weight, clip, and run the optimizer on the
 * slices that this rank owns. The weight, the norm and the resulting scale stay in device memory,
 * so a step never waits for the device. */
#ifndef LEVIN_CORE_OPTIMIZER_STEP_H
#define LEVIN_CORE_OPTIMIZER_STEP_H

#include "core/runtime/network.h"
#include "core/runtime/step_stats.h"

typedef struct optimizer_step {
    levin_workload workload; /* First, so that the strategy's pointer leads back here. */
    const network *network;
    const instance *optimizer;
    step_stats *stats;
    double clip; /* The largest gradient norm, or 0. */
} optimizer_step;

levin_status optimizer_step_update(const levin_workload *workload, int32_t holding,
                                   const levin_slice *slices, uint32_t count, levin_error *error);

#endif
