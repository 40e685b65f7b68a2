/* A plugin that has been loaded and created, with the host table that it was given. */
#ifndef LEVIN_CORE_INSTANCE_H
#define LEVIN_CORE_INSTANCE_H

#include "core/config/options.h"
#include "core/registry/registry.h"

#include <stdbool.h>

/* What plugins are created from. It must outlive them. */
typedef struct plugin_context {
    registry *plugins;
    options *options;
    /* Copied into each plugin's host table, to which the registry adds `user`, `option`,
     * `run_option` and `set_option`. */
    levin_host services;
    void *owner; /* For the services; see `host_owner`. */
} plugin_context;

typedef struct instance {
    levin_host host; /* First, so that a host table leads back to its instance. */
    const plugin_context *context;
    const levin_identity *identity;
    const levin_plugin *plugin; /* Copies at this core's size, with the required slots checked. */
    const void *table;
    void *self;
} instance;

/* What precedes the dot in the names of a plugin's options. */
const char *instance_prefix(const levin_identity *identity);
/* Loads a plugin and declares its options. */
levin_status instance_declare(const plugin_context *context, plugin_entry *entry,
                              levin_error *error);
/* Loads, declares, probes and creates. */
levin_status instance_create(const plugin_context *context, plugin_entry *entry, instance **created,
                             levin_error *error);
/* Like `instance_create` without the probe, for a plan of a run on another machine. */
levin_status instance_create_unprobed(const plugin_context *context, plugin_entry *entry,
                                      instance **created, levin_error *error);
/* Like `instance_create`, by name. */
levin_status instance_open(const plugin_context *context, int32_t kind, const char *name,
                           instance **created, levin_error *error);
/* Ignores NULL. */
void instance_destroy(instance *self);

/* Says whether a candidate will do. LEVIN_UNSUPPORTED moves on; another failure ends the search. */
typedef levin_status (*instance_filter)(instance *candidate, void *user, levin_error *error);
/* Tries a kind's candidates by priority. One that does not load, probe or create is passed over,
 * and so are its options. If none will do, the status is LEVIN_UNSUPPORTED, with their reasons; or
 * LEVIN_INVALID, if a wrong option ruled one out. `accepts` may be NULL. */
levin_status instance_choose(const plugin_context *context, int32_t kind, instance_filter accepts,
                             void *user, instance **chosen, levin_error *error);
/* The same, but a plugin is not even created unless its table is `eligible`. */
levin_status instance_choose_among(const plugin_context *context, int32_t kind,
                                   bool (*eligible)(const void *table), instance_filter accepts,
                                   void *user, instance **chosen, levin_error *error);

/* The `owner` of the plugin context behind a plugin's host table. */
static inline void *host_owner(const levin_host *host)
{
    return ((const instance *)host)->context->owner;
}

#endif
