/* No launcher: one machine, or tasks that the user starts by hand. */
#include "plugins/common/variables.h"

#include <config.h>

static int32_t detect(void *self)
{
    (void)self;
    return 1;
}

static levin_status describe_node(const levin_host *host, const levin_value *nodes,
                                  levin_task *task, levin_error *error)
{
    task->launched = task->local_size = 1;
    task->size = task->node_count = (int32_t)nodes->integer;
    task->default_devices = -1;
    task->reason = "--num-nodes is above 1, and no launcher was found";
    /* A plan is made before there is a job, and shows its first node. */
    if (!variable_text("NODE_RANK") && host->run->command == LEVIN_COMMAND_PLAN)
        return LEVIN_OK;
    if (!variable_text("NODE_RANK"))
        return levin_fail(error, LEVIN_INVALID,
                          "--num-nodes=%s, but no launcher started this task. Use one, or run the "
                          "command on each node with NODE_RANK, MASTER_ADDR and MASTER_PORT set.",
                          nodes->text);
    LEVIN_TRY(variable_number("NODE_RANK", 0, &task->node_rank, error));
    if (task->node_rank >= task->size)
        return levin_fail(error, LEVIN_INVALID,
                          "NODE_RANK=%d contradicts --num-nodes=%s: it must be below that.",
                          task->node_rank, nodes->text);
    task->rank = task->node_rank;
    LEVIN_TRY(task_read_master(task, error));
    return task_require_master(task, "--num-nodes", error);
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    const levin_host *host = self;
    const levin_value *nodes = host->run_option(host, "num-nodes");
    task->store = "tcp";
    if (task_is_started_by_hand())
        return task_read_by_hand(task, error);
    if (nodes->integer > 1)
        return describe_node(host, nodes, task, error);
    task->size = task->local_size = task->node_count = 1;
    task->reason = "no launcher was found";
    return LEVIN_OK;
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &environment};

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "local", "", PACKAGE_VERSION, 0,
             "One machine, or tasks started by hand");
