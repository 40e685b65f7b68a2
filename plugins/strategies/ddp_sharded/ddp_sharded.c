/* ZeRO stage 2: a rank keeps all weights, but only its share of gradients and optimizer state. */
#include "plugins/strategies/common/engine.h"

#include <config.h>

ENGINE_PLUGIN(SHARD_GRADIENTS, engine_resolve_exec);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ddp_sharded", "", PACKAGE_VERSION, 0,
             "Optimizer state and gradients sharded over the ranks");
