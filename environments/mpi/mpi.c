/* The launchers of Open MPI, MPICH, MVAPICH and HPE Cray's PALS. It reads their variables, and
 * needs no MPI itself. */
#include "plugins/common/variables.h"

#include <config.h>
#include <fcntl.h>
#include <unistd.h>

typedef struct variable_names {
    const char *rank, *size, *local_rank, *local_size, *reason;
} variable_names;

static const variable_names open_mpi = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                        "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                        "OMPI_COMM_WORLD_SIZE is set"};
static const variable_names mvapich = {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
                                       "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE",
                                       "MV2_COMM_WORLD_SIZE is set"};
static const variable_names mpich = {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
                                     "PMI_SIZE is set"};
static const variable_names pals = {"PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID",
                                    "PALS_LOCAL_SIZE", "PALS_RANKID is set"};

/* With PMIx, PALS gives the number of tasks only in the header of its application file, where
 * versions 1 to 5 have it at the same place. Returns 0 if there is no such file. */
static int32_t read_pals_size(void)
{
    enum { FORMAT = 0, TASKS = 20, NEWEST_FORMAT = 5 };
    int32_t header[TASKS + 1] = {0};
    const char *path = variable_text("PALS_APINFO");
    const int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return 0;
    const int is_whole = read(file, header, sizeof header) == sizeof header;
    close(file);
    return is_whole && header[FORMAT] >= 1 && header[FORMAT] <= NEWEST_FORMAT ? header[TASKS] : 0;
}

/* Returns NULL if none of the launchers started this task. */
static const variable_names *find_launcher(void)
{
    if (variable_text(open_mpi.size))
        return &open_mpi;
    if (variable_text(mpich.size))
        return &mpich;
    if (variable_text(mvapich.size))
        return &mvapich;
    return variable_text(pals.rank) && !task_is_started_by_hand() && read_pals_size() > 0 ? &pals
                                                                                          : NULL;
}

static int32_t detect(void *self)
{
    (void)self;
    const variable_names *names = find_launcher();
    /* srun's pmi2 and cray_shasta plugins set PMI_ and PALS_ variables too, but not the local size
     * that MPICH's launcher adds. */
    if ((names == &mpich || names == &pals) && variable_text("SLURM_STEP_ID"))
        return variable_text(mpich.local_size) != NULL;
    return names != NULL;
}

/* The launchers that set PMI_RANK differ in their names for the task's place on its node. */
static levin_status read_local_rank(const variable_names *names, levin_task *task,
                                    levin_error *error)
{
    const char *rank =
        variable_either(names->local_rank, variable_either("PMI_LOCAL_RANK", pals.local_rank));
    const char *size =
        variable_either(names->local_size, variable_either("PMI_LOCAL_SIZE", pals.local_size));
    LEVIN_TRY(variable_index_and_count(rank, size, &task->local_rank, &task->local_size, error));
    return variable_at_most(size, names->size, error);
}

static levin_status describe(void *self, levin_task *task, levin_error *error)
{
    (void)self;
    const variable_names *names = find_launcher();
    if (!names)
        return variable_require(open_mpi.size, "--environment=mpi", error);
    if (names == &pals)
        task->size = read_pals_size();
    LEVIN_TRY(variable_require(names->rank, names->size, error));
    LEVIN_TRY(variable_index_and_count(names->rank, names->size, &task->rank, &task->size, error));
    LEVIN_TRY(read_local_rank(names, task, error));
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

LEVIN_PLUGIN(plugin, LEVIN_KIND_ENVIRONMENT, "mpi", "", PACKAGE_VERSION, 50,
             "The mpirun and mpiexec of Open MPI, MPICH, MVAPICH and PALS");
