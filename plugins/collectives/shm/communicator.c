#include "plugins/collectives/shm/communicator.h"

#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* In nanoseconds. Waking a sleeper costs tens of microseconds, and ranks in step rarely drift a
 * millisecond apart. So a rank spins, then offers its core to whoever wants it, then sleeps. */
#define SPIN_TIME 20000
#define YIELD_TIME 2000000
#define SLEEP_TIME 20000000

/* Fields are two cache lines apart, since processors prefetch lines in pairs. */
#define NO_FALSE_SHARING _Alignas(2 * CACHE_LINE)

typedef struct rank_slot {
    NO_FALSE_SHARING atomic_uint barriers; /* Read only to name a straggler. */
    NO_FALSE_SHARING operation_header headers[2];
    NO_FALSE_SHARING char staging[2][STAGING_SIZE];
} rank_slot;

typedef struct control_block {
    NO_FALSE_SHARING atomic_uint arrivals; /* Of all ranks at all barriers; it wraps. */
    atomic_uint sleepers;
    NO_FALSE_SHARING segment_handle handle; /* From rank 0, during an allocation. */
    rank_slot slots[];
} control_block;

static control_block *control_block_of(const communicator *self)
{
    return (control_block *)self->control_block.memory;
}

operation_header *comm_next_header(const communicator *self)
{
    return &control_block_of(self)->slots[self->rank].headers[(self->barriers + 1) % 2];
}

char *comm_next_staging(const communicator *self)
{
    return control_block_of(self)->slots[self->rank].staging[(self->barriers + 1) % 2];
}

operation_header *comm_header(const communicator *self, int32_t rank)
{
    return &control_block_of(self)->slots[rank].headers[self->barriers % 2];
}

char *comm_staging(const communicator *self, int32_t rank)
{
    return control_block_of(self)->slots[rank].staging[self->barriers % 2];
}

static int reached(uint32_t count, uint32_t goal)
{
    return (int32_t)(count - goal) >= 0;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static int spin_until(control_block *shared, uint32_t goal)
{
    for (int64_t began = 0;;) {
        for (int turn = 0; turn < 64; turn++) {
            if (reached(atomic_load_explicit(&shared->arrivals, memory_order_acquire), goal))
                return 1;
            relax();
        }
        const int64_t now = clock_nanoseconds();
        if (began == 0)
            began = now;
        if (now - began > YIELD_TIME)
            return 0;
        if (now - began > SPIN_TIME)
            sched_yield();
    }
}

static levin_status time_out(const communicator *self, levin_error *error)
{
    int32_t late = 0;
    while (late + 1 < self->size &&
           reached(atomic_load(&control_block_of(self)->slots[late].barriers), self->barriers))
        late++;
    return levin_fail(error, LEVIN_TIMEOUT,
                      "rank %d did not join an exchange within %g s. If it is only slow, raise "
                      "--timeout.",
                      self->peers->job_ranks[late], self->host->run->timeout);
}

static levin_status sleep_until(communicator *self, uint32_t goal, levin_error *error)
{
    control_block *shared = control_block_of(self);
    stopwatch waited = {0};
    for (;;) {
        /* Either the last to arrive sees this sleeper, or the sleeper sees that arrival. */
        atomic_fetch_add(&shared->sleepers, 1);
        const uint32_t seen = atomic_load(&shared->arrivals);
        const struct timespec interval = {0, SLEEP_TIME};
        if (!reached(seen, goal))
            syscall(SYS_futex, &shared->arrivals, FUTEX_WAIT, seen, &interval, NULL, 0);
        atomic_fetch_sub(&shared->sleepers, 1);
        if (reached(atomic_load(&shared->arrivals), goal))
            return LEVIN_OK;
        LEVIN_TRY(self->host->check(self->host, error));
        if (atomic_load(&self->aborted))
            return levin_fail(error, LEVIN_ABORTED, "the exchange was abandoned.");
        if (stopwatch_read(&waited) > self->host->run->timeout)
            return time_out(self, error);
    }
}

levin_status comm_barrier(communicator *self, levin_error *error)
{
    control_block *shared = control_block_of(self);
    const uint32_t goal = ++self->barriers * (uint32_t)self->size;
    atomic_store_explicit(&shared->slots[self->rank].barriers, self->barriers,
                          memory_order_relaxed);
    if (atomic_fetch_add(&shared->arrivals, 1) + 1 == goal) {
        if (atomic_load(&shared->sleepers) > 0)
            syscall(SYS_futex, &shared->arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
        return LEVIN_OK;
    }
    if (!self->host->run->crowded && spin_until(shared, goal))
        return LEVIN_OK;
    return sleep_until(self, goal, error);
}

levin_status comm_checked_barrier(communicator *self, levin_error *error)
{
    static const char *const kinds[] = {"an allocation", "an all-reduce", "a reduce-scatter",
                                        "an all-gather", "a gather",      "a broadcast"};
    LEVIN_TRY(comm_barrier(self, error));
    const operation_header *first = comm_header(self, 0);
    for (int32_t rank = 1; rank < self->size; rank++) {
        const operation_header *other = comm_header(self, rank);
        if (other->kind != first->kind || other->type != first->type ||
            other->root != first->root || other->count != first->count)
            return levin_fail(
                error, LEVIN_FAILED,
                "the ranks are out of step: rank %d began %s (count %" PRId64
                ", type %d, root %d) and rank %d %s (count %" PRId64
                ", type %d, root %d). A plugin must make the same calls on all ranks.",
                self->peers->job_ranks[0], kinds[first->kind], first->count, first->type,
                first->root, self->peers->job_ranks[rank], kinds[other->kind], other->count,
                other->type, other->root);
    }
    return LEVIN_OK;
}

levin_status comm_open(void *context, const levin_peers *peers, levin_error *error)
{
    communicator *self = context;
    self->peers = peers;
    self->rank = peers->rank;
    self->size = peers->size;
    if (!(self->buffers = calloc((size_t)self->size, sizeof *self->buffers)))
        return out_of_memory(error);
    segment_handle handle = {0};
    uint64_t handle_size = sizeof handle;
    if (self->rank == 0) {
        const size_t size = sizeof(control_block) + (size_t)self->size * sizeof(rank_slot);
        LEVIN_TRY(segment_create(&self->control_block, size, &handle, error));
        LEVIN_TRY(peers->set(peers, "control", (levin_bytes){&handle, sizeof handle}, error));
    } else {
        LEVIN_TRY(peers->get(peers, "control", &handle, &handle_size, error));
        LEVIN_TRY(segment_attach(&self->control_block, &handle, error));
    }
    LEVIN_TRY(comm_barrier(self, error));
    segment_unexport(&self->control_block);
    return LEVIN_OK;
}

void comm_destroy(void *context)
{
    communicator *self = context;
    for (int32_t index = 0; index < self->region_count; index++)
        segment_destroy(&self->regions[index]);
    segment_destroy(&self->control_block);
    free(self->regions);
    free(self->buffers);
    free(self);
}

/* Ranks may ask for different sizes; all get room for the largest. */
static levin_status agree_on_stride(communicator *self, uint64_t size, size_t *stride,
                                    levin_error *error)
{
    operation_header *mine = comm_next_header(self);
    memset(mine, 0, offsetof(operation_header, payload));
    mine->offset = size;
    LEVIN_TRY(comm_checked_barrier(self, error));
    size = 1;
    for (int32_t rank = 0; rank < self->size; rank++)
        if (comm_header(self, rank)->offset > size)
            size = comm_header(self, rank)->offset;
    if (size > (uint64_t)INT64_MAX / 2 / (uint64_t)self->size)
        return levin_fail(error, LEVIN_NO_MEMORY,
                          "cannot get %" PRIu64 " bytes of shared memory for each rank.", size);
    const size_t unit = size < HUGE_PAGE ? (size_t)sysconf(_SC_PAGESIZE) : HUGE_PAGE;
    *stride = (size + unit - 1) / unit * unit;
    return LEVIN_OK;
}

static levin_status share_segment(communicator *self, size_t size, segment *shared,
                                  levin_error *error)
{
    segment_handle *handle = &control_block_of(self)->handle;
    if (self->rank == 0)
        LEVIN_TRY(segment_create(shared, size, handle, error));
    LEVIN_TRY(comm_barrier(self, error));
    if (self->rank != 0)
        LEVIN_TRY(segment_attach(shared, handle, error));
    LEVIN_TRY(comm_barrier(self, error));
    segment_unexport(shared);
    return LEVIN_OK;
}

levin_status comm_allocate(void *context, uint64_t size, void **memory, levin_error *error)
{
    communicator *self = context;
    segment *regions = realloc(self->regions, ((size_t)self->region_count + 1) * sizeof *regions);
    if (!regions)
        return out_of_memory(error);
    self->regions = regions;
    segment *added = &regions[self->region_count++];
    *added = (segment){0};

    size_t stride = 0;
    LEVIN_TRY(agree_on_stride(self, size, &stride, error));
    LEVIN_TRY(share_segment(self, stride * (size_t)self->size, added, error));
    *memory = added->memory + stride * (size_t)self->rank;
    /* Each rank touches its own pages first, which puts them on its own NUMA node. */
    segment_use_huge_pages(*memory, size);
    return LEVIN_OK;
}
