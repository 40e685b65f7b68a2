/* Convolutions without a fused pool, by oneDNN 2 or 3. */
#ifndef LEVIN_CPU_ONEDNN_H
#define LEVIN_CPU_ONEDNN_H

#include "plugins/accelerators/cpu/kernel.h"

typedef struct onednn onednn;

static inline int onednn_handles(const levin_op *op)
{
    return op->code == LEVIN_OP_CONVOLUTION && op->ints[2] == 0;
}

/* Starts the library if `*library` is NULL, so that a run without convolutions never does. */
levin_status onednn_prepare(onednn **library, const thread_pool *threads, const levin_op *op,
                            void **prepared, cpu_scratch *scratch, levin_error *error);
/* A fused ReLU is left to `relu`, since oneDNN's turns NaN into zero. */
levin_status onednn_run(void *prepared, const thread_pool *threads, const cpu_kernel *relu,
                        const levin_op *op, int backward, levin_error *error);

static inline int onednn_handles_instruction(const levin_instruction *instruction)
{
    return instruction->code >= LEVIN_INSTRUCTION_CONVOLUTION &&
           instruction->code <= LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT;
}

levin_status onednn_compile(onednn **library, const thread_pool *threads,
                            const levin_instruction *instruction, void **compiled,
                            cpu_scratch *scratch, levin_error *error);
levin_status onednn_execute(void *compiled, const thread_pool *threads,
                            const levin_instruction *instruction, levin_error *error);

/* Frees what was prepared too. Ignores NULL. */
void onednn_destroy(onednn *library);

#endif
