#ifndef LEVIN_SUPPORT_THREADS_H
#define LEVIN_SUPPORT_THREADS_H

#include "sdk/support/clock.h"

#include <levin/types.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

/* Starts a thread with signals blocked, so that they reach the program's own threads. Its own
 * faults stay unblocked, or they would kill the process without running a handler. */
static inline levin_status thread_start_masked(pthread_t *thread, void *(*work)(void *),
                                               void *context, levin_error *error)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGFPE);
    sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int problem = pthread_create(thread, NULL, work, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (problem != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot start a thread: %s.", strerror(problem));
    return LEVIN_OK;
}

/* Initialises a condition for `condition_wait`, on the clock that nobody can set. */
static inline void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

/* As pthread_cond_wait, but for `seconds` at most. Returns 0 if the time ran out. */
static inline int condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds)
{
    const int64_t until = clock_nanoseconds() + (int64_t)(seconds * 1e9);
    const struct timespec moment = {until / 1000000000, until % 1000000000};
    return pthread_cond_timedwait(condition, lock, &moment) == 0;
}

#endif
