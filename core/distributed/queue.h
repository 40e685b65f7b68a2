/* Runs a collective's exchanges one at a time, in the order in which they were started. */
#ifndef LEVIN_CORE_QUEUE_H
#define LEVIN_CORE_QUEUE_H

#include "core/distributed/peers.h"

/* An open collective: a plugin, or a hierarchy of two. */
typedef struct backend {
    const levin_collective *table;
    void *self;
} backend;

typedef struct queue queue;

/* With a network backend, exchanges run on a background thread. With a LEVIN_COLLECTIVE_LOCAL one,
 * they run inside `queue_wait`, so that ranks do not wait for each other during the backward pass.
 * With a device backend, they go straight to its stream. */
levin_status queue_create(backend collective, const levin_host *host, rank_client *client,
                          queue **created, levin_error *error);
/* Drops the exchanges that have not begun, and waits for the running one. Both ignore NULL. */
void queue_stop(queue *self, int failed);
void queue_destroy(queue *self);

/* After one exchange has failed, both return its failure for good. */
levin_status queue_start(queue *self, const levin_exchange *exchange, uint64_t *ticket,
                         levin_error *error);
levin_status queue_wait(queue *self, uint64_t ticket, levin_error *error);
/* Waits for everything that has been started. */
levin_status queue_drain(queue *self, levin_error *error);

#endif
