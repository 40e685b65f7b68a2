#include "core/launch/limits.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

typedef struct limit {
    int resource;
    char flag; /* The shell's, as in `ulimit -n`. */
    const char *name, *unit;
    unsigned scale;
    int symptoms[2]; /* The values of errno that it causes. */
} limit;

/* A thread's stack is a mapping, so the limits on memory can keep a thread from starting. */
static const limit limits[] = {
    {RLIMIT_NOFILE, 'n', "open files", "", 1, {EMFILE}},
    {RLIMIT_NPROC, 'u', "processes and threads", "", 1, {EAGAIN}},
    {RLIMIT_AS, 'v', "virtual memory", " KiB", 1024, {ENOMEM, EAGAIN}},
    {RLIMIT_DATA, 'd', "data", " KiB", 1024, {ENOMEM, EAGAIN}},
    {RLIMIT_FSIZE, 'f', "a file's size", " bytes", 1, {EFBIG}},
};

/* Errors travel as text, also from plugins and other ranks, so the text is all there is to go by.
 */
static int shows(const char *message, int symptom)
{
    static const char *const lack_of_memory[] = {"cannot allocate", "out of memory",
                                                 "failed to map segment"};
    for (size_t i = 0; symptom == ENOMEM && i < LEVIN_COUNT(lack_of_memory); i++)
        if (strcasestr(message, lack_of_memory[i]))
            return 1;
    return symptom != 0 && strstr(message, strerror(symptom));
}

void limits_explain(levin_error *error)
{
    const levin_error original = *error;
    for (const limit *each = limits; each < limits + LEVIN_COUNT(limits); each++) {
        struct rlimit value;
        char advice[160];
        if (getrlimit(each->resource, &value) != 0 || value.rlim_cur == RLIM_INFINITY ||
            !(shows(original.message, each->symptoms[0]) ||
              shows(original.message, each->symptoms[1])))
            continue;
        const int length = snprintf(
            advice, sizeof advice, " The limit on %s is %llu%s; raise it with `ulimit -%c`.",
            each->name, (unsigned long long)(value.rlim_cur / each->scale), each->unit, each->flag);
        const levin_error so_far = *error;
        if (!strstr(so_far.message, advice))
            levin_error_set(error, "%.*s%s", (int)sizeof so_far.message - 1 - length,
                            so_far.message, advice);
    }
}
