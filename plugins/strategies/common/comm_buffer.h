/* Starts and awaits the collective operation on a buffer. Both do nothing without a group. */
#ifndef LEVIN_STRATEGIES_COMM_BUFFER_H
#define LEVIN_STRATEGIES_COMM_BUFFER_H

#include "plugins/strategies/common/engine.h"

static inline levin_status comm_start(const engine *self, comm_buffer *comm, int32_t kind,
                                      int64_t count, levin_error *error)
{
    const levin_group *group = self->workload->group;
    const levin_exchange exchange = {sizeof exchange, kind, LEVIN_F32, 0, comm->data, count};
    return group && count > 0 ? group->start(group, &exchange, &comm->ticket, error) : LEVIN_OK;
}

static inline levin_status comm_wait(const engine *self, comm_buffer *comm, levin_error *error)
{
    const levin_group *group = self->workload->group;
    const uint64_t ticket = comm->ticket;
    comm->ticket = 0;
    return ticket ? group->wait(group, ticket, error) : LEVIN_OK;
}

/* Queues a copy within the device's memory. It keeps every bit, which packed bf16 weights need. */
static inline levin_status comm_copy(const engine *self, float *to, const float *from,
                                     int64_t count, levin_error *error)
{
    const levin_device *device = self->workload->device;
    return device->accelerator->copy(device->self, LEVIN_COPY_ON_DEVICE, to, from,
                                     (uint64_t)count * sizeof(float), error);
}

#endif
