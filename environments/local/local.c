/* No launcher: one machine, or tasks that the user starts by hand. */
#include "plugins/common/variables.h"

static int32_t detect(void *self)
{
    (void)self;
    return 1;
}

static levin_status require_master(const levin_task *task, const char *because, levin_error *error)
{
    if (task->size == 1)
        return LEVIN_OK;
    LEVIN_TRY(variable_require("MASTER_ADDR", because, error));
    return variable_require("MASTER_PORT", because, error);
}

static levin_status describe_process(levin_task *task, levin_error *error)
{
    task->launched = 1;
    task->reason = "RANK and WORLD_SIZE are set";
    LEVIN_TRY(task_read_torch_variables(task, error));
    LEVIN_TRY(variable_number("NODE_RANK", 0, &task->node_rank, error));
    return require_master(task, "WORLD_SIZE", error);
}

static levin_status describe_node(const levin_value *nodes, levin_task *task, levin_error *error)
{
    task->launched = task->local_size = 1;
    task->size = task->node_count = (int32_t)nodes->integer;
    task->default_devices = -1;
    task->reason = "--num-nodes is above 1, and no launcher was found";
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
    return require_master(task, "--num-nodes", error);
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    const levin_host *host = self;
    const levin_value *nodes = host->run_option(host, "num-nodes");
    task->store = "tcp";
    if (variable_text("RANK") && variable_text("WORLD_SIZE"))
        return describe_process(task, error);
    if (nodes->integer > 1)
        return describe_node(nodes, task, error);
    task->size = task->local_size = task->node_count = 1;
    task->reason = "no launcher was found";
    return LEVIN_OK;
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &environment};

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "local", "", "1.0.0", 0,
             "One machine, or tasks started by hand");
