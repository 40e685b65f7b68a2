/* The state of an open GPU, and the helpers that operations share.
 *
 * An operation is a sequence of launches on one stream. The first failure is recorded in
 * `status`, and later launches are skipped. `prepare` does a dry run of the same sequence, which
 * queues no work but selects the libraries' algorithms and measures the scratch memory. No
 * kernel uses a floating-point atomic, so results repeat their bits. */
#ifndef LEVIN_CUDA_GPU_H
#define LEVIN_CUDA_GPU_H

#include "kernels/arguments.h"
#include "plugins/common/nvidia/driver.h"
#include "plugins/common/operands.h"

#include <levin/accelerator.h>

typedef enum precision { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16 } precision;

#define KERNEL_NUMBER(name, kind, threads, shared) KERNEL_##name,
typedef enum kernel { KERNELS(KERNEL_NUMBER) KERNEL_COUNT } kernel;

/* Bytes of scratch memory that are always there, for operations that are never prepared. */
enum { MIN_SCRATCH = 16384 };

enum { STAGING_SLOTS = 9 };

typedef struct staging_buffer {
    void *data;
    uint64_t size;
} staging_buffer;

typedef struct gpu {
    const levin_host *host;
    driver cuda;
    CUdevice device;
    CUcontext context, callers_context;
    CUmodule module;
    CUfunction kernels[KERNEL_COUNT];
    timeline work;
    precision precision;
    char name[128];
    int capability; /* Ten times the major version, plus the minor. */
    size_t memory;  /* All that the card has, in bytes. */
    volatile fault *fault;
    int hung; /* A wait timed out, so freeing what the stream uses would hang. */

    struct allocation *allocations;
    struct generated_kernels *generated;
    struct cublas *cublas;
    struct cudnn *cudnn;
    struct graph_cache *graphs;

    staging_buffer staging[STAGING_SLOTS];
    char *scratch;
    uint64_t scratch_size, scratch_used, scratch_wanted;
    int dry_run;
    levin_status status;
    levin_error *error;
} gpu;

/* device_count.c */

levin_status gpu_count(void *self, int32_t *devices, levin_error *error);

/* memory.c */

levin_status gpu_allocate(void *self, int32_t where, uint64_t size, void **memory,
                          levin_error *error);
void gpu_release(void *self, int32_t where, void *memory);
void gpu_release_all(gpu *self);
levin_status gpu_copy(void *self, int32_t direction, void *to, const void *from, uint64_t size,
                      levin_error *error);
uint64_t gpu_capacity(void *self);
levin_status gpu_reserve_scratch(gpu *self, uint64_t size, levin_error *error);
/* Uninitialised device memory, valid until this operation ends. */
void *gpu_scratch(gpu *self, uint64_t size);

/* staging.c */

/* The view's address if it has that alignment, and else that of a copy with the same strides. Views
 * that are in use together need different slots. */
void *gpu_stage(gpu *self, levin_view view, int slot, int64_t alignment);
/* Brings what was written at that address back to the view. */
void gpu_unstage(gpu *self, levin_view view, void *staged);

/* operations.c */

precision gpu_precision(const levin_host *host);
levin_status gpu_describe(void *self, const levin_op *op, levin_op_needs *needs,
                          levin_error *error);
levin_status gpu_prepare(void *self, const levin_op *op, void **prepared, levin_error *error);
levin_status gpu_forward(void *self, void *prepared, const levin_op *op, levin_error *error);
levin_status gpu_backward(void *self, void *prepared, const levin_op *op, levin_error *error);

/* vectors.c */

levin_status gpu_forward_many(void *self, const levin_op *const *ops, uint32_t count,
                              levin_error *error);

/* instructions.c */

typedef struct instruction_kind {
    /* Optional. Needs no GPU. */
    int (*accepts)(const levin_instruction *instruction, precision arithmetic);
    void (*run)(gpu *self, const levin_instruction *instruction);
} instruction_kind;

levin_status gpu_accepts(void *self, const levin_instruction *instruction, levin_error *error);
levin_status gpu_compile(void *self, const levin_instruction *instruction, void **compiled,
                         levin_error *error);
levin_status gpu_execute(void *self, void *compiled, const levin_instruction *instruction,
                         levin_error *error);
/* Runs an instruction as a part of the present operation, or of its dry run. */
void gpu_run(gpu *self, const levin_instruction *instruction);

/* generated/ */

extern const instruction_kind map_instruction, reduce_instruction, cumsum_instruction,
    argsort_instruction, gather_instruction, scatter_add_instruction;

/* Loads NVRTC, unless that has been done. */
levin_status gpu_open_compiler(gpu *self, levin_error *error);
/* Compiles and loads the kernels that dry runs have asked for. A real launch does so if need be. */
void gpu_load_generated(gpu *self);
void gpu_unload_generated(gpu *self);
/* to (+)= from, which has the same shape and any strides. Both are of reals, or of integers. */
void gpu_copy_view(gpu *self, levin_view to, levin_view from, int accumulate);
/* to (+)= the sums of reals along the axes on which `to` has size 1. */
void gpu_sum_view(gpu *self, levin_view to, levin_view from, int accumulate);

/* The kernels of packs.h: softmax.c, batch_norm.c, norm.c and pool.c */

extern const instruction_kind softmax_instruction, classifier_instruction, batch_norm_instruction,
    batch_norm_gradient_instruction, norm_instruction, norm_gradient_instruction, pool_instruction,
    pool_gradient_instruction;

/* launch.c */

typedef struct kernel_launch {
    CUfunction function;
    const char *name;
    int64_t blocks, splits; /* The grid. */
    unsigned threads, shared;
    void *arguments; /* The kernel's one parameter. */
} kernel_launch;

levin_status gpu_load_kernels(gpu *self, levin_error *error);
/* Fails, once, if a kernel that has run met bad data. Does not wait. */
levin_status gpu_check_fault(gpu *self, levin_error *error);
void gpu_launch_function(gpu *self, const kernel_launch *launch);
void gpu_launch(gpu *self, kernel which, int64_t blocks, int64_t splits, void *arguments);

#define LAUNCHER(name, kind, threads, shared)                                                      \
    static inline void launch_##name(gpu *self, int64_t blocks, int64_t splits,                    \
                                     kind##_arguments arguments)                                   \
    {                                                                                              \
        gpu_launch(self, KERNEL_##name, blocks, splits, &arguments);                               \
    }
KERNELS(LAUNCHER)

/* LAUNCH(self, dropout, blocks, .from = x, ...) */
#define LAUNCH(self, name, blocks, ...) launch_##name(self, blocks, 1, (name##_of){__VA_ARGS__})
#define ARGUMENTS_OF(name, kind, threads, shared) typedef kind##_arguments name##_of;
KERNELS(ARGUMENTS_OF)

/* The grids for the kernels' for_each_index and for_each_row. */

static inline int64_t index_blocks(int64_t count)
{
    return min_i64(divide_up(count, BLOCK), 1 << 16);
}

static inline int64_t row_blocks(int64_t rows)
{
    return index_blocks(rows * WARP);
}

/* Accessors for a levin_op. */

static inline float *gradient_of(const levin_op *op, int input)
{
    return floats(&op->input_gradients[input]);
}

static inline void *saved_of(const levin_op *op)
{
    return op->training ? op->saved : NULL;
}

typedef struct operation {
    /* Optional. Needs no GPU. Returns 0 to decline a fusion. */
    int (*needs)(const levin_op *op, precision arithmetic, levin_op_needs *needs);
    void (*forward)(gpu *self, const levin_op *op);
    void (*backward)(gpu *self, const levin_op *op);
} operation;

extern const operation linear_operation, convolution_operation, pool_operation, embedding_operation,
    norm_operation, attention_operation, activation_operation, dropout_operation, add_operation,
    multiply_operation, concat_operation, cross_entropy_operation, squared_error_operation,
    gradient_scale_operation, vector_operation;

/* matmul.c, convolution.c, attention.c and cudnn_plan.c */

extern const instruction_kind matmul_instruction, convolution_instruction, attention_instruction;

void cudnn_close(gpu *self);

/* pointwise.c: steps that several operations share. */

int is_activation(int32_t code);
/* For an operation whose backward pass needs its one or two inputs and nothing else. */
int needs_inputs(const levin_op *op, precision arithmetic, levin_op_needs *needs);
/* to[c] (+)= the sum of column c. Does nothing if `to` is NULL. */
void sum_columns(gpu *self, float *to, const float *from, int64_t rows, int64_t columns,
                 int accumulate);

#endif
