/* The kernels of one instruction set. The build defines ISA, which suffixes every shared name. */
#ifndef LEVIN_CPU_KERNELS_H
#define LEVIN_CPU_KERNELS_H

#include "plugins/accelerators/cpu/kernel.h"
#include "plugins/accelerators/cpu/kernels/simd.h"

#ifndef ISA
#define ISA portable
#endif
#define JOIN_EXPANDED(name, set) name##_##set
#define JOIN(name, set) JOIN_EXPANDED(name, set)
#define PER_ISA(name) JOIN(name, ISA)

extern const cpu_kernel PER_ISA(linear), PER_ISA(pooled_convolution), PER_ISA(pool),
    PER_ISA(embedding), PER_ISA(norm), PER_ISA(attention), PER_ISA(activation), PER_ISA(dropout),
    PER_ISA(arithmetic), PER_ISA(copy), PER_ISA(cross_entropy), PER_ISA(squared_error),
    PER_ISA(scale_add), PER_ISA(sum_squares), PER_ISA(gradient_scale), PER_ISA(adam), PER_ISA(sgd);
extern const instruction_kernel PER_ISA(map), PER_ISA(reduce), PER_ISA(scan), PER_ISA(gather),
    PER_ISA(scatter_add), PER_ISA(matmul), PER_ISA(grouped_convolution), PER_ISA(softmax),
    PER_ISA(batch_norm), PER_ISA(masked_attention), PER_ISA(classifier);
extern const struct convolution_kernel PER_ISA(pointwise_convolution), PER_ISA(lowered_convolution);

/* The context of an instruction's tasks. */
typedef struct instruction_args {
    const levin_instruction *instruction;
    const void *plan;
    void *shared; /* Scratch memory. */
    int *failed;  /* Set by `task_fail`. */
} instruction_args;

static inline void task_fail(const instruction_args *args)
{
    __atomic_store_n(args->failed, 1, __ATOMIC_RELAXED);
}

/* Runs as many tasks as `cycles` of work deserve, and at most `most`. Returns 0 if one failed. */
static inline int instruction_run(const thread_pool *threads, const levin_instruction *instruction,
                                  const void *plan, task_function function, int64_t cycles,
                                  int64_t most)
{
    int failed = 0;
    parallel_run(threads, (int)max_i64(1, min_i64(task_count(threads, cycles), most)), function,
                 &(instruction_args){instruction, plan, threads->shared, &failed});
    return !failed;
}

/* For a plain loop whose iterations are independent. One that calls libm may stay scalar, which
 * Clang would report. */
#define VECTORISE _Pragma("omp simd")
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

/* Floats in a cache line. Threads divide arrays there, so that no two write to the same one. */
#define LINE_FLOATS 16

/* to = from, or to += from. */
INLINE void floats_store(float *to, const float *from, int64_t count, int add)
{
    for (int64_t i = 0; i < count; i += LANES)
        vec_update(to + i, vec_load_n(from + i, count - i), count - i, add);
}

INLINE void floats_clear(float *to, int64_t count)
{
    memset(to, 0, (size_t)float_bytes(count));
}

/* to (+)= the partial sums at `offset` floats into each task's scratch memory, in task order. */
static inline void sum_partials(const thread_pool *threads, int tasks, int64_t offset, float *to,
                                int64_t count, int add)
{
    for (int task = 0; to && task < tasks; task++)
        floats_store(to, (const float *)task_scratch(threads, task) + offset, count, add || task);
}

#endif
