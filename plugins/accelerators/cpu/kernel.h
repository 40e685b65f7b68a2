/* What the accelerator knows of a kernel. The files in kernels/ are compiled once for each
 * instruction set, and the set is chosen when the plugin is created. */
#ifndef LEVIN_CPU_KERNEL_H
#define LEVIN_CPU_KERNEL_H

#include "plugins/accelerators/cpu/team.h"

#include <levin/operation.h>

/* The least that the team's scratch memory must hold. */
typedef struct cpu_scratch {
    int64_t shared_bytes, own_bytes;
} cpu_scratch;

typedef struct cpu_kernel {
    /* Optional. Fills what depends on the shapes, and returns 0 to decline a fusion. */
    int (*describe)(const levin_op *op, levin_op_needs *needs);
    /* Optional. */
    cpu_scratch (*scratch)(const levin_op *op);
    /* Optional. The size of whatever the operation's LEVIN_I32 input indexes. */
    int64_t (*index_limit)(const levin_op *op);
    void (*forward)(const cpu_team *team, const levin_op *op);
    void (*backward)(const cpu_team *team, const levin_op *op);
} cpu_kernel;

/* The kernel for an operation's code, or NULL. */
typedef const cpu_kernel *(*cpu_kernels)(int32_t code);

const cpu_kernel *kernel_find_portable(int32_t code);
const cpu_kernel *kernel_find_avx2(int32_t code);
const cpu_kernel *kernel_find_avx512(int32_t code);

/* A tensor's memory, or NULL if the tensor is absent. */
static inline float *floats(const levin_tensor *tensor)
{
    return tensor->type ? tensor->data : NULL;
}

static inline int64_t last_size(const levin_tensor *tensor)
{
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

/* All axes but the last, taken as one. */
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

static inline int64_t float_bytes(int64_t count)
{
    return count * (int64_t)sizeof(float);
}

#endif
