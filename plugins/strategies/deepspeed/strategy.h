/* What the four deepspeed strategies share: Levin's ZeRO engine, configured from a DeepSpeed file.
 * They differ only in the stage that they accept. */
#ifndef LEVIN_STRATEGIES_DEEPSPEED_STRATEGY_H
#define LEVIN_STRATEGIES_DEEPSPEED_STRATEGY_H

#include "plugins/strategies/common/engine.h"

enum { DEEPSPEED_ANY_STAGE = -1, DEEPSPEED_OPTION_COUNT = 2 };

extern const levin_option deepspeed_options[DEEPSPEED_OPTION_COUNT];
extern const levin_strategy deepspeed_table;

/* Defines `plugin` for one stage, or for DEEPSPEED_ANY_STAGE: whichever the file names. */
#define DEEPSPEED_PLUGIN(stage)                                                                    \
    static levin_status create(const levin_host *host, void **self, levin_error *error)            \
    {                                                                                              \
        return engine_create(host, sizeof(engine), stage, self, error);                            \
    }                                                                                              \
    DEFINE_PLUGIN(deepspeed_table, WITH_OPTIONS(deepspeed_options), .create = create,              \
                  .destroy = engine_destroy)

#endif
