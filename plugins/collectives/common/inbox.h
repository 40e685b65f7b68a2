/* Room for a part from each rank, for sums over a network.
 *
 * A reduce-scatter is an all-to-all into the inbox and one local sum. That sends the fewest bytes
 * possible and sums in rank order, where Open MPI's own nonblocking one funnels everything through
 * rank 0 and Gloo's stalls the calls that follow it. */
#ifndef LEVIN_COLLECTIVES_INBOX_H
#define LEVIN_COLLECTIVES_INBOX_H

#include <levin/types.h>

LEVIN_BEGIN_DECLS

/* Starts zeroed, and grows to the largest exchange. */
typedef struct inbox {
    char **parts; /* One after another in memory. */
    size_t part_size, capacity;
} inbox;

levin_status inbox_prepare(inbox *self, int32_t count, size_t part_size, levin_error *error);
/* Sums the first `count` parts into `target`. */
void inbox_sum(const inbox *self, int32_t type, int32_t count, char *target);
void inbox_free(inbox *self);

LEVIN_END_DECLS
#endif
