/* Says where a process crashed before it dies: its rank, its step, and the plugin whose code ran or
 * the mapped file that could not be read. Levin saves nothing then, since memory may be corrupt. */
#ifndef LEVIN_CORE_CRASH_H
#define LEVIN_CORE_CRASH_H

#include <stdint.h>

/* Handles SIGSEGV, SIGBUS, SIGFPE, SIGILL and SIGABRT, each unless the program already does. The
 * process still dies of the signal; if `owns_process`, an unreadable file is exit status 1. */
void crash_install(int owns_process);
void crash_restore(void);

/* The rank to name for a thread that is not a rank itself, and the step under way. Any thread. */
void crash_set_rank(int32_t rank);
void crash_set_step(int64_t step);

#endif
