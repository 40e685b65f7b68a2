/* Checks the keys that no reader consumed. An unknown key might change the result, so only those
 * listed here are ignored. */
#include "plugins/strategies/deepspeed/config.h"

#include "sdk/support/buffer.h"

#include <fnmatch.h>
#include <string.h>

/* Sections whose keys are checked one by one. */
static const char *const sections[] = {"zero_optimization",
                                       "optimizer",
                                       "optimizer.params",
                                       "scheduler",
                                       "scheduler.params",
                                       "fp16",
                                       "bf16",
                                       "bfloat16",
                                       "data_types",
                                       NULL};

/* Keys ignored silently: comments, and the settings of a precision that is not in use. */
static const char *const silent_keys[] = {"_*",      "*._*",     "//*",        "#*",
                                          "$schema", "comment*", "*.comment*", "description",
                                          "fp16.*",  "bf16.*",   "bfloat16.*", NULL};

/* Keys that tune DeepSpeed's speed, memory or reports, and do not affect the weights. DeepSpeed
 * prints its sections with "_config" after their names, and files copy that. */
static const char *const tuning_keys[] = {"activation_checkpointing",
                                          "aio",
                                          "autotuning",
                                          "checkpoint",
                                          "checkpoint_tag_validation*",
                                          "comet",
                                          "comms",
                                          "comms_logger",
                                          "compile",
                                          "csv_monitor",
                                          "disable_allgather",
                                          "dump_state",
                                          "flops_profiler",
                                          "gradient_predivide_factor",
                                          "graph_harvesting",
                                          "log_level",
                                          "memory_breakdown",
                                          "mlflow",
                                          "monitor",
                                          "nebula",
                                          "prescale_gradients",
                                          "sparse_gradients",
                                          "steps_per_print",
                                          "swanlab",
                                          "tensorboard",
                                          "timers",
                                          "use_node_local_storage",
                                          "wall_clock_breakdown",
                                          "wandb",
                                          "zero_allow_untested_optimizer",
                                          "zero_force_ds_cpu_optimizer",
                                          "fp32_allreduce",
                                          "use_data_before_expert_parallelism",
                                          "optimizer.legacy_fusion",
                                          "optimizer.params.foreach",
                                          "optimizer.params.fused",
                                          "optimizer.params.set_grad_none",
                                          "optimizer.params.fp32_optimizer_states",
                                          "zero_optimization.allgather_*",
                                          "zero_optimization.contiguous_gradients",
                                          "zero_optimization.cpu_offload*",
                                          "zero_optimization.elastic_checkpoint",
                                          "zero_optimization.enable_sanity_checks",
                                          "zero_optimization.gather_16bit_weights_on_model_save",
                                          "zero_optimization.ignore_unused_parameters",
                                          "zero_optimization.leaf_module",
                                          "zero_optimization.legacy_stage1",
                                          "zero_optimization.load_from_fp32_weights",
                                          "zero_optimization.log_trace_cache_warnings",
                                          "zero_optimization.max_live_parameters",
                                          "zero_optimization.max_reuse_distance",
                                          "zero_optimization.memory_efficient_linear",
                                          "zero_optimization.mics_*",
                                          "zero_optimization.offload_*",
                                          "zero_optimization.overlap_comm",
                                          "zero_optimization.override_module_apply",
                                          "zero_optimization.*_persistence_threshold",
                                          "zero_optimization.pipeline_loading_checkpoint",
                                          "zero_optimization.prefetch_bucket_size",
                                          "zero_optimization.reduce_scatter",
                                          "zero_optimization.round_robin_gradients",
                                          "zero_optimization.stage3_*",
                                          "zero_optimization.sub_group_size",
                                          "zero_optimization.use_multi_rank_bucket_allreduce",
                                          "zero_optimization.zero_hpz_partition_size",
                                          NULL};

/* Keys that are accepted with the value "fp32", which is what Levin uses. */
static const char *const fp32_keys[] = {"communication_data_type",
                                        "seq_parallel_communication_data_type",
                                        "data_types.grad_accum_dtype", NULL};

static int matches_any(const char *const *patterns, const char *key)
{
    while (*patterns && fnmatch(*patterns, key, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

/* Whether a feature is disabled, in which case its key can be ignored. */
static int is_off(const json_t *value)
{
    if (json_is_object(value))
        return json_object_size(value) == 0 || json_is_false(json_object_get(value, "enabled"));
    return json_is_false(value) || json_is_null(value);
}

static int is_tuning(const char *key)
{
    char section[256];
    const size_t cut = fnmatch("*_config", key, 0) == 0 ? strlen("_config") : 0;
    (void)snprintf(section, sizeof section, "%.*s", (int)(strlen(key) - cut), key);
    return matches_any(tuning_keys, section);
}

static int string_equals(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static levin_status check_keys(const config *self, const char *section, json_t *object,
                               buffer *ignored, levin_error *error)
{
    for (void *entry = json_object_iter(object); entry;
         entry = json_object_iter_next(object, entry)) {
        json_t *value = json_object_iter_value(entry);
        char key[256];
        (void)snprintf(key, sizeof key, "%s%s%s", section, section[0] ? "." : "",
                       json_object_iter_key(entry));
        if (matches_any(sections, key) && json_is_object(value))
            LEVIN_TRY(check_keys(self, key, value, ignored, error));
        else if (matches_any(silent_keys, key) || is_off(value) ||
                 (matches_any(fp32_keys, key) && string_equals(value, "fp32")))
            continue;
        else if (is_tuning(key))
            LEVIN_TRY(buffer_printf(ignored, error, "%s%s", ignored->size ? ", " : "", key));
        else
            return config_fail(self, error,
                               "Levin does not support %s, and ignoring it could change the "
                               "result. Remove it.",
                               key);
    }
    return LEVIN_OK;
}

levin_status config_check_unused(const config *self, levin_error *error)
{
    buffer ignored = {0};
    const levin_status status = check_keys(self, "", self->root, &ignored, error);
    if (status == LEVIN_OK && ignored.size > 0)
        levin_say(self->host, LEVIN_WARNING,
                  "%s: ignoring what only tunes DeepSpeed's speed, memory or reports: %s.",
                  self->path, ignored.data);
    buffer_free(&ignored);
    return status;
}
