/* A collective moves and sums buffers among a set of ranks. */
#ifndef LEVIN_COLLECTIVE_H
#define LEVIN_COLLECTIVE_H

#include <levin/accelerator.h>

LEVIN_BEGIN_DECLS

/* Every exchange is in place. Those that speak of parts cut the buffer into one equal part per
 * rank, so their count is a multiple of the number of ranks. */
enum {
    LEVIN_ALL_REDUCE = 1, /* Every rank gets the sum, with the same bits. */
    LEVIN_REDUCE_SCATTER, /* Rank r gets the sum of part r; its other parts become undefined. */
    LEVIN_ALL_GATHER,     /* Every rank gets each rank r's part r. */
    LEVIN_GATHER,         /* The root gets each rank r's part r. */
    LEVIN_BROADCAST       /* Every rank gets the root's buffer. */
};

typedef struct levin_exchange {
    uint32_t struct_size;
    int32_t kind;
    int32_t type; /* Sums take LEVIN_F32 and LEVIN_F64; the others take any. */
    int32_t root;
    void *data; /* The accelerator's memory; fastest if it came from the group's `allocate`. */
    int64_t count;
} levin_exchange;

/* The ranks that a collective is to join, and the means for them to meet. */
typedef struct levin_peers levin_peers;
struct levin_peers {
    uint32_t struct_size;
    int32_t rank, size;        /* Within this set. */
    const int32_t *job_ranks;  /* Each member's rank in the whole job. */
    int32_t share_memory;      /* All are on one machine and can open each other's descriptors. */
    int32_t has_mpi;           /* Each is the MPI process of its rank in the job. */
    const char *local_address; /* Where the others can reach this rank. */
    const levin_device *device;

    /* Keys are private to this set. `get` blocks until the key is set or the job times out, and
     * fails unless the value fits in `*size` bytes; it sets `*size` to the value's length. */
    levin_status (*set)(const levin_peers *peers, const char *key, levin_bytes value,
                        levin_error *error);
    levin_status (*get)(const levin_peers *peers, const char *key, void *value, uint64_t *size,
                        levin_error *error);
};

enum {
    /* Exchanges are work for the processor, not waits for a network, so that running them beside
     * the backward pass gains nothing. */
    LEVIN_COLLECTIVE_LOCAL = 1,
    /* Buffers are device memory, and exchanges are ordered with the accelerator's stream. */
    LEVIN_COLLECTIVE_ON_DEVICE = 2
};

/* Every rank makes the same calls in the same order. Every wait ends after `run->timeout` with
 * LEVIN_TIMEOUT, or as soon as the host's `check` fails. Levin checks each exchange beforehand, and
 * after a failure it makes no other. */
typedef struct levin_collective {
    uint32_t struct_size;
    uint32_t flags;
    /* Says why these ranks cannot use this collective, if they cannot. Looks only at the size and
     * the two facts after it, and communicates with nobody. */
    levin_status (*suits)(void *self, const levin_peers *peers, levin_error *error);
    /* Joins the ranks. `peers` is valid until `destroy`. Blocks. */
    levin_status (*open)(void *self, const levin_peers *peers, levin_error *error);
    /* Does one exchange. On the host it blocks until done, and Levin may call it from a thread of
     * its own, one call at a time. On a device it only queues the exchange behind the work that
     * the accelerator has been given so far. */
    levin_status (*exchange)(void *self, const levin_exchange *exchange, levin_error *error);
    /* Required on a device. Makes the accelerator's later work wait for the first `count`
     * exchanges, without blocking the host. */
    levin_status (*join)(void *self, uint64_t count, levin_error *error);
    /* Optional. Reports a failure of queued exchanges; called while the host waits for a device. */
    levin_status (*poll)(void *self, levin_error *error);
    /* Optional. Zeroed memory, aligned to 64 bytes, that this collective exchanges without a copy.
     * It lives until `destroy`. Blocks. */
    levin_status (*allocate)(void *self, uint64_t size, void **memory, levin_error *error);
    /* Optional. The job has failed: drop whatever is queued, so that nothing waits for it. An
     * `exchange` that is under way on Levin's other thread must then return soon. */
    void (*abort)(void *self);
} levin_collective;

/* An open collective over all ranks, as a strategy uses it. Exchanges run in the order in which
 * they were started, in the background where that helps. Every rank makes the same calls. */
typedef struct levin_group levin_group;
struct levin_group {
    uint32_t struct_size;
    uint32_t flags; /* The collective's. */
    int32_t rank, size;
    /* Zeroed memory of the accelerator, which lives as long as the group. Blocks. */
    levin_status (*allocate)(const levin_group *group, uint64_t size, void **memory,
                             levin_error *error);
    /* Returns at once. The buffer is borrowed until `wait` has returned for this or a later ticket.
     * Tickets are above zero. */
    levin_status (*start)(const levin_group *group, const levin_exchange *exchange,
                          uint64_t *ticket, levin_error *error);
    /* After it, the accelerator's work sees the result of every exchange up to `ticket`. */
    levin_status (*wait)(const levin_group *group, uint64_t ticket, levin_error *error);
};

/* One exchange from start to end, with rank 0 as the root. */
static inline levin_status levin_group_exchange(const levin_group *group, int32_t kind,
                                                int32_t type, void *data, int64_t count,
                                                levin_error *error)
{
    const levin_exchange exchange = {sizeof exchange, kind, type, 0, data, count};
    uint64_t ticket = 0;
    LEVIN_TRY(group->start(group, &exchange, &ticket, error));
    return group->wait(group, ticket, error);
}

LEVIN_END_DECLS
#endif
