/* The far end of every rank's control connection: a thread in the job's first process that seats
 * the ranks, holds the small values they trade, watches them, and gives one verdict to all. */
#ifndef LEVIN_CORE_COORDINATOR_H
#define LEVIN_CORE_COORDINATOR_H

#include "core/launch/rendezvous/protocol.h"

#include <sys/types.h>

typedef struct hub hub;

levin_status hub_create(int32_t world_size, double timeout, hub **created, levin_error *error);
/* Waits for the thread, which ends soon after the verdict or once this is called. Ignores NULL. */
void hub_destroy(hub *self);

/* These two come before `hub_start`. */

/* Seats a rank of this task, and takes over the socket. `child` is 0 unless it is a process that
 * this one started. */
void hub_seat(hub *self, int32_t rank, int socket, pid_t child);
/* Lets in the ranks of other tasks that bring `pass`'s secret and job. The address and port are as
 * for `socket_listen`. */
levin_status hub_listen(hub *self, const char *address, const hello *pass, int32_t *port,
                        levin_error *error);

levin_status hub_start(hub *self, levin_error *error);
/* Waits up to `seconds` for the verdict. Returns 0 if there is none yet. */
int hub_await(hub *self, double seconds, levin_status *status, levin_error *verdict);

#endif
