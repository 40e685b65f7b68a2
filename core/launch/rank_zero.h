/* Overrides for `levin_is_rank_zero`, which otherwise reads the environment: a forked rank sets the
 * first, and a rank's thread the second. A negative rank removes the override. */
#ifndef LEVIN_CORE_RANK_ZERO_H
#define LEVIN_CORE_RANK_ZERO_H

#include <stdint.h>

void rank_zero_set_process_rank(int32_t rank);
void rank_zero_set_thread_rank(int32_t rank);
/* The rank that the calling thread runs, or `otherwise`. */
int32_t rank_of_thread(int32_t otherwise);

#endif
