/* A barrier among the ranks of a communicator that are threads of one process.
 *
 * A driver call may wait for the device while it holds a lock of the whole process: a free, the
 * first launch of a kernel, a launch into a full queue. If one thread has launched a collective and
 * such a call keeps another from launching its own part, both wait for ever. So these ranks meet
 * before and after each launch, and make no other CUDA call in between. */
#ifndef LEVIN_NCCL_BARRIER_H
#define LEVIN_NCCL_BARRIER_H

#include <levin/types.h>
#include <nccl.h>
#include <stdbool.h>

typedef struct thread_barrier {
    struct barrier_state *shared;
    uint64_t rounds;
} thread_barrier;

/* Every rank joins before it creates the communicator `id`, so that all have when that is done. */
levin_status barrier_join(thread_barrier *self, const ncclUniqueId *id, levin_error *error);
/* Does nothing to a barrier that was never joined. */
void barrier_leave(thread_barrier *self);

/* To wait, arrive, and then poll until the barrier is open. */
void barrier_arrive(thread_barrier *self);
bool barrier_is_open(const thread_barrier *self);

#endif
