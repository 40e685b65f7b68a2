/* Read-only memory, such as a data set, that the ranks of one machine map from one copy.
 *
 * The machine's lowest rank fills a memfd and publishes its pid and descriptor through the
 * coordinator. The others open it under /proc, or fill a private copy if they cannot. It has no
 * name in any file system, so nothing is left behind however the job ends. */
#ifndef LEVIN_CORE_SHARED_MEMORY_H
#define LEVIN_CORE_SHARED_MEMORY_H

#include "core/launch/rendezvous/rank_client.h"

#include <pthread.h>

typedef struct shared_region shared_region;

typedef struct shared_memory {
    pthread_mutex_t lock;
    shared_region *first;
    int exported; /* Other processes will map the regions. */
} shared_memory;

/* See `job_share`. */
levin_status shared_memory_get(shared_memory *self, rank_client *client, const char *key,
                               uint64_t size, levin_fill fill, void *context, const void **memory,
                               levin_error *error);
/* Publishes the regions that were filled before the other ranks started. */
levin_status shared_memory_publish(shared_memory *self, rank_client *client, levin_error *error);
void shared_memory_free(shared_memory *self);

#endif
