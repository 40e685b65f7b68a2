/* The signals that ask a run to stop. The handler only records the number; the ranks agree
 * on it at the end of a step. */
#ifndef LEVIN_CORE_SIGNALS_H
#define LEVIN_CORE_SIGNALS_H

#include <levin/types.h>
#include <signal.h>
#include <sys/types.h>

/* In order of precedence: a user's Ctrl-C outranks a scheduler's wish to requeue. */
#define STOP_SIGNALS SIGINT, SIGUSR1, SIGUSR2, SIGTERM, SIGHUP, SIGXCPU
enum { STOP_SIGNAL_COUNT = sizeof(int[]){STOP_SIGNALS} / sizeof(int) };

/* Catches the stop signals and crashes (crash.h), and ignores SIGPIPE and SIGXFSZ. A second Ctrl-C
 * ends the process at once if `owns_process`, and otherwise goes to the previous handler. */
void signals_install(int owns_process);
void signals_restore(void);
/* The first signal since `signals_install`, or 0. Any thread. */
int signals_pending(void);

/* Fails with LEVIN_STOPPED once a signal has been pending for a second, for use while the ranks are
 * still joining. `*noticed` starts at 0. SIGUSR1 and SIGUSR2 can wait for the first step. */
levin_status signals_check_startup(double *noticed, levin_error *error);

/* Records a signal that another rank received, as if this one had. Any thread. */
void signals_note(int number);
/* Passes a signal to a child, for which it does not count as a second Ctrl-C. */
void signals_forward(pid_t child, int number);
/* Blocks the signals in this thread, and in a program that it executes, until the next
 * `signals_install`. Safe between fork and exec. */
void signals_hold(void);
/* "SIGKILL", or "signal 40". */
void signal_name(int number, char name[16]);

#endif
