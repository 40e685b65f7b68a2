/* Single-threaded primitives of oneDNN 2 or 3: convolutions of channels-last images, and products
 * of bfloat16 matrices. */
#ifndef LEVIN_CPU_ONEDNN_H
#define LEVIN_CPU_ONEDNN_H

#include "plugins/accelerators/cpu/convolution_kernel.h"
#include "plugins/accelerators/cpu/memory.h"

#include <stdatomic.h>

/* DST = SRC FILTERS. The strides are those of rows and of columns. */
typedef struct product_shape {
    int64_t rows, columns, depth;
    int64_t a_strides[2], b_strides[2], c_strides[2];
} product_shape;

/* One of the two is all zeros. It has no padding bytes, so it compares with memcmp. */
typedef struct onednn_shape {
    convolution_shape convolution;
    product_shape product;
} onednn_shape;

typedef struct onednn onednn;
typedef struct onednn_primitive onednn_primitive;

/* What compiling an instruction for oneDNN draws on. */
typedef struct onednn_context {
    onednn **library;
    memory_pool *memory; /* Owns the plan. */
    const thread_pool *threads;
    cpu_scratch *scratch; /* Grows to what the instruction needs. */
    const kernel_set *kernels;
} onednn_context;

/* The status and the message of the first run that fails, among those of several threads. */
typedef struct onednn_outcome {
    atomic_int status;
    levin_error *error;
} onednn_outcome;

/* Whether the processor has instructions for bfloat16 that oneDNN uses. */
int onednn_has_bf16(void);
/* Finds or creates a primitive, which lives as long as the library. Starts the library if
 * `*library` is NULL, so that a run that needs none never does. */
levin_status onednn_primitive_for(onednn **library, const onednn_shape *shape,
                                  const onednn_primitive **primitive, levin_error *error);
/* A multiple of 64. */
int64_t onednn_scratch_bytes(const onednn_primitive *primitive);
/* Runs on the calling thread, and overwrites its results. Threads may share a primitive. */
void onednn_run(const onednn_primitive *primitive, void *const data[PRIMITIVE_ARGS], char *scratch,
                onednn_outcome *outcome);
/* Ignores NULL. */
void onednn_destroy(onednn *library);

#endif
