/* Every plugin name and launcher's variable that the core knows. A name is only a default: the core
 * passes it to the registry and never treats the plugin specially. */
#ifndef LEVIN_CORE_DEFAULTS_H
#define LEVIN_CORE_DEFAULTS_H

#define DEFAULT_MODEL "mlp"
#define DEFAULT_DATA "synthetic"
#define DEFAULT_OPTIMIZER "adamw"
#define DEFAULT_SCHEDULE "constant"
#define DEFAULT_LOGGER "csv"
/* The store of an environment that names none. */
#define DEFAULT_STORE "tcp"
/* What --gpus=N selects. */
#define DEFAULT_GPU_ACCELERATOR "cuda"
/* What --enable-progress-bar adds. */
#define DEFAULT_PROGRESS_CALLBACK "progress_bar"
/* The callback whose options --help lists even if it was not chosen. */
#define DEFAULT_CHECKPOINT_CALLBACK "model_checkpoint"

/* What other trainers call our options and commands, for the message on an unknown name. Each row
 * has ours, and then theirs. */
#define USUAL_NAMES                                                                                \
    {"fit", "train|finetune"}, {"validate", "eval|evaluate"},                                      \
        {"predict", "infer|inference|generate"}, {"optimizer.lr", "learning-rate|base-lr|max-lr"}, \
        {"optimizer.weight-decay", "wd|weight-decay"},                                             \
        {"max-epochs", "num-epochs|n-epochs|num-train-epochs"},                                    \
        {"max-steps", "steps|num-steps|train-steps|max-iters|iterations"},                         \
        {"batch-size", "bs|micro-batch-size|per-device-train-batch-size"},                         \
        {"global-batch-size", "train-batch-size|total-batch-size"},                                \
        {"accumulate-grad-batches", "gradient-accumulation-steps|accumulation-steps|grad-accum"},  \
        {"gradient-clip-val", "max-grad-norm|clip-grad-norm|grad-clip|gradient-clipping"},         \
        {"lr-scheduler", "scheduler|schedule|sched|lr-scheduler-type"},                            \
        {"precision", "amp|bf16|fp16|dtype|mixed-precision"},                                      \
        {"activation-checkpointing", "gradient-checkpointing|grad-checkpointing"},                 \
        {"ckpt-path", "resume|resume-from|resume-from-checkpoint|checkpoint|checkpoint-path"},     \
        {"init-weights", "pretrained|init-from|initial-checkpoint"},                               \
        {"model", "arch|model-name|model-name-or-path"},                                           \
        {"data", "dataset|data-dir|data-path|train-data|train-file"},                              \
        {"default-root-dir", "output-dir|out-dir|save-dir|log-dir|logdir"},                        \
        {"devices", "nproc-per-node|num-processes|num-gpus|world-size"}, {"num-nodes", "nnodes"},  \
        {"accelerator", "device"}, {"lora.rank", "lora.r|lora-r"},                                 \
        {"lora.targets", "lora.target-modules|target-modules"},                                    \
        {"seed", "random-seed|seed-everything"},                                                   \
        {"log-every-n-steps", "logging-steps|log-interval"},                                       \
        {"val-check-interval", "eval-steps|eval-interval"},                                        \
        {"model-checkpoint.every-n-train-steps", "save-steps|save-every|save-interval"},           \
        {"model-checkpoint.save-top-k", "save-top-k|save-total-limit"},                            \
    {                                                                                              \
        "early-stopping.patience", "patience"                                                      \
    }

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
