/* An open accelerator, and waits for it that end when the job does. */
#ifndef LEVIN_CORE_DEVICE_H
#define LEVIN_CORE_DEVICE_H

#include "core/distributed/process_group.h"

typedef struct device {
    levin_device table; /* First, so that the table leads back here. */
    const levin_host *host;
    rank_client *client;  /* NULL until the ranks have met. */
    process_group *group; /* Its operations may be queued on the device. NULL for a lone rank. */
} device;

levin_status device_open(device *self, const instance *accelerator, levin_error *error);

/* Call this before freeing device memory. Freeing waits for the device's queue, which after a
 * failure may be waiting for a lost rank; so a failure is reported, and the collectives are
 * stopped. */
void device_abort_on_failure(device *self, levin_status status, const levin_error *error);

/* Whether the device has its own memory and runs asynchronously, as a GPU does. */
int device_is_remote(const device *self);

/* `memory` points to a pointer of any type. */
levin_status device_allocate(device *self, int32_t where, uint64_t size, void *memory,
                             levin_error *error);
void device_release(device *self, int32_t where, void *memory);
levin_status device_queue_copy(device *self, int32_t direction, void *to, const void *from,
                               uint64_t size, levin_error *error);
/* Queues one of the operations on vectors. */
levin_status device_apply(device *self, const levin_op *op, levin_error *error);

/* On the host, work is done when its call returns, and these do nothing. */
levin_status device_mark(device *self, uint64_t *mark, levin_error *error);
levin_status device_wait(device *self, uint64_t mark, levin_error *error);

#endif
