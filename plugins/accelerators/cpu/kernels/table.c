#include "plugins/accelerators/cpu/kernels/kernels.h"

static const cpu_kernel *const operations[] = {
    [LEVIN_OP_LINEAR] = &PER_ISA(linear),
    [LEVIN_OP_CONVOLUTION] = &PER_ISA(pooled_convolution),
    [LEVIN_OP_MAX_POOL] = &PER_ISA(pool),
    [LEVIN_OP_AVERAGE_POOL] = &PER_ISA(pool),
    [LEVIN_OP_EMBEDDING] = &PER_ISA(embedding),
    [LEVIN_OP_LAYER_NORM] = &PER_ISA(norm),
    [LEVIN_OP_RMS_NORM] = &PER_ISA(norm),
    [LEVIN_OP_ATTENTION] = &PER_ISA(attention),
    [LEVIN_OP_RELU] = &PER_ISA(activation),
    [LEVIN_OP_GELU] = &PER_ISA(activation),
    [LEVIN_OP_SILU] = &PER_ISA(activation),
    [LEVIN_OP_TANH] = &PER_ISA(activation),
    [LEVIN_OP_SIGMOID] = &PER_ISA(activation),
    [LEVIN_OP_DROPOUT] = &PER_ISA(dropout),
    [LEVIN_OP_ADD] = &PER_ISA(arithmetic),
    [LEVIN_OP_MULTIPLY] = &PER_ISA(arithmetic),
    [LEVIN_OP_COPY] = &PER_ISA(copy),
    [LEVIN_OP_CONCATENATE] = &PER_ISA(copy),
    [LEVIN_OP_CROSS_ENTROPY] = &PER_ISA(cross_entropy),
    [LEVIN_OP_MEAN_SQUARED_ERROR] = &PER_ISA(squared_error),
    [LEVIN_OP_SCALE_ADD] = &PER_ISA(scale_add),
    [LEVIN_OP_SUM_SQUARES] = &PER_ISA(sum_squares),
    [LEVIN_OP_GRADIENT_SCALE] = &PER_ISA(gradient_scale),
    [LEVIN_OP_ADAM] = &PER_ISA(adam),
    [LEVIN_OP_SGD] = &PER_ISA(sgd),
};

static const instruction_kernel *const instructions[] = {
    [LEVIN_INSTRUCTION_MAP] = &PER_ISA(map),
    [LEVIN_INSTRUCTION_REDUCE] = &PER_ISA(reduce),
    [LEVIN_INSTRUCTION_CUMSUM] = &PER_ISA(scan),
    [LEVIN_INSTRUCTION_ARGSORT] = &PER_ISA(scan),
    [LEVIN_INSTRUCTION_GATHER] = &PER_ISA(gather),
    [LEVIN_INSTRUCTION_SCATTER_ADD] = &PER_ISA(scatter_add),
    [LEVIN_INSTRUCTION_MATMUL] = &PER_ISA(matmul),
    [LEVIN_INSTRUCTION_CONVOLUTION] = &PER_ISA(grouped_convolution),
    [LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT] = &PER_ISA(grouped_convolution),
    [LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT] = &PER_ISA(grouped_convolution),
    [LEVIN_INSTRUCTION_SOFTMAX] = &PER_ISA(softmax),
    [LEVIN_INSTRUCTION_BATCH_NORM] = &PER_ISA(batch_norm),
    [LEVIN_INSTRUCTION_BATCH_NORM_GRADIENT] = &PER_ISA(batch_norm),
    [LEVIN_INSTRUCTION_ATTENTION] = &PER_ISA(masked_attention),
    [LEVIN_INSTRUCTION_ATTENTION_GRADIENT] = &PER_ISA(masked_attention),
    [LEVIN_INSTRUCTION_CLASSIFIER] = &PER_ISA(classifier),
};

static const struct convolution_kernel *const convolutions[] = {
    &PER_ISA(pointwise_convolution), &PER_ISA(lowered_convolution), NULL};

static const cpu_kernel *find_operation(int32_t code)
{
    return code > 0 && code < (int32_t)LEVIN_COUNT(operations) ? operations[code] : NULL;
}

static const instruction_kernel *find_instruction(int32_t code)
{
    return code > 0 && code < (int32_t)LEVIN_COUNT(instructions) ? instructions[code] : NULL;
}

const kernel_set PER_ISA(kernels) = {find_operation, find_instruction, convolutions};
