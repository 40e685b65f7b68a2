/* Copies a plugin's tables to this core's size, and checks their required slots. */
#ifndef LEVIN_CORE_TABLES_H
#define LEVIN_CORE_TABLES_H

#include <levin/callback.h>
#include <levin/environment.h>
#include <levin/hub.h>
#include <levin/logger.h>
#include <levin/schedule.h>
#include <levin/store.h>
#include <levin/strategy.h>
#include <levin/tokenizer.h>

/* "environment", "strategy", ... */
const char *plugin_kind_name(int32_t kind);
/* The kind of that name, or 0. */
int32_t plugin_kind_named(const char *name);

typedef struct plugin_tables {
    levin_plugin plugin; /* Its `table` points to `kind`. */
    union {
        levin_environment environment;
        levin_strategy strategy;
        levin_store store;
        levin_collective collective;
        levin_accelerator accelerator;
        levin_model model;
        levin_optimizer optimizer;
        levin_data data;
        levin_logger logger;
        levin_callback callback;
        levin_tokenizer tokenizer;
        levin_hub hub;
        levin_schedule schedule;
    } kind;
} plugin_tables;

/* A refusal is LEVIN_INVALID, with a reason that starts with "it". */
levin_status tables_copy(plugin_tables *copy, int32_t kind, const levin_plugin *plugin,
                         levin_error *error);

#endif
