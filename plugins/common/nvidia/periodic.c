#include "periodic.h"

#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

static void *run(void *opaque)
{
    periodic_thread *self = opaque;
    struct timespec next;
    do {
        self->function(self->context);
        const int64_t then = clock_nanoseconds() + (int64_t)(self->seconds * 1e9);
        next = (struct timespec){then / 1000000000, then % 1000000000};
    } while (sem_clockwait(&self->stop, CLOCK_MONOTONIC, &next) != 0);
    return NULL;
}

levin_status periodic_start(periodic_thread *self, void (*function)(void *context), void *context,
                            double seconds, levin_error *error)
{
    *self = (periodic_thread){.function = function, .context = context, .seconds = seconds};
    (void)sem_init(&self->stop, 0, 0);
    LEVIN_TRY(thread_start_masked(&self->thread, run, self, error));
    self->running = 1;
    return LEVIN_OK;
}

void periodic_stop(periodic_thread *self)
{
    if (!self->running)
        return;
    (void)sem_post(&self->stop);
    pthread_join(self->thread, NULL);
    (void)sem_destroy(&self->stop);
    self->running = 0;
}
