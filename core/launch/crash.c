/* The handler allocates nothing and opens no stream, since the crash may be inside malloc. */
#include "core/launch/crash.h"

#include "core/launch/rank_zero.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <levin/types.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_FRAMES = 32, LINE_SIZE = PATH_MAX + 256 };

static const struct {
    int number;
    const char *description;
} faults[] = {{SIGSEGV, "segmentation fault"},
              {SIGBUS, "bus error"},
              {SIGFPE, "arithmetic fault"},
              {SIGILL, "illegal instruction"},
              {SIGABRT, "abort"}};

static struct sigaction previous[LEVIN_COUNT(faults)];
static int is_installed[LEVIN_COUNT(faults)], has_stack, may_exit;
static atomic_int process_rank;
static _Atomic int64_t current_step;

void crash_set_rank(int32_t rank)
{
    process_rank = rank;
}

void crash_set_step(int64_t step)
{
    atomic_store_explicit(&current_step, step, memory_order_relaxed);
}

/* Returns the path of the file that is mapped at `address`, within `line`; or NULL. */
static const char *find_mapped_file(uintptr_t address, char line[LINE_SIZE])
{
    const int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    const char *path = NULL;
    for (size_t length = 0; !path && maps >= 0 && read(maps, &line[length], 1) == 1;) {
        if (line[length] != '\n') {
            length += length + 1 < LINE_SIZE;
            continue;
        }
        line[length] = '\0';
        length = 0;
        char *rest = NULL;
        if (strtoul(line, &rest, 16) <= address && address < strtoul(rest + 1, NULL, 16))
            path = strchr(line, '/');
    }
    close(maps);
    return path && !strstr(path, "/memfd:") ? path : NULL;
}

/* Returns the file of the innermost frame that is a plugin's, the program's or Levin's own. A fault
 * in a library such as libc is usually its caller's. */
static const char *find_responsible_file(void *const *frames, int count)
{
    Dl_info levin = {0};
    (void)dladdr(&may_exit, &levin);
    for (int i = 0; i < count; i++) {
        Dl_info found = {0};
        if (dladdr(frames[i], &found) && (found.dli_fbase == levin.dli_fbase ||
                                          strncmp(basename(found.dli_fname), "lib", 3) != 0))
            return found.dli_fname;
    }
    return NULL;
}

static void describe_crash(int number, const char *code, char cause[LINE_SIZE])
{
    size_t kind = 0;
    while (faults[kind].number != number)
        kind++;
    (void)snprintf(cause, PATH_MAX, "%s%s%s", faults[kind].description, code ? " in " : "",
                   code ? code : "");
    struct rlimit stack;
    if (number == SIGSEGV && getrlimit(RLIMIT_STACK, &stack) == 0 && stack.rlim_cur < 1 << 20)
        (void)snprintf(strchr(cause, '\0'), 64, ". The stack has only %d KiB; raise `ulimit -s`",
                       (int)(stack.rlim_cur >> 10));
}

static void report(const char *verb, const char *cause)
{
    char host[72] = "", when[48] = "", text[2 * LINE_SIZE];
    const int64_t step = current_step;
    (void)gethostname(host, sizeof host - 1);
    if (step > 0)
        (void)snprintf(when, sizeof when, " at step %lld", (long long)step);
    (void)snprintf(text, sizeof text, "%slevin: rank %d (%s, pid %d) %s%s: %s.%s\n",
                   isatty(STDERR_FILENO) ? "\033[K" : "", rank_of_thread(process_rank), host,
                   getpid(), verb, when, cause, step > 0 ? " Resume with --ckpt-path=last." : "");
    (void)!write(STDERR_FILENO, text, strlen(text));
}

static void on_fault(int number, siginfo_t *fault, void *context)
{
    static atomic_flag is_reporting = ATOMIC_FLAG_INIT;
    static _Thread_local int depth;
    static char line[LINE_SIZE], cause[LINE_SIZE];
    (void)context;
    /* Unwinding a damaged stack can fault again, in this thread. Other threads wait for the end. */
    while (depth == 0 && atomic_flag_test_and_set(&is_reporting))
        pause();
    const int is_first = depth++ == 0;
    const char *data = is_first && number == SIGBUS && fault->si_code == BUS_ADRERR
                           ? find_mapped_file((uintptr_t)fault->si_addr, line)
                           : NULL;
    if (data) {
        (void)snprintf(cause, sizeof cause, "%s was truncated or became unreadable while in use",
                       data);
        report("failed", cause);
        if (may_exit)
            _exit(1);
    } else if (depth <= 2) {
        void *frames[MAX_FRAMES];
        const int count = is_first ? backtrace(frames, MAX_FRAMES) : 0;
        /* The first two frames are this handler and the kernel's trampoline. */
        const char *code = find_responsible_file(frames + 2, count - 2);
        describe_crash(number, code, cause);
        report("crashed", cause);
    }
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

void crash_install(int owns_process)
{
    may_exit = owns_process;
    process_rank = 0;
    current_step = 0;
    /* The first call of backtrace loads the unwinder, which allocates. */
    void *frame = NULL;
    (void)backtrace(&frame, 1);

    /* A stack overflow leaves the handler no room on the thread's own stack. */
    static char stack[1 << 16];
    stack_t current;
    has_stack = sigaltstack(NULL, &current) == 0 && (current.ss_flags & SS_DISABLE) &&
                sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0;
    const struct sigaction handler = {.sa_sigaction = on_fault,
                                      .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    for (size_t i = 0; i < LEVIN_COUNT(faults); i++) {
        is_installed[i] = sigaction(faults[i].number, NULL, &previous[i]) == 0 &&
                          previous[i].sa_handler == SIG_DFL &&
                          sigaction(faults[i].number, &handler, NULL) == 0;
    }
}

void crash_restore(void)
{
    for (size_t i = 0; i < LEVIN_COUNT(faults); i++) {
        if (is_installed[i])
            sigaction(faults[i].number, &previous[i], NULL);
        is_installed[i] = 0;
    }
    if (has_stack)
        (void)sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    has_stack = 0;
}
