/* A stub: it can be planned, but Levin has no IPU back end. */
#include <config.h>
#include <levin/strategy.h>

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)situation, (void)error;
    choice->launch = LEVIN_LAUNCH_EXEC;
    choice->accelerator = "ipu";
    return LEVIN_OK;
}

static const levin_strategy table = {
    .struct_size = sizeof table, .fidelity = LEVIN_STRATEGY_STUB, .resolve = resolve};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ipu", "", PACKAGE_VERSION, -1,
             "Stub: a replica per IPU. Levin has no IPU back end");
