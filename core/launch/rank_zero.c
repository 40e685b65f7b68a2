#include "core/launch/rank_zero.h"

#include "core/config/defaults.h"
#include "core/launch/spawn/parent.h"

#include <levin/trainer.h>
#include <stdlib.h>
#include <string.h>

static int32_t process_rank = -1;
static _Thread_local int32_t thread_rank = -1;

void rank_zero_set_process_rank(int32_t rank)
{
    process_rank = rank;
}

void rank_zero_set_thread_rank(int32_t rank)
{
    thread_rank = rank;
}

int32_t rank_of_thread(int32_t otherwise)
{
    return thread_rank >= 0 ? thread_rank : otherwise;
}

/* 1 if the variable is zero, 0 if it is anything else, and -1 if it is unset or empty. */
static int is_zero(const char *name)
{
    const char *text = getenv(name);
    return !text || !*text ? -1 : text[strspn(text, "0")] == '\0';
}

int32_t levin_is_rank_zero(void)
{
    static const char *const names[] = {RANK_VARIABLE, GLOBAL_RANK_VARIABLES};
    static const char *const partial[] = {PARTIAL_RANK_VARIABLES};
    if (thread_rank >= 0)
        return thread_rank == 0;
    if (process_rank >= 0)
        return process_rank == 0;
    for (size_t i = 0; i < LEVIN_COUNT(names); i++)
        if (is_zero(names[i]) >= 0)
            return is_zero(names[i]);
    for (size_t i = 0; i < LEVIN_COUNT(partial); i++)
        if (!is_zero(partial[i]))
            return 0;
    return 1;
}
