/* This process's streams, and child processes that cannot outlive it. */
#ifndef LEVIN_CORE_PROCESS_H
#define LEVIN_CORE_PROCESS_H

#include "sdk/support/clock.h"

#include <levin/types.h>
#include <sys/types.h>

/* Opens /dev/null in place of each standard stream that is closed. Otherwise the next file to be
 * opened would get its number, and the messages that are meant for it. */
void process_open_standard_streams(void);
/* Makes it safe to fork without exec: stops OpenMP's threads and flushes the streams. */
void process_prepare_fork(void);
/* As fork(2), but the child is killed when the calling thread ends. */
pid_t process_fork(void);
/* The same for a child that goes on without exec, through the function that the program has set. */
pid_t process_fork_program(void);
/* NULL stands for fork(2). */
void process_set_fork(pid_t (*function)(void));
/* Reaps the child, and kills it first if it has not ended when `waited` reaches `seconds`. */
void process_reap(pid_t child, stopwatch *waited, double seconds);
/* Writes "was killed by SIGKILL" or "exited with status 3". Waits briefly for the child to end, and
 * does not reap it. Returns 0 if it has not ended. */
int process_describe_exit(pid_t child, char text[48]);
/* Continues a stopped parent. A child calls it after a timeout, so that the parent reports it. */
void process_wake_parent(void);

#endif
