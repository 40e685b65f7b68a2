#include "plugins/collectives/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1. */
#endif

static levin_status allocation_error(size_t size, levin_error *error)
{
    return levin_fail(error, errno == ENOMEM ? LEVIN_NO_MEMORY : LEVIN_FAILED,
                      "cannot get %zu bytes of shared memory: %s.", size, strerror(errno));
}

static levin_status attach_error(const char *what, levin_error *error)
{
    return levin_fail(error, LEVIN_FAILED,
                      "cannot open another rank's shared memory (%s): %s. Try --collective=gloo.",
                      what, strerror(errno));
}

/* Reserves addresses that are aligned to a huge page, as the kernel requires for using them. */
static levin_status reserve(segment *self, size_t size, levin_error *error)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    char *reserved = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved == MAP_FAILED)
        return allocation_error(size, error);
    const size_t skipped = -(uintptr_t)reserved % HUGE_PAGE;
    if (skipped > 0)
        munmap(reserved, skipped);
    munmap(reserved + skipped + size, HUGE_PAGE - skipped);
    self->memory = reserved + skipped;
    self->size = size;
    return LEVIN_OK;
}

static int map_file(const segment *self, int descriptor)
{
    return mmap(self->memory, self->size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED,
                descriptor, 0) == self->memory;
}

static levin_status create_file(segment *self, segment_handle *handle, levin_error *error)
{
    self->descriptor = memfd_create("levin-shm", MFD_CLOEXEC);
    self->is_exported = self->descriptor >= 0;
    struct stat info;
    if (!self->is_exported || ftruncate(self->descriptor, (off_t)self->size) != 0 ||
        fstat(self->descriptor, &info) != 0 || !map_file(self, self->descriptor))
        return allocation_error(self->size, error);
    *handle = (segment_handle){getpid(), self->descriptor, info.st_ino, self->size};
    return LEVIN_OK;
}

/* The segment is removed at once; Linux lets others attach until its last user has gone. */
static levin_status create_system_v(segment *self, segment_handle *handle, levin_error *error)
{
    const int id = shmget(IPC_PRIVATE, self->size, IPC_CREAT | SHM_NORESERVE | 0600);
    if (id < 0)
        return allocation_error(self->size, error);
    const levin_status status = shmat(id, self->memory, SHM_REMAP) == self->memory
                                    ? LEVIN_OK
                                    : allocation_error(self->size, error);
    shmctl(id, IPC_RMID, NULL);
    *handle = (segment_handle){getpid(), -1, (uint64_t)id, self->size};
    return status;
}

levin_status segment_create(segment *self, size_t size, segment_handle *handle, levin_error *error)
{
    LEVIN_TRY(reserve(self, size, error));
    /* `ulimit -f` holds for a memory file too, but not for System V memory. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && self->size > limit.rlim_cur)
        return create_system_v(self, handle, error);
    return create_file(self, handle, error);
}

/* Attaching verifies the handle first: if the creator has died, its pid may have been reused. */

static levin_status attach_file(segment *self, const segment_handle *handle, levin_error *error)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->process, handle->descriptor);
    struct stat info;
    errno = ESTALE;
    if (stat(path, &info) != 0 || info.st_ino != handle->identity ||
        (uint64_t)info.st_size != handle->size)
        return attach_error(path, error);
    const int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return attach_error(path, error);
    const levin_status status =
        map_file(self, descriptor) ? LEVIN_OK : allocation_error(self->size, error);
    close(descriptor);
    return status;
}

static levin_status attach_system_v(segment *self, const segment_handle *handle, levin_error *error)
{
    const int id = (int)handle->identity;
    struct shmid_ds info;
    errno = ESTALE;
    if (shmctl(id, IPC_STAT, &info) != 0 || info.shm_cpid != handle->process ||
        info.shm_segsz != handle->size || shmat(id, self->memory, SHM_REMAP) != self->memory)
        return attach_error("System V", error);
    return LEVIN_OK;
}

levin_status segment_attach(segment *self, const segment_handle *handle, levin_error *error)
{
    LEVIN_TRY(reserve(self, handle->size, error));
    return handle->descriptor < 0 ? attach_system_v(self, handle, error)
                                  : attach_file(self, handle, error);
}

void segment_unexport(segment *self)
{
    if (self->is_exported)
        close(self->descriptor);
    self->is_exported = 0;
}

void segment_destroy(segment *self)
{
    segment_unexport(self);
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
