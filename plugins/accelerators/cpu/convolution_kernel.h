/* A convolution as both oneDNN and our own kernels take it, whether it came as a layer or as an
 * instruction. */
#ifndef LEVIN_CPU_CONVOLUTION_KERNEL_H
#define LEVIN_CPU_CONVOLUTION_KERNEL_H

#include "plugins/accelerators/cpu/kernel.h"

/* In the order of their instructions. */
enum { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, DIRECTIONS };
/* A convolution's tensors, all dense. In the backward directions, some are gradients. */
enum { SRC, FILTERS, BIAS, DST, PRIMITIVE_ARGS };

typedef struct convolution_shape {
    int64_t direction, has_bias;
    int64_t samples, groups, inputs, outputs; /* The channels are those of one group. */
    int64_t spatial_axes, src[3], filter[3], dst[3];
    levin_window window;
} convolution_shape;

typedef struct convolution_operands {
    float *data[PRIMITIVE_ARGS]; /* NULL for a result that is not wanted. */
    uint32_t adds;               /* A bit for each result that accumulates. */
} convolution_operands;

static inline int is_added(const convolution_operands *operands, int arg)
{
    return (int)(operands->adds >> arg & 1);
}

/* Its results do not depend on the thread count. */
typedef struct convolution_kernel {
    /* Returns 0 for a shape that is left to oneDNN. */
    int (*accepts)(const convolution_shape *shape);
    cpu_scratch (*scratch)(const convolution_shape *shape);
    void (*run)(const thread_pool *threads, const convolution_shape *shape,
                const convolution_operands *operands);
} convolution_kernel;

#endif
