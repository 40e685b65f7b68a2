/* Chooses the environment, accelerator, strategy and collective by asking the plugins, and keeps
 * the reasons. It starts and contacts nothing. */
#include "core/trainer/json.h"
#include "core/trainer/session.h"

#include <string.h>

enum { MAX_REPLACEMENTS = 8 };

__attribute__((format(printf, 2, 3))) static void explain(call *self, const char *format, ...)
{
    char text[1200];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(self->reasons, json_text(text));
}

/* The plugin that an option names, or NULL if it leaves the choice to Levin. */
static const char *named(const session *self, const char *option)
{
    const char *name = session_option(self, option)->text;
    return strcmp(name, "auto") == 0 ? NULL : name;
}

static levin_status detects(instance *candidate, void *context, levin_error *error)
{
    (void)context;
    const levin_environment *environment = candidate->table;
    if (environment->detect(candidate->self))
        return LEVIN_OK;
    return levin_fail(error, LEVIN_UNSUPPORTED, "it was not detected.");
}

levin_status select_environment(call *self, levin_error *error)
{
    const plugin_context *context = &self->primary.context;
    const char *name = named(&self->primary, "environment");
    if (name)
        LEVIN_TRY(instance_open(context, LEVIN_KIND_ENVIRONMENT, name, &self->environment, error));
    else
        LEVIN_TRY(instance_choose(context, LEVIN_KIND_ENVIRONMENT, detects, NULL,
                                  &self->environment, error));
    const levin_environment *environment = self->environment->table;
    self->task = (levin_task){.struct_size = sizeof self->task};
    LEVIN_TRY(environment->describe(self->environment->self, &self->task, error));
    explain(self, "environment %s: %s", self->environment->identity->name,
            name || !self->task.reason ? "as asked" : self->task.reason);
    return LEVIN_OK;
}

/* A plan is often made on a login node, which lacks the devices that it is about. */
static int takes_devices_on_trust(const call *self)
{
    return self->command == LEVIN_COMMAND_PLAN && named(&self->primary, "accelerator");
}

static levin_status open_accelerator(call *self, const char *name, levin_error *error)
{
    session *primary = &self->primary;
    instance_destroy(primary->accelerator);
    primary->accelerator = NULL;
    instance *opened = NULL;
    if (name) {
        plugin_entry *entry = NULL;
        LEVIN_TRY(registry_find(self->plugins, LEVIN_KIND_ACCELERATOR, name, &entry, error));
        LEVIN_TRY((takes_devices_on_trust(self) ? instance_create_unprobed : instance_create)(
            &primary->context, entry, &opened, error));
    } else {
        LEVIN_TRY(
            instance_choose(&primary->context, LEVIN_KIND_ACCELERATOR, NULL, NULL, &opened, error));
    }
    primary->accelerator = opened;
    primary->run.accelerator = opened->identity->name;
    return LEVIN_OK;
}

static levin_status lay_out(call *self, int32_t launch, int32_t fallback, levin_error *error)
{
    const session *primary = &self->primary;
    const levin_accelerator *accelerator = primary->accelerator->table;
    placement_request request = {.launch = launch,
                                 .environment = self->environment->identity->name,
                                 .devices = session_option(primary, "devices"),
                                 .nodes = session_option(primary, "num-nodes"),
                                 .threads = session_option(primary, "threads")};
    const int trusted = takes_devices_on_trust(self);
    if (accelerator->count && !(trusted && request.devices->text)) {
        const levin_status status =
            accelerator->count(primary->accelerator->self, &request.visible_devices, error);
        if (status != LEVIN_OK && !trusted)
            return status;
    }
    request.fallback_devices = request.visible_devices ? request.visible_devices : fallback;
    return placement_resolve(&self->task, &request, &self->placement, error);
}

static levin_situation survey(call *self)
{
    const instance *chosen = self->primary.accelerator;
    const levin_accelerator *accelerator = chosen->table;
    /* A layout that fails is one of several ranks. The strategy may have no use for them, and if it
     * has, the same error comes again. */
    levin_error ignored;
    const int32_t ranks =
        lay_out(self, LEVIN_LAUNCH_EXEC, 1, &ignored) == LEVIN_OK ? self->placement.world_size : 2;
    const char *suggestion =
        accelerator->strategy ? accelerator->strategy(chosen->self, ranks) : NULL;
    return (levin_situation){.struct_size = sizeof(levin_situation),
                             .launched = self->task.launched,
                             .ranks = ranks,
                             .environment = self->environment->identity->name,
                             .accelerator = chosen->identity->name,
                             .suggestion = suggestion ? suggestion : self->task.strategy};
}

static levin_status resolve_strategy(call *self, levin_choice *choice, levin_error *error)
{
    session *primary = &self->primary;
    const levin_situation situation = survey(self);
    const char *asked = session_option(primary, "strategy")->text;
    char name[256];
    char reason[512] = "as asked";
    (void)snprintf(name, sizeof name, "%s", asked);
    for (int round = 0; round < MAX_REPLACEMENTS; round++) {
        instance_destroy(primary->strategy);
        primary->strategy = NULL;
        instance *opened = NULL;
        LEVIN_TRY(instance_open(&primary->context, LEVIN_KIND_STRATEGY, name, &opened, error));
        primary->strategy = opened;
        const levin_strategy *strategy = opened->table;
        *choice = (levin_choice){.struct_size = sizeof *choice};
        LEVIN_TRY(strategy->resolve(opened->self, &situation, choice, error));
        if (choice->reason && (choice->replacement || round == 0))
            (void)snprintf(reason, sizeof reason, "%s", choice->reason);
        if (!choice->replacement) {
            explain(self, "strategy %s: %s", opened->identity->name, reason);
            return LEVIN_OK;
        }
        (void)snprintf(name, sizeof name, "%s", choice->replacement);
    }
    return levin_fail(error, LEVIN_INVALID,
                      "--strategy=%s leads to strategies that keep replacing each other.", asked);
}

int selection_is_stub(const session *self)
{
    const levin_strategy *strategy = self->strategy->table;
    const levin_accelerator *accelerator = self->accelerator->table;
    return strategy->fidelity == LEVIN_STRATEGY_STUB || !accelerator->open;
}

/* Only the ranks themselves can tell whether they share memory, so with other tasks about this is
 * a forecast, and the real choice is made when they have met. */
static levin_status forecast_collective(call *self, levin_error *error)
{
    session *primary = &self->primary;
    const levin_accelerator *accelerator = primary->accelerator->table;
    const char *name = named(primary, "collective");
    plugin_entry *entry = NULL;
    if (name)
        LEVIN_TRY(registry_find(self->plugins, LEVIN_KIND_COLLECTIVE, name, &entry, error));
    if (self->placement.request.launch == LEVIN_LAUNCH_NONE || selection_is_stub(primary))
        return LEVIN_OK;
    if (takes_devices_on_trust(self) && accelerator->collective) {
        self->collective = name ? name : accelerator->collective;
        self->collective_flags = LEVIN_COLLECTIVE_ON_DEVICE;
        return LEVIN_OK;
    }
    const levin_peers peers = {
        .struct_size = sizeof peers,
        .size = self->placement.world_size,
        .share_memory = primary->run.local_size == self->placement.world_size,
        .has_mpi = self->task.has_mpi && self->placement.ranks_per_task == 1,
    };
    instance *collective = NULL;
    const levin_status status =
        process_group_choose_backend(&primary->context, accelerator, &peers, &collective, error);
    if (status != LEVIN_OK)
        return self->placement.standalone && self->placement.request.launch != LEVIN_LAUNCH_DELEGATE
                   ? status
                   : LEVIN_OK;
    self->collective = collective->identity->name;
    self->collective_flags = ((const levin_collective *)collective->table)->flags;
    instance_destroy(collective);
    return LEVIN_OK;
}

levin_status select_layout(call *self, levin_error *error)
{
    session *primary = &self->primary;
    const char *accelerator = named(primary, "accelerator");
    levin_choice choice;
    LEVIN_TRY(open_accelerator(self, accelerator, error));
    LEVIN_TRY(resolve_strategy(self, &choice, error));
    if (choice.launch < LEVIN_LAUNCH_NONE || choice.launch > LEVIN_LAUNCH_DELEGATE)
        return levin_fail(error, LEVIN_FAILED, "the strategy %s did not say how its ranks start.",
                          primary->strategy->identity->name);
    const int replaced = !accelerator && choice.accelerator;
    if (replaced)
        LEVIN_TRY(open_accelerator(self, choice.accelerator, error));
    explain(self, "accelerator %s: %s", primary->run.accelerator,
            accelerator ? "as asked"
            : replaced  ? "the strategy calls for it"
                        : "the best that works on this machine");

    const int parallel = named(primary, "strategy") && choice.launch != LEVIN_LAUNCH_NONE;
    LEVIN_TRY(lay_out(self, choice.launch, parallel ? 2 : 1, error));
    placement_fill_run(&self->placement, self->placement.index, &primary->run);
    self->accelerator = primary->run.accelerator;
    self->has_devices = (((const levin_accelerator *)primary->accelerator->table)->flags &
                         LEVIN_ACCELERATOR_DEVICE) != 0;
    self->strategy = primary->strategy->identity->name;

    const levin_strategy *strategy = primary->strategy->table;
    if (strategy->configure)
        LEVIN_TRY(strategy->configure(primary->strategy->self, error));
    return forecast_collective(self, error);
}
