/* The sections "optimizer" and "scheduler", with DeepSpeed's defaults and arithmetic. */
#include "plugins/strategies/deepspeed/config.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#define OPTIMIZER "optimizer.params."
#define SCHEDULER "scheduler.params."
#define DEFAULT_LR 0.001

/* Copies a numeric key to an option. "auto" leaves the option unchanged. For an absent key, an
 * unset option gets `fallback`, DeepSpeed's default, unless that is NaN. */
static levin_status copy_to_option(config *self, const char *key, int type, const char *option,
                                   double fallback, levin_error *error)
{
    setting found;
    LEVIN_TRY(config_consume(self, key, type, &found, error));
    if (found.state == SETTING_GIVEN)
        return config_set_number(self, key, option, found.number, error);
    if (found.state == SETTING_ABSENT && !isnan(fallback) &&
        self->host->run_option(self->host, option)->source == LEVIN_FROM_DEFAULT)
        return config_set_number(self, key, option, fallback, error);
    return LEVIN_OK;
}

/* Consumes a key that Levin supports with one value only. */
static levin_status require_default(config *self, const char *key, int type, double value,
                                    levin_error *error)
{
    setting found;
    LEVIN_TRY(config_consume(self, key, type, &found, error));
    if (found.state == SETTING_GIVEN && found.number != value)
        return config_fail(self, error, "Levin supports %s only with its default value. Remove it.",
                           key);
    return LEVIN_OK;
}

static levin_status apply_adam(config *self, int is_adamw, levin_error *error)
{
    setting decoupled, from_torch, betas;
    LEVIN_TRY(config_consume(self, OPTIMIZER "adam_w_mode", CONFIG_BOOLEAN, &decoupled, error));
    LEVIN_TRY(config_consume(self, OPTIMIZER "torch_adam", CONFIG_BOOLEAN, &from_torch, error));
    LEVIN_TRY(config_consume(self, OPTIMIZER "betas", CONFIG_PAIR, &betas, error));
    /* DeepSpeed's "Adam" is AdamW unless told otherwise, and only PyTorch's decays by default. */
    is_adamw = is_adamw || decoupled.state != SETTING_GIVEN || decoupled.number != 0;
    const double decay = is_adamw && from_torch.number != 0 ? 0.01 : 0;
    LEVIN_TRY(
        config_set_text(self, "optimizer.type", "optimizer", is_adamw ? "adamw" : "adam", error));
    if (betas.state == SETTING_GIVEN) {
        const double pair[] = {json_number_value(json_array_get(betas.value, 0)),
                               json_number_value(json_array_get(betas.value, 1))};
        LEVIN_TRY(config_set_numbers(self, OPTIMIZER "betas", "optimizer.betas", pair, 2, error));
    }
    LEVIN_TRY(require_default(self, OPTIMIZER "bias_correction", CONFIG_BOOLEAN, 1, error));
    LEVIN_TRY(copy_to_option(self, OPTIMIZER "eps", CONFIG_NUMBER, "optimizer.eps", NAN, error));
    return copy_to_option(self, OPTIMIZER "weight_decay", CONFIG_NUMBER, "optimizer.weight-decay",
                          decay, error);
}

static levin_status apply_sgd(config *self, levin_error *error)
{
    setting nesterov;
    LEVIN_TRY(config_set_text(self, "optimizer.type", "optimizer", "sgd", error));
    LEVIN_TRY(config_consume(self, OPTIMIZER "nesterov", CONFIG_BOOLEAN, &nesterov, error));
    if (nesterov.state == SETTING_GIVEN)
        LEVIN_TRY(config_set_text(self, OPTIMIZER "nesterov", "optimizer.nesterov",
                                  nesterov.number != 0 ? "true" : "false", error));
    LEVIN_TRY(require_default(self, OPTIMIZER "dampening", CONFIG_NUMBER, 0, error));
    LEVIN_TRY(copy_to_option(self, OPTIMIZER "momentum", CONFIG_NUMBER, "optimizer.momentum", NAN,
                             error));
    return copy_to_option(self, OPTIMIZER "weight_decay", CONFIG_NUMBER, "optimizer.weight-decay",
                          NAN, error);
}

/* Consumes a section's "type", which is empty if there is no such section. */
static levin_status consume_type(config *self, const char *section, const char *key,
                                 const char **type, levin_error *error)
{
    setting found;
    LEVIN_TRY(config_consume(self, key, CONFIG_TEXT, &found, error));
    *type = found.text;
    if (!found.text[0] && json_object_size(config_find(self, section)) > 0)
        return config_fail(self, error, "%s is missing.", key);
    return LEVIN_OK;
}

static levin_status apply_optimizer(config *self, levin_error *error)
{
    const char *type = NULL;
    LEVIN_TRY(consume_type(self, "optimizer", "optimizer.type", &type, error));
    if (strcasecmp(type, "Adam") == 0 || strcasecmp(type, "AdamW") == 0)
        return apply_adam(self, strcasecmp(type, "AdamW") == 0, error);
    if (strcasecmp(type, "SGD") == 0)
        return apply_sgd(self, error);
    if (type[0])
        return config_fail(self, error,
                           "Levin does not support optimizer.type \"%s\". Use Adam, AdamW or SGD.",
                           type);
    return LEVIN_OK;
}

/* DeepSpeed advances its scheduler after each update, from -1, so the warm-up comes a step late;
 * and a linear one counts from 0 where Levin's counts from 1. */
static levin_status apply_warmup(config *self, const char *shape, levin_error *error)
{
    setting kind, steps;
    LEVIN_TRY(config_set_text(self, "scheduler.type", "lr-scheduler", shape, error));
    if (json_number_value(config_find(self, SCHEDULER "last_batch_iteration")) == -1)
        json_object_del(config_find(self, "scheduler.params"), "last_batch_iteration");
    LEVIN_TRY(config_consume(self, SCHEDULER "warmup_type", CONFIG_TEXT, &kind, error));
    LEVIN_TRY(config_consume(self, SCHEDULER "warmup_num_steps", CONFIG_COUNT, &steps, error));

    const levin_value *option = self->host->run_option(self->host, "lr-scheduler.warmup-shape");
    if (kind.state != SETTING_GIVEN)
        kind.text = option->source != LEVIN_FROM_DEFAULT && strcmp(option->text, "linear") == 0
                        ? "linear"
                        : "log";
    const int linear = strcmp(kind.text, "linear") == 0;
    LEVIN_TRY(config_set_text(self, SCHEDULER "warmup_type", "lr-scheduler.warmup-shape", kind.text,
                              error));
    LEVIN_TRY(
        config_set_number(self, "scheduler.type", "lr-scheduler.warmup-delay", 1 + linear, error));

    option = self->host->run_option(self->host, "lr-scheduler.warmup-steps");
    if (steps.state != SETTING_GIVEN && option->source != LEVIN_FROM_DEFAULT)
        return LEVIN_OK;
    /* DeepSpeed warms up for two steps at least. */
    return config_set_number(self, SCHEDULER "warmup_num_steps", "lr-scheduler.warmup-steps",
                             steps.state == SETTING_ABSENT ? 1000 : fmax(2, steps.number), error);
}

static levin_status apply_lr(config *self, levin_error *error)
{
    return copy_to_option(self, OPTIMIZER "lr", CONFIG_NUMBER, "optimizer.lr", NAN, error);
}

static levin_status apply_total_steps(config *self, levin_error *error)
{
    return copy_to_option(self, SCHEDULER "total_num_steps", CONFIG_COUNT,
                          "lr-scheduler.total-steps", NAN, error);
}

/* WarmupLR and WarmupDecayLR, whose warmup_max_lr replaces the optimizer's rate. */
static levin_status apply_warmup_lr(config *self, int decays, levin_error *error)
{
    setting peak, replaced;
    LEVIN_TRY(apply_warmup(self, decays ? "linear" : "constant", error));
    LEVIN_TRY(copy_to_option(self, SCHEDULER "warmup_min_lr", CONFIG_NUMBER,
                             "lr-scheduler.warmup-start-lr", NAN, error));
    LEVIN_TRY(config_consume(self, SCHEDULER "warmup_max_lr", CONFIG_NUMBER, &peak, error));
    if (peak.state == SETTING_GIVEN || (decays && peak.state == SETTING_ABSENT)) {
        LEVIN_TRY(config_consume(self, OPTIMIZER "lr", CONFIG_NUMBER, &replaced, error));
        const double rate = peak.state == SETTING_GIVEN ? peak.number : DEFAULT_LR;
        LEVIN_TRY(config_set_number(self, SCHEDULER "warmup_max_lr", "optimizer.lr", rate, error));
        if (replaced.state == SETTING_GIVEN && replaced.number != rate)
            levin_say(self->host, LEVIN_WARNING,
                      "%s: as in DeepSpeed, %s" SCHEDULER "warmup_max_lr, %g, replaces " OPTIMIZER
                      "lr, %g. To train at that rate, set warmup_max_lr to it.",
                      self->path, peak.state == SETTING_GIVEN ? "" : "the default of ", rate,
                      replaced.number);
    }
    LEVIN_TRY(apply_lr(self, error));
    if (!decays)
        return LEVIN_OK;
    LEVIN_TRY(config_set_number(self, SCHEDULER "warmup_min_lr", "lr-scheduler.min-lr",
                                config_option(self, "lr-scheduler.warmup-start-lr", 0), error));
    LEVIN_TRY(config_set_number(self, "scheduler.type", "lr-scheduler.decay-delay", 1, error));
    return apply_total_steps(self, error);
}

static levin_status apply_ratio(config *self, const char *key, const char *option, double fallback,
                                levin_error *error)
{
    setting ratio;
    LEVIN_TRY(config_consume(self, key, CONFIG_NUMBER, &ratio, error));
    if (ratio.state != SETTING_GIVEN &&
        self->host->run_option(self->host, option)->source != LEVIN_FROM_DEFAULT)
        return LEVIN_OK;
    const double rate = config_option(self, "optimizer.lr", DEFAULT_LR);
    return config_set_number(
        self, key, option, rate * (ratio.state == SETTING_GIVEN ? ratio.number : fallback), error);
}

/* WarmupCosineLR, which works in ratios of the optimizer's rate, and whose first rate is 0. */
static levin_status apply_cosine(config *self, levin_error *error)
{
    LEVIN_TRY(apply_warmup(self, "cosine", error));
    LEVIN_TRY(apply_lr(self, error));
    LEVIN_TRY(
        apply_ratio(self, SCHEDULER "warmup_min_ratio", "lr-scheduler.warmup-start-lr", 0, error));
    LEVIN_TRY(apply_ratio(self, SCHEDULER "cos_min_ratio", "lr-scheduler.min-lr", 0.0001, error));
    LEVIN_TRY(config_set_number(self, "scheduler.type", "lr-scheduler.first-lr", 0, error));
    return apply_total_steps(self, error);
}

levin_status config_apply_optimization(config *self, levin_error *error)
{
    const char *type = NULL;
    LEVIN_TRY(apply_optimizer(self, error));
    if (!config_find(self, "gradient_clipping") &&
        self->host->run_option(self->host, "gradient-clip-val")->source == LEVIN_FROM_DEFAULT)
        levin_say(
            self->host, LEVIN_WARNING,
            "%s has no gradient_clipping, so nothing is clipped, whereas DeepSpeed 0.19.3 and "
            "later clip at 1.0. Set gradient_clipping, or --gradient-clip-val, to 1 or to 0.",
            self->path);
    LEVIN_TRY(
        copy_to_option(self, "gradient_clipping", CONFIG_NUMBER, "gradient-clip-val", NAN, error));
    LEVIN_TRY(consume_type(self, "scheduler", "scheduler.type", &type, error));
    if (strcmp(type, "WarmupLR") == 0 || strcmp(type, "WarmupDecayLR") == 0)
        return apply_warmup_lr(self, strcmp(type, "WarmupDecayLR") == 0, error);
    if (strcmp(type, "WarmupCosineLR") == 0)
        return apply_cosine(self, error);
    if (type[0])
        return config_fail(self, error,
                           "Levin does not support scheduler.type \"%s\". Use WarmupLR, "
                           "WarmupDecayLR or WarmupCosineLR.",
                           type);
    return apply_lr(self, error);
}
