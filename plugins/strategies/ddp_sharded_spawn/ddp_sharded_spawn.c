/* ddp_sharded in forked children, so that a calling program is not run again. */
#include "plugins/strategies/common/engine.h"

#include <config.h>

static levin_status resolve(void *self, const levin_situation *situation, levin_choice *choice,
                            levin_error *error)
{
    (void)self, (void)error;
    engine_choose_fork(situation, "ddp_sharded", choice);
    return LEVIN_OK;
}

ENGINE_PLUGIN(SHARD_GRADIENTS, resolve);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ddp_sharded_spawn", "", PACKAGE_VERSION, 0,
             "Optimizer state and gradients sharded, in children that the call forks");
