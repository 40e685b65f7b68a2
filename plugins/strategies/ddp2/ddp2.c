/* Lightning removed this strategy. The name stays, to tell old scripts what to use. */
#include <config.h>
#include <levin/strategy.h>

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)situation, (void)choice;
    return levin_fail(error, LEVIN_INVALID,
                      "The DDP2 strategy is no longer supported. Use --strategy=ddp.");
}

static const levin_strategy table = {
    .struct_size = sizeof table, .fidelity = LEVIN_STRATEGY_STUB, .resolve = resolve};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ddp2", "", PACKAGE_VERSION, -1,
             "No longer supported: use ddp");
