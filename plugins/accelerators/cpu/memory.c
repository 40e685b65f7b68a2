#include "plugins/accelerators/cpu/memory.h"

#include "sdk/support/cgroup.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LINE = 64, LARGE = 1 << 20, HUGE_PAGE = 2 << 20 };

/* The header of an allocation, in the cache line before it. */
typedef struct memory_block {
    LIST_ENTRY(memory_block) link;
    void *mapping; /* NULL if the block is from the heap. */
    size_t length;
} memory_block;

static memory_block *block_from_heap(size_t size)
{
    void *memory = NULL;
    if (posix_memalign(&memory, LINE, LINE + size) != 0)
        return NULL;
    return memset(memory, 0, LINE + size);
}

static memory_block *block_from_pages(memory_pool *pool, size_t size)
{
    /* Large blocks start at staggered offsets. The optimizer streams weights, gradients and
     * moments together, and page-aligned arrays would conflict in the same cache sets. */
    const size_t stagger = (size_t)(pool->mapped++ % 7) * 9 * LINE;
    const size_t used = stagger + LINE + size, length = used + 2 * (size_t)HUGE_PAGE;
    char *mapping = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    char *start = mapping + (HUGE_PAGE - (uintptr_t)mapping % HUGE_PAGE) % HUGE_PAGE;
    /* The length is rounded to the nearest huge page, so at most half of one is wasted. */
    (void)madvise(start, (used + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    memory_block *block = (memory_block *)(start + stagger);
    block->mapping = mapping;
    block->length = length;
    return block;
}

levin_status memory_allocate(memory_pool *pool, uint64_t size, void **memory, levin_error *error)
{
    memory_block *block = size < LARGE          ? block_from_heap(size)
                          : size < SIZE_MAX / 2 ? block_from_pages(pool, size)
                                                : NULL;
    if (!block)
        return levin_fail(error, LEVIN_NO_MEMORY,
                          "cannot allocate %" PRIu64 " MiB. Use a smaller model or --batch-size.",
                          (size >> 20) + (size % (1 << 20) != 0));
    LIST_INSERT_HEAD(&pool->blocks, block, link);
    *memory = (char *)block + LINE;
    return LEVIN_OK;
}

static void block_free(memory_block *block)
{
    if (block->mapping)
        (void)munmap(block->mapping, block->length);
    else
        free(block);
}

void memory_release(void *memory)
{
    if (!memory)
        return;
    memory_block *block = (memory_block *)((char *)memory - LINE);
    LIST_REMOVE(block, link);
    block_free(block);
}

void memory_release_all(memory_pool *pool)
{
    for (memory_block *block = LIST_FIRST(&pool->blocks), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        block_free(block);
    }
    LIST_INIT(&pool->blocks);
}

/* The number after `key` at the start of a line; `fallback` if there is none, as in "max". */
static double read_number(const char *folder, const char *name, const char *key, double fallback)
{
    char path[PATH_MAX], line[256];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = length < (int)sizeof path ? fopen(path, "re") : NULL;
    if (!file)
        return fallback;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *start = line + strlen(key), *end;
        const uint64_t number = strtoull(start, &end, 10);
        fallback = end == start ? fallback : (double)number;
        break;
    }
    (void)fclose(file);
    return fallback;
}

static double cgroup_available(const char *folder, int version)
{
    const int v1 = version == 1;
    const double limit =
        read_number(folder, v1 ? "memory.limit_in_bytes" : "memory.max", "", INFINITY);
    const double usage =
        read_number(folder, v1 ? "memory.usage_in_bytes" : "memory.current", "", 0);
    /* The page cache counts as usage, but is reclaimable. */
    const double cached =
        read_number(folder, "memory.stat", v1 ? "total_active_file " : "active_file ", 0) +
        read_number(folder, "memory.stat", v1 ? "total_inactive_file " : "inactive_file ", 0);
    return fmax(limit - fmax(usage - cached, 0), 1);
}

uint64_t memory_capacity(const char *root)
{
    const double machine = 1024 * read_number(root, "proc/meminfo", "MemAvailable:", INFINITY);
    const double available = fmin(machine, cgroup_minimum(root, "memory", cgroup_available));
    return isinf(available) ? 0 : (uint64_t)available;
}
