/* ZeRO stage 2, set up from DeepSpeed's configuration file. */
#include "plugins/strategies/deepspeed/strategy.h"

#include <config.h>

DEEPSPEED_PLUGIN(SHARD_GRADIENTS);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "deepspeed_stage_2", "", PACKAGE_VERSION, 0,
             "ZeRO stage 2, on Levin's engine, from a ds_config.json");
