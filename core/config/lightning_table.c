/* Follows Lightning 2.6 and PyTorch 2.13. A row with neither an option nor values is an argument
 * that changes only speed or what is displayed. docs/reference/lightning-cli.md lists them all. */
#include "core/config/lightning_table.h"
#include "core/config/defaults.h"

#include <stddef.h>

typedef lightning_argument argument;

const argument LIGHTNING_ONLY_KEYS[] = {
    /* Without a number, `seed_everything` takes 0, as --seed does. */
    {"seed_everything", "seed", "true=|false=|*"},
    {"profiler", "callbacks", "simple=profiler"},
    {"enable_model_summary", "callbacks", "true=model_summary|false="},
    {"deterministic|benchmark|inference_mode|num_sanity_val_steps|enable_autolog_hparams|"
     "weights_only"},
    {"use_distributed_sampler|replace_sampler_ddp", NULL, "true"},
    {"detect_anomaly|barebones|sync_batchnorm", NULL, "false"},
    {"overfit_batches|reload_dataloaders_every_n_epochs|min_epochs|min_steps", NULL, "0"},
    {"limit_predict_batches|model_registry", NULL, ""},
    {"gradient_clip_algorithm", NULL, "norm"},
    /* Lightning 1.x. */
    {"auto_select_gpus|auto_lr_find|auto_scale_batch_size|move_metrics_to_cpu", NULL, "false"},
    {"track_grad_norm", NULL, "-1"},
    {"amp_backend", NULL, "native"},
    {"multiple_trainloader_mode", NULL, "max_size_cycle"},
    {"resume_from_checkpoint", "ckpt-path"},
    {NULL},
};

const argument LIGHTNING_SHARED_KEYS[] = {
    {"precision", "precision", "32|32-true|bf16|bf16-mixed|tf32"},
    {"max_steps", "max-steps", "-1=|*"},
    {"check_val_every_n_epoch", "check-val-every-n-epoch", "null=0|*"},
    {"default_root_dir", "default-root-dir", .yields = true},
    /* A data module's arguments are its author's, but nearly all have these two. */
    {"data.batch_size|data.init_args.batch_size", "batch-size"},
    {"data.num_workers|data.init_args.num_workers", "num-workers"},
    {NULL},
};

const lightning_spelling LIGHTNING_REFUSED_VALUES[] = {
    {"strategy", "deepspeed_stage_2_offload|deepspeed_stage_3_offload|"
                 "deepspeed_stage_3_offload_nvme|fsdp_cpu_offload|xla|single_xla|xla_debug"},
    {"accelerator", "mps|hpu"},
    {"limit_train_batches", "0"},
    {"log_every_n_steps", "0"},
    {NULL},
};

static const argument MODEL_CHECKPOINT[] = {
    {"monitor", "model-checkpoint.monitor"},
    {"mode", "model-checkpoint.mode"},
    {"save_top_k", "model-checkpoint.save-top-k"},
    {"every_n_train_steps", "model-checkpoint.every-n-train-steps"},
    {"every_n_epochs", NULL, "1"},
    {"save_on_exception|save_weights_only", NULL, "false"},
    {"verbose|save_last|auto_insert_metric_name|enable_version_counter"},
    {NULL},
};

static const argument EARLY_STOPPING[] = {
    {"monitor", "early-stopping.monitor"},
    {"mode", "early-stopping.mode"},
    {"patience", "early-stopping.patience"},
    {"min_delta", "early-stopping.min-delta"},
    {"strict|check_finite", NULL, "true"},
    {"verbose|log_rank_zero_only"},
    {NULL},
};

static const argument LR_MONITOR[] = {
    {"logging_interval"},
    {"log_momentum|log_weight_decay", NULL, "false"},
    {NULL},
};

static const argument EMA[] = {
    {"decay", "ema.decay"},
    {"use_buffers", NULL, "false"},
    {"update_every_n_steps", NULL, "1"},
    {"device"},
    {NULL},
};

static const argument DISPLAY[] = {
    {"refresh_rate|process_position|leave|theme|console_kwargs|max_depth"},
    {NULL},
};

static const argument TIMER[] = {
    {"duration", "max-time"},
    {"interval", NULL, "step"},
    {"verbose"},
    {NULL},
};

static const argument FILE_LOGGER[] = {
    {"save_dir", "default-root-dir"},
    {"name", "name", "lightning_logs=|=|*"},
    {"prefix|comment|filename_suffix", NULL, "="},
    {"log_graph", NULL, "false"},
    {"default_hp_metric|flush_logs_every_n_steps|flush_secs|max_queue"},
    {NULL},
};

static const argument MLFLOW[] = {
    {"tracking_uri", "mlflow.uri"},
    {"experiment_name", "mlflow.experiment"},
    {"run_name", "mlflow.run-name"},
    {"save_dir", NULL, "./mlruns"},
    {"log_model", NULL, "false"},
    {"prefix", NULL, "="},
    {"synchronous"},
    {NULL},
};

static const argument PARALLEL[] = {
    {"process_group_backend", "collective"},
    {"timeout", "timeout"},
    {NULL},
};

static const argument DDP[] = {
    {"start_method", "strategy", "popen=|spawn=ddp_spawn|fork=ddp_spawn|forkserver=ddp_spawn"},
    {"bucket_cap_mb", "strategy.bucket-cap-mb"},
    {"dim", NULL, "0"},
    {"find_unused_parameters|static_graph|gradient_as_bucket_view|broadcast_buffers|init_sync|"
     "check_reduction|skip_all_reduce_unused_params|batched_grad_copy"},
    {NULL},
};

static const argument FSDP[] = {
    {"sharding_strategy", "strategy", "FULL_SHARD=|SHARD_GRAD_OP=ddp_sharded|NO_SHARD=ddp"},
    {"cpu_offload", NULL, "false"},
    {"state_dict_type", NULL, "full"},
    {"auto_wrap_policy|use_orig_params|limit_all_gathers|forward_prefetch|backward_prefetch"},
    {NULL},
};

static const argument DEEPSPEED[] = {
    {"stage", "strategy", "1=deepspeed_stage_1|2=|3=deepspeed_stage_3"},
    {"config", "strategy.config"},
    {"zero_optimization", NULL, "true"},
    {"offload_optimizer|offload_parameters|partition_activations|cpu_checkpointing|"
     "load_full_weights|exclude_frozen_parameters",
     NULL, "false"},
    /* These tune offloading and 16-bit loss scaling, which are refused, or communication. */
    {"offload_params_device|offload_optimizer_device|nvme_path|params_buffer_count|"
     "params_buffer_size|max_in_cpu|optimizer_buffer_count|block_size|queue_depth|single_submit|"
     "overlap_events|thread_count|pin_memory|sub_group_size|loss_scale|initial_scale_power|"
     "loss_scale_window|hysteresis|min_loss_scale|contiguous_gradients|overlap_comm|"
     "allgather_partitions|reduce_scatter|allgather_bucket_size|reduce_bucket_size|"
     "zero_allow_untested_optimizer|logging_batch_size_per_gpu|logging_level|"
     "contiguous_memory_optimization|synchronize_checkpoint_boundary"},
    {NULL},
};

static const argument SLURM[] = {
    {"auto_requeue", "environment.requeue-signal", "true=|false=none"},
    {"requeue_signal", "environment.requeue-signal", "SIGUSR1=USR1|SIGUSR2=USR2|SIGTERM=TERM",
     .yields = true},
    {NULL},
};

static const argument PROFILER[] = {{"extended"}, {NULL}};

static const argument OPTIMIZER[] = {
    {"lr", "optimizer.lr", .yields = true},
    {"weight_decay", "optimizer.weight-decay"},
    {"maximize|differentiable", NULL, "false"},
    {"foreach|fused|capturable"},
    {NULL},
};

static const argument SGD[] = {
    {"momentum", "optimizer.momentum"},
    {"nesterov", "optimizer.nesterov"},
    {"dampening", NULL, "0"},
    {NULL},
};

static const argument ADAM[] = {
    {"betas", "optimizer.betas"},
    {"eps", "optimizer.eps"},
    {"amsgrad", NULL, "false"},
    {"decoupled_weight_decay", "optimizer", "false=|true=adamw"},
    {NULL},
};

static const argument SCHEDULER[] = {{"last_epoch", NULL, "-1"}, {"verbose"}, {NULL}};

static const argument STEP_LR[] = {
    {"step_size", "lr-scheduler.step-size"},
    {"milestones", "lr-scheduler.milestones"},
    {"gamma", "lr-scheduler.gamma"},
    {NULL},
};

static const argument COSINE_LR[] = {
    {"T_max|T_0", "lr-scheduler.total-steps"},
    {"eta_min", "lr-scheduler.min-lr"},
    {"T_mult", NULL, "1"},
    {NULL},
};

static const argument LINEAR_LR[] = {
    {"start_factor", "lr-scheduler.start-factor"},
    {"end_factor", "lr-scheduler.end-factor"},
    {"total_iters", "lr-scheduler.total-steps"},
    {NULL},
};

static const argument ONE_CYCLE_LR[] = {
    {"max_lr", "optimizer.lr"},
    {"total_steps", "lr-scheduler.total-steps"},
    {"pct_start", "lr-scheduler.pct-start"},
    {"anneal_strategy", "lr-scheduler.anneal-strategy"},
    {"cycle_momentum", "lr-scheduler.cycle-momentum"},
    {"base_momentum", "lr-scheduler.base-momentum"},
    {"max_momentum", "lr-scheduler.max-momentum"},
    {"div_factor", "lr-scheduler.div-factor"},
    {"final_div_factor", "lr-scheduler.final-div-factor"},
    {"three_phase", "lr-scheduler.three-phase"},
    {NULL},
};

static const argument PLATEAU_LR[] = {
    {"monitor", "lr-scheduler.monitor"},
    {"mode", "lr-scheduler.mode"},
    {"factor", "lr-scheduler.factor"},
    {"patience", "lr-scheduler.patience"},
    {"threshold", "lr-scheduler.threshold"},
    {"threshold_mode", "lr-scheduler.threshold-mode"},
    {"cooldown", "lr-scheduler.cooldown"},
    {"min_lr", "lr-scheduler.min-lr"},
    {"eps", "lr-scheduler.eps"},
    {NULL},
};

/* A class in the section that is also the option that chooses it. */
#define CLASS(section, names, ...)                                                                 \
    {                                                                                              \
        section, names, section, __VA_ARGS__                                                       \
    }
/* LightningCLI steps every scheduler once an epoch. */
#define SCHEDULE(names, plugin, defaults, arguments)                                               \
    CLASS("lr-scheduler", names, plugin, "lr-scheduler.interval=epoch|" defaults, arguments,       \
          SCHEDULER)

const lightning_class LIGHTNING_CLASSES[] = {
    CLASS("callbacks", "ModelCheckpoint", "model_checkpoint",
          "model-checkpoint.mode=min|model-checkpoint.save-top-k=1", MODEL_CHECKPOINT),
    CLASS("callbacks", "EarlyStopping", "early_stopping", "early-stopping.mode=min",
          EARLY_STOPPING),
    CLASS("callbacks", "LearningRateMonitor", "lr_monitor", NULL, LR_MONITOR),
    CLASS("callbacks", "EMAWeightAveraging", "ema", NULL, EMA, .required = "use_buffers"),
    CLASS("callbacks", "ModelSummary|RichModelSummary", "model_summary", NULL, DISPLAY),
    {"callbacks", "TQDMProgressBar|RichProgressBar", "enable-progress-bar", "true", NULL, DISPLAY},
    {"callbacks", "Timer", .arguments = TIMER},
    {"profiler", "SimpleProfiler", "callbacks", "profiler", NULL, PROFILER},

    CLASS("logger", "CSVLogger", "csv", NULL, FILE_LOGGER),
    CLASS("logger", "TensorBoardLogger", "tensorboard", NULL, FILE_LOGGER),
    CLASS("logger", "MLFlowLogger", "mlflow", "mlflow.experiment=lightning_logs", MLFLOW),

    CLASS("strategy", "DDPStrategy", "ddp", NULL, DDP, PARALLEL),
    CLASS("strategy", "FSDPStrategy", "ddp_fully_sharded", NULL, FSDP, PARALLEL),
    CLASS("strategy", "DeepSpeedStrategy", "deepspeed", NULL, DEEPSPEED, PARALLEL),

    {"plugins", "SLURMEnvironment", "environment", "slurm", NULL, SLURM},
    {"plugins", "LightningEnvironment", "environment", "local"},
    {"plugins", "TorchElasticEnvironment", "environment", "torchelastic"},
    {"plugins", "KubeflowEnvironment", "environment", "kubeflow"},
    {"plugins", "LSFEnvironment", "environment", "lsf"},
    {"plugins", "MPIEnvironment", "environment", "mpi"},

    CLASS("optimizer", "SGD", "sgd", NULL, SGD, OPTIMIZER),
    CLASS("optimizer", "Adam", "adam", "optimizer.weight-decay=0", ADAM, OPTIMIZER),
    CLASS("optimizer", "AdamW", "adamw", NULL, ADAM, OPTIMIZER),

    SCHEDULE("StepLR|MultiStepLR", "step", "", STEP_LR),
    SCHEDULE("ExponentialLR", "step", "lr-scheduler.step-size=1", STEP_LR),
    SCHEDULE("CosineAnnealingLR", "cosine", "lr-scheduler.repeat=mirror", COSINE_LR),
    SCHEDULE("CosineAnnealingWarmRestarts", "cosine", "lr-scheduler.repeat=restart", COSINE_LR),
    SCHEDULE("LinearLR", "linear",
             "lr-scheduler.start-factor=0.3333333333333333|lr-scheduler.end-factor=1|"
             "lr-scheduler.total-steps=5",
             LINEAR_LR),
    SCHEDULE("OneCycleLR", "one_cycle", "", ONE_CYCLE_LR),
    SCHEDULE("ReduceLROnPlateau", "plateau", "lr-scheduler.mode=min", PLATEAU_LR),
    {NULL},
};

/* Levin's DDP copes with unused parameters as it is, and its ddp_spawn forks. */
#define WITH_UNUSED(name, ours)                                                                    \
    name "_find_unused_parameters_true=" ours "|" name "_find_unused_parameters_false=" ours

const lightning_spelling LIGHTNING_SPELLINGS[] = {
    {"devices", "auto=|-1="},
    {"precision", "32-true=32|bf16=bf16-mixed"},
    {"logger", "true=" DEFAULT_LOGGER},
    {"strategy", WITH_UNUSED("ddp", "ddp")},
    {"strategy", WITH_UNUSED("ddp_spawn", "ddp_spawn")},
    {"strategy", WITH_UNUSED("ddp_fork", "ddp_spawn")},
    {"strategy", WITH_UNUSED("ddp_notebook", "ddp_spawn")},
    {"strategy", "ddp_fork=ddp_spawn|ddp_notebook=ddp_spawn|fsdp_native=ddp_fully_sharded"},
    {NULL},
};
