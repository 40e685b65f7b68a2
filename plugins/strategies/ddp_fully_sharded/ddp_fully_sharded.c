/* ZeRO stage 3: the weights are sharded too, and gathered for each use. */
#include "plugins/strategies/common/engine.h"

#include <config.h>

ENGINE_PLUGIN(SHARD_WEIGHTS, engine_resolve_exec);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ddp_fully_sharded", "fsdp", PACKAGE_VERSION, 0,
             "Weights, gradients and optimizer state sharded over the ranks");
