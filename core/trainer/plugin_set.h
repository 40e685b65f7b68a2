/* The plugin instances of one rank, apart from the data plugins, which belong to the data module.
 *
 * They are created in the order accelerator, strategy, model, optimizer, data, loggers, callbacks,
 * schedule, so a plugin can set the options of those after it. Each gets its saved state as it is
 * created. */
#ifndef LEVIN_CORE_PLUGIN_SET_H
#define LEVIN_CORE_PLUGIN_SET_H

#include "core/data/data_module.h"

enum { MAX_OBSERVERS = 64 };

/* Starts zeroed. */
typedef struct plugin_set {
    plugin_context context;
    instance *accelerator, *strategy, *model, *optimizer, *schedule;
    instance *observers[MAX_OBSERVERS]; /* The loggers, and then the callbacks. */
    size_t logger_count, observer_count;
    uint32_t callback_flags; /* The LEVIN_CALLBACK_* that any callback has. */
} plugin_set;

/* With the accelerator and the strategy chosen, creates the rest and restores their saved state.
 * Then fails on any option that no plugin has declared. */
levin_status plugin_set_create(plugin_set *self, const run_config *config, data_module *data,
                               levin_run *run, levin_error *error);
/* Creates the model plugin that --model names, or the one that recognises it. */
levin_status plugin_set_find_model(plugin_set *self, const run_config *config, levin_error *error);
/* A hash of the file that --model names, or 0 if it names none. */
levin_status plugin_set_hash_model(const plugin_set *self, const run_config *config,
                                   uint64_t *checksum, levin_error *error);
/* Only declares the options of the plugins that the configuration names, for --help. */
levin_status plugin_set_declare(plugin_set *self, const run_config *config, data_module *data,
                                levin_error *error);

#endif
