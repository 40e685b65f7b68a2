#include "core/launch/other_tasks.h"

#include "core/config/defaults.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A launcher's own environment, whose name is the variable's prefix, has accounted for it. */
static int is_read_by(const char *variable, const placement *layout)
{
    const char *environment = layout->request.environment;
    const size_t length = strlen(environment);
    return layout->task.launched && strncasecmp(variable, environment, length) == 0 &&
           variable[length] == '_';
}

/* Returns the first of the variables whose number is above `limit`, or NULL. A range such as 1:3
 * counts as its end. */
static const char *find_above(const char *const *names, size_t count, long limit,
                              const placement *layout)
{
    for (size_t i = 0; i < count; i++) {
        const char *text = getenv(names[i]);
        if (!text || is_read_by(names[i], layout))
            continue;
        const char *range = strchr(text, ':');
        if (strtol(range ? range + 1 : text, NULL, 10) > limit)
            return names[i];
    }
    return NULL;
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
    const char *name = find_above(task_counts, LEVIN_COUNT(task_counts), 1, layout);
    if (!name)
        name = find_above(rank_counts, LEVIN_COUNT(rank_counts), own_ranks, layout);
    if (!name)
        name = find_above(ranks, LEVIN_COUNT(ranks), 0, layout);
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
