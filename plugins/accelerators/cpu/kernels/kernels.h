/* The kernels of one instruction set. The build defines SET, which every shared name ends in. */
#ifndef LEVIN_CPU_KERNELS_H
#define LEVIN_CPU_KERNELS_H

#include "plugins/accelerators/cpu/kernel.h"
#include "plugins/accelerators/cpu/kernels/simd.h"

#ifndef SET
#define SET portable
#endif
#define JOIN_EXPANDED(name, set) name##_##set
#define JOIN(name, set) JOIN_EXPANDED(name, set)
#define IN_SET(name) JOIN(name, SET)

extern const cpu_kernel IN_SET(linear), IN_SET(pooled_convolution), IN_SET(pool), IN_SET(embedding),
    IN_SET(norm), IN_SET(attention), IN_SET(activation), IN_SET(dropout), IN_SET(arithmetic),
    IN_SET(copy), IN_SET(cross_entropy), IN_SET(squared_error), IN_SET(scale_add),
    IN_SET(sum_squares), IN_SET(gradient_scale), IN_SET(adam), IN_SET(sgd);

/* Floats in a cache line. Threads divide arrays there, so that no two write to the same one. */
#define LINE_FLOATS 16

/* to = from, or to += from. */
INLINE void floats_put(float *to, const float *from, int64_t count, int add)
{
    for (int64_t i = 0; i < count; i += LANES)
        vec_put(to + i, vec_read(from + i, count - i), count - i, add);
}

INLINE void floats_clear(float *to, int64_t count)
{
    memset(to, 0, (size_t)float_bytes(count));
}

/* Adds up, in order, what each part left at `offset` floats into its scratch memory. */
static inline void parts_sum(const cpu_team *team, int parts, int64_t offset, float *to,
                             int64_t count, int add)
{
    for (int part = 0; to && part < parts; part++)
        floats_put(to, (const float *)team_scratch(team, part) + offset, count, add || part);
}

#endif
