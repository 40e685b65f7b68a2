#include "plugins/collectives/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1. */
#endif

static levin_status cannot_have(size_t size, levin_error *error)
{
    return levin_fail(error, errno == ENOMEM ? LEVIN_NO_MEMORY : LEVIN_FAILED,
                      "cannot get %zu bytes of shared memory: %s.", size, strerror(errno));
}

/* Maps at a multiple of the huge page size, without which huge pages cannot be used. */
static levin_status map(segment *self, int descriptor, size_t size, levin_error *error)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    char *room = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return cannot_have(size, error);
    const size_t skipped = -(uintptr_t)room % HUGE_PAGE;
    if (skipped > 0)
        munmap(room, skipped);
    munmap(room + skipped + size, HUGE_PAGE - skipped);
    self->memory = room + skipped;
    self->size = size;
    const int flags = MAP_FIXED | (descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    if (mmap(self->memory, size, PROT_READ | PROT_WRITE, flags, descriptor, 0) == MAP_FAILED)
        return cannot_have(size, error);
    return LEVIN_OK;
}

levin_status segment_create(segment *self, size_t size, segment_offer *offer, levin_error *error)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return levin_fail(error, LEVIN_UNSUPPORTED,
                          "the shm collective needs %zu bytes of shared memory, which counts as a "
                          "file, and files are limited to %zu. Raise `ulimit -f`.",
                          size, (size_t)limit.rlim_cur);
    self->descriptor = memfd_create("levin-shm", MFD_CLOEXEC);
    if (self->descriptor < 0)
        return cannot_have(size, error);
    self->is_offered = 1;
    struct stat facts;
    if (ftruncate(self->descriptor, (off_t)size) != 0 || fstat(self->descriptor, &facts) != 0)
        return cannot_have(size, error);
    *offer = (segment_offer){getpid(), self->descriptor, facts.st_ino, size};
    return map(self, self->descriptor, size, error);
}

levin_status segment_attach(segment *self, const segment_offer *offer, levin_error *error)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", offer->process, offer->descriptor);
    /* Looked at before it is opened: if its maker has died, the path may lead anywhere. */
    struct stat facts;
    int descriptor = -1;
    if (stat(path, &facts) == 0) {
        errno = ESTALE;
        if (facts.st_ino == offer->inode && (uint64_t)facts.st_size == offer->size)
            descriptor = open(path, O_RDWR | O_CLOEXEC);
    }
    if (descriptor < 0)
        return levin_fail(
            error, LEVIN_FAILED,
            "cannot open another rank's shared memory, %s: %s. Try --collective=gloo.", path,
            strerror(errno));
    const levin_status status = map(self, descriptor, offer->size, error);
    close(descriptor);
    return status;
}

levin_status segment_create_private(segment *self, size_t size, levin_error *error)
{
    return map(self, -1, size, error);
}

void segment_withdraw(segment *self)
{
    if (self->is_offered)
        close(self->descriptor);
    self->is_offered = 0;
}

void segment_destroy(segment *self)
{
    segment_withdraw(self);
    if (self->memory)
        munmap(self->memory, self->size);
    *self = (segment){0};
}

void segment_use_huge_pages(char *memory, size_t size)
{
    size -= size % HUGE_PAGE;
    if (size == 0)
        return;
    /* Distributions turn the first off for shared memory. The second works regardless, but only on
     * a huge page of which some part exists. */
    madvise(memory, size, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < size; offset += HUGE_PAGE)
        ((volatile char *)memory)[offset] = 0;
    madvise(memory, size, MADV_COLLAPSE);
}
