/* Aligned copies of misaligned views. The libraries choose their kernels by alignment, and a
 * result's bits must not depend on where its operands lie.
 *
 * Such views are rare, and a dry run sees no addresses, so their memory is allocated when they are
 * first met. It is kept until the GPU is closed, since queued work and CUDA graphs may still use
 * it.
 */
#include "views.h"

static uint64_t span_bytes(const levin_view *view)
{
    int64_t last = 0;
    for (int32_t axis = 0; axis < view->rank; axis++)
        last += (view->shape[axis] - 1) * view->strides[axis];
    return (uint64_t)((last + 1) * levin_type_size(view->type));
}

void *gpu_stage(gpu *self, levin_view view, int slot, int64_t alignment)
{
    if (!view.type || (uintptr_t)view.data % (uintptr_t)alignment == 0 || self->dry_run)
        return view.data;
    staging_buffer *buffer = &self->staging[slot];
    const uint64_t bytes = span_bytes(&view);
    if (self->status == LEVIN_OK && bytes > buffer->size) {
        const uint64_t size = bytes > 2 * buffer->size ? bytes : 2 * buffer->size;
        self->status = gpu_allocate(self, LEVIN_MEMORY_DEVICE, size, &buffer->data, self->error);
        buffer->size = self->status == LEVIN_OK ? size : 0;
    }
    if (self->status == LEVIN_OK)
        self->status = driver_check(&self->cuda,
                                    self->cuda.cuMemcpyDtoDAsync((CUdeviceptr)buffer->data,
                                                                 (CUdeviceptr)view.data, bytes,
                                                                 self->work.stream),
                                    "copy a tensor", self->error);
    return buffer->data;
}

void gpu_unstage(gpu *self, levin_view view, void *staged)
{
    levin_view copy = view;
    copy.data = staged;
    if (view.type && staged != view.data)
        gpu_copy_view(self, view, copy, 0);
}
