/* The names of plugins and launchers that the core knows. Everything else it asks the plugins. */
#ifndef LEVIN_CORE_DEFAULTS_H
#define LEVIN_CORE_DEFAULTS_H

/* The store for an environment plugin that names none. */
#define DEFAULT_STORE "tcp"

/* `levin_is_rank_zero` works before any plugin is loaded, so it reads launchers' variables itself.
 * The first global rank that is set decides. Without one, every partial rank must be 0 or unset. */
#define GLOBAL_RANK_VARIABLES                                                                      \
    "RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK"
#define PARTIAL_RANK_VARIABLES "LOCAL_RANK", "NODE_RANK", "PET_NODE_RANK"

#endif
