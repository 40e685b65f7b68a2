/* A worker that the ddp_ray strategy's driver has placed on a Ray cluster. Its priority is high,
 * since a node may also have the variables of whichever launcher started Ray. */
#include "plugins/common/variables.h"

#include <config.h>

static int32_t detect(void *self)
{
    (void)self;
    return variable_text("LEVIN_RAY_JOB") != NULL;
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    (void)self;
    LEVIN_TRY(variable_require("LEVIN_RAY_JOB", "--environment=ray", error));
    task->launched = task->is_one_rank = 1;
    task->store = "tcp";
    task->job = variable_text("LEVIN_RAY_JOB");
    task->reason = "LEVIN_RAY_JOB is set";
    LEVIN_TRY(variable_number("LEVIN_RAY_THREADS", 1, &task->threads, error));
    LEVIN_TRY(variable_index_and_count("NODE_RANK", "LEVIN_RAY_NODES", &task->node_rank,
                                       &task->node_count, error));
    return task_read_torch_variables(task, error);
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &environment};

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "ray", "", PACKAGE_VERSION, 80,
             "Workers that --strategy=ddp_ray has placed");
