/* Any ZeRO stage (2 by default), set up from DeepSpeed's configuration file. */
#include "plugins/strategies/deepspeed/strategy.h"

#include <config.h>

DEEPSPEED_PLUGIN(DEEPSPEED_ANY_STAGE);
LEVIN_PLUGIN(plugin, LEVIN_KIND_STRATEGY, "deepspeed", "", PACKAGE_VERSION, 0,
             "Any ZeRO stage (2 by default), on Levin's engine, from a ds_config.json");
