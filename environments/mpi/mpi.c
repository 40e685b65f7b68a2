/* Open MPI's and MPICH's launchers. It reads their variables, and needs no MPI itself. */
#include "plugins/common/variables.h"

typedef struct variable_names {
    const char *rank, *size, *local_rank, *local_size, *reason;
} variable_names;

static const variable_names open_mpi = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                        "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                        "OMPI_COMM_WORLD_SIZE is set"};
static const variable_names mpich = {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
                                     "PMI_SIZE is set"};

static int32_t detect(void *self)
{
    (void)self;
    /* `srun --mpi=pmi2` sets PMI_SIZE too, but not the local size that MPICH's launcher adds. */
    return variable_text(open_mpi.size) ||
           (variable_text(mpich.size) &&
            (variable_text(mpich.local_size) || !variable_text("SLURM_STEP_ID")));
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    (void)self;
    const variable_names *names =
        variable_text(mpich.size) && !variable_text(open_mpi.size) ? &mpich : &open_mpi;
    LEVIN_TRY(variable_require(names->size, "--environment=mpi", error));
    LEVIN_TRY(variable_require(names->rank, names->size, error));
    LEVIN_TRY(variable_index_and_count(names->rank, names->size, &task->rank, &task->size, error));
    LEVIN_TRY(variable_index_and_count(names->local_rank, names->local_size, &task->local_rank,
                                       &task->local_size, error));
    LEVIN_TRY(variable_at_most(names->local_size, names->size, error));
    task->launched = task->has_mpi = 1;
    task->reason = names->reason;
    /* `horovodrun --mpi` executes mpirun, and shows only in the HOROVOD_ variables of its own
     * options. Levin uses this one. */
    if (variable_text("HOROVOD_FUSION_THRESHOLD"))
        task->strategy = "horovod";
    LEVIN_TRY(task_read_master(task, error));
    task->store = task->main_address && task->main_port > 0 ? "tcp" : "mpi";
    return LEVIN_OK;
}

static const levin_environment environment = {sizeof environment, detect, describe, NULL};
static const levin_plugin plugin = {.struct_size = sizeof plugin, .table = &environment};

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "mpi", "", "1.0.0", 50,
             "The mpirun and mpiexec of Open MPI and MPICH");
