/* An environment is checked with the caller's variables, so set a launcher's to check more. */
#include "core/cli/check_plugin/check.h"

#include <stdlib.h>

static levin_status check_task(const check_env *self, const levin_task *task, levin_error *error)
{
    EXPECT(task->rank >= 0 && task->rank < task->size, "it describes task %d of %d.", task->rank,
           task->size);
    EXPECT(task->local_rank >= 0 && task->local_rank <= task->rank &&
               task->local_size <= task->size &&
               (task->local_size == 0 || task->local_rank < task->local_size),
           "it makes task %d of %d the local task %d of %d.", task->rank, task->size,
           task->local_rank, task->local_size);
    EXPECT(task->node_rank >= 0 && (task->node_count == 0 || task->node_rank < task->node_count),
           "it describes node %d of %d.", task->node_rank, task->node_count);
    EXPECT(task->main_port >= 0 && task->main_port <= 65535, "its port is %d.", task->main_port);
    EXPECT(task->cpus >= 0 && task->threads >= 0, "it reserves %d CPUs, and %d for each rank.",
           task->cpus, task->threads);
    EXPECT(task->reason && *task->reason, "it gives no `reason` for `levin plan` to show.");
    plugin_entry *store = NULL;
    if (task->store)
        return registry_find(self->context.plugins, LEVIN_KIND_STORE, task->store, &store, error);
    return LEVIN_OK;
}

static levin_status describe(check_env *self, int32_t *detected, levin_task *task,
                             levin_error *error)
{
    instance *created = NULL;
    LEVIN_TRY(check_create(self, &created, error));
    const levin_environment *table = created->table;
    *detected = table->detect(created->self);
    *task = (levin_task){.struct_size = sizeof *task};
    error->message[0] = '\0';
    return table->describe(created->self, task, error);
}

static levin_status detects_no_launcher(check_env *self, levin_error *error)
{
    int32_t detected = 0;
    levin_task task = {0};
    (void)clearenv();
    const levin_status status = describe(self, &detected, &task, error);
    EXPECT(!detected || self->identity.priority <= 0,
           "it detects its launcher with no variable set, and so would take over every run.");
    if (status == LEVIN_OK)
        return check_task(self, &task, error);
    EXPECT(error->message[0], "`describe` fails without a message.");
    return LEVIN_OK;
}

static levin_status describes_this_task(check_env *self, levin_error *error)
{
    int32_t detected = 0;
    levin_task task = {0};
    const levin_status status = describe(self, &detected, &task, error);
    if (!detected)
        return levin_fail(error, CHECK_SKIPPED,
                          "it detects no launcher. Set the launcher's variables for this command.");
    return status == LEVIN_OK ? check_task(self, &task, error) : status;
}

const check environment_checks[] = {
    {"copes with having no launcher", detects_no_launcher},
    {"describes a task that is possible", describes_this_task},
    {0},
};
