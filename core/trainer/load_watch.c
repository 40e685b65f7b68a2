#include "core/trainer/load_watch.h"
#include "core/launch/signals.h"
#include "core/launch/spawn/parent.h"
#include "sdk/support/threads.h"

#include <unistd.h>

static void *watch(void *context)
{
    load_watch *self = context;
    double noticed = 0;
    levin_error ignored;
    pthread_mutex_lock(&self->lock);
    for (; !self->is_over; condition_wait(&self->ended, &self->lock, 0.05)) {
        if (signals_check_startup(&noticed, &ignored) == LEVIN_OK)
            continue;
        char name[16];
        signal_name(signals_pending(), name);
        (void)dprintf(STDERR_FILENO, "levin: stopped by %s while loading. Nothing was written.\n",
                      name);
        _exit(128 + signals_pending());
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

void load_watch_begin(load_watch *self, bool owns_process)
{
    *self = (load_watch){.lock = PTHREAD_MUTEX_INITIALIZER};
    condition_init(&self->ended);
    /* Without the thread, the signal takes effect after the load. */
    levin_error ignored;
    self->is_running = owns_process && parent_info_get()->index == 0 &&
                       thread_start_masked(&self->thread, watch, self, &ignored) == LEVIN_OK;
}

void load_watch_end(load_watch *self)
{
    pthread_mutex_lock(&self->lock);
    self->is_over = true;
    pthread_cond_signal(&self->ended);
    pthread_mutex_unlock(&self->lock);
    if (self->is_running)
        pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->ended);
}
