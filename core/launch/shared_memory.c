#include "core/launch/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct share {
    share *next;
    void *memory;
    uint64_t size;
    int descriptor; /* -1 unless this process made it, and others can map it. */
    char key[];
};

/* Where the machine's lowest rank keeps one. */
typedef struct whereabouts {
    int32_t process, descriptor;
} whereabouts;

static size_t mapped_size(const share *item)
{
    return item->size > 0 ? item->size : 1;
}

static void release(share *item)
{
    if (item->memory != MAP_FAILED)
        munmap(item->memory, mapped_size(item));
    if (item->descriptor >= 0)
        close(item->descriptor);
    free(item);
}

static const share *find(shares *self, const char *key, uint64_t size)
{
    pthread_mutex_lock(&self->lock);
    const share *item = self->first;
    while (item && (item->size != size || strcmp(item->key, key) != 0))
        item = item->next;
    pthread_mutex_unlock(&self->lock);
    return item;
}

/* A limit on the size of files holds for these too. Each rank then keeps a copy of its own. */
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

static levin_status make(share *item, int for_others, levin_fill fill, void *context,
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

static void map_from(share *item, whereabouts place)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", place.process, place.descriptor);
    const int descriptor = place.descriptor < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    struct stat file;
    if (fstat(descriptor, &file) == 0 && (uint64_t)file.st_size == mapped_size(item))
        item->memory = mmap(NULL, mapped_size(item), PROT_READ, MAP_SHARED, descriptor, 0);
    close(descriptor);
}

static int32_t keeper_for(const rank_client *me)
{
    return rank_client_machine(me, rank_client_rank(me));
}

static levin_status offer(const share *item, rank_client *me, levin_error *error)
{
    const whereabouts place = {getpid(), item->descriptor};
    buffer name = {0};
    levin_status status = buffer_printf(&name, error, "share/%d/%s", keeper_for(me), item->key);
    if (status == LEVIN_OK)
        status = rank_client_set(me, name.data, (levin_bytes){&place, sizeof place}, error);
    buffer_free(&name);
    return status;
}

static levin_status await_offer(rank_client *me, const char *key, whereabouts *place,
                                levin_error *error)
{
    buffer name = {0};
    buffer value = {0};
    levin_status status = buffer_printf(&name, error, "share/%d/%s", keeper_for(me), key);
    if (status == LEVIN_OK)
        status = rank_client_get(me, name.data, &value, error);
    if (status == LEVIN_OK && value.size == sizeof *place)
        memcpy(place, value.data, sizeof *place);
    buffer_free(&name);
    buffer_free(&value);
    return status;
}

levin_status shares_get(shares *self, rank_client *me, const char *key, uint64_t size,
                        levin_fill fill, void *context, const void **memory, levin_error *error)
{
    const int keeps = !me || keeper_for(me) == rank_client_rank(me);
    whereabouts place = {0, -1};
    if (!keeps && !find(self, key, size))
        LEVIN_TRY(await_offer(me, key, &place, error));
    const share *known = find(self, key, size); /* The keeper may be a thread of this process. */
    if (known) {
        *memory = known->memory;
        return LEVIN_OK;
    }

    share *item = malloc(sizeof *item + strlen(key) + 1);
    if (!item)
        return out_of_memory(error);
    *item = (share){.memory = MAP_FAILED, .size = size, .descriptor = -1};
    memcpy(item->key, key, strlen(key) + 1);
    map_from(item, place);
    const levin_status status =
        item->memory != MAP_FAILED
            ? LEVIN_OK
            : make(item, keeps && self->wanted_elsewhere, fill, context, error);
    if (status != LEVIN_OK) {
        release(item);
        return status;
    }
    pthread_mutex_lock(&self->lock);
    item->next = self->first;
    self->first = item;
    pthread_mutex_unlock(&self->lock);
    *memory = item->memory;
    return me && keeps ? offer(item, me, error) : LEVIN_OK;
}

levin_status shares_offer(shares *self, rank_client *me, levin_error *error)
{
    levin_status status = LEVIN_OK;
    pthread_mutex_lock(&self->lock);
    for (const share *item = self->first; item && status == LEVIN_OK; item = item->next)
        status = offer(item, me, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

void shares_free(shares *self)
{
    while (self->first) {
        share *next = self->first->next;
        release(self->first);
        self->first = next;
    }
}
