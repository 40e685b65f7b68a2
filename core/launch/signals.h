/* The signals that ask a run to stop. A handler only notes the number. */
#ifndef LEVIN_CORE_SIGNALS_H
#define LEVIN_CORE_SIGNALS_H

#include <levin/types.h>
#include <sys/types.h>

/* Catches SIGINT, SIGTERM, SIGUSR1 and SIGUSR2, and ignores SIGPIPE and SIGXFSZ. A second Ctrl-C
 * ends the process at once if it is Levin's to end, and otherwise goes where it would have gone
 * without Levin. */
void signals_install(int owns_process);
void signals_restore(void);
/* The first signal since `signals_install`, or 0. Any thread. */
int signals_pending(void);

/* Takes a signal that another rank received as if it had come here. Any thread. */
void signals_note(int number);
/* Passes a signal to a child, for which it does not count as a second Ctrl-C. */
void signals_forward(pid_t child, int number);
/* Holds the signals back in this thread, and in a program that it becomes, until the next
 * `signals_install`. Safe between fork and exec. */
void signals_hold(void);
/* "SIGKILL", or "signal 40". */
void signal_name(int number, char name[16]);

#endif
