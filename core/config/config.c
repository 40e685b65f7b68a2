#include "core/config/config.h"
#include "core/config/defaults.h"
#include "core/config/lightning.h"
#include "core/config/paths.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    TEXT = LEVIN_OPTION_TEXT,
    BOOLEAN = LEVIN_OPTION_BOOLEAN,
    INTEGER = LEVIN_OPTION_INTEGER,
    REAL = LEVIN_OPTION_REAL,
    DURATION = LEVIN_OPTION_DURATION,
    PATH = LEVIN_OPTION_PATH,
    LIST = LEVIN_OPTION_LIST,
    TEXTS = TEXT | LIST,
    OF_MODEL = OPTION_OF_MODEL,
    OF_TRAINING = OPTION_OF_TRAINING,
    MAY_DIFFER = OPTION_MAY_DIFFER,
    DATA_PATH = OPTION_OF_MODEL | OPTION_IS_PATH | OPTION_MAY_DIFFER
};

/* The bounds keep sums and products of these far inside 64 bits. */
#define COUNT "[1,1000000000]"
#define ANY_STEPS "[0,1000000000000000]"
#define SOME_STEPS "[1,1000000000000000]"

/* An option and its field in `run_config`, or else a heading of --help. */
typedef struct row {
    size_t field, size;
    size_t part; /* The offset in `levin_value` of what the field takes. */
    uint32_t role;
    levin_option schema;
    const char *section;
} row;

/* clang-format off */
#define FIELD(name) (((run_config *)NULL)->name)
#define PART(name) _Generic(FIELD(name), int64_t: offsetof(levin_value, integer), \
                            double: offsetof(levin_value, real), default: 0)
#define ROW(name, role, ...) \
    {offsetof(run_config, name), sizeof FIELD(name), PART(name), role, {__VA_ARGS__}}
/* clang-format on */

static const row ROWS[] = {
    {.section = "Plugins"},
    ROW(config_file, MAY_DIFFER, "config", PATH, NULL,
        "Read options from this YAML file; the command line wins"),
    ROW(strategy, 0, "strategy", TEXT, "auto",
        "How ranks start and share the work; see `levin plugins`"),
    ROW(accelerator, 0, "accelerator", TEXT, "auto", "What computes, such as cpu or cuda"),
    ROW(environment, MAY_DIFFER, "environment", TEXT, "auto",
        "The launcher, where detection gets it wrong"),
    ROW(collective, 0, "collective", TEXT, "auto", "What moves gradients between ranks"),
    ROW(logger, 0, "logger", TEXTS, DEFAULT_LOGGER, "Loggers, or false for none"),
    ROW(callbacks, 0, "callbacks", TEXTS, NULL,
        "Callbacks; giving one of a callback's options also adds it"),
    ROW(plugin_dir, MAY_DIFFER, "plugin-dir", PATH | LIST, NULL,
        "Folders to search for plugins before the usual ones"),
    {.section = "Layout"},
    ROW(devices, MAY_DIFFER, "devices", INTEGER | LIST, NULL,
        "Ranks per machine, or a list of devices such as 0,2", "[0,65536]"),
    ROW(gpus, MAY_DIFFER, "gpus", INTEGER, NULL,
        "Short for --accelerator=" DEFAULT_GPU_ACCELERATOR " --devices=N", "[0,65536]"),
    ROW(num_nodes, 0, "num-nodes", INTEGER, "1", "Machines in the job", "[1,65536]"),
    ROW(threads, MAY_DIFFER, "threads", INTEGER, NULL,
        "CPU threads per rank (default: its share of the cores)", "[1,4096]"),
    ROW(timeout, MAY_DIFFER, "timeout", DURATION, "300", "How long a rank waits for the others",
        "(0,1000000000]"),
    {.section = "Model"},
    ROW(model, OF_MODEL, "model", PATH, DEFAULT_MODEL,
        "A model plugin's name, or a path whose format is recognised"),
    ROW(loss, OF_MODEL, "loss", TEXT, "auto", "The loss of a model that has none of its own",
        "auto|cross_entropy|mse|l1|bce"),
    ROW(label_smoothing, OF_MODEL, "label-smoothing", REAL, NULL,
        "The share of each label that is spread over all classes", "[0,1]"),
    ROW(class_weights, OF_MODEL, "class-weights", TEXTS, NULL,
        "Each class's weight in the loss, or balanced"),
    ROW(class_counts, OF_MODEL, "class-counts", INTEGER | LIST, NULL,
        "For balanced: each class's samples (default: those of the training data)", ANY_STEPS),
    ROW(metrics, OF_MODEL, "metrics", TEXTS, NULL, "What validation and test also measure",
        "f1|precision|recall|auroc|top5|mae|r2|perplexity"),
    ROW(init_weights, MAY_DIFFER, "init-weights", PATH, NULL,
        "Start from this safetensors file, or a folder that holds one"),
    ROW(strict_loading, 0, "strict-loading", BOOLEAN, "true",
        "With false, pass over initial weights that are missing, extra or misshapen"),
    ROW(tokenizer, OF_MODEL | MAY_DIFFER, "tokenizer", PATH, NULL,
        "A tokenizer.json or its folder, or none (default: the model's own)"),
    ROW(seed, OF_MODEL, "seed", INTEGER, "0",
        "Decides the initial weights, the data's order and dropout"),
    ROW(precision, OF_TRAINING, "precision", TEXT, "32", "Arithmetic of the matrix products",
        "32|tf32|bf16-mixed"),
    ROW(activation_checkpointing, 0, "activation-checkpointing", BOOLEAN, "false",
        "Recompute each unit in the backward pass, to save memory"),
    {.section = "LoRA"},
    ROW(lora.rank, OF_MODEL, "lora.rank", INTEGER, NULL,
        "Freeze the model, and train adapters of this rank", "[1,65536]"),
    ROW(lora.alpha, OF_MODEL, "lora.alpha", REAL, NULL,
        "Scales an adapter by alpha / rank (default: twice the rank)", "(0,1e9]"),
    ROW(lora.dropout, OF_MODEL, "lora.dropout", REAL, NULL,
        "Dropout on the adapters' inputs (default: none)", "[0,1)"),
    ROW(lora.targets, OF_MODEL, "lora.targets", TEXTS, NULL,
        "Layers to adapt, such as q_proj (default: every linear one but the output)"),
    {.section = "Data"},
    ROW(data, DATA_PATH, "data", PATH, DEFAULT_DATA,
        "A data plugin's name, or a path whose format is recognised"),
    ROW(val_data, DATA_PATH, "val-data", PATH, NULL, "Validate on this instead"),
    ROW(test_data, DATA_PATH, "test-data", PATH, NULL, "Test on this instead"),
    ROW(val_split, OF_MODEL, "val-split", REAL, "0",
        "Hold out this share, or number, of the training samples", "[0,1e15]"),
    ROW(stratify, OF_MODEL, "stratify", BOOLEAN, NULL,
        "Let --val-split hold out the same share of each class"),
    ROW(shuffle, OF_MODEL, "shuffle", BOOLEAN, "true", "Take each epoch in a new order"),
    ROW(drop_last, OF_TRAINING, "drop-last", BOOLEAN, "false",
        "Leave out an epoch's last step if it is short"),
    ROW(num_workers, MAY_DIFFER, "num-workers", INTEGER, "0",
        "Threads per rank that load batches ahead", "[0,256]"),
    {.section = "Training"},
    ROW(batch_size, 0, "batch-size", INTEGER, "64", "Samples that a rank computes at once", COUNT),
    ROW(accumulate_grad_batches, 0, "accumulate-grad-batches", INTEGER, "1",
        "Micro-batches per step", "[1,65536]"),
    ROW(global_batch_size, 0, "global-batch-size", INTEGER, NULL, "Samples per step over all ranks",
        COUNT),
    ROW(optimizer, OF_TRAINING, "optimizer", TEXT, DEFAULT_OPTIMIZER, "The optimizer plugin"),
    ROW(lr_scale, OF_TRAINING, "lr-scale", REAL, "1", "Multiplies the scheduled learning rate",
        "(0,)"),
    ROW(gradient_clip_val, OF_TRAINING, "gradient-clip-val", REAL, "0",
        "Clip gradients to this global norm; 0 for never", "[0,)"),
    ROW(freeze, OF_TRAINING, "freeze", TEXTS, NULL,
        "Do not train these parameters, such as layers.0 or '*.bias'"),
    ROW(train_only, OF_TRAINING, "train-only", TEXTS, NULL, "Train only these parameters"),
    ROW(no_decay, OF_TRAINING, "no-decay", TEXTS, NULL,
        "Exempt these parameters from weight decay"),
    ROW(param_groups.lr_factor, OF_TRAINING, "param-groups.lr-factor", TEXTS, NULL,
        "Multiply the rate of some parameters, such as layers.0=0.1"),
    ROW(param_groups.weight_decay, OF_TRAINING, "param-groups.weight-decay", TEXTS, NULL,
        "Give some parameters another weight decay, such as '*.bias=0'"),
    {.section = "Length"},
    ROW(max_epochs, 0, "max-epochs", INTEGER, NULL,
        "Stop after this many epochs (without any limit: 1, or 3 for a model folder)",
        "[-1,1000000000]"),
    ROW(max_steps, 0, "max-steps", INTEGER, NULL, "Stop after this many updates", "[-1,)"),
    ROW(max_time, 0, "max-time", DURATION, NULL,
        "Stop and save after this long, such as 90m or 03:50:00", "[0,)"),
    ROW(fast_dev_run, 0, "fast-dev-run", TEXT, NULL,
        "Run one batch, or N, of each part, and write nothing"),
    ROW(limit_train_batches, 0, "limit-train-batches", REAL, NULL,
        "Steps per epoch, or a share such as 0.25", "(0,1e15]"),
    ROW(limit_val_batches, 0, "limit-val-batches", REAL, NULL, "Batches per validation, or a share",
        "[0,1e15]"),
    ROW(limit_test_batches, 0, "limit-test-batches", REAL, NULL, "Batches per test, or a share",
        "[0,1e15]"),
    ROW(val_check_interval, 0, "val-check-interval", REAL, NULL,
        "Validate every N steps, or every share of an epoch", "(0,1e15]"),
    ROW(check_val_every_n_epoch, 0, "check-val-every-n-epoch", INTEGER, "1",
        "Validate only in every Nth epoch; 0 counts the interval across epochs", "[0,1000000000]"),
    {.section = "Output"},
    ROW(default_root_dir, MAY_DIFFER, "default-root-dir", PATH, ".", "Where levin_logs goes"),
    ROW(name, 0, "name", TEXT, NULL, "Keep the runs in levin_logs/NAME"),
    ROW(log_every_n_steps, 0, "log-every-n-steps", INTEGER, "50", "Steps between logged rows",
        COUNT),
    ROW(enable_checkpointing, 0, "enable-checkpointing", BOOLEAN, "true",
        "Save at the end of each epoch and of the run"),
    ROW(ckpt_path, MAY_DIFFER, "ckpt-path", PATH, NULL,
        "A checkpoint, a run's folder, or `last` or `best` of the newest run"),
    ROW(output, MAY_DIFFER, "output", PATH, NULL, "What `predict`, `export` or `tokenize` writes"),
    ROW(adapter, 0, "adapter", BOOLEAN, "false",
        "For `export`: write LoRA's adapters for PEFT, instead of merging them"),
    ROW(dump_graph, 0, "dump-graph", TEXT, NULL,
        "For `plan`: print the compiled graph, or as it is after the named pass"),
    ROW(enable_progress_bar, 0, "enable-progress-bar", BOOLEAN, "false",
        "Show progress on standard error"),
    {.section = "Prediction"},
    ROW(prediction, 0, "prediction", TEXT, NULL,
        "The model's output to write, by name (default: its first)"),
    ROW(probabilities, 0, "probabilities", BOOLEAN, "false", "Write each class's probability too"),
    ROW(keep, 0, "keep", TEXTS, NULL, "A table's columns to copy beside the predictions"),
    ROW(prompt, 0, "prompt", TEXT, NULL, "Text for a language model to continue"),
    ROW(chat, 0, "chat", BOOLEAN, "false",
        "Answer it as a user's message, through the chat template"),
    ROW(max_new_tokens, 0, "max-new-tokens", INTEGER, "256", "The most tokens to add",
        "[0,100000000]"),
    ROW(temperature, 0, "temperature", REAL, "0.8", "Higher is bolder; 0 takes the likeliest token",
        "[0,)"),
    ROW(top_k, 0, "top-k", INTEGER, "0", "Draw from the K likeliest tokens only; 0 for all",
        "[0,)"),
    ROW(top_p, 0, "top-p", REAL, "1", "Draw from the fewest tokens whose probabilities reach P",
        "(0,1]"),
    {.section = "Learning-rate schedule"},
    ROW(schedule.plugin, OF_TRAINING, "lr-scheduler", TEXT, DEFAULT_SCHEDULE,
        "What the rate does after the warm-up, such as cosine; see `levin plugins`"),
    ROW(schedule.interval, OF_TRAINING, "lr-scheduler.interval", TEXT, "step",
        "With epoch, the schedule and its options count epochs", "step|epoch"),
    ROW(schedule.warmup_steps, OF_TRAINING, "lr-scheduler.warmup-steps", INTEGER, "0",
        "Steps over which the rate rises; the last of them has --optimizer.lr", ANY_STEPS),
    ROW(schedule.total_steps, OF_TRAINING, "lr-scheduler.total-steps", INTEGER, NULL,
        "Where the decay ends (default: the run's length when it first starts)", SOME_STEPS),
    ROW(schedule.min_lr, OF_TRAINING, "lr-scheduler.min-lr", REAL, "0",
        "The rate that the decay falls towards", "[0,)"),
    ROW(schedule.decay_start, OF_TRAINING, "lr-scheduler.decay-start", INTEGER, NULL,
        "Where the decay begins (default: warmup-steps)", ANY_STEPS),
    /* The plugin `step` reads these two. They are here because 1.0 takes them with any schedule. */
    ROW(schedule.step_size, OF_TRAINING, "lr-scheduler.step-size", INTEGER, NULL,
        "For step: steps between drops (default: a third of the decay)", SOME_STEPS),
    ROW(schedule.gamma, OF_TRAINING, "lr-scheduler.gamma", REAL, "0.1",
        "For step: the factor of each drop", "(0,)"),
    ROW(schedule.warmup_shape, OF_TRAINING, "lr-scheduler.warmup-shape", TEXT, "linear",
        "How the rate rises", "linear|log"),
    ROW(schedule.warmup_start_lr, OF_TRAINING, "lr-scheduler.warmup-start-lr", REAL, "0",
        "The rate that the warm-up rises from", "[0,)"),
    ROW(schedule.warmup_delay, OF_TRAINING, "lr-scheduler.warmup-delay", INTEGER, "0",
        "Steps at that rate before the warm-up begins", ANY_STEPS),
    ROW(schedule.decay_delay, OF_TRAINING, "lr-scheduler.decay-delay", INTEGER, "0",
        "Steps by which the decay's start and end are put off", ANY_STEPS),
    ROW(schedule.first_lr, OF_TRAINING, "lr-scheduler.first-lr", REAL, NULL,
        "A rate for the very first step, in place of the schedule's", "[0,)"),
};

uint32_t option_role(const char *name)
{
    const size_t length = strcspn(name, ".");
    for (const row *at = ROWS; at < ROWS + LEVIN_COUNT(ROWS); at++)
        if (!at->section && strcspn(at->schema.name, ".") == length &&
            strncmp(at->schema.name, name, length) == 0)
            return name[length] && at->role == DATA_PATH ? OF_MODEL : at->role;
    return 0;
}

static void bind_fields(run_config *self)
{
    for (const row *at = ROWS; at < ROWS + LEVIN_COUNT(ROWS); at++)
        if (!at->section)
            options_bind(self->options, at->schema.name, (char *)self + at->field, at->part,
                         at->size);
}

static levin_status declare(run_config *self, bool verbose, levin_error *error)
{
    const char *section = NULL;
    for (const row *at = ROWS; at < ROWS + LEVIN_COUNT(ROWS); at++) {
        levin_option schema = at->schema;
        if (verbose && at->field == offsetof(run_config, enable_progress_bar))
            schema.fallback = "true";
        if (at->section)
            section = at->section;
        else
            LEVIN_TRY(options_declare(self->options, NULL, section, &schema, 1, error));
    }
    bind_fields(self);
    return LEVIN_OK;
}

static bool is_one_of(const char *text, const char *first, const char *second)
{
    return strcasecmp(text, first) == 0 || strcasecmp(text, second) == 0;
}

/* Returns -1 if the text is malformed. */
static int64_t parse_dev_batches(const char *text)
{
    if (!text || is_one_of(text, "false", "no"))
        return 0;
    if (is_one_of(text, "true", "yes"))
        return 1;
    const size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 10 && !text[digits] ? strtol(text, NULL, 10) : -1;
}

static levin_status expand_gpus(const run_config *self, levin_error *error)
{
    const levin_value *gpus = &self->gpus, *devices = &self->devices;
    if (gpus->integer == 0)
        return LEVIN_OK;
    if (!is_one_of(self->accelerator, "auto", DEFAULT_GPU_ACCELERATOR) &&
        strcmp(self->accelerator, "gpu") != 0)
        return levin_fail(error, LEVIN_INVALID, "--gpus=%s contradicts --accelerator=%s. Drop one.",
                          gpus->text, self->accelerator);
    if (devices->text && (devices->count != 1 || devices->items[0].integer != gpus->integer))
        return levin_fail(error, LEVIN_INVALID, "--gpus=%s contradicts --devices=%s. Drop one.",
                          gpus->text, devices->text);
    LEVIN_TRY(
        options_set(self->options, "accelerator", DEFAULT_GPU_ACCELERATOR, LEVIN_FROM_USER, error));
    return options_set(self->options, "devices", gpus->text, LEVIN_FROM_USER, error);
}

levin_status config_create(run_config *self, const options *given, int32_t command, bool verbose,
                           levin_error *error)
{
    self->command = command;
    self->trains = command == LEVIN_COMMAND_FIT || command == LEVIN_COMMAND_PLAN;
    LEVIN_TRY(options_copy(given, &self->options, error));
    const char *file = options_get(self->options, "config")->text;
    char path[PATH_MAX];
    if (file) {
        LEVIN_TRY(path_expand("config", file, path, error));
        LEVIN_TRY(options_load(self->options, path, error));
    }
    LEVIN_TRY(lightning_respell(self->options, error));
    const char *dump = options_get(self->options, "dump-graph")->text;
    if (dump && strcasecmp(dump, "false") == 0)
        LEVIN_TRY(options_set(self->options, "dump-graph", NULL, LEVIN_FROM_USER, error));
    LEVIN_TRY(declare(self, verbose, error));
    self->dev_batches = parse_dev_batches(self->fast_dev_run);
    if (self->dev_batches < 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--fast-dev-run=%s is neither a number of batches nor true or false.",
                          self->fast_dev_run);
    const char *environment = getenv("LEVIN_ENVIRONMENT");
    if (environment && environment[0])
        LEVIN_TRY(options_set(self->options, "environment", environment, LEVIN_FROM_PLUGIN, error));
    return expand_gpus(self, error);
}

levin_status config_copy(run_config *self, const run_config *from, levin_error *error)
{
    *self = *from;
    LEVIN_TRY(options_copy(from->options, &self->options, error));
    bind_fields(self);
    return LEVIN_OK;
}

levin_status config_record(const run_config *self, const char *name, int64_t value, int32_t source,
                           levin_error *error)
{
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRId64, value);
    return options_set(self->options, name, text, source, error);
}

/* Leaves out what a plugin will derive again, and defaults that do not affect the result. */
static int repeats_the_run(const char *name, const levin_value *value)
{
    if (strcmp(name, "config") == 0 || strcmp(name, "ckpt-path") == 0)
        return 0;
    if (value->source == LEVIN_FROM_DEFAULT)
        return (option_role(name) & (OF_MODEL | OF_TRAINING)) != 0;
    return value->source != LEVIN_FROM_PLUGIN;
}

levin_status config_write(const options *set, const levin_sink *sink, levin_error *error)
{
    return options_write_yaml(set, repeats_the_run, sink, error);
}

int64_t config_portion(const levin_value *option, int64_t whole)
{
    if (!option->text)
        return whole;
    const double real = option->real;
    const bool is_fraction = real > 0 && (real < 1 || (real == 1 && strchr(option->text, '.')));
    /* The epsilon keeps 0.29 of 100 from becoming 28. */
    return (int64_t)(is_fraction ? fmax(1, floor(real * (double)whole + 1e-9)) : real);
}

levin_status config_check_portions(const run_config *self, levin_error *error)
{
    static const char *const names[] = {"val-split", "limit-train-batches", "limit-val-batches",
                                        "limit-test-batches", "val-check-interval"};
    for (size_t i = 0; i < LEVIN_COUNT(names); i++) {
        const levin_value *value = options_get(self->options, names[i]);
        if (value->real > 1 && value->real != floor(value->real))
            return levin_fail(error, LEVIN_INVALID,
                              "--%s=%s is neither a whole number nor a share between 0 and 1.",
                              names[i], value->text);
    }
    return LEVIN_OK;
}
