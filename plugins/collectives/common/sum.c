#include "plugins/collectives/common/sum.h"

#define WIDTH ((size_t)32)

/* Four vectors at a time: two cache lines of each buffer, read once and written once. Memory sets
 * the pace, so vectors wider than AVX2's would gain nothing. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and an attribute.
#define DEFINE_SUM(name, real, attributes)                                                         \
    attributes static void name(char *const *sources, int32_t source_count, char *const *targets,  \
                                int32_t target_count, size_t at, size_t end)                       \
    {                                                                                              \
        typedef real vector __attribute__((vector_size(WIDTH), aligned(sizeof(real)), may_alias)); \
        for (; at + 4 * WIDTH <= end; at += 4 * WIDTH) {                                           \
            const vector *from = (const vector *)(sources[0] + at);                                \
            vector a = from[0], b = from[1], c = from[2], d = from[3];                             \
            for (int32_t source = 1; source < source_count; source++) {                            \
                from = (const vector *)(sources[source] + at);                                     \
                a += from[0], b += from[1], c += from[2], d += from[3];                            \
            }                                                                                      \
            for (int32_t target = 0; target < target_count; target++) {                            \
                vector *to = (vector *)(targets[target] + at);                                     \
                to[0] = a, to[1] = b, to[2] = c, to[3] = d;                                        \
            }                                                                                      \
        }                                                                                          \
        for (; at < end; at += sizeof(real)) {                                                     \
            real sum = *(const real *)(sources[0] + at);                                           \
            for (int32_t source = 1; source < source_count; source++)                              \
                sum += *(const real *)(sources[source] + at);                                      \
            for (int32_t target = 0; target < target_count; target++)                              \
                *(real *)(targets[target] + at) = sum;                                             \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_SUM(sum_floats, float, )
DEFINE_SUM(sum_doubles, double, )
#ifdef __x86_64__
DEFINE_SUM(sum_floats_avx2, float, __attribute__((target("avx2"))))
#endif

void sum_buffers(int32_t type, char *const *sources, int32_t source_count, char *const *targets,
                 int32_t target_count, size_t begin, size_t end)
{
    __typeof__(&sum_floats) sum = type == LEVIN_F64 ? sum_doubles : sum_floats;
#ifdef __x86_64__
    if (type == LEVIN_F32 && __builtin_cpu_supports("avx2"))
        sum = sum_floats_avx2;
#endif
    sum(sources, source_count, targets, target_count, begin, end);
}
