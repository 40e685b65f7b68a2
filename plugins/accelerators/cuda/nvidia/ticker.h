/* A thread that calls a function at once and then at intervals, until it is stopped. */
#ifndef LEVIN_NVIDIA_TICKER_H
#define LEVIN_NVIDIA_TICKER_H

#include <levin/types.h>
#include <pthread.h>
#include <semaphore.h>

typedef struct ticker {
    void (*tick)(void *context);
    void *context;
    double seconds;
    pthread_t thread;
    sem_t stop;
    int running;
} ticker;

levin_status ticker_start(ticker *self, void (*tick)(void *context), void *context, double seconds,
                          levin_error *error);
/* Waits for the call under way. Does nothing to a ticker that is not running. */
void ticker_stop(ticker *self);

#endif
