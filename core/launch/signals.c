#include "core/launch/signals.h"

#include "core/launch/crash.h"
#include "core/launch/spawn/parent.h"
#include "sdk/support/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static const int handled[] = {STOP_SIGNALS, SIGPIPE, SIGXFSZ};

/* Tools such as timeout(1) signal the process and then its group: one request, sent twice. */
static const int64_t duplicate_window_nanoseconds = 20000000;

static struct sigaction previous[LEVIN_COUNT(handled)];
static int installed, may_exit;
static atomic_int pending;
static _Atomic int64_t first_interrupt;

void signals_note(int number)
{
    int none = 0;
    atomic_compare_exchange_strong(&pending, &none, number);
}

static void on_signal(int number, siginfo_t *origin, void *context)
{
    (void)context;
    signals_note(number);
    if (number != SIGINT || origin->si_code == SI_QUEUE)
        return;
    const int64_t now = clock_nanoseconds();
    int64_t first = 0;
    if (atomic_compare_exchange_strong(&first_interrupt, &first, now) ||
        now - first <= duplicate_window_nanoseconds)
        return;
    if (may_exit)
        _exit(128 + SIGINT);
    sigaction(SIGINT, &previous[0], NULL);
    (void)raise(SIGINT);
}

static void mask_caught(int how)
{
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < STOP_SIGNAL_COUNT; i++)
        sigaddset(&caught, handled[i]);
    pthread_sigmask(how, &caught, NULL);
}

void signals_hold(void)
{
    mask_caught(SIG_BLOCK);
}

void signals_install(int owns_process)
{
    if (installed)
        return;
    installed = 1;
    may_exit = owns_process;
    pending = 0;
    first_interrupt = 0;
    const struct sigaction note = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    const struct sigaction ignore = {.sa_handler = SIG_IGN};
    for (size_t i = 0; i < LEVIN_COUNT(handled); i++) {
        sigaction(handled[i], NULL, &previous[i]);
        /* nohup(1) ignores SIGHUP, so that the run outlives its terminal. */
        if (handled[i] != SIGHUP || previous[i].sa_handler != SIG_IGN)
            sigaction(handled[i], i < STOP_SIGNAL_COUNT ? &note : &ignore, NULL);
    }
    crash_install(owns_process);
    if (parent_info_get()->index > 0)
        mask_caught(SIG_UNBLOCK);
}

void signals_restore(void)
{
    for (size_t i = 0; installed && i < LEVIN_COUNT(handled); i++)
        sigaction(handled[i], &previous[i], NULL);
    crash_restore();
    installed = 0;
}

int signals_pending(void)
{
    return pending;
}

void signals_forward(pid_t child, int number)
{
    sigqueue(child, number, (union sigval){0});
}

void signal_name(int number, char name[16])
{
    static const char *const names[] = {
        [SIGHUP] = "HUP",   [SIGINT] = "INT",   [SIGQUIT] = "QUIT", [SIGILL] = "ILL",
        [SIGTRAP] = "TRAP", [SIGABRT] = "ABRT", [SIGBUS] = "BUS",   [SIGFPE] = "FPE",
        [SIGKILL] = "KILL", [SIGUSR1] = "USR1", [SIGSEGV] = "SEGV", [SIGUSR2] = "USR2",
        [SIGPIPE] = "PIPE", [SIGALRM] = "ALRM", [SIGTERM] = "TERM", [SIGXCPU] = "XCPU"};
    if (number > 0 && (size_t)number < LEVIN_COUNT(names) && names[number])
        (void)snprintf(name, 16, "SIG%s", names[number]);
    else
        (void)snprintf(name, 16, "signal %d", number & 0xff);
}

levin_status signals_check_startup(double *noticed, levin_error *error)
{
    const int number = signals_pending();
    if (number == 0 || number == SIGUSR1 || number == SIGUSR2)
        return LEVIN_OK;
    if (*noticed == 0)
        *noticed = clock_seconds();
    if (clock_seconds() - *noticed < 1)
        return LEVIN_OK;
    char name[16];
    signal_name(number, name);
    return levin_fail(error, LEVIN_STOPPED, "stopped by %s before the ranks had met.", name);
}
