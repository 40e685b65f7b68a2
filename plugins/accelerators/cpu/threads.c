#include "plugins/accelerators/cpu/threads.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Dispatching a task to a worker and joining it costs a few thousand cycles. */
enum { MIN_CYCLES_PER_TASK = 12000 };

static uint64_t mode_read(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = _mm_getcsr();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    return mode;
}

void denormals_restore(uint64_t mode)
{
#if defined(__x86_64__)
    _mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}

/* Sets the whole mode, so that a host program's rounding or traps cannot change a result. */
uint64_t denormals_flush(void)
{
    const uint64_t mode = mode_read();
#ifdef __x86_64__
    enum { DENORMALS_ARE_ZERO = 0x40 };
    denormals_restore(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | DENORMALS_ARE_ZERO);
#else
    enum { FLUSH_TO_ZERO = 1 << 24 };
    denormals_restore(FLUSH_TO_ZERO);
#endif
    return mode;
}

int task_count(const thread_pool *threads, int64_t cycles)
{
    return (int)max_i64(1, min_i64(threads->count, cycles / MIN_CYCLES_PER_TASK));
}

typedef struct parallel_loop {
    const thread_pool *threads;
    int tasks;
    task_function function;
    const void *context;
} parallel_loop;

static void run_task(const void *context, int index)
{
    const parallel_loop *loop = context;
    /* The caller restores its mode afterwards; a worker keeps this one. */
    (void)denormals_flush();
    loop->function(loop->context,
                   (cpu_task){index, loop->tasks, task_scratch(loop->threads, index)});
}

void parallel_run(const thread_pool *threads, int tasks, task_function function,
                  const void *context)
{
    if (tasks == 1)
        function(context, (cpu_task){0, 1, threads->local});
    else
        team_run(threads->team, tasks, run_task,
                 &(parallel_loop){threads, tasks, function, context});
}
