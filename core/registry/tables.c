#include "core/registry/tables.h"

#include "core/config/values.h"

#include <string.h>

static const struct {
    const char *name;
    uint32_t size;
} kinds[] = {
    [LEVIN_KIND_ENVIRONMENT] = {"environment", sizeof(levin_environment)},
    [LEVIN_KIND_STRATEGY] = {"strategy", sizeof(levin_strategy)},
    [LEVIN_KIND_STORE] = {"store", sizeof(levin_store)},
    [LEVIN_KIND_COLLECTIVE] = {"collective", sizeof(levin_collective)},
    [LEVIN_KIND_ACCELERATOR] = {"accelerator", sizeof(levin_accelerator)},
    [LEVIN_KIND_MODEL] = {"model", sizeof(levin_model)},
    [LEVIN_KIND_OPTIMIZER] = {"optimizer", sizeof(levin_optimizer)},
    [LEVIN_KIND_DATA] = {"data", sizeof(levin_data)},
    [LEVIN_KIND_LOGGER] = {"logger", sizeof(levin_logger)},
    [LEVIN_KIND_CALLBACK] = {"callback", sizeof(levin_callback)},
    [LEVIN_KIND_TOKENIZER] = {"tokenizer", sizeof(levin_tokenizer)},
    [LEVIN_KIND_HUB] = {"hub", sizeof(levin_hub)},
    [LEVIN_KIND_SCHEDULE] = {"schedule", sizeof(levin_schedule)},
};

const char *plugin_kind_name(int32_t kind)
{
    return kind > 0 && kind < (int32_t)LEVIN_COUNT(kinds) ? kinds[kind].name : "unknown";
}

int32_t plugin_kind_named(const char *name)
{
    for (int32_t kind = 1; kind < (int32_t)LEVIN_COUNT(kinds); kind++)
        if (strcmp(kinds[kind].name, name) == 0)
            return kind;
    return 0;
}

/* Each of the functions below returns the first required slot that is empty, or NULL. */
#define REQUIRE(table, slot)                                                                       \
    if (!(table)->slot)                                                                            \
    return #slot

static const char *missing_from_strategy(const levin_strategy *table)
{
    REQUIRE(table, resolve);
    if (table->fidelity < LEVIN_STRATEGY_EXACT || table->fidelity > LEVIN_STRATEGY_STUB)
        return "fidelity";
    if (table->fidelity == LEVIN_STRATEGY_STUB || (table->launch && !table->setup))
        return NULL;
    REQUIRE(table, setup);
    REQUIRE(table, write);
    REQUIRE(table, read);
    REQUIRE(table, enter);
    REQUIRE(table, step);
    return NULL;
}

static const char *missing_from_accelerator(const levin_accelerator *table)
{
    if (!table->open)
        return NULL; /* A stub, which can be planned but not run. */
    REQUIRE(table, describe);
    REQUIRE(table, allocate);
    REQUIRE(table, release);
    REQUIRE(table, copy);
    REQUIRE(table, prepare);
    REQUIRE(table, forward);
    REQUIRE(table, backward);
    if (table->flags & LEVIN_ACCELERATOR_DEVICE) {
        REQUIRE(table, mark);
        REQUIRE(table, reached);
    }
    if (table->accepts || table->compile || table->execute) {
        REQUIRE(table, accepts);
        REQUIRE(table, compile);
        REQUIRE(table, execute);
    }
    return NULL;
}

static const char *missing_slot(const plugin_tables *tables, int32_t kind)
{
    switch (kind) {
    case LEVIN_KIND_ENVIRONMENT:
        REQUIRE(&tables->kind.environment, detect);
        REQUIRE(&tables->kind.environment, describe);
        return NULL;
    case LEVIN_KIND_STRATEGY:
        return missing_from_strategy(&tables->kind.strategy);
    case LEVIN_KIND_STORE:
        REQUIRE(&tables->kind.store, open);
        REQUIRE(&tables->kind.store, set);
        REQUIRE(&tables->kind.store, get);
        return NULL;
    case LEVIN_KIND_COLLECTIVE:
        REQUIRE(&tables->kind.collective, suits);
        REQUIRE(&tables->kind.collective, open);
        REQUIRE(&tables->kind.collective, exchange);
        if (tables->kind.collective.flags & LEVIN_COLLECTIVE_ON_DEVICE)
            REQUIRE(&tables->kind.collective, join);
        return NULL;
    case LEVIN_KIND_ACCELERATOR:
        return missing_from_accelerator(&tables->kind.accelerator);
    case LEVIN_KIND_MODEL:
        REQUIRE(&tables->kind.model, build);
        if (tables->kind.model.forward || tables->kind.model.backward) {
            REQUIRE(&tables->kind.model, forward);
            REQUIRE(&tables->kind.model, backward);
        }
        return NULL;
    case LEVIN_KIND_OPTIMIZER:
        REQUIRE(&tables->kind.optimizer, update);
        return NULL;
    case LEVIN_KIND_DATA:
        REQUIRE(&tables->kind.data, open);
        REQUIRE(&tables->kind.data, fill);
        return NULL;
    case LEVIN_KIND_LOGGER:
        REQUIRE(&tables->kind.logger, open);
        REQUIRE(&tables->kind.logger, write);
        return NULL;
    case LEVIN_KIND_TOKENIZER:
        REQUIRE(&tables->kind.tokenizer, open);
        REQUIRE(&tables->kind.tokenizer, encode);
        REQUIRE(&tables->kind.tokenizer, decode);
        return NULL;
    case LEVIN_KIND_HUB:
        REQUIRE(&tables->kind.hub, fetch);
        return NULL;
    case LEVIN_KIND_SCHEDULE:
        REQUIRE(&tables->kind.schedule, evaluate);
        return NULL;
    default:
        REQUIRE(&tables->kind.callback, event);
        return NULL;
    }
}

/* Stands in for the `setup` of a strategy that only delegates. */
static levin_status refuse_setup(void *self, const levin_workload *workload, levin_error *error)
{
    (void)self, (void)workload;
    return levin_fail(error, LEVIN_INVALID,
                      "the strategy accepted the run, but has no `setup` slot to train with.");
}

/* Slots that are newer than the plugin stay zero, and slots newer than this core are dropped. */
static levin_status copy_sized(void *to, uint32_t size, const void *from, const char *type,
                               levin_error *error)
{
    uint32_t theirs = 0;
    if (!from)
        return levin_fail(error, LEVIN_INVALID, "it has no levin_%s table", type);
    memcpy(&theirs, from, sizeof theirs);
    if (theirs < 2 * sizeof(void *) || theirs % sizeof(void *) != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "its levin_%s has a struct_size of %u; set that to sizeof(levin_%s)",
                          type, theirs, type);
    memcpy(to, from, theirs < size ? theirs : size);
    memcpy(to, &size, sizeof size);
    return LEVIN_OK;
}

static levin_status check_schema(const levin_plugin *plugin, levin_error *error)
{
    for (uint32_t i = 0; i < plugin->option_count; i++) {
        if (!plugin->options || !plugin->options[i].name || !*plugin->options[i].name)
            return levin_fail(error, LEVIN_INVALID, "its option %u of %u has no name", i + 1,
                              plugin->option_count);
        levin_error reason;
        if (value_check_schema(&plugin->options[i], &reason) != LEVIN_OK)
            return levin_fail(error, LEVIN_INVALID, "its option '%s' is declared wrongly: %.800s",
                              plugin->options[i].name, reason.message);
    }
    return LEVIN_OK;
}

levin_status tables_copy(plugin_tables *copy, int32_t kind, const levin_plugin *plugin,
                         levin_error *error)
{
    memset(copy, 0, sizeof *copy);
    LEVIN_TRY(copy_sized(&copy->plugin, sizeof copy->plugin, plugin, "plugin", error));
    LEVIN_TRY(
        copy_sized(&copy->kind, kinds[kind].size, copy->plugin.table, kinds[kind].name, error));
    copy->plugin.table = &copy->kind;
    const char *slot = missing_slot(copy, kind);
    if (slot)
        return levin_fail(error, LEVIN_INVALID, "its levin_%s lacks the required slot `%s`",
                          kinds[kind].name, slot);
    if (kind == LEVIN_KIND_STRATEGY && !copy->kind.strategy.setup)
        copy->kind.strategy.setup = refuse_setup;
    /* Everything reads the host's memory without waiting, so work on it cannot be held back. */
    if (kind == LEVIN_KIND_ACCELERATOR &&
        !(copy->kind.accelerator.flags & LEVIN_ACCELERATOR_DEVICE))
        copy->kind.accelerator.defer = NULL;
    return check_schema(&copy->plugin, error);
}
