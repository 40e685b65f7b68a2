/* ZeRO stage 2: a rank keeps all weights, but only its share of gradients and optimizer state. */
#include "plugins/strategies/common/engine.h"

ENGINE_PLUGIN(SHARD_GRADIENTS, engine_resolve_exec);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ddp_sharded", "", "1.0", 0,
             "Optimizer state and gradients sharded over the ranks");
