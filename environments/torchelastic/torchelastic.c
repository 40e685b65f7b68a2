/* PyTorch's torchrun, whose agents start one worker per rank. */
#include "plugins/common/variables.h"

#include <config.h>
#include <stdlib.h>
#include <string.h>

static int32_t detect(void *self)
{
    (void)self;
    return getenv("TORCHELASTIC_RUN_ID") ||
           (variable_text("RANK") && variable_text("GROUP_RANK") && variable_text("LOCAL_RANK") &&
            variable_text("LOCAL_WORLD_SIZE"));
}

/* `srun torchrun --standalone` starts a whole job in each of srun's tasks. A sweep may mean that.
 */
static void warn_of_separate_jobs(const levin_host *host, const levin_task *task)
{
    static const char *const counts[] = {"SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                         "PET_NNODES"};
    if (task->node_count != 1 || task->size == 1 || task->rank > 0 ||
        variable_text("SLURM_PTY_PORT"))
        return;
    for (size_t i = 0; i < LEVIN_COUNT(counts); i++) {
        const char *count = variable_text(counts[i]);
        if (count && strtol(count, NULL, 10) > 1) {
            levin_say(
                host, LEVIN_WARNING,
                "%s=%.40s, but this torchrun has joined no other, so each trains a run of its "
                "own. For one run, give torchrun --nnodes and --rdzv-endpoint.",
                counts[i], count);
            return;
        }
    }
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    task->launched = 1;
    task->store = "tcp";
    task->main_address = "127.0.0.1";
    task->main_port = 12910;
    task->reason = getenv("TORCHELASTIC_RUN_ID")
                       ? "TORCHELASTIC_RUN_ID is set"
                       : "RANK, GROUP_RANK, LOCAL_RANK and LOCAL_WORLD_SIZE are set";
    /* Agents can disagree on the count of restarts, so resuming is left to --ckpt-path=last. */
    task->job = variable_text("TORCHELASTIC_RUN_ID");
    const char *served = variable_text("TORCHELASTIC_USE_AGENT_STORE");
    task->store_served = served && strcmp(served, "True") == 0;

    LEVIN_TRY(task_read_torch_variables(task, error));
    LEVIN_TRY(variable_index_and_count("GROUP_RANK", "GROUP_WORLD_SIZE", &task->node_rank,
                                       &task->node_count, error));
    warn_of_separate_jobs(self, task);
    if (task->size > 0)
        return LEVIN_OK;
    /* Only a job on one node can do without. */
    task->size = task->local_size > 0 ? task->local_size : 1;
    if (task->rank >= task->size || task->node_rank > 0 || task->node_count > 1)
        return variable_require("WORLD_SIZE", "RANK", error);
    return LEVIN_OK;
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &environment};

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "torchelastic", "torchrun", PACKAGE_VERSION, 70,
             "PyTorch's torchrun");
