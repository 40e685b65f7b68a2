#include "core/launch/spawn/process.h"

#include "core/launch/signals.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void process_open_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            (void)!open("/dev/null", O_RDWR); /* Without O_CLOEXEC, since workers inherit it. */
}

static pid_t (*program_fork)(void);

static pid_t fork_with(pid_t (*function)(void))
{
    const pid_t parent = getpid();
    const pid_t child = function();
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(1);
    return child;
}

pid_t process_fork(void)
{
    return fork_with(fork);
}

pid_t process_fork_program(void)
{
    return fork_with(program_fork ? program_fork : fork);
}

void process_set_fork(pid_t (*function)(void))
{
    program_fork = function;
}

/* Returns 0 if the child is still there when the time is up. */
static int reap_within(pid_t child, stopwatch *waited, double seconds)
{
    while (waitpid(child, NULL, WNOHANG) == 0) {
        if (stopwatch_read(waited) >= seconds)
            return 0;
        clock_sleep(waited->seconds < 0.1 ? 0.0005 : 0.01);
    }
    return 1;
}

void process_reap(pid_t child, stopwatch *waited, double seconds)
{
    if (reap_within(child, waited, seconds))
        return;
    kill(child, SIGKILL);
    /* A process that is blocked in a driver may survive SIGKILL. */
    (void)reap_within(child, &(stopwatch){0}, 10);
}

void process_wake_parent(void)
{
    kill(getppid(), SIGCONT);
}

void process_prepare_fork(void)
{
    /* A forked child has none of OpenMP's threads, but would wait for them. A plugin or the program
     * may have loaded a runtime; the core itself links none. */
    static const char *const runtimes[] = {"libgomp.so.1", "libomp.so.5", "libomp.so"};
    enum { OMP_PAUSE_SOFT = 1 };
    for (size_t i = 0; i < LEVIN_COUNT(runtimes); i++) {
        void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
        if (!runtime)
            continue;
        int (*pause_all)(int) = (int (*)(int))dlsym(runtime, "omp_pause_resource_all");
        if (pause_all)
            pause_all(OMP_PAUSE_SOFT);
        dlclose(runtime);
    }
    /* Each child would write buffered output again. */
    (void)fflush(NULL);
}

int process_describe_exit(pid_t child, char text[48])
{
    /* A child's sockets close shortly before it can be waited for. */
    const double deadline = clock_seconds() + 0.3;
    siginfo_t end = {0};
    while (waitid(P_PID, (id_t)child, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid == 0 &&
           clock_seconds() < deadline)
        clock_sleep(0.001);
    if (end.si_pid == 0)
        return 0;
    char name[16];
    signal_name(end.si_status, name);
    if (end.si_code == CLD_EXITED)
        (void)snprintf(text, 48, "exited with status %d", end.si_status);
    else
        (void)snprintf(text, 48, "was killed by %s", name);
    return 1;
}
