/* The matrix products that oneDNN computes: those of two bf16 operands, on a processor with
 * instructions for them. As with convolutions, each task runs a single-threaded primitive: on some
 * of a batch's matrices, and on some of their rows or columns. */
#ifndef LEVIN_CPU_PRODUCTS_H
#define LEVIN_CPU_PRODUCTS_H

#include "plugins/accelerators/cpu/onednn.h"

int product_suits_onednn(const levin_instruction *instruction);
levin_status product_compile(const onednn_context *context, const levin_instruction *matmul,
                             void **compiled, levin_error *error);
levin_status product_execute(const void *compiled, const thread_pool *threads,
                             const levin_instruction *matmul, levin_error *error);

#endif
