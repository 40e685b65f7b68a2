/* The process group: collective operations among all ranks of a job, as in torch.distributed.
 *
 * A collective plugin (the backend) moves the data, and the ABI calls one operation an exchange.
 * The group chooses the backend, validates each exchange and runs them in the order in which they
 * were started (queue.h). When several machines have several ranks each, it reduces within each
 * machine first, so that only one rank of each uses the network (hierarchical.h). */
#ifndef LEVIN_CORE_PROCESS_GROUP_H
#define LEVIN_CORE_PROCESS_GROUP_H

#include "core/distributed/peers.h"
#include "core/launch/job.h"

typedef struct process_group process_group;

/* Resolves --collective, without communicating. `peers` needs only the fields that `suits` reads.
 */
levin_status process_group_choose_backend(const plugin_context *context,
                                          const levin_accelerator *accelerator,
                                          const levin_peers *peers, instance **collective,
                                          levin_error *error);

/* Every rank calls it. Blocks. */
levin_status process_group_open(const plugin_context *context, rank_client *client,
                                const levin_device *device, process_group **opened,
                                levin_error *error);
const levin_group *process_group_table(const process_group *self);
const char *process_group_backend_name(const process_group *self);
/* Reports a failure of exchanges that are queued on a device. */
levin_status process_group_poll(process_group *self, levin_error *error);

/* Gather and broadcast take host memory on any accelerator. Every rank calls them; they block. */

/* On rank 0, `*all` has an entry per rank until the next call; elsewhere it is NULL. */
levin_status process_group_gather(process_group *self, levin_bytes mine, const levin_bytes **all,
                                  levin_error *error);
/* Replaces every other rank's `bytes` with rank 0's. */
levin_status process_group_broadcast(process_group *self, buffer *bytes, levin_error *error);

/* After either call, no exchange touches a caller's buffer. Neither waits for another rank, and
 * both ignore NULL. */
void process_group_stop(process_group *self, int failed);
void process_group_close(process_group *self);

#endif
