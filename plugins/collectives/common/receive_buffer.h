/* A receive buffer with a part for each rank, for sums over a network.
 *
 * A reduce-scatter is an all-to-all into this buffer and one local sum. That sends the fewest bytes
 * possible and sums in rank order, where Open MPI's own nonblocking one funnels everything through
 * rank 0 and Gloo's stalls the calls that follow it. */
#ifndef LEVIN_COMMON_RECEIVE_BUFFER_H
#define LEVIN_COMMON_RECEIVE_BUFFER_H

#include <levin/types.h>

LEVIN_BEGIN_DECLS

/* Starts zeroed, and grows to the largest exchange. */
typedef struct receive_buffer {
    char **parts; /* One after another in memory. */
    size_t part_size, capacity;
} receive_buffer;

levin_status receive_buffer_prepare(receive_buffer *self, int32_t count, size_t part_size,
                                    levin_error *error);
/* Sums the first `count` parts into `target`. */
void receive_buffer_sum(const receive_buffer *self, int32_t type, int32_t count, char *target);
void receive_buffer_free(receive_buffer *self);

LEVIN_END_DECLS
#endif
