/* Runs a collective's exchanges one at a time, in the order in which they were started. */
#ifndef LEVIN_CORE_QUEUE_H
#define LEVIN_CORE_QUEUE_H

#include "core/launch/job.h"

/* An open collective: a plugin, or tiers of them. */
typedef struct channel {
    const levin_collective *table;
    void *self;
} channel;

typedef struct queue queue;

/* A network's exchanges run on a thread of the queue's own. A LEVIN_COLLECTIVE_LOCAL one's wait for
 * `queue_wait`, so that ranks do not stop for each other in the middle of a backward pass. A
 * device's go straight to its stream. */
levin_status queue_create(channel collective, const levin_host *host, rank_client *me,
                          queue **created, levin_error *error);
/* Drops what has not begun, and sees the exchange under way end. Both ignore NULL. */
void queue_stop(queue *self, int failed);
void queue_destroy(queue *self);

/* After one exchange has failed, both return its failure for good. */
levin_status queue_start(queue *self, const levin_exchange *exchange, uint64_t *ticket,
                         levin_error *error);
levin_status queue_wait(queue *self, uint64_t ticket, levin_error *error);
/* Waits for everything that has been started. */
levin_status queue_drain(queue *self, levin_error *error);

#endif
