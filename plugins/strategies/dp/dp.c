/* Data parallel within one process. */
#include "plugins/strategies/common/engine.h"

#include <config.h>

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)situation, (void)error;
    choice->launch = LEVIN_LAUNCH_THREADS;
    return LEVIN_OK;
}

ENGINE_PLUGIN(SHARD_NOTHING, resolve);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "dp", "", PACKAGE_VERSION, 0,
             "A replica per device, each on a thread of one process");
