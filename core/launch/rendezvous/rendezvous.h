/* How the tasks of a launcher find the hub: the first one leaves its address in the store that the
 * environment names, and the others connect to it. The store carries nothing else. */
#ifndef LEVIN_CORE_RENDEZVOUS_H
#define LEVIN_CORE_RENDEZVOUS_H

#include "core/launch/placement.h"
#include "core/launch/rendezvous/coordinator.h"
#include "core/registry/instance.h"

typedef struct meeting {
    plugin_context context; /* First, so that the store's host table leads back to the meeting. */
    levin_run run;
    const placement *placement;
    char key[48];
    double noticed;
    instance *store;
} meeting;

/* `call` counts this process's jobs, so that each has a key of its own. */
void meeting_prepare(meeting *self, const placement *shape, const plugin_context *context,
                     double timeout, uint64_t call);
/* In the first task: opens the hub to the others, and says where it is. */
levin_status meeting_host(meeting *self, hub *centre, levin_error *error);
/* In the others: makes a control connection for each of the task's ranks. */
levin_status meeting_join(meeting *self, int *sockets, levin_error *error);
/* Safe on a zeroed struct. */
void meeting_close(meeting *self);

#endif
