/* Whole tensors of a running model by name, for the host's `read_tensor` and `write_tensor`. Every
 * rank calls these functions, since they go through the strategy. */
#ifndef LEVIN_CORE_NAMED_TENSORS_H
#define LEVIN_CORE_NAMED_TENSORS_H

#include "core/checkpoint/checkpoint.h"

levin_status named_tensor_read(const model_state *state, const char *name, float *values,
                               int64_t count, levin_error *error);
levin_status named_tensor_write(const model_state *state, const char *name, const float *values,
                                int64_t count, levin_error *error);

#endif
