/* ZeRO stage 1, set up from DeepSpeed's configuration file. */
#include "plugins/strategies/deepspeed/strategy.h"

#include <config.h>

DEEPSPEED_PLUGIN(SHARD_OPTIMIZER);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "deepspeed_stage_1", "", PACKAGE_VERSION, 0,
             "ZeRO stage 1, on Levin's engine, from a ds_config.json");
