/* Size arithmetic and levin_op accessors that the accelerators share. */
#ifndef LEVIN_COMMON_OPERANDS_H
#define LEVIN_COMMON_OPERANDS_H

#include "sdk/support/integers.h"

#include <levin/operation.h>

static inline int64_t divide_up(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit;
}

static inline int64_t round_up(int64_t count, int64_t unit)
{
    return divide_up(count, unit) * unit;
}

/* A tensor's memory, or NULL if the tensor is absent. */
static inline float *floats(const levin_tensor *tensor)
{
    return tensor->type ? tensor->data : NULL;
}

static inline int64_t last_size(const levin_tensor *tensor)
{
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

/* The product of all axes but the last. */
static inline int64_t row_count(const levin_tensor *tensor)
{
    int64_t rows = 1;
    for (int32_t axis = 0; axis + 1 < tensor->rank; axis++)
        rows *= tensor->shape[axis];
    return rows;
}

static inline int accumulates(const levin_op *op, int input)
{
    return (int)(op->accumulate >> input & 1);
}

#endif
