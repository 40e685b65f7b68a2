#include "core/launch/spawn/parent.h"

#include <fcntl.h>
#include <levin/types.h>
#include <pthread.h>
#include <stdlib.h>

#include <unistd.h>

static parent_info inherited;

static void read_parent_info(void)
{
    const char *text = getenv(PARENT_VARIABLE);
    long fields[3] = {0};
    for (size_t i = 0; text && i < LEVIN_COUNT(fields); i++) {
        char *end = NULL;
        fields[i] = strtol(text, &end, 10);
        text = *end == ',' ? end + 1 : NULL;
    }
    /* A program that a rank runs inherits the variable, but has another parent. */
    if (fields[0] > 0 && fields[1] == getppid() && fcntl((int)fields[2], F_SETFD, FD_CLOEXEC) == 0)
        inherited = (parent_info){(int32_t)fields[0], (int)fields[2]};
}

const parent_info *parent_info_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_parent_info);
    return &inherited;
}
