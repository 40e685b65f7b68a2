/* Distributed data parallel: a replica of the model in each rank's process. */
#include "plugins/strategies/common/engine.h"

#include <config.h>

ENGINE_PLUGIN(SHARD_NOTHING, engine_resolve_exec);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "ddp", "", PACKAGE_VERSION, 0, "A replica per process");
