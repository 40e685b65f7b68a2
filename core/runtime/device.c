#include "core/runtime/device.h"
#include "sdk/support/clock.h"

#include <string.h>

/* Sleeping overshoots by tens of microseconds, which short waits would feel. */
static const double SPIN_SECONDS = 200e-6;
static const double SLEEP_SECONDS = 50e-6;

static levin_status finish(const levin_device *table, levin_error *error)
{
    device *self = (device *)table;
    uint64_t mark = 0;
    LEVIN_TRY(device_mark(self, &mark, error));
    return device_wait(self, mark, error);
}

levin_status device_open(device *self, const instance *accelerator, levin_error *error)
{
    const levin_accelerator *table = accelerator->table;
    LEVIN_TRY(table->open(accelerator->self, error));
    self->table = (levin_device){sizeof self->table, table, accelerator->self, finish};
    self->host = &accelerator->host;
    return LEVIN_OK;
}

void device_abort_on_failure(device *self, levin_status status, const levin_error *error)
{
    if (status == LEVIN_OK)
        return;
    rank_client_report_failure(self->client, status, error);
    process_group_stop(self->group, 1);
}

int device_is_remote(const device *self)
{
    return (self->table.accelerator->flags & LEVIN_ACCELERATOR_DEVICE) != 0;
}

levin_status device_allocate(device *self, int32_t where, uint64_t size, void *memory,
                             levin_error *error)
{
    void *allocated = NULL;
    LEVIN_TRY(self->table.accelerator->allocate(self->table.self, where, size, &allocated, error));
    memcpy(memory, &allocated, sizeof allocated);
    return LEVIN_OK;
}

void device_release(device *self, int32_t where, void *memory)
{
    if (memory)
        self->table.accelerator->release(self->table.self, where, memory);
}

levin_status device_queue_copy(device *self, int32_t direction, void *to, const void *from,
                               uint64_t size, levin_error *error)
{
    if (size == 0)
        return LEVIN_OK;
    return self->table.accelerator->copy(self->table.self, direction, to, from, size, error);
}

levin_status device_apply(device *self, const levin_op *op, levin_error *error)
{
    return self->table.accelerator->forward(self->table.self, NULL, op, error);
}

levin_status device_mark(device *self, uint64_t *mark, levin_error *error)
{
    if (!device_is_remote(self))
        return LEVIN_OK;
    return self->table.accelerator->mark(self->table.self, mark, error);
}

levin_status device_wait(device *self, uint64_t mark, levin_error *error)
{
    if (!device_is_remote(self))
        return LEVIN_OK;
    const levin_run *run = self->host->run;
    for (stopwatch watch = {0};;) {
        int32_t done = 0;
        LEVIN_TRY(self->table.accelerator->reached(self->table.self, mark, &done, error));
        /* Also when it is done: an aborted exchange lets the stream finish, with garbage. */
        if (self->group)
            LEVIN_TRY(process_group_poll(self->group, error));
        if (done)
            return LEVIN_OK;
        LEVIN_TRY(self->host->check(self->host, error));
        const double waited = stopwatch_read(&watch);
        if (waited > run->timeout)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "%s device %d did not finish its work within --timeout=%g seconds.",
                              run->accelerator, run->device, run->timeout);
        if (waited > SPIN_SECONDS || run->crowded)
            clock_sleep(SLEEP_SECONDS);
    }
}
