/* What a process knows of its own rank before it has met any other. */
#ifndef LEVIN_CORE_PARENT_H
#define LEVIN_CORE_PARENT_H

#include <stdint.h>
#include <sys/types.h>

/* Levin sets both for a rank that it starts by running the program again. */
#define RANK_VARIABLE "LEVIN_RANK"
#define LINEAGE_VARIABLE "LEVIN_LINEAGE" /* INDEX,PARENT,TETHER */

typedef struct lineage {
    int32_t index; /* Among its task's ranks; 0 if Levin did not start this process. */
    pid_t parent;
    int tether; /* A socket to the parent, which lasts from one trainer call to the next. */
} lineage;

const lineage *lineage_of_process(void);

/* Override the variables for `levin_is_rank_zero`, in a forked rank and on a rank's own thread.
 * A negative rank takes that back. */
void lineage_set_process_rank(int32_t rank);
void lineage_set_thread_rank(int32_t rank);

#endif
