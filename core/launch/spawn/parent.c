#include "core/launch/spawn/parent.h"

#include <fcntl.h>
#include <levin/trainer.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static lineage inherited;
static int32_t process_rank = -1;
static _Thread_local int32_t thread_rank = -1;

static void read_lineage(void)
{
    const char *text = getenv(LINEAGE_VARIABLE);
    long fields[3] = {0};
    for (size_t i = 0; text && i < LEVIN_COUNT(fields); i++) {
        char *end = NULL;
        fields[i] = strtol(text, &end, 10);
        text = *end == ',' ? end + 1 : NULL;
    }
    /* A program that a rank runs inherits the variable, but has another parent. */
    if (fields[0] > 0 && fields[1] == getppid() && fcntl((int)fields[2], F_SETFD, FD_CLOEXEC) == 0)
        inherited = (lineage){(int32_t)fields[0], (pid_t)fields[1], (int)fields[2]};
}

const lineage *lineage_of_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_lineage);
    return &inherited;
}

void lineage_set_process_rank(int32_t rank)
{
    process_rank = rank;
}

void lineage_set_thread_rank(int32_t rank)
{
    thread_rank = rank;
}

/* 1 if the variable is zero, 0 if it is anything else, and -1 if it is unset or empty. */
static int is_zero(const char *name)
{
    const char *text = getenv(name);
    return !text || !*text ? -1 : text[strspn(text, "0")] == '\0';
}

int32_t levin_is_rank_zero(void)
{
    static const char *const names[] = {RANK_VARIABLE,          "RANK",     "HOROVOD_RANK",
                                        "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID",
                                        "JSM_NAMESPACE_RANK"};
    if (thread_rank >= 0)
        return thread_rank == 0;
    if (process_rank >= 0)
        return process_rank == 0;
    for (size_t i = 0; i < LEVIN_COUNT(names); i++)
        if (is_zero(names[i]) >= 0)
            return is_zero(names[i]);
    return is_zero("LOCAL_RANK") && is_zero("NODE_RANK") && is_zero("PET_NODE_RANK");
}
