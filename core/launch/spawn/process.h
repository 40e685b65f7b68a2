/* Child processes that cannot outlive their parent. */
#ifndef LEVIN_CORE_PROCESS_H
#define LEVIN_CORE_PROCESS_H

#include <levin/types.h>
#include <sys/types.h>

/* As fork(2), but the child is killed when the calling thread ends. */
pid_t child_fork(void);
/* Reaps the child, and kills it first if it has not ended by `deadline` on `clock_seconds`. */
void child_reap(pid_t child, double deadline);
/* In a child, after a timeout: a parent that was stopped must run, to tell the user and to end. */
void child_wake_parent(void);
/* Readies the process for children that go on running its code. */
void children_prepare(void);

#endif
