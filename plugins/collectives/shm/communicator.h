/* The ranks of one machine, and the shared control block through which they communicate.
 *
 * Each rank has a slot with a header and a staging buffer. It writes its slot before a barrier, and
 * the others read it before the next one. Slots are double-buffered, so one barrier per operation
 * is enough: a copy is reused only after all ranks have passed the barrier in between. */
#ifndef LEVIN_SHM_COMMUNICATOR_H
#define LEVIN_SHM_COMMUNICATOR_H

#include "plugins/collectives/shm/segment.h"

#include <levin/collective.h>
#include <stdatomic.h>

#define CACHE_LINE ((size_t)64)
/* Exchanges up to this size are copied into the header. */
#define INLINE_SIZE ((size_t)4096)
/* The chunk size for buffers that other ranks cannot map. It fits an L2 cache. */
#define STAGING_SIZE ((size_t)128 << 10)
#define MAX_RANKS ((int32_t)(STAGING_SIZE / CACHE_LINE))

/* The operation that a rank is about to start. */
typedef struct operation_header {
    _Alignas(CACHE_LINE) int32_t kind; /* An exchange's, or 0 for an allocation. */
    int32_t type, root;
    int32_t region; /* Where its buffer is; -1 for memory that the others cannot map. */
    int64_t count;
    uint64_t offset;
    char payload[INLINE_SIZE]; /* A few numbers share the cache line above. */
} operation_header;

typedef struct communicator {
    const levin_host *host;
    const levin_peers *peers;
    int32_t rank, size;
    segment control_block;
    uint32_t barriers; /* How many this rank has reached. */
    atomic_int aborted;
    segment *regions; /* One for each `allocate`, with the ranks' buffers in a row. */
    int32_t region_count;
    char **buffers; /* By rank, for the exchange under way. */
} communicator;

/* The plugin's slots. `context` is a communicator. */
levin_status comm_open(void *context, const levin_peers *peers, levin_error *error);
void comm_destroy(void *context);
levin_status comm_allocate(void *context, uint64_t size, void **memory, levin_error *error);
levin_status comm_exchange(void *context, const levin_exchange *exchange, levin_error *error);

levin_status comm_barrier(communicator *self, levin_error *error);

/* This rank's header and staging buffer, to fill before the next barrier. */
operation_header *comm_next_header(const communicator *self);
char *comm_next_staging(const communicator *self);
/* What a rank filled before the last barrier. */
operation_header *comm_header(const communicator *self, int32_t rank);
char *comm_staging(const communicator *self, int32_t rank);

/* A barrier that fails unless all ranks have written the same operation to their headers. */
levin_status comm_checked_barrier(communicator *self, levin_error *error);

#endif
