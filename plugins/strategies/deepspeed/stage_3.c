/* ZeRO stage 3, set up from DeepSpeed's configuration file. */
#include "plugins/strategies/deepspeed/strategy.h"

DEEPSPEED_PLUGIN(SHARD_WEIGHTS);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "deepspeed_stage_3", "", "1.0", 0,
             "ZeRO stage 3, on Levin's engine, from a ds_config.json");
