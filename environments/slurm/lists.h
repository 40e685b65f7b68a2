/* Slurm's compressed lists. These functions read `size` bytes, which need not end in a zero. */
#ifndef LEVIN_SLURM_LISTS_H
#define LEVIN_SLURM_LISTS_H

#include <stddef.h>
#include <stdint.h>

enum { HOST_SIZE = 256 };

/* The first host of a list such as "r[1-2]n[03-04],login". Returns 0 if it is malformed. */
int list_first_host(const char *list, size_t size, char host[HOST_SIZE]);

/* The tasks on one node, from a list such as "2(x3),1". Returns 0 if the list is malformed or
 * does not reach that node. */
int32_t list_tasks_on_node(const char *list, size_t size, int32_t node);

#endif
