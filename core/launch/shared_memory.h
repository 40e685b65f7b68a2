/* Read-only memory that the ranks of one machine hold once. It has no name in any file system, so
 * that nothing is left however the job ends. */
#ifndef LEVIN_CORE_SHARED_MEMORY_H
#define LEVIN_CORE_SHARED_MEMORY_H

#include "core/launch/rendezvous/rank_client.h"

#include <pthread.h>

typedef struct share share;

typedef struct shares {
    pthread_mutex_t lock;
    share *first;
    int wanted_elsewhere; /* Other processes will ask for them. */
} shares;

/* As `job_share`. */
levin_status shares_get(shares *self, rank_client *me, const char *key, uint64_t size,
                        levin_fill fill, void *context, const void **memory, levin_error *error);
/* Tells the other ranks of those that were made before they started. */
levin_status shares_offer(shares *self, rank_client *me, levin_error *error);
void shares_free(shares *self);

#endif
