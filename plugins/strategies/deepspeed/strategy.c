#include "plugins/strategies/deepspeed/strategy.h"

#include "plugins/strategies/deepspeed/config.h"

#include <string.h>

static levin_status apply_stage(config *file, sharding *wanted, levin_error *error)
{
    setting stage;
    /* Early configurations switched stage 1 on with a boolean. */
    const int is_switch = json_is_boolean(config_find(file, "zero_optimization"));
    LEVIN_TRY(config_consume(file, is_switch ? "zero_optimization" : "zero_optimization.stage",
                             is_switch ? CONFIG_BOOLEAN : CONFIG_COUNT, &stage, error));
    if (stage.state != SETTING_GIVEN)
        return LEVIN_OK;
    if (stage.number > SHARD_WEIGHTS)
        return config_fail(file, error,
                           "zero_optimization.stage is %.0f, but the stages are 0 to 3.",
                           stage.number);
    if (wanted->stage != DEEPSPEED_ANY_STAGE && wanted->stage != (int32_t)stage.number)
        return config_fail(file, error,
                           "zero_optimization.stage is %.0f, but --strategy=deepspeed_stage_%d. "
                           "Use --strategy=deepspeed, which takes the file's stage.",
                           stage.number, wanted->stage);
    wanted->stage = (int32_t)stage.number;
    return LEVIN_OK;
}

/* The bucket sizes count elements. They are upper limits here, because the customary 5e8 would put
 * most models in one bucket, which defeats gradient sharding and overlap. */
static levin_status apply_buckets(config *file, sharding *wanted, levin_error *error)
{
    static const char *const keys[] = {"zero_optimization.reduce_bucket_size",
                                       "zero_optimization.allgather_bucket_size"};
    for (size_t index = 0; index < LEVIN_COUNT(keys); index++) {
        setting size;
        LEVIN_TRY(config_consume(file, keys[index], CONFIG_COUNT, &size, error));
        const int64_t bytes = (int64_t)size.number * (int64_t)sizeof(float);
        if (bytes > 0 && (wanted->automatic_ceiling == 0 || bytes < wanted->automatic_ceiling))
            wanted->automatic_ceiling = bytes;
    }
    return LEVIN_OK;
}

static levin_status apply_precision(config *file, levin_error *error)
{
    const char *key = config_find(file, "bfloat16") ? "bfloat16.enabled" : "bf16.enabled";
    const levin_value *option = file->host->run_option(file->host, "precision");
    const char *current = option->text;
    setting fp16, bf16;
    LEVIN_TRY(config_consume(file, "fp16.enabled", CONFIG_BOOLEAN, &fp16, error));
    LEVIN_TRY(config_consume(file, key, CONFIG_BOOLEAN, &bf16, error));
    if (fp16.number != 0 && option->source < LEVIN_FROM_CHECKPOINT)
        return config_fail(
            file, error,
            "Levin does not support fp16.enabled. Override it with "
            "--precision=bf16-mixed, which needs no loss scaling, or --precision=32.");
    if (fp16.number != 0) {
        levin_say(file->host, LEVIN_WARNING,
                  "%s: ignoring fp16.enabled, in favour of --precision=%s.", file->path, current);
        return LEVIN_OK;
    }
    if (bf16.number != 0) {
        LEVIN_TRY(config_set_text(file, key, "precision", "bf16-mixed", error));
        /* An accelerator's refusal of bf16 names --precision, so the note links it to this key. */
        levin_say(file->host, LEVIN_NOTE, "%s: %s means --precision=bf16-mixed.", file->path, key);
        return LEVIN_OK;
    }
    if (bf16.state == SETTING_GIVEN && current && strcmp(current, "bf16-mixed") == 0)
        return config_set_text(file, key, "precision", "32", error);
    return LEVIN_OK;
}

static levin_status apply(config *file, sharding *wanted, levin_error *error)
{
    LEVIN_TRY(apply_stage(file, wanted, error));
    LEVIN_TRY(apply_buckets(file, wanted, error));
    LEVIN_TRY(apply_precision(file, error));
    LEVIN_TRY(config_apply_batch(file, error));
    LEVIN_TRY(config_apply_optimization(file, error));
    return config_check_unused(file, error);
}

static levin_status configure(void *opaque, levin_error *error)
{
    engine *self = opaque;
    const char *path = self->host->option(self->host, "config")->text;
    levin_status status = LEVIN_OK;
    if (path) {
        config file;
        status = config_open(&file, self->host, path, error);
        if (status == LEVIN_OK)
            status = apply(&file, &self->wanted, error);
        config_close(&file);
    }
    if (self->wanted.stage == DEEPSPEED_ANY_STAGE)
        self->wanted.stage = SHARD_GRADIENTS;
    return status;
}

const levin_option deepspeed_options[] = {
    {"config", LEVIN_OPTION_PATH, NULL, "A DeepSpeed configuration, such as ds_config.json", NULL},
    ENGINE_BUCKET_OPTION,
};

const levin_strategy deepspeed_table = {ENGINE_SLOTS, .resolve = engine_resolve_exec,
                                        .configure = configure};
