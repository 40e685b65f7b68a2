/* The CPU affinity of ranks, and OpenMP's variables for it.
 *
 * An OpenMP runtime binds the threads of every process to the same first cores. So when its
 * variables ask for binding, Levin binds whole ranks instead: those that share an affinity mask
 * each get a consecutive part of it, which their threads inherit. */
#ifndef LEVIN_CORE_AFFINITY_H
#define LEVIN_CORE_AFFINITY_H

#include <sched.h>
#include <stdint.h>

/* One cpu_set_t stops at 1,024 CPUs. */
typedef struct cpu_mask {
    cpu_set_t sets[8];
} cpu_mask;

/* The calling thread's mask. */
cpu_mask affinity_get(void);
void affinity_set(const cpu_mask *mask);

/* Whether OMP_PROC_BIND, OMP_PLACES or GOMP_CPU_AFFINITY asks for binding. */
int affinity_is_requested(void);
/* Undoes the binding of the calling thread by an OpenMP runtime that the program itself loaded. */
void affinity_unbind(void);
/* Binds the calling thread to part `index` of `count` of its mask. */
void affinity_bind(int32_t index, int32_t count);

#endif
