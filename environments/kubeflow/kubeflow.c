/* Kubeflow's PyTorchJob and TrainJob. Each pod is one task, which starts its own ranks. */
#include "plugins/common/variables.h"

#include <config.h>
#include <string.h>

static int is_pytorch_job(void)
{
    return variable_text("KUBERNETES_PORT") && variable_text("MASTER_ADDR") &&
           variable_text("MASTER_PORT") && variable_text("WORLD_SIZE") && variable_text("RANK") &&
           !variable_text("GROUP_RANK") && !variable_text("LOCAL_RANK") &&
           !variable_text("LOCAL_WORLD_SIZE");
}

static int32_t detect(void *self)
{
    (void)self;
    return is_pytorch_job() || (variable_text("PET_NNODES") && variable_text("PET_NODE_RANK") &&
                                variable_text("PET_MASTER_ADDR"));
}

static levin_status read_processes(levin_task *task, levin_error *error)
{
    const char *text = variable_text("PET_NPROC_PER_NODE");
    if (text && (strcmp(text, "auto") == 0 || strcmp(text, "gpu") == 0)) {
        task->default_devices = -1;
        return LEVIN_OK;
    }
    /* torchrun would start a process per core. One rank with a thread per core does better. */
    if (text && strcmp(text, "cpu") == 0)
        return LEVIN_OK;
    return variable_number("PET_NPROC_PER_NODE", 1, &task->default_devices, error);
}

/* WORLD_SIZE counts the processes that torchrun would start, but RANK counts pods. */
static levin_status count_pods(levin_task *task, levin_error *error)
{
    const int32_t per_pod = task->default_devices > 0 ? task->default_devices : 1;
    int32_t processes = 0;
    LEVIN_TRY(variable_number("PET_NNODES", 1, &task->size, error));
    LEVIN_TRY(variable_number("WORLD_SIZE", 1, &processes, error));
    if (task->size == 0) {
        LEVIN_TRY(variable_require("WORLD_SIZE", "a pod without PET_NNODES", error));
        task->size = processes / per_pod;
        if (processes % per_pod != 0)
            return levin_fail(error, LEVIN_INVALID,
                              "WORLD_SIZE=%d is not a multiple of PET_NPROC_PER_NODE=%d.",
                              processes, per_pod);
    }
    if (processes > 0 && processes != (int64_t)task->size * per_pod)
        return levin_fail(error, LEVIN_INVALID,
                          "WORLD_SIZE=%d contradicts PET_NNODES=%d, with %d processes in each pod "
                          "(PET_NPROC_PER_NODE).",
                          processes, task->size, per_pod);
    return LEVIN_OK;
}

static levin_status find_pod(levin_task *task, levin_error *error)
{
    const char *name = variable_either("PET_NODE_RANK", "RANK");
    LEVIN_TRY(variable_number(name, 0, &task->rank, error));
    int32_t rank = task->rank;
    LEVIN_TRY(variable_number("RANK", 0, &rank, error));
    if (rank != task->rank)
        return levin_fail(error, LEVIN_INVALID,
                          "RANK=%d contradicts PET_NODE_RANK=%d: both should number this pod.",
                          rank, task->rank);
    if (task->rank >= task->size)
        return levin_fail(error, LEVIN_INVALID, "%s=%d, but the job has only %d pods.", name,
                          task->rank, task->size);
    return LEVIN_OK;
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    (void)self;
    LEVIN_TRY(read_processes(task, error));
    LEVIN_TRY(count_pods(task, error));
    LEVIN_TRY(find_pod(task, error));
    task->launched = task->local_size = 1;
    task->node_rank = task->rank;
    task->node_count = task->size;
    task->reason = is_pytorch_job() ? "a PyTorchJob's variables are set"
                                    : "a TrainJob's PET_ variables are set";
    task->store = "tcp";
    task->main_address = variable_text("PET_MASTER_ADDR");
    task->main_port = 29500;
    LEVIN_TRY(variable_port("PET_MASTER_PORT", &task->main_port, error));
    LEVIN_TRY(task_read_master(task, error));
    if (task->size > 1 && !task->main_address)
        return variable_require("MASTER_ADDR", "a job of several pods", error);
    return LEVIN_OK;
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &environment};

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "kubeflow", "", PACKAGE_VERSION, 20,
             "Kubeflow's PyTorchJob and TrainJob");
