/* A strict stand-in for a group and a device, with ranks as threads. A buffer is unusable from the
 * start of its exchange until it is waited for, as it may be over a real network. */
#ifndef LEVIN_TESTS_STRATEGIES_NETWORK_H
#define LEVIN_TESTS_STRATEGIES_NETWORK_H

#include <levin/collective.h>
#include <pthread.h>

enum { MAX_RANKS = 5, MAX_EXCHANGES = 2048 };

typedef struct fake_network fake_network;

typedef struct fake_rank {
    levin_group group; /* The first member, so that a pointer to it is one to the rank. */
    levin_device device;
    fake_network *network;
    levin_exchange exchanges[MAX_EXCHANGES];
    float *sent[MAX_EXCHANGES];
    uint64_t started, finished;
    uint64_t allocated; /* Bytes, by the group and the device. */
    void *group_memory;
} fake_rank;

struct fake_network {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    int32_t size;
    fake_rank ranks[MAX_RANKS];
};

fake_network *fake_network_create(int32_t size, uint32_t flags);
void fake_network_destroy(fake_network *self);

#endif
