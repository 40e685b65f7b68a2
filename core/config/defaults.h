/* Every plugin name and launcher's variable that the core knows. A name is only a default: the core
 * passes it to the registry and never treats the plugin specially. */
#ifndef LEVIN_CORE_DEFAULTS_H
#define LEVIN_CORE_DEFAULTS_H

#define DEFAULT_MODEL "mlp"
#define DEFAULT_DATA "synthetic"
#define DEFAULT_OPTIMIZER "adamw"
#define DEFAULT_LOGGER "csv"
/* The store of an environment that names none. */
#define DEFAULT_STORE "tcp"
/* What --gpus=N selects. */
#define DEFAULT_GPU_ACCELERATOR "cuda"
/* What --enable-progress-bar adds. */
#define DEFAULT_PROGRESS_CALLBACK "progress_bar"
/* The callback whose options --help lists even if it was not chosen. */
#define DEFAULT_CHECKPOINT_CALLBACK "model_checkpoint"

/* The files of the tensorboard logger. Any other log is named metrics.LOGGER or LOGGER.*. */
#define EVENT_FILE_PATTERN "events.out.tfevents.*"

/* The strategy that ignores a launcher's other tasks. */
#define LONE_STRATEGY "single_device"

/* Launchers' variables. `levin_is_rank_zero` reads them because it works before any plugin is
 * loaded: the first global rank that is set decides, and without one every partial rank must be 0
 * or unset. They also expose a launch of several tasks that no environment plugin has recognised.
 */
#define GLOBAL_RANK_VARIABLES                                                                      \
    "RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK",             \
        "PALS_RANKID", "PMIX_RANK", "FLUX_TASK_RANK", "ALPS_APP_PE", "SLURM_PROCID",               \
        "JSM_NAMESPACE_RANK"
#define PARTIAL_RANK_VARIABLES                                                                     \
    "LOCAL_RANK", "NODE_RANK", "PET_NODE_RANK", "PBS_VNODENUM", "AWS_BATCH_JOB_NODE_INDEX",        \
        "SKYPILOT_NODE_RANK"
#define RANK_COUNT_VARIABLES "WORLD_SIZE", "LOCAL_WORLD_SIZE"
#define TASK_COUNT_VARIABLES                                                                       \
    "PET_NNODES", "HOROVOD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",       \
        "PALS_LOCAL_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS", "JSM_NAMESPACE_SIZE",          \
        "AWS_BATCH_JOB_NUM_NODES", "SKYPILOT_NUM_NODES"
#define KNOWN_LAUNCHERS "torchrun, srun or mpirun"

/* With any of these, GCC's OpenMP runtime pins the thread that loads it to one core. */
#define OPENMP_BINDING_VARIABLES "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"

#endif
