/* Sums of many buffers, always in the order given, so that the bits never depend on timing. */
#ifndef LEVIN_COLLECTIVES_SUM_H
#define LEVIN_COLLECTIVES_SUM_H

#include <levin/types.h>

LEVIN_BEGIN_DECLS

/* Writes the sum of the sources to every target, for bytes `begin` to `end` of each. A target may
 * be one of the sources. `type` is LEVIN_F32 or LEVIN_F64. */
void sum_buffers(int32_t type, char *const *sources, int32_t source_count, char *const *targets,
                 int32_t target_count, size_t begin, size_t end);

LEVIN_END_DECLS
#endif
