/* One process on one device, whatever started it. */
#include "plugins/strategies/common/engine.h"

#include <config.h>

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)situation, (void)error;
    choice->launch = LEVIN_LAUNCH_NONE;
    return LEVIN_OK;
}

ENGINE_PLUGIN(SHARD_NOTHING, resolve);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "single_device", "", PACKAGE_VERSION, 0,
             "One device, as rank 0 of 1");
