/* Collects a generated kernel's arguments, and launches it. */
#include "generated.h"

/* A kernel's counter has 32 bits up to here, which leaves room for the sums that it forms. */
#define MAX_NARROW_COUNT (INT64_C(1) << 30)

void call_add_view(kernel_call *call, void *data, int32_t type)
{
    call->data[call->variant.views] = data;
    call->variant.types[call->variant.views++] = (uint8_t)type;
}

void call_add_integer(kernel_call *call, int64_t value)
{
    call->scalars[call->variant.scalars++].integer = value;
}

void call_add_axis(kernel_call *call, const loop_nest *nest, int axis, int64_t unit)
{
    const int added = call->variant.axes++;
    call->sizes[added] = divide_up(nest->shape[axis], unit);
    for (int view = 0; view < nest->views; view++)
        call->strides[added][view] = nest->strides[view][axis] * unit;
}

void call_add_nest(kernel_call *call, const loop_nest *nest, int64_t unit)
{
    call_add_axis(call, nest, 0, unit);
    for (int axis = 1; axis < nest->rank; axis++)
        call_add_axis(call, nest, axis, 1);
}

/* The multiplier m, with the shift s in the high half, for which n / size is (n + (n m >> 32)) >> s
 * below 2^31. It is Granlund and Montgomery's method. */
static uint64_t divider(int64_t size)
{
    if (size < 1 || size > MAX_NARROW_COUNT)
        return 0;
    uint64_t shift = 0;
    while (INT64_C(1) << shift < size)
        shift++;
    return shift << 32 | ((((UINT64_C(1) << shift) - (uint64_t)size) << 32) / (uint64_t)size + 1);
}

void call_launch(gpu *self, kernel_call *call, int64_t blocks, int64_t splits)
{
    kernel_variant *variant = &call->variant;
    /* The `arguments` of prelude.cuh. */
    uint64_t words[LEVIN_MAX_VIEWS + 1 + MAX_SCALARS + MAX_CALL_AXES * (2 + LEVIN_MAX_VIEWS)];
    uint64_t *next = words;
    for (int view = 0; view < variant->views; view++)
        *next++ = (uintptr_t)call->data[view];
    *next++ = (uintptr_t)self->fault;
    for (int scalar = 0; scalar < variant->scalars; scalar++)
        *next++ = (uint64_t)call->scalars[scalar].integer;
    int64_t elements = variant->width;
    for (int axis = 0; axis < variant->axes; axis++) {
        elements *= max_i64(call->sizes[axis], 1);
        *next++ = (uint64_t)call->sizes[axis];
        *next++ = divider(call->sizes[axis]);
        for (int view = 0; view < variant->views; view++)
            *next++ = (uint64_t)call->strides[axis][view];
    }
    variant->wide = elements > MAX_NARROW_COUNT;
    gpu_launch_function(self,
                        &(kernel_launch){generated_function(self, variant), variant->template->name,
                                         blocks, splits, BLOCK, .arguments = words});
}

int nest_has_vectors(const loop_nest *nest, int view, int width)
{
    int has = nest->strides[view][0] == 1 && nest->shape[0] % width == 0;
    for (int axis = 1; axis < nest->rank; axis++)
        has &= nest->strides[view][axis] % width == 0;
    return has;
}

void nest_make_dense(loop_nest *nest, int view)
{
    int64_t stride = 1;
    for (int axis = 0; axis < LEVIN_MAX_AXES; axis++) {
        nest->strides[view][axis] = stride;
        stride *= nest->shape[axis];
    }
}
