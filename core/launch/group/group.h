/* Chooses and opens the collective for a job, and runs its exchanges in order. */
#ifndef LEVIN_CORE_GROUP_H
#define LEVIN_CORE_GROUP_H

#include "core/launch/job.h"
#include "sdk/support/buffer.h"

typedef struct group group;

/* What --collective comes to for these ranks, of which only the facts for `suits` are needed.
 * Communicates with nobody. */
levin_status group_choose(const plugin_context *context, const levin_accelerator *accelerator,
                          const levin_peers *peers, instance **collective, levin_error *error);

/* Every rank calls it. Blocks. */
levin_status group_open(const plugin_context *context, member *me, const levin_device *device,
                        group **opened, levin_error *error);
const levin_group *group_table(const group *self);
const char *group_name(const group *self);
/* Reports a failure of exchanges that are queued on a device. */
levin_status group_poll(group *self, levin_error *error);

/* These two move host bytes, whatever the accelerator. Every rank calls them. They block. */

/* On rank 0, `*all` has an entry per rank until the next call; elsewhere it is NULL. */
levin_status group_gather(group *self, levin_bytes mine, const levin_bytes **all,
                          levin_error *error);
/* Replaces every other rank's `bytes` with rank 0's. */
levin_status group_broadcast(group *self, buffer *bytes, levin_error *error);

/* After this no exchange touches a caller's buffer. Neither waits for another rank; both ignore
 * NULL. */
void group_stop(group *self, int failed);
void group_close(group *self);

#endif
