#include "ticker.h"

#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

static void *run(void *opaque)
{
    ticker *self = opaque;
    struct timespec next;
    do {
        self->tick(self->context);
        const int64_t then = clock_nanoseconds() + (int64_t)(self->seconds * 1e9);
        next = (struct timespec){then / 1000000000, then % 1000000000};
    } while (sem_clockwait(&self->stop, CLOCK_MONOTONIC, &next) != 0);
    return NULL;
}

levin_status ticker_start(ticker *self, void (*tick)(void *context), void *context, double seconds,
                          levin_error *error)
{
    *self = (ticker){.tick = tick, .context = context, .seconds = seconds};
    (void)sem_init(&self->stop, 0, 0);
    LEVIN_TRY(thread_start_masked(&self->thread, run, self, error));
    self->running = 1;
    return LEVIN_OK;
}

void ticker_stop(ticker *self)
{
    if (!self->running)
        return;
    (void)sem_post(&self->stop);
    pthread_join(self->thread, NULL);
    (void)sem_destroy(&self->stop);
    self->running = 0;
}
