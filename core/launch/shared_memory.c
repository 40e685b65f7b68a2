#include "core/launch/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct shared_region {
    shared_region *next;
    void *memory;
    uint64_t size;
    int descriptor; /* -1 unless this process made it, and others can map it. */
    char key[];
};

/* Where other processes can open a region. */
typedef struct region_handle {
    int32_t process, descriptor;
} region_handle;

static size_t mapped_size(const shared_region *item)
{
    return item->size > 0 ? item->size : 1;
}

static void release(shared_region *item)
{
    if (item->memory != MAP_FAILED)
        munmap(item->memory, mapped_size(item));
    if (item->descriptor >= 0)
        close(item->descriptor);
    free(item);
}

static const shared_region *find(shared_memory *self, const char *key, uint64_t size)
{
    pthread_mutex_lock(&self->lock);
    const shared_region *item = self->first;
    while (item && (item->size != size || strcmp(item->key, key) != 0))
        item = item->next;
    pthread_mutex_unlock(&self->lock);
    return item;
}

/* `ulimit -f` applies to a memfd too. Each rank then keeps a copy of its own. */
static int open_memory_file(size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return -1;
    const int descriptor = memfd_create("levin-share", MFD_CLOEXEC);
    if (descriptor < 0 || ftruncate(descriptor, (off_t)size) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

static levin_status make(shared_region *item, int for_others, levin_fill fill, void *context,
                         levin_error *error)
{
    const size_t size = mapped_size(item);
    /* A memory file is granted at any size, and the process is killed when it is filled. Private
     * memory is refused if it cannot fit, so that is asked for first. */
    item->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (item->memory != MAP_FAILED && for_others &&
        (item->descriptor = open_memory_file(size)) >= 0) {
        munmap(item->memory, size);
        item->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, item->descriptor, 0);
    }
    if (item->memory == MAP_FAILED)
        return levin_fail(error, LEVIN_NO_MEMORY, "cannot allocate %zu MiB for %s: %s.", size >> 20,
                          item->key, strerror(errno));
    LEVIN_TRY(fill(context, item->memory, item->size, error));
    (void)mprotect(item->memory, size, PROT_READ);
    return LEVIN_OK;
}

static void map_from(shared_region *item, region_handle handle)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.descriptor);
    const int descriptor = handle.descriptor < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    struct stat file;
    if (fstat(descriptor, &file) == 0 && (uint64_t)file.st_size == mapped_size(item))
        item->memory = mmap(NULL, mapped_size(item), PROT_READ, MAP_SHARED, descriptor, 0);
    close(descriptor);
}

static int32_t local_leader(const rank_client *client)
{
    return rank_client_machine(client, rank_client_rank(client));
}

/* Each machine's handles have a scope of their own in the coordinator's store. */
static const char *scope_of(const rank_client *client, char scope[32])
{
    (void)snprintf(scope, 32, "share/%d", local_leader(client));
    return scope;
}

static levin_status publish(const shared_region *item, rank_client *client, levin_error *error)
{
    char scope[32];
    const region_handle handle = {getpid(), item->descriptor};
    const levin_bytes value = {&handle, sizeof handle};
    return rank_client_set(client, scope_of(client, scope), item->key, value, error);
}

levin_status shared_memory_get(shared_memory *self, rank_client *client, const char *key,
                               uint64_t size, levin_fill fill, void *context, const void **memory,
                               levin_error *error)
{
    const int is_leader = !client || local_leader(client) == rank_client_rank(client);
    char scope[32];
    region_handle handle = {0, -1};
    uint64_t length = sizeof handle;
    if (!is_leader && !find(self, key, size))
        LEVIN_TRY(rank_client_get(client, scope_of(client, scope), key, &handle, &length, error));
    const shared_region *known = find(self, key, size); /* The leader may be a thread here. */
    if (known) {
        *memory = known->memory;
        return LEVIN_OK;
    }

    shared_region *item = malloc(sizeof *item + strlen(key) + 1);
    if (!item)
        return out_of_memory(error);
    *item = (shared_region){.memory = MAP_FAILED, .size = size, .descriptor = -1};
    memcpy(item->key, key, strlen(key) + 1);
    map_from(item, handle);
    const levin_status status = item->memory != MAP_FAILED
                                    ? LEVIN_OK
                                    : make(item, is_leader && self->exported, fill, context, error);
    if (status != LEVIN_OK) {
        release(item);
        return status;
    }
    pthread_mutex_lock(&self->lock);
    item->next = self->first;
    self->first = item;
    pthread_mutex_unlock(&self->lock);
    *memory = item->memory;
    return client && is_leader ? publish(item, client, error) : LEVIN_OK;
}

levin_status shared_memory_publish(shared_memory *self, rank_client *client, levin_error *error)
{
    levin_status status = LEVIN_OK;
    pthread_mutex_lock(&self->lock);
    for (const shared_region *item = self->first; item && status == LEVIN_OK; item = item->next)
        status = publish(item, client, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

void shared_memory_free(shared_memory *self)
{
    while (self->first) {
        shared_region *next = self->first->next;
        release(self->first);
        self->first = next;
    }
}
