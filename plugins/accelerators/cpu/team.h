/* The threads of one rank, and the memory that they work in. */
#ifndef LEVIN_CPU_TEAM_H
#define LEVIN_CPU_TEAM_H

#include "sdk/support/integers.h"

#include <levin/types.h>

#define TEAM_MOST_THREADS 256

/* Kernels run one at a time, so they all use the same scratch memory. It holds nothing of value
 * when a kernel starts. */
typedef struct cpu_team {
    int threads;
    char *shared, *own;
    int64_t shared_bytes, own_bytes; /* The latter for each thread. */
} cpu_team;

typedef struct cpu_range {
    int64_t begin, end;
} cpu_range;

/* One thread's part in a job. */
typedef struct cpu_part {
    int index, count;
    void *scratch;
} cpu_part;

typedef void (*cpu_job)(const void *context, cpu_part part);

/* The number of parts worth making of `cycles` of work. It never depends on timing, so neither
 * does the order of any sum. */
int team_parts(const cpu_team *team, int64_t cycles);
/* Runs every part, and returns when all are done. */
void team_run(const cpu_team *team, int parts, cpu_job job, const void *context);
/* Ends the calling thread's workers, which a forked child would wait for in vain. Returns 0 if it
 * cannot, inside a parallel region. */
int team_dismiss(void);

/* Makes this thread treat denormal numbers as zero, and returns the mode to restore. Decaying
 * moments drift into that range, where arithmetic can be a hundred times slower. */
uint64_t denormals_flush(void);
void denormals_restore(uint64_t mode);

static inline int64_t divide_up(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit;
}

static inline int64_t round_up(int64_t count, int64_t unit)
{
    return divide_up(count, unit) * unit;
}

/* This part's share of `count` items, cut at multiples of `unit`. */
static inline cpu_range part_range(cpu_part part, int64_t count, int64_t unit)
{
    const int64_t units = divide_up(count, unit);
    return (cpu_range){min_i64(units * part.index / part.count * unit, count),
                       min_i64(units * (part.index + 1) / part.count * unit, count)};
}

static inline void *team_scratch(const cpu_team *team, int part)
{
    return team->own ? team->own + part * team->own_bytes : NULL;
}

#endif
