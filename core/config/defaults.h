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

/* `levin_is_rank_zero` works before any plugin is loaded, so it reads launchers' variables itself.
 * The first global rank that is set decides. Without one, every partial rank must be 0 or unset. */
#define GLOBAL_RANK_VARIABLES                                                                      \
    "RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK"
#define PARTIAL_RANK_VARIABLES "LOCAL_RANK", "NODE_RANK", "PET_NODE_RANK"

#endif
