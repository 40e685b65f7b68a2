#include "periodic.h"

#include "sdk/support/threads.h"

static void *run(void *opaque)
{
    periodic_thread *self = opaque;
    for (int running = 1; running;) {
        self->function(self->context);
        pthread_mutex_lock(&self->lock);
        while (self->running && condition_wait(&self->stopped, &self->lock, self->seconds))
            continue;
        running = self->running;
        pthread_mutex_unlock(&self->lock);
    }
    return NULL;
}

levin_status periodic_start(periodic_thread *self, void (*function)(void *context), void *context,
                            double seconds, levin_error *error)
{
    *self = (periodic_thread){.function = function,
                              .context = context,
                              .seconds = seconds,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .running = 1};
    condition_init(&self->stopped);
    const levin_status status = thread_start_masked(&self->thread, run, self, error);
    if (status != LEVIN_OK)
        self->running = 0;
    return status;
}

void periodic_stop(periodic_thread *self)
{
    if (!self->running)
        return;
    pthread_mutex_lock(&self->lock);
    self->running = 0;
    pthread_cond_signal(&self->stopped);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->stopped);
}
