/* Carries out a program's instructions on the accelerator. */
#ifndef LEVIN_CORE_EXECUTOR_H
#define LEVIN_CORE_EXECUTOR_H

#include "core/runtime/state.h"

/* A program on its way through one micro-batch. */
typedef struct executor {
    network *network;
    const network_batch *batch;
    const program *program;
    const kernel_set *kernels;
    uint32_t next;
} executor;

/* Fails, and names the instruction, unless the accelerator can run all of a program. */
levin_status executor_check(const program *planned, const instance *accelerator,
                            levin_error *error);
/* Finds the kernels for the batch's sizes, and prepares them the first time. */
levin_status executor_start(executor *self, network *owner, int index, const network_batch *batch,
                            levin_error *error);
/* Queues the instructions of the next stage. */
levin_status executor_run_stage(executor *self, uint32_t stage, levin_error *error);

/* Lets the accelerator hold work back, or has it submit what it holds. Running a stage defers, so
 * the caller must submit before any other plugin may use the stream. */
levin_status work_defer(const network *self, bool defers, levin_error *error);

/* For --profile. `span_end` waits for a device, since it would otherwise time only the queueing. */
int64_t span_begin(const network *self);
levin_status span_end(const network *self, const char *name, int64_t begin, levin_error *error);

#endif
