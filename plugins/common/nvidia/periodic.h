/* A thread that calls a function at once and then at intervals, until it is stopped. */
#ifndef LEVIN_NVIDIA_PERIODIC_H
#define LEVIN_NVIDIA_PERIODIC_H

#include <levin/types.h>
#include <pthread.h>

typedef struct periodic_thread {
    void (*function)(void *context);
    void *context;
    double seconds;
    pthread_t thread;
    pthread_mutex_t lock; /* Guards `running` while the thread exists. */
    pthread_cond_t stopped;
    int running;
} periodic_thread;

levin_status periodic_start(periodic_thread *self, void (*function)(void *context), void *context,
                            double seconds, levin_error *error);
/* Waits for the call under way. Does nothing to a thread that is not running. */
void periodic_stop(periodic_thread *self);

#endif
