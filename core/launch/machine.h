/* The CPUs that this process may use, and ids by which co-located ranks recognise each other. */
#ifndef LEVIN_CORE_MACHINE_H
#define LEVIN_CORE_MACHINE_H

#include <stdint.h>

/* The cores that the affinity mask allows. */
int32_t machine_cores(void);
/* The tightest CPU quota on this process's control group and those above it, in cores; 0 if there
 * is none. `root` is "" but for tests, which give a folder that holds a proc and a sys. */
double machine_quota(const char *root);

/* Equal in processes that can open each other's descriptors, and have one network. */
uint64_t machine_memory_id(void);
/* Equal in processes that run on the same cores. */
uint64_t machine_cpuset_id(void);

#endif
