/* Chooses the environment, accelerator, strategy, placement and collective by asking the plugins,
 * and keeps the reasons. It starts and contacts nothing. A strategy may name a replacement, which
 * is how `auto` works. */
#ifndef LEVIN_CORE_SELECTION_H
#define LEVIN_CORE_SELECTION_H

#include "core/launch/placement.h"
#include "core/trainer/plugin_set.h"

/* Starts zeroed, but for `config`. */
typedef struct selection {
    const run_config *config;
    instance *environment;
    levin_task task;
    placement placement;
    const char *accelerator, *strategy;
    const char *collective; /* A forecast: the real choice is made when the ranks have met. */
    uint32_t collective_flags;
    bool has_devices; /* The accelerator is not the host. */
    bool is_stub;     /* The choice can be planned, but not run. */
    json_t *reasons;
} selection;

levin_status select_environment(selection *self, const plugin_context *context, levin_error *error);
/* Creates the accelerator and the strategy in `plugins`, and places this process in `run`. */
levin_status select_placement(selection *self, plugin_set *plugins, levin_run *run,
                              levin_error *error);

#endif
