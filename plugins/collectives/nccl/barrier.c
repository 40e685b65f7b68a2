#include "barrier.h"

#include "sdk/support/buffer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct barrier_state {
    struct barrier_state *next;
    ncclUniqueId id;
    uint32_t references;
    _Atomic uint64_t members, arrivals; /* Neither ever falls. */
} barrier_state;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* For the list and the references. */
static barrier_state *barriers;

static barrier_state **find(const ncclUniqueId *id)
{
    barrier_state **link = &barriers;
    while (*link && memcmp(&(*link)->id, id, sizeof *id) != 0)
        link = &(*link)->next;
    return link;
}

levin_status barrier_join(thread_barrier *self, const ncclUniqueId *id, levin_error *error)
{
    pthread_mutex_lock(&lock);
    barrier_state **link = find(id);
    if (!*link)
        *link = calloc(1, sizeof **link);
    self->shared = *link;
    if (self->shared) {
        self->shared->id = *id;
        self->shared->references++;
        self->shared->members++;
    }
    pthread_mutex_unlock(&lock);
    return self->shared ? LEVIN_OK : out_of_memory(error);
}

void barrier_leave(thread_barrier *self)
{
    if (!self->shared)
        return;
    pthread_mutex_lock(&lock);
    if (--self->shared->references == 0) {
        *find(&self->shared->id) = self->shared->next;
        free(self->shared);
    }
    pthread_mutex_unlock(&lock);
}

void barrier_arrive(thread_barrier *self)
{
    self->rounds++;
    self->shared->arrivals++;
}

bool barrier_is_open(const thread_barrier *self)
{
    return self->shared->arrivals >= self->rounds * self->shared->members;
}
