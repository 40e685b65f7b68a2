/* Chooses the next token from a model's scores, as transformers does: temperature, then top-k, then
 * top-p. The draw depends on the seed and the position alone. */
#ifndef LEVIN_CORE_SAMPLING_H
#define LEVIN_CORE_SAMPLING_H

#include "core/config/config.h"

/* Overwrites the scores, which are finite. */
int32_t sample_token(const run_config *config, float *scores, int64_t count, uint64_t position);

#endif
