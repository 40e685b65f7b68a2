/* Ends the process if a signal asks it to stop while it reads a checkpoint or opens the data. That
 * can take minutes, inside plugins, and there is nothing to save yet. A load that ends within a
 * second of the signal goes on, so that the run stops in the usual way. */
#ifndef LEVIN_CORE_LOAD_WATCH_H
#define LEVIN_CORE_LOAD_WATCH_H

#include <pthread.h>
#include <stdbool.h>

typedef struct load_watch {
    bool is_running, is_over;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t ended;
} load_watch;

/* Does nothing in a program that only calls Levin, or in a worker, whose parent ends it. */
void load_watch_begin(load_watch *self, bool owns_process);
void load_watch_end(load_watch *self);

#endif
