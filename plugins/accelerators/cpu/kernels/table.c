#include "plugins/accelerators/cpu/kernels/kernels.h"

static const cpu_kernel *const by_code[] = {
    [LEVIN_OP_LINEAR] = &IN_SET(linear),
    [LEVIN_OP_CONVOLUTION] = &IN_SET(pooled_convolution),
    [LEVIN_OP_MAX_POOL] = &IN_SET(pool),
    [LEVIN_OP_AVERAGE_POOL] = &IN_SET(pool),
    [LEVIN_OP_EMBEDDING] = &IN_SET(embedding),
    [LEVIN_OP_LAYER_NORM] = &IN_SET(norm),
    [LEVIN_OP_RMS_NORM] = &IN_SET(norm),
    [LEVIN_OP_ATTENTION] = &IN_SET(attention),
    [LEVIN_OP_RELU] = &IN_SET(activation),
    [LEVIN_OP_GELU] = &IN_SET(activation),
    [LEVIN_OP_SILU] = &IN_SET(activation),
    [LEVIN_OP_TANH] = &IN_SET(activation),
    [LEVIN_OP_SIGMOID] = &IN_SET(activation),
    [LEVIN_OP_DROPOUT] = &IN_SET(dropout),
    [LEVIN_OP_ADD] = &IN_SET(arithmetic),
    [LEVIN_OP_MULTIPLY] = &IN_SET(arithmetic),
    [LEVIN_OP_COPY] = &IN_SET(copy),
    [LEVIN_OP_CONCATENATE] = &IN_SET(copy),
    [LEVIN_OP_CROSS_ENTROPY] = &IN_SET(cross_entropy),
    [LEVIN_OP_MEAN_SQUARED_ERROR] = &IN_SET(squared_error),
    [LEVIN_OP_SCALE_ADD] = &IN_SET(scale_add),
    [LEVIN_OP_SUM_SQUARES] = &IN_SET(sum_squares),
    [LEVIN_OP_GRADIENT_SCALE] = &IN_SET(gradient_scale),
    [LEVIN_OP_ADAM] = &IN_SET(adam),
    [LEVIN_OP_SGD] = &IN_SET(sgd),
};

const cpu_kernel *IN_SET(kernel_find)(int32_t code)
{
    return code > 0 && code < (int32_t)LEVIN_COUNT(by_code) ? by_code[code] : NULL;
}
