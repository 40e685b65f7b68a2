/* Chooses and opens the collective for a job, and runs its exchanges in order. */
#ifndef LEVIN_CORE_PROCESS_GROUP_H
#define LEVIN_CORE_PROCESS_GROUP_H

#include "core/launch/job.h"
#include "sdk/support/buffer.h"

typedef struct process_group process_group;

/* What --collective comes to for these ranks, of which only the facts for `suits` are needed.
 * Communicates with nobody. */
levin_status process_group_choose_backend(const plugin_context *context,
                                          const levin_accelerator *accelerator,
                                          const levin_peers *peers, instance **collective,
                                          levin_error *error);

/* Every rank calls it. Blocks. */
levin_status process_group_open(const plugin_context *context, rank_client *me,
                                const levin_device *device, process_group **opened,
                                levin_error *error);
const levin_group *process_group_table(const process_group *self);
const char *process_group_backend_name(const process_group *self);
/* Reports a failure of exchanges that are queued on a device. */
levin_status process_group_poll(process_group *self, levin_error *error);

/* These two move host bytes, whatever the accelerator. Every rank calls them. They block. */

/* On rank 0, `*all` has an entry per rank until the next call; elsewhere it is NULL. */
levin_status process_group_gather(process_group *self, levin_bytes mine, const levin_bytes **all,
                                  levin_error *error);
/* Replaces every other rank's `bytes` with rank 0's. */
levin_status process_group_broadcast(process_group *self, buffer *bytes, levin_error *error);

/* After this no exchange touches a caller's buffer. Neither waits for another rank; both ignore
 * NULL. */
void process_group_stop(process_group *self, int failed);
void process_group_close(process_group *self);

#endif
