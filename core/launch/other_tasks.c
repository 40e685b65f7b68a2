#include "core/launch/other_tasks.h"

#include "core/config/defaults.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Returns 0 if the variable is not set. A range such as 1:3 counts as its end. */
static long number_of(const char *name)
{
    const char *text = getenv(name);
    const char *range = text ? strchr(text, ':') : NULL;
    return text ? strtol(range ? range + 1 : text, NULL, 10) : 0;
}

/* Returns the first of the variables whose number is above `limit`, or NULL. */
static const char *find_above(const char *const *names, size_t count, long limit)
{
    for (size_t i = 0; i < count; i++)
        if (number_of(names[i]) > limit)
            return names[i];
    return NULL;
}

/* An environment that has read its launcher's count, and still finds one task, knows that the
 * others do not run Levin, as in an interactive shell. That count's variable starts with its name.
 */
static long count_known_tasks(const char *const *names, size_t count, const char *environment)
{
    const size_t length = strlen(environment);
    for (size_t i = 0; i < count; i++)
        if (strncasecmp(names[i], environment, length) == 0 && number_of(names[i]) > 1)
            return number_of(names[i]);
    return 1;
}

levin_status other_tasks_check(const placement *layout, levin_error *error)
{
    static const char *const task_counts[] = {TASK_COUNT_VARIABLES};
    static const char *const rank_counts[] = {RANK_COUNT_VARIABLES};
    static const char *const ranks[] = {GLOBAL_RANK_VARIABLES, PARTIAL_RANK_VARIABLES};
    const levin_task *task = &layout->task;
    /* Tasks that a strategy has placed inherit the variables of whatever started their node. */
    if (task->size > 1 || task->is_one_rank)
        return LEVIN_OK;
    const long own_ranks =
        task->default_devices > layout->world_size ? task->default_devices : layout->world_size;
    const long own_tasks =
        count_known_tasks(task_counts, LEVIN_COUNT(task_counts), layout->request.environment);
    const char *name = find_above(task_counts, LEVIN_COUNT(task_counts), own_tasks);
    if (!name)
        name = find_above(rank_counts, LEVIN_COUNT(rank_counts), own_ranks);
    if (!name)
        name = find_above(ranks, LEVIN_COUNT(ranks), 0);
    if (!name)
        return LEVIN_OK;
    return levin_fail(
        error, LEVIN_INVALID,
        "%s=%.40s shows that this is one of several tasks, but the %s environment "
        "finds no other, so each would run alone. To join them, start them with " KNOWN_LAUNCHERS
        ", or give each RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. For separate runs, add "
        "--strategy=" LONE_STRATEGY ".",
        name, getenv(name), layout->request.environment);
}
