/* The run configuration: the core's own options as typed fields.
 *
 * A value comes from the first of these that has one: the user (command line, then --config), the
 * checkpoint being resumed, a plugin's `set_option`, the default. It is parsed once, when it is
 * set, and the option set writes it to its field. All other code sees the struct as constant, and
 * looks no core option up by name. To add an option, add a field here and a row in config.c. */
#ifndef LEVIN_CORE_CONFIG_H
#define LEVIN_CORE_CONFIG_H

#include "core/config/options.h"

#include <stdbool.h>

/* Booleans are 0 or 1. A field is a whole `levin_value` if it is a list, if it may be absent (its
 * `text` is NULL), or if its source matters. */
typedef struct run_config {
    options *options; /* Every option as text, the plugins' included. Owned. */
    int32_t command;  /* LEVIN_COMMAND_*. */
    bool trains;      /* The command is fit, or the plan of one. */

    const char *config_file, *strategy, *accelerator, *environment, *collective;
    levin_value logger, callbacks, plugin_dir;
    levin_value devices, gpus, num_nodes, threads;
    double timeout;

    levin_value model, tokenizer, label_smoothing, class_weights, class_counts, metrics;
    const char *init_weights, *precision, *loss;
    int64_t seed, strict_loading, activation_checkpointing;
    struct lora_config {
        levin_value rank, alpha, dropout, targets;
    } lora;
    levin_value data, val_data, test_data, val_split;
    int64_t stratify, shuffle, drop_last, num_workers;

    levin_value batch_size, accumulate_grad_batches, global_batch_size;
    levin_value freeze, train_only, no_decay;
    const char *optimizer;
    double lr_scale, gradient_clip_val;
    struct param_groups_config {
        levin_value lr_factor, weight_decay;
    } param_groups;
    struct schedule_config {
        const char *plugin, *interval, *warmup_shape;
        int64_t warmup_steps, warmup_delay, decay_delay, step_size;
        double warmup_start_lr, min_lr, gamma;
        levin_value total_steps, decay_start, first_lr;
    } schedule;

    levin_value max_epochs, max_steps, max_time;
    levin_value limit_train_batches, limit_val_batches, limit_test_batches, val_check_interval;
    const char *fast_dev_run;
    int64_t dev_batches; /* --fast-dev-run as a number of batches; 0 if it is off. */
    int64_t check_val_every_n_epoch;

    const char *default_root_dir, *name, *ckpt_path, *output, *dump_graph, *prediction, *prompt;
    int64_t adapter, log_every_n_steps, enable_checkpointing, enable_progress_bar;
    levin_value keep;
    int64_t probabilities, chat, max_new_tokens, top_k;
    double temperature, top_p;
} run_config;

static inline bool config_saves(const run_config *self)
{
    return self->trains && self->enable_checkpointing && !self->dev_batches;
}

/* Copies the given options, reads --config, and expands shorthands. `self` must not move after
 * this. The caller destroys `self->options`, even after a failure. */
levin_status config_create(run_config *self, const options *given, int32_t command, bool verbose,
                           levin_error *error);
/* The same rules, for an independent copy. */
levin_status config_copy(run_config *self, const run_config *from, levin_error *error);
/* Records a value that the core worked out, so that checkpoints and hparams.yaml have it. */
levin_status config_record(const run_config *self, const char *name, int64_t value, int32_t source,
                           levin_error *error);
/* Writes the options as a --config file that repeats the run. */
levin_status config_write(const options *set, const levin_sink *sink, levin_error *error);

/* Resolves an option that is a count or, with a decimal point, a fraction of `whole`. A fraction
 * gives at least 1, and an absent option gives `whole`. */
int64_t config_portion(const levin_value *option, int64_t whole);
/* Fails if such an option is neither. */
levin_status config_check_portions(const run_config *self, levin_error *error);

enum {
    OPTION_OF_MODEL = 1,    /* A checkpoint supplies it to every command. */
    OPTION_OF_TRAINING = 2, /* A checkpoint supplies it to a resumed run. */
    OPTION_IS_PATH = 4,
    OPTION_MAY_DIFFER = 8 /* Between the ranks of one job. */
};

/* The OPTION_* flags of any option. A plugin's options inherit them from the option that names the
 * plugin: --model.hidden from --model. */
uint32_t option_role(const char *name);

#endif
