/* The thread pool of one rank, and its scratch memory.
 *
 * A kernel is a fork-join loop: it picks a number of tasks from its cost, and `parallel_run`
 * calls it once for each task, on the threads of workers.h. A task finds its share of the work with
 * `task_range`. */
#ifndef LEVIN_CPU_THREADS_H
#define LEVIN_CPU_THREADS_H

#include "plugins/accelerators/cpu/workers.h"
#include "plugins/common/operands.h"

#define MAX_THREADS 256

/* Kernels run one at a time and reuse the same scratch memory, which starts uninitialised. */
typedef struct thread_pool {
    int count;
    worker_team *team; /* NULL for a single thread. */
    char *shared, *local;
    int64_t shared_bytes, local_bytes; /* `local_bytes` is per task. */
} thread_pool;

typedef struct cpu_range {
    int64_t begin, end;
} cpu_range;

/* Task `index` of `count`, and its private scratch memory. */
typedef struct cpu_task {
    int index, count;
    void *scratch;
} cpu_task;

typedef void (*task_function)(const void *context, cpu_task task);

/* The number of tasks for `cycles` of work. It never depends on timing, so the order of sums
 * does not either. */
int task_count(const thread_pool *threads, int64_t cycles);
/* Runs every task, and returns when all are done. */
void parallel_run(const thread_pool *threads, int tasks, task_function function,
                  const void *context);

/* Makes this thread treat denormal numbers as zero, and returns the mode to restore. Decaying
 * moments drift into that range, where arithmetic can be a hundred times slower. */
uint64_t denormals_flush(void);
void denormals_restore(uint64_t mode);

/* This task's share of `count` items, cut at multiples of `unit`. */
static inline cpu_range task_range(cpu_task task, int64_t count, int64_t unit)
{
    const int64_t units = divide_up(count, unit);
    return (cpu_range){min_i64(units * task.index / task.count * unit, count),
                       min_i64(units * (task.index + 1) / task.count * unit, count)};
}

static inline void *task_scratch(const thread_pool *threads, int task)
{
    return threads->local ? threads->local + task * threads->local_bytes : NULL;
}

#endif
