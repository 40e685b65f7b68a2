#ifndef LEVIN_SUPPORT_THREADS_H
#define LEVIN_SUPPORT_THREADS_H

#include <levin/types.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

/* Starts a thread with all signals blocked, so that they reach the program's own threads. */
static inline levin_status thread_start_masked(pthread_t *thread, void *(*work)(void *),
                                               void *context, levin_error *error)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int problem = pthread_create(thread, NULL, work, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (problem != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot start a thread: %s.", strerror(problem));
    return LEVIN_OK;
}

#endif
