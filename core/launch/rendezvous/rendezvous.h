/* How a launcher's tasks find the coordinator. Task 0 writes the coordinator's addresses, its port
 * and a random nonce to the store that the environment names. The other tasks read that entry,
 * connect, and present the nonce. The store carries nothing else. */
#ifndef LEVIN_CORE_RENDEZVOUS_H
#define LEVIN_CORE_RENDEZVOUS_H

#include "core/launch/placement.h"
#include "core/launch/rendezvous/coordinator.h"
#include "core/registry/instance.h"

typedef struct rendezvous {
    plugin_context context; /* First, so that the store's callbacks can find the rendezvous. */
    levin_run run;
    const placement *layout;
    char key[48];
    double noticed; /* For `signals_check_startup`. */
    instance *store;
    levin_status failure; /* With `cause`, what `rendezvous_abort` reports. */
    levin_error cause;
} rendezvous;

/* `generation` counts this process's jobs, so that each has its own key in the store. */
void rendezvous_init(rendezvous *self, const placement *layout, const plugin_context *context,
                     double timeout, uint64_t generation);
/* In task 0: makes the coordinator listen, and publishes its address. */
levin_status rendezvous_publish(rendezvous *self, coordinator *server, levin_error *error);
/* In the other tasks: opens a control connection for each of the task's ranks. */
levin_status rendezvous_connect(rendezvous *self, int *sockets, levin_error *error);
/* In place of either: passes this task's failure to the tasks that arrive within the timeout. The
 * layout has one rank for each task. */
void rendezvous_abort(rendezvous *self, levin_status status, const levin_error *cause);
/* Safe on a zeroed struct. */
void rendezvous_close(rendezvous *self);

#endif
