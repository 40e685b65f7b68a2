/* What a library could change in its host process, or use up. */
#include "tenant.h"

#include <dirent.h>
#include <float.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int count_entries(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    for (const struct dirent *entry = NULL; folder && (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    if (folder)
        closedir(folder);
    return count;
}

/* Without the two regions whose size says nothing of what is in use. */
static unsigned long mapped_bytes(void)
{
    unsigned long total = 0;
    char line[4400], *rest = NULL;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof line, maps)) {
        const unsigned long start = strtoul(line, &rest, 16);
        if (!strstr(line, "[heap]") && !strstr(line, "[stack]"))
            total += strtoul(rest + 1, NULL, 16) - start;
    }
    if (maps)
        (void)fclose(maps);
    return total;
}

static void print_signals(void)
{
    sigset_t blocked;
    sigprocmask(SIG_SETMASK, NULL, &blocked);
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf("%lx/%d/%d ", (unsigned long)action.sa_handler, action.sa_flags & SA_RESTART,
               sigismember(&blocked, number));
    }
}

void print_state(void)
{
    cpu_set_t cores;
    siginfo_t child;
    volatile float smallest = FLT_MIN;
    int variables = 0;
    while (environ[variables])
        variables++;
    sched_getaffinity(0, sizeof cores, &cores);
    printf("{\"signals\": \"");
    print_signals();
    printf("\", \"cores\": %d, \"denormals\": %d, \"variables\": %d, \"children\": %d, ",
           CPU_COUNT(&cores), smallest / 2 > 0, variables,
           waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0);
    printf("\"descriptors\": %d, \"threads\": %d, ", count_entries("/proc/self/fd"),
           count_entries("/proc/self/task"));
    printf("\"mapped\": %lu, \"heap\": %zu", mapped_bytes(), mallinfo2().uordblks);
}
