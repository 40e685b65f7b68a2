/* Device and pinned memory, copies between them, and the operations' scratch memory. */
#include "graphs.h"

#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"

#include <stdlib.h>
#include <string.h>

#define MIB(bytes) ((double)(bytes) / (1 << 20))

typedef struct allocation {
    struct allocation *next;
    void *memory;
    uint64_t size;
    int32_t where;
} allocation;

uint64_t gpu_capacity(void *opaque)
{
    const gpu *self = opaque;
    size_t available = 0, total = 0;
    return self->context && self->cuda.cuMemGetInfo(&available, &total) == CUDA_SUCCESS ? available
                                                                                        : 0;
}

static levin_status out_of_gpu_memory(const gpu *self, uint64_t size, levin_error *error)
{
    size_t available = 0, total = 0;
    (void)self->cuda.cuMemGetInfo(&available, &total);
    return levin_fail(error, LEVIN_NO_MEMORY,
                      "GPU %d (%s) is out of memory: %.1f MiB more were needed, and %.1f of its "
                      "%.1f MiB are free. Lower --batch-size (--accumulate-grad-batches keeps the "
                      "global batch), use --activation-checkpointing, or spread the model over "
                      "several GPUs with --strategy=ddp_fully_sharded.",
                      self->host->run->device, self->name, MIB(size), MIB(available), MIB(total));
}

static levin_status allocate_block(gpu *self, allocation *block, uint64_t size, levin_error *error)
{
    if (block->where == LEVIN_MEMORY_STAGING) {
        LEVIN_TRY(driver_check(&self->cuda, self->cuda.cuMemHostAlloc(&block->memory, size, 0),
                               "pin host memory", error));
        memset(block->memory, 0, size);
        return LEVIN_OK;
    }
    CUdeviceptr address = 0;
    CUresult result = self->cuda.cuMemAlloc(&address, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return out_of_gpu_memory(self, size, error);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers. */
    block->memory = (void *)address;
    if (result == CUDA_SUCCESS)
        result = self->cuda.cuMemsetD8Async(address, 0, size, self->work.stream);
    return driver_check(&self->cuda, result, "allocate memory", error);
}

levin_status gpu_allocate(void *opaque, int32_t where, uint64_t size, void **memory,
                          levin_error *error)
{
    gpu *self = opaque;
    allocation *block = calloc(1, sizeof *block);
    if (!block)
        return out_of_memory(error);
    block->where = where;
    block->size = size;
    const levin_status status = allocate_block(self, block, size < 64 ? 64 : size, error);
    *memory = status == LEVIN_OK ? block->memory : NULL;
    if (!block->memory) {
        free(block);
        return status;
    }
    block->next = self->allocations;
    self->allocations = block;
    return status;
}

/* Polls, since the driver's own wait has no deadline. A stream that waits for a lost rank moves on
 * when the collective aborts. */
static int wait_for_stream(const gpu *self)
{
    stopwatch waited = {0};
    while (self->cuda.cuStreamQuery(self->work.stream) == CUDA_ERROR_NOT_READY) {
        if (stopwatch_read(&waited) > self->host->run->timeout + 5)
            return 0;
        clock_sleep(50e-6);
    }
    return 1;
}

static void free_block(gpu *self, allocation **link, int idle)
{
    allocation *block = *link;
    *link = block->next;
    if (block->where == LEVIN_MEMORY_DEVICE)
        graphs_forget(self, block->memory, block->size);
    if (idle && block->where == LEVIN_MEMORY_STAGING)
        (void)self->cuda.cuMemFreeHost(block->memory);
    else if (idle)
        (void)self->cuda.cuMemFree((CUdeviceptr)block->memory);
    free(block);
}

void gpu_release(void *opaque, int32_t where, void *memory)
{
    (void)where;
    gpu *self = opaque;
    allocation **link = &self->allocations;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    if (*link && !self->hung)
        self->hung = !wait_for_stream(self);
    if (*link)
        free_block(self, link, !self->hung);
}

void gpu_release_all(gpu *self)
{
    while (self->allocations)
        gpu_release(self, self->allocations->where, self->allocations->memory);
}

levin_status gpu_copy(void *opaque, int32_t direction, void *to, const void *from, uint64_t size,
                      levin_error *error)
{
    const gpu *self = opaque;
    const driver *cuda = &self->cuda;
    CUstream stream = self->work.stream;
    CUresult result = CUDA_SUCCESS;
    if (size == 0 || to == from)
        return LEVIN_OK;
    if (direction == LEVIN_COPY_TO_DEVICE)
        result = cuda->cuMemcpyHtoDAsync((CUdeviceptr)to, from, size, stream);
    else if (direction == LEVIN_COPY_TO_HOST)
        result = cuda->cuMemcpyDtoHAsync(to, (CUdeviceptr)from, size, stream);
    else
        result = cuda->cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream);
    return driver_check(cuda, result, "copy memory", error);
}

levin_status gpu_reserve_scratch(gpu *self, uint64_t size, levin_error *error)
{
    if (size <= self->scratch_size)
        return LEVIN_OK;
    gpu_release(self, LEVIN_MEMORY_DEVICE, self->scratch);
    self->scratch = NULL;
    self->scratch_size = 0;
    void *memory = NULL;
    LEVIN_TRY(gpu_allocate(self, LEVIN_MEMORY_DEVICE, size, &memory, error));
    self->scratch = memory;
    self->scratch_size = size;
    return LEVIN_OK;
}

void *gpu_scratch(gpu *self, uint64_t size)
{
    const uint64_t offset = self->scratch_used;
    self->scratch_used += (uint64_t)round_up((int64_t)size, 256);
    if (self->scratch_used > self->scratch_wanted)
        self->scratch_wanted = self->scratch_used;
    if (self->scratch_used <= self->scratch_size)
        return self->scratch + offset;
    if (!self->dry_run && self->status == LEVIN_OK)
        self->status =
            levin_fail(self->error, LEVIN_FAILED, "an operation was run without being prepared.");
    return self->scratch;
}
