/* The allocator (zeroed, 64-byte aligned, huge pages for large blocks) and the memory limit. */
#ifndef LEVIN_CPU_MEMORY_H
#define LEVIN_CPU_MEMORY_H

#include <levin/types.h>
#include <sys/queue.h>

/* Everything allocated and not yet released. Starts zeroed. */
typedef struct memory_pool {
    LIST_HEAD(, memory_block) blocks;
    unsigned mapped; /* Large blocks so far. */
} memory_pool;

levin_status memory_allocate(memory_pool *pool, uint64_t size, void **memory, levin_error *error);
/* Ignores NULL. */
void memory_release(void *memory);
void memory_release_all(memory_pool *pool);

/* Available bytes: MemAvailable, or less under a cgroup limit; 0 if unknown. `root` is a prefix
 * for /proc and /sys. */
uint64_t memory_capacity(const char *root);

#endif
