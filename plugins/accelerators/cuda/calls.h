/* A list of the calls that queue work, recorded so that they can be compared and run later.
 *
 * A few arguments change from step to step: the key and the first sample of a call that draws
 * random numbers, and the start of a view of positions. These *variables* are kept apart from the
 * *records*, which hold everything else, so that equal records mean the same kernels on the same
 * memory. */
#ifndef LEVIN_CUDA_CALLS_H
#define LEVIN_CUDA_CALLS_H

#include "gpu.h"
#include "sdk/support/buffer.h"

#include <stdbool.h>

typedef struct call_list {
    buffer records, variables;
    uint32_t count;
} call_list;

/* A place in a list, by the offsets in its two buffers. It starts zeroed. */
typedef struct call_cursor {
    size_t record, variable;
} call_cursor;

levin_status calls_add_instruction(call_list *self, void *compiled,
                                   const levin_instruction *instruction, levin_error *error);
levin_status calls_add_op(call_list *self, void *compiled, const levin_op *op, bool is_backward,
                          levin_error *error);
/* A copy within the device's memory. */
levin_status calls_add_copy(call_list *self, void *to, const void *from, uint64_t size,
                            levin_error *error);

call_cursor calls_next(const call_list *self, call_cursor at);
levin_status calls_run_one(const call_list *self, call_cursor at, gpu *device, levin_error *error);
levin_status calls_run(const call_list *self, gpu *device, levin_error *error);
/* Whether a record may hold an address in that range. */
bool calls_refer_to(const call_list *self, const void *memory, uint64_t size);

void calls_clear(call_list *self);
void calls_free(call_list *self);

#endif
