/* The ranks that a process starts by running its own command again. They run the same `main`, so
 * they belong to the process rather than to one job: each keeps a tether to its parent, over which
 * it is handed a control connection for every trainer call. Calls are numbered alike in both. */
#ifndef LEVIN_CORE_WORKERS_H
#define LEVIN_CORE_WORKERS_H

#include "core/launch/placement.h"

#include <sys/types.h>

/* In the parent. */

/* Starts the task's other ranks, or checks that those of an earlier call are still there. When the
 * process exits, it gives them `timeout` to do the same. */
levin_status brood_gather(const placement *shape, double timeout, levin_error *error);
pid_t brood_process(int32_t index);
/* Hands a child its connection for a call, and closes it here. */
void brood_invite(int32_t index, uint64_t call, int socket);
/* After a failed call, kills the children that have not left it by `deadline`. Any thread. */
void brood_recall(uint64_t call, double deadline);

/* In a child. */

levin_status brood_await_invitation(uint64_t call, double timeout, int *socket, levin_error *error);
/* Tells the parent that this rank has left a call that failed with `status`. */
void brood_report_back(uint64_t call, levin_status status);

#endif
