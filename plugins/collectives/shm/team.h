/* The ranks of one machine, and the memory through which they meet.
 *
 * Whatever a rank posts for the others, it writes before a barrier, and they read it before the
 * next one. There are two copies of everything, used in turn, so one barrier is enough: nobody can
 * come back to a copy until all have passed the barrier in between. */
#ifndef LEVIN_SHM_TEAM_H
#define LEVIN_SHM_TEAM_H

#include "plugins/collectives/shm/segment.h"

#include <levin/collective.h>
#include <stdatomic.h>

#define CACHE_LINE ((size_t)64)
/* Exchanges up to this size travel inside their notice. */
#define NOTICE_PAYLOAD ((size_t)4096)
/* What a rank passes on at a time from memory that the others cannot map. It suits an L2 cache. */
#define STAGE_SIZE ((size_t)128 << 10)
#define MOST_RANKS ((int32_t)(STAGE_SIZE / CACHE_LINE))

/* What a rank is about to do. */
typedef struct notice {
    _Alignas(CACHE_LINE) int32_t kind; /* An exchange's, or 0 for an allocation. */
    int32_t type, root;
    int32_t region; /* Where its buffer is; -1 for memory that the others cannot map. */
    int64_t count;
    uint64_t offset;
    char payload[NOTICE_PAYLOAD]; /* A few numbers share the cache line above. */
} notice;

typedef struct team {
    const levin_host *host;
    const levin_peers *peers;
    int32_t rank, size;
    segment board;
    uint32_t barriers; /* How many this rank has reached. */
    atomic_int aborted;
    segment *regions; /* One for each `allocate`, with the ranks' buffers in a row. */
    int32_t region_count;
    char **buffers; /* By rank, for the exchange under way. */
} team;

levin_status team_open(team *self, const levin_peers *peers, levin_error *error);
void team_close(team *self);
levin_status team_allocate(team *self, uint64_t size, void **memory, levin_error *error);
levin_status team_barrier(team *self, levin_error *error);

/* This rank's, to fill before the next barrier. */
notice *team_next_notice(const team *self);
char *team_next_stage(const team *self);
/* What a rank filled before the last barrier. */
notice *team_notice(const team *self, int32_t rank);
char *team_stage(const team *self, int32_t rank);

/* A barrier that fails unless all ranks have posted notice of the same thing. */
levin_status team_meet(team *self, levin_error *error);

levin_status team_exchange(team *self, const levin_exchange *exchange, levin_error *error);

#endif
