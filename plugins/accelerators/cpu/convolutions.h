/* Convolutions, by the first kernel of our own that accepts the shape, or else by oneDNN.
 *
 * oneDNN's threads spin while they wait for each other, which stalls them on a busy machine. So a
 * convolution is cut into a grid of smaller ones, by samples and by channels, and each task runs a
 * single-threaded primitive. A task copies whatever part of a tensor is not dense. The parts of a
 * weight gradient are added in task order. */
#ifndef LEVIN_CPU_CONVOLUTIONS_H
#define LEVIN_CPU_CONVOLUTIONS_H

#include "plugins/accelerators/cpu/onednn.h"

static inline int is_plain_convolution(const levin_op *op)
{
    return op->code == LEVIN_OP_CONVOLUTION && op->ints[2] == 0;
}

levin_status convolution_prepare(const onednn_context *context, const levin_op *op, void **prepared,
                                 levin_error *error);
/* A fused ReLU is left to `relu`, since oneDNN's turns NaN into zero. */
levin_status convolution_run(const void *prepared, const thread_pool *threads,
                             const cpu_kernel *relu, const levin_op *op, int backward,
                             levin_error *error);

levin_status convolution_compile(const onednn_context *context,
                                 const levin_instruction *instruction, void **compiled,
                                 levin_error *error);
levin_status convolution_execute(const void *compiled, const thread_pool *threads,
                                 const levin_instruction *instruction, levin_error *error);

#endif
