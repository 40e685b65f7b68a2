/* Worker processes: ranks that a task starts by executing its own command again, as Lightning's ddp
 * strategy does.
 *
 * Workers run the same `main` as their parent, so they outlive a trainer call, and both sides count
 * their calls in a generation number. Each worker keeps a Unix socket to its parent. For every
 * generation the parent passes it a new control connection over that socket. After a failure the
 * worker reports back that it has left the call; one that does not is stuck, and is killed. */
#ifndef LEVIN_CORE_WORKERS_H
#define LEVIN_CORE_WORKERS_H

#include "core/launch/placement.h"

#include <sys/types.h>

/* In the parent. */

/* Starts the task's other ranks, or checks that those of an earlier call are still alive. At exit,
 * the process waits up to `timeout` for them. */
levin_status workers_start(const placement *layout, double timeout, levin_error *error);
pid_t workers_pid(int32_t index);
/* Passes a control connection to a worker, and closes it here. */
void workers_send_connection(int32_t index, uint64_t generation, int connection);
/* Kills the workers that have not left a failed call within `seconds`. Any thread. */
void workers_reap_stuck(uint64_t generation, double seconds);

/* In a worker. */

levin_status worker_receive_connection(uint64_t generation, double timeout, int *connection,
                                       levin_error *error);
/* Tells the parent that this rank has left a call that failed with `status`. */
void worker_report_exit(uint64_t generation, levin_status status);

#endif
