/* Views of tensors and of scratch memory, and views of views. */
#ifndef LEVIN_CUDA_VIEWS_H
#define LEVIN_CUDA_VIEWS_H

#include "gpu.h"

/* A tensor's layout, over other memory. */
static inline levin_view view_at(const levin_tensor *tensor, void *data)
{
    levin_view view = {data, tensor->type, tensor->rank};
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        view.shape[axis] = tensor->shape[axis];
        view.strides[axis] = tensor->strides[axis];
    }
    return view;
}

static inline levin_view view_of(const levin_tensor *tensor)
{
    return view_at(tensor, tensor->data);
}

/* Of two views with one shape. */
static inline int same_strides(const levin_view *a, const levin_view *b)
{
    for (int32_t axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return 0;
    return 1;
}

static inline levin_view row_major(void *data, int32_t type, int32_t rank, const int64_t *shape)
{
    levin_view view = {data, type, rank};
    int64_t stride = 1;
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = stride;
        stride *= shape[axis];
    }
    return view;
}

static inline levin_view scratch_view(gpu *self, int32_t type, int32_t rank, const int64_t *shape)
{
    levin_view view = row_major(NULL, type, rank, shape);
    view.data = gpu_scratch(self, (uint64_t)(view_count(&view) * levin_type_size(type)));
    return view;
}

static inline levin_view axes_swapped(levin_view view, int32_t first, int32_t second)
{
    levin_view result = view;
    result.shape[first] = view.shape[second];
    result.shape[second] = view.shape[first];
    result.strides[first] = view.strides[second];
    result.strides[second] = view.strides[first];
    return result;
}

static inline levin_view transposed(levin_view view)
{
    return axes_swapped(view, view.rank - 2, view.rank - 1);
}

static inline levin_view sliced(levin_view view, int32_t axis, int64_t first, int64_t count)
{
    view.data = (char *)view.data + first * view.strides[axis] * levin_type_size(view.type);
    view.shape[axis] = count;
    return view;
}

/* One position along an axis, which the result lacks. */
static inline levin_view selected(levin_view view, int32_t axis, int64_t position)
{
    view = sliced(view, axis, position, 1);
    for (view.rank--; axis < view.rank; axis++) {
        view.shape[axis] = view.shape[axis + 1];
        view.strides[axis] = view.strides[axis + 1];
    }
    return view;
}

/* With a new axis of size 1. */
static inline levin_view unsqueezed(levin_view view, int32_t axis)
{
    for (int32_t moved = view.rank++; moved > axis; moved--) {
        view.shape[moved] = view.shape[moved - 1];
        view.strides[moved] = view.strides[moved - 1];
    }
    view.shape[axis] = 1;
    view.strides[axis] = 0;
    return view;
}

#endif
