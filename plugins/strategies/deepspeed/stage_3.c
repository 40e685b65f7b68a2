/* ZeRO stage 3, set up from DeepSpeed's configuration file. */
#include "plugins/strategies/deepspeed/strategy.h"

#include <config.h>

DEEPSPEED_PLUGIN(SHARD_WEIGHTS);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "deepspeed_stage_3", "", PACKAGE_VERSION, 0,
             "ZeRO stage 3, on Levin's engine, from a ds_config.json");
