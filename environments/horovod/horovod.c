/* horovodrun in its Gloo mode. In its MPI mode it becomes mpirun, and that is the environment. */
#include "plugins/common/variables.h"

#include <config.h>

static int32_t detect(void *self)
{
    (void)self;
    return variable_text("HOROVOD_RANK") != NULL;
}

/* Horovod's "cross" ranks count the hosts that have a task of this local rank. That is all hosts
 * for a host's first task, and for every task if the hosts have equal numbers. */
static levin_status describe_node(levin_task *task, levin_error *error)
{
    int32_t hosts = 0;
    LEVIN_TRY(variable_index_and_count("HOROVOD_CROSS_RANK", "HOROVOD_CROSS_SIZE", &task->node_rank,
                                       &hosts, error));
    if (task->local_rank == 0 || task->local_size == task->size)
        task->node_count = hosts;
    return LEVIN_OK;
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    (void)self;
    task->launched = task->store_served = 1;
    task->store = task->strategy = "horovod";
    task->reason = "HOROVOD_RANK is set";
    if (variable_text("HOROVOD_ELASTIC"))
        return levin_fail(
            error, LEVIN_INVALID,
            "HOROVOD_ELASTIC is set, but Levin's ranks cannot come and go. Give "
            "horovodrun -np and -H; --ckpt-path=last continues on any number of ranks.");
    LEVIN_TRY(variable_require("HOROVOD_RANK", "--environment=horovod", error));
    LEVIN_TRY(variable_require("HOROVOD_SIZE", "HOROVOD_RANK", error));
    LEVIN_TRY(
        variable_index_and_count("HOROVOD_RANK", "HOROVOD_SIZE", &task->rank, &task->size, error));
    LEVIN_TRY(variable_index_and_count("HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE",
                                       &task->local_rank, &task->local_size, error));
    LEVIN_TRY(variable_at_most("HOROVOD_LOCAL_SIZE", "HOROVOD_SIZE", error));
    LEVIN_TRY(describe_node(task, error));
    /* The horovod store reads its own address. That is horovodrun's host, which need not be rank
     * 0's, so it is not the main address. */
    return task_read_master(task, error);
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &environment};

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "horovod", "", PACKAGE_VERSION, 60,
             "Tasks of horovodrun");
