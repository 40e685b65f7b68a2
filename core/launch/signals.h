/* The signals that ask a run to stop. A handler only notes the number. */
#ifndef LEVIN_CORE_SIGNALS_H
#define LEVIN_CORE_SIGNALS_H

/* Catches SIGINT, SIGTERM, SIGUSR1 and SIGUSR2, and ignores SIGPIPE and SIGXFSZ. A second Ctrl-C
 * ends the process at once. */
void signals_install(void);
void signals_restore(void);
/* The first signal since `signals_install`, or 0. Any thread. */
int signals_pending(void);

#endif
