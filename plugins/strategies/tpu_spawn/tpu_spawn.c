/* A stub: it can be planned, but Levin has no TPU back end. */
#include <config.h>
#include <levin/strategy.h>

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)error;
    choice->launch = situation->launched ? LEVIN_LAUNCH_EXEC : LEVIN_LAUNCH_FORK;
    choice->accelerator = "tpu";
    return LEVIN_OK;
}

static const levin_strategy table = {
    .struct_size = sizeof table, .fidelity = LEVIN_STRATEGY_STUB, .resolve = resolve};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "tpu_spawn", "", PACKAGE_VERSION, -1,
             "Stub: a process per TPU core. Levin has no TPU back end");
