/* The interface between the cpu accelerator and its kernels.
 *
 * The files in kernels/ are written once against the vector type of simd.h, and compiled once
 * for each instruction set (ISA); the plugin picks one set at run time. A kernel declares its
 * scratch memory when it is prepared, so that running it allocates nothing. It then splits its
 * work into tasks for the thread pool (threads.h). The split depends only on shapes and the
 * thread count, and partial sums are added in task order, so a result repeats its bits. */
#ifndef LEVIN_CPU_KERNEL_H
#define LEVIN_CPU_KERNEL_H

#include "plugins/accelerators/cpu/nest.h"

/* The scratch memory that a kernel needs: one shared buffer, and one for each task. */
typedef struct cpu_scratch {
    int64_t shared_bytes, local_bytes;
} cpu_scratch;

typedef struct cpu_kernel {
    /* Optional. Fills what depends on the shapes, and returns 0 to decline a fusion. */
    int (*describe)(const levin_op *op, levin_op_needs *needs);
    /* Optional. */
    cpu_scratch (*scratch)(const levin_op *op);
    /* Optional. The size of whatever the operation's LEVIN_I32 input indexes. */
    int64_t (*index_limit)(const levin_op *op);
    void (*forward)(const thread_pool *threads, const levin_op *op);
    void (*backward)(const thread_pool *threads, const levin_op *op);
} cpu_kernel;

/* An instruction's kernel. Its results do not depend on the thread count either. */
typedef struct instruction_kernel {
    size_t plan_bytes;
    /* Optional. Returns 0 to decline. */
    int (*accepts)(const levin_instruction *instruction);
    /* Fills `plan`, which starts zeroed, with what depends on shapes and strides alone. */
    cpu_scratch (*compile)(const levin_instruction *instruction, void *plan);
    levin_status (*execute)(const thread_pool *threads, const levin_instruction *instruction,
                            const void *plan, levin_error *error);
} instruction_kernel;

/* The kernels of one instruction set. Each function gives the kernel for a code, or NULL. */
typedef struct kernel_set {
    const cpu_kernel *(*operation)(int32_t code);
    const instruction_kernel *(*instruction)(int32_t code);
    const struct convolution_kernel *const *convolutions; /* The best first, and NULL last. */
} kernel_set;

extern const kernel_set kernels_portable, kernels_avx2, kernels_avx512;

static inline int is_convolution(const levin_instruction *instruction)
{
    return instruction->code >= LEVIN_INSTRUCTION_CONVOLUTION &&
           instruction->code <= LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT;
}

/* The views of a convolution in any direction. In the backward ones, some are gradients. */
typedef struct convolution_views {
    const levin_view *image, *weight, *result;
} convolution_views;

static inline convolution_views convolution_views_of(const levin_instruction *instruction)
{
    const levin_view *in = instruction->inputs, *out = instruction->outputs;
    if (instruction->code == LEVIN_INSTRUCTION_CONVOLUTION)
        return (convolution_views){&in[0], &in[1], out};
    if (instruction->code == LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT)
        return (convolution_views){out, &in[1], &in[0]};
    return (convolution_views){&in[1], out, &in[0]};
}

static inline int has_addend(const levin_instruction *matmul)
{
    return matmul->input_count > 2 && matmul->inputs[2].type;
}

static inline int is_float(const levin_view *view)
{
    return view->type == LEVIN_F32 || view->type == LEVIN_BF16;
}

static inline int64_t float_bytes(int64_t count)
{
    return count * (int64_t)sizeof(float);
}

#endif
