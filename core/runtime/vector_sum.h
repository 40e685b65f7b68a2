/* The adapter for accelerators of ABI 1.0, which have no instructions. A graph of layers needs
 * instructions only to clear, copy and add up dense tensors, and LEVIN_OP_SCALE_ADD can do that. */
#ifndef LEVIN_CORE_VECTOR_SUM_H
#define LEVIN_CORE_VECTOR_SUM_H

#include <levin/accelerator.h>
#include <stdbool.h>

/* Whether an instruction stores a sum of up to two real tensors that are dense in the same way. */
bool vector_sum_fits(const levin_instruction *instruction);
levin_status vector_sum_run(const levin_device *device, const levin_instruction *instruction,
                            levin_error *error);

#endif
