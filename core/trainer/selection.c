#include "core/trainer/selection.h"
#include "core/config/json.h"
#include "core/distributed/process_group.h"
#include "core/launch/other_tasks.h"

#include <string.h>

enum { MAX_REPLACEMENTS = 8 };

__attribute__((format(printf, 2, 3))) static void explain(selection *self, const char *format, ...)
{
    char text[1200];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(self->reasons, json_text(text));
}

/* Returns NULL if the option leaves the choice to Levin. */
static const char *unless_auto(const char *name)
{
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

levin_status select_environment(selection *self, const plugin_context *context, levin_error *error)
{
    self->reasons = json_array();
    const char *name = unless_auto(self->config->environment);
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
static int skips_probe(const selection *self)
{
    return self->config->command == LEVIN_COMMAND_PLAN && unless_auto(self->config->accelerator);
}

static levin_status open_accelerator(selection *self, plugin_set *plugins, const char *name,
                                     levin_error *error)
{
    const plugin_context *context = &plugins->context;
    instance_destroy(plugins->accelerator);
    plugins->accelerator = NULL;
    instance *opened = NULL;
    plugin_entry *entry = NULL;
    if (name) {
        LEVIN_TRY(registry_find(context->plugins, LEVIN_KIND_ACCELERATOR, name, &entry, error));
        LEVIN_TRY((skips_probe(self) ? instance_create_unprobed : instance_create)(context, entry,
                                                                                   &opened, error));
    } else {
        LEVIN_TRY(instance_choose(context, LEVIN_KIND_ACCELERATOR, NULL, NULL, &opened, error));
    }
    plugins->accelerator = opened;
    return LEVIN_OK;
}

static levin_status place_ranks(selection *self, const plugin_set *plugins, int32_t launch,
                                int32_t fallback, levin_error *error)
{
    const levin_accelerator *accelerator = plugins->accelerator->table;
    placement_request request = {.launch = launch,
                                 .environment = self->environment->identity->name,
                                 .devices = &self->config->devices,
                                 .nodes = &self->config->num_nodes,
                                 .threads = &self->config->threads};
    const int unprobed = skips_probe(self);
    if (accelerator->count && !(unprobed && request.devices->text)) {
        const levin_status status =
            accelerator->count(plugins->accelerator->self, &request.visible_devices, error);
        if (status != LEVIN_OK && !unprobed)
            return status;
    }
    request.fallback_devices = request.visible_devices ? request.visible_devices : fallback;
    return placement_resolve(&self->task, &request, &self->placement, error);
}

static levin_situation describe_situation(selection *self, const plugin_set *plugins)
{
    const instance *chosen = plugins->accelerator;
    const levin_accelerator *accelerator = chosen->table;
    /* Placement fails only for several ranks. Its error is ignored here, since the strategy may use
     * one rank; otherwise the final placement repeats it. */
    levin_error ignored;
    const int32_t ranks = place_ranks(self, plugins, LEVIN_LAUNCH_EXEC, 1, &ignored) == LEVIN_OK
                              ? self->placement.world_size
                              : 2;
    const char *suggestion =
        accelerator->strategy ? accelerator->strategy(chosen->self, ranks) : NULL;
    return (levin_situation){.struct_size = sizeof(levin_situation),
                             .launched = self->task.launched,
                             .ranks = ranks,
                             .environment = self->environment->identity->name,
                             .accelerator = chosen->identity->name,
                             .suggestion = suggestion ? suggestion : self->task.strategy};
}

static levin_status resolve_strategy(selection *self, plugin_set *plugins, levin_choice *choice,
                                     levin_error *error)
{
    const levin_situation situation = describe_situation(self, plugins);
    const char *asked = self->config->strategy;
    char name[256];
    char reason[512] = "as asked";
    (void)snprintf(name, sizeof name, "%s", asked);
    for (int round = 0; round < MAX_REPLACEMENTS; round++) {
        instance_destroy(plugins->strategy);
        plugins->strategy = NULL;
        instance *opened = NULL;
        LEVIN_TRY(instance_open(&plugins->context, LEVIN_KIND_STRATEGY, name, &opened, error));
        plugins->strategy = opened;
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

static levin_status forecast_collective(selection *self, const plugin_set *plugins,
                                        const levin_run *run, levin_error *error)
{
    const levin_accelerator *accelerator = plugins->accelerator->table;
    const char *name = unless_auto(self->config->collective);
    plugin_entry *entry = NULL;
    if (name)
        LEVIN_TRY(
            registry_find(plugins->context.plugins, LEVIN_KIND_COLLECTIVE, name, &entry, error));
    if (self->placement.request.launch == LEVIN_LAUNCH_NONE || self->is_stub)
        return LEVIN_OK;
    if (skips_probe(self) && accelerator->collective) {
        self->collective = name ? name : accelerator->collective;
        self->collective_flags = LEVIN_COLLECTIVE_ON_DEVICE;
        return LEVIN_OK;
    }
    levin_peers peers = {
        .struct_size = sizeof peers,
        .size = self->placement.world_size,
        .share_memory = run->local_size == self->placement.world_size,
        .has_mpi = self->task.has_mpi && self->placement.ranks_per_task == 1,
    };
    instance *collective = NULL;
    levin_status status =
        process_group_choose_backend(&plugins->context, accelerator, &peers, &collective, error);
    /* Where the launcher does not say, the tasks may yet turn out to share a machine. */
    if (status != LEVIN_OK && self->task.local_size == 0 && self->placement.node_count <= 1 &&
        self->task.node_rank == 0) {
        peers.share_memory = 1;
        status = process_group_choose_backend(&plugins->context, accelerator, &peers, &collective,
                                              error);
    }
    if (status != LEVIN_OK)
        return self->placement.request.launch == LEVIN_LAUNCH_DELEGATE ? LEVIN_OK : status;
    self->collective = collective->identity->name;
    self->collective_flags = ((const levin_collective *)collective->table)->flags;
    instance_destroy(collective);
    return LEVIN_OK;
}

/* A user who names the environment has chosen to ignore other launchers, and is only warned. */
static levin_status check_other_tasks(const selection *self, levin_error *error)
{
    const levin_host *host = &self->environment->host;
    if (self->config->command == LEVIN_COMMAND_EXPORT ||
        (self->placement.request.launch == LEVIN_LAUNCH_NONE &&
         unless_auto(self->config->strategy)))
        return LEVIN_OK;
    const levin_status status = other_tasks_check(&self->placement, error);
    if (status == LEVIN_OK || !unless_auto(self->config->environment))
        return status;
    if (self->placement.index == 0)
        host->say(host, LEVIN_WARNING, error->message);
    return LEVIN_OK;
}

levin_status select_placement(selection *self, plugin_set *plugins, levin_run *run,
                              levin_error *error)
{
    const char *accelerator = unless_auto(self->config->accelerator);
    levin_choice choice;
    LEVIN_TRY(open_accelerator(self, plugins, accelerator, error));
    run->accelerator = plugins->accelerator->identity->name;
    LEVIN_TRY(resolve_strategy(self, plugins, &choice, error));
    if (choice.launch < LEVIN_LAUNCH_NONE || choice.launch > LEVIN_LAUNCH_DELEGATE)
        return levin_fail(error, LEVIN_FAILED, "the strategy %s did not say how its ranks start.",
                          plugins->strategy->identity->name);
    const int replaced = !accelerator && choice.accelerator;
    if (replaced)
        LEVIN_TRY(open_accelerator(self, plugins, choice.accelerator, error));
    self->accelerator = run->accelerator = plugins->accelerator->identity->name;
    explain(self, "accelerator %s: %s", self->accelerator,
            accelerator ? "as asked"
            : replaced  ? "the strategy calls for it"
                        : "the best that works on this machine");

    const int parallel = unless_auto(self->config->strategy) && choice.launch != LEVIN_LAUNCH_NONE;
    LEVIN_TRY(place_ranks(self, plugins, choice.launch, parallel ? 2 : 1, error));
    placement_fill_run(&self->placement, self->placement.index, run);
    LEVIN_TRY(check_other_tasks(self, error));
    const levin_accelerator *table = plugins->accelerator->table;
    const levin_strategy *strategy = plugins->strategy->table;
    self->strategy = plugins->strategy->identity->name;
    self->has_devices = table->flags & LEVIN_ACCELERATOR_DEVICE;
    self->is_stub = strategy->fidelity == LEVIN_STRATEGY_STUB || !table->open;
    if (strategy->configure)
        LEVIN_TRY(strategy->configure(plugins->strategy->self, error));
    return forecast_collective(self, plugins, run, error);
}
