/* The ZeRO engine: data-parallel training with any degree of sharding. Every built-in strategy that
 * trains is this engine, a ZeRO stage and a way to start ranks.
 *
 * The runtime calls `enter` before it uses a unit, and `leave` afterwards. `enter` waits for the
 * unit's weights, and at stage 3 prefetches the next bucket's. In the backward pass, `leave` starts
 * the reduction of a bucket's gradients once all its units are done. `step` waits for the
 * reductions, has the optimizer update this rank's shard, and starts to gather the new weights. The
 * engine touches memory only through the device and the process group, so it is the same on every
 * accelerator and collective. */
#ifndef LEVIN_STRATEGIES_ENGINE_H
#define LEVIN_STRATEGIES_ENGINE_H

#include "plugins/common/plugin.h"
#include "plugins/strategies/common/buckets.h"

/* A plugin's `self`, or the first member of it. */
typedef struct engine {
    const levin_host *host;
    sharding wanted; /* A plugin may change it until `configure` has returned. */

    const levin_workload *workload;
    bucket_layout layout;
    void *private_memory;
    levin_slice *slices; /* The ranges of weights that this rank updates. */
    uint32_t slice_count;
} engine;

/* Allocates `size` zeroed bytes that start with an engine. If the plugin has ENGINE_BUCKET_OPTION,
 * it is read. */
levin_status engine_create(const levin_host *host, size_t size, int32_t stage, void **self,
                           levin_error *error);
void engine_destroy(void *self);

/* `resolve` for a strategy whose ranks are a launcher's tasks, or this command run again. */
levin_status engine_resolve_exec(void *self, const levin_situation *situation, levin_choice *choice,
                                 levin_error *error);
/* Chooses to fork the ranks. Under a launcher, hands over to the strategy `under_launcher`. */
void engine_choose_fork(const levin_situation *situation, const char *under_launcher,
                        levin_choice *choice);

uint64_t engine_memory(void *self, const levin_workload *workload);
levin_status engine_setup(void *self, const levin_workload *workload, levin_error *error);
levin_status engine_write(void *self, uint32_t unit, uint32_t plane, const float *values,
                          levin_error *error);
levin_status engine_read(void *self, uint32_t unit, uint32_t plane, float *values,
                         levin_error *error);
levin_status engine_enter(void *self, levin_visit *visit, levin_error *error);
levin_status engine_leave(void *self, const levin_visit *visit, levin_error *error);
levin_status engine_revise(void *self, levin_error *error);
levin_status engine_step(void *self, levin_error *error);
uint16_t *engine_rounded_weights(void *self, const levin_slice *slice);

/* All of a levin_strategy but `resolve`, `configure` and `launch`. */
#define ENGINE_SLOTS                                                                               \
    .struct_size = sizeof(levin_strategy), .fidelity = LEVIN_STRATEGY_EXACT,                       \
    .memory = engine_memory, .setup = engine_setup, .write = engine_write, .read = engine_read,    \
    .enter = engine_enter, .leave = engine_leave, .step = engine_step, .revise = engine_revise,    \
    .rounded_weights = engine_rounded_weights,                                                     \
    .flags = LEVIN_STRATEGY_DEFERS | LEVIN_STRATEGY_COPIES_FROZEN_BITS

#define ENGINE_BUCKET_OPTION                                                                       \
    {                                                                                              \
        "bucket-cap-mb", LEVIN_OPTION_REAL, NULL,                                                  \
            "MiB of neighbouring units to exchange at once (default: what suits the collective)",  \
            "[0,1048576]"                                                                          \
    }

/* Defines `plugin` for a strategy that adds nothing to the engine but its stage and `resolve`. */
#define ENGINE_PLUGIN(stage, resolver)                                                             \
    static levin_status create(const levin_host *host, void **self, levin_error *error)            \
    {                                                                                              \
        return engine_create(host, sizeof(engine), stage, self, error);                            \
    }                                                                                              \
    static const levin_option options[] = {ENGINE_BUCKET_OPTION};                                  \
    static const levin_strategy table = {ENGINE_SLOTS, .resolve = (resolver)};                     \
    DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = engine_destroy)

#endif
