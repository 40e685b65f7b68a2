/* Chooses another strategy, by the launcher, the accelerator and the number of ranks. */
#include <config.h>
#include <levin/strategy.h>

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)error;
    if (situation->suggestion) {
        choice->replacement = situation->suggestion;
        choice->reason = "the launcher or the accelerator prefers it";
    } else if (situation->ranks > 1) {
        choice->replacement = "ddp";
        choice->reason = "there are several ranks";
    } else {
        choice->replacement = "single_device";
        choice->reason = "there is one rank";
    }
    return LEVIN_OK;
}

static const levin_strategy table = {
    .struct_size = sizeof table, .fidelity = LEVIN_STRATEGY_STUB, .resolve = resolve};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &table};
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "auto", "", PACKAGE_VERSION, 0,
             "Chooses by the launcher, the accelerator and the number of ranks");
