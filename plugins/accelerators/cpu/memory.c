#include "plugins/accelerators/cpu/memory.h"

#include <inttypes.h>
#include <limits.h>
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

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The number after `key` at the start of a line; `fallback` if there is none, as in "max". */
static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t fallback)
{
    FILE *file = open_in(folder, name);
    if (!file)
        return fallback;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *start = line + strlen(key), *end;
        const uint64_t number = strtoull(start, &end, 10);
        fallback = end == start ? fallback : number;
        break;
    }
    (void)fclose(file);
    return fallback;
}

typedef struct cgroup_version {
    const char *mark; /* In /proc/self/cgroup, before the group's path. */
    const char *mount, *limit, *usage, *active_files, *inactive_files;
} cgroup_version;

static const cgroup_version versions[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "},
};

static uint64_t cgroup_available(const cgroup_version *version, const char *folder)
{
    const uint64_t limit = read_number(folder, version->limit, "", UINT64_MAX);
    if (limit == UINT64_MAX)
        return limit;
    /* The page cache counts as usage, but is reclaimable. */
    const uint64_t usage = read_number(folder, version->usage, "", 0);
    const uint64_t cached = read_number(folder, "memory.stat", version->active_files, 0) +
                            read_number(folder, "memory.stat", version->inactive_files, 0);
    const uint64_t held = usage > cached ? usage - cached : 0;
    return limit > held ? limit - held : 1;
}

/* The limit may be on any group above this process's, as it is under Slurm. */
static uint64_t hierarchy_available(const cgroup_version *version, const char *root,
                                    const char *group, uint64_t available)
{
    char folder[PATH_MAX];
    const size_t top = strlen(root) + strlen(version->mount);
    if (snprintf(folder, sizeof folder, "%s%s%s/", root, version->mount, group) >= PATH_MAX)
        return available;
    for (char *slash; (slash = strrchr(folder + top, '/'));) {
        *slash = '\0';
        const uint64_t here = cgroup_available(version, folder);
        available = here < available ? here : available;
    }
    return available;
}

uint64_t memory_capacity(const char *root)
{
    const uint64_t total = read_number(root, "proc/meminfo", "MemAvailable:", 0);
    uint64_t available = total ? total * 1024 : UINT64_MAX;
    FILE *groups = open_in(root, "proc/self/cgroup");
    char line[PATH_MAX];
    while (groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        const char *rest = line + strcspn(line, ":");
        for (const cgroup_version *each = versions; each < versions + LEVIN_COUNT(versions); each++)
            if (strncmp(rest, each->mark, strlen(each->mark)) == 0)
                available = hierarchy_available(each, root, rest + strlen(each->mark), available);
    }
    if (groups)
        (void)fclose(groups);
    return available == UINT64_MAX ? 0 : available;
}
