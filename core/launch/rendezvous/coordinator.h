/* The server side of protocol.h: a thread in task 0 that registers the ranks, serves a small
 * key-value store, watches heartbeats, and publishes the job's result. */
#ifndef LEVIN_CORE_COORDINATOR_H
#define LEVIN_CORE_COORDINATOR_H

#include "core/launch/rendezvous/protocol.h"

#include <sys/types.h>

typedef struct coordinator coordinator;

levin_status coordinator_create(int32_t world_size, double timeout, coordinator **created,
                                levin_error *error);
/* Stops and joins the thread. Ignores NULL. */
void coordinator_destroy(coordinator *self);

/* Registers a rank of this task, and takes over its socket. `child` is the rank's process if this
 * process started it, and otherwise 0. Call it before `coordinator_start`. */
void coordinator_add_rank(coordinator *self, int32_t rank, int socket, pid_t child);
/* Accepts the ranks of `tasks` tasks in all, whose nonce and job match `expected`. `address` and
 * `port` are as for `socket_listen`. Call it before `coordinator_start`. */
levin_status coordinator_listen(coordinator *self, const char *address, const handshake *expected,
                                int32_t tasks, int32_t *port, levin_error *error);
/* Ends the job for task 0's failure. Call it before `coordinator_start`. */
void coordinator_abort(coordinator *self, levin_status status, const char *text);

levin_status coordinator_start(coordinator *self, levin_error *error);
/* Waits up to `seconds` for the job's result. Returns 0 if there is none yet. */
int coordinator_wait(coordinator *self, double seconds, levin_status *status, levin_error *result);

#endif
