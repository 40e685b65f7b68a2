#include "core/trainer/settings.h"
#include "core/trainer/schedule.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TEXT LEVIN_OPTION_TEXT
#define TEXTS (LEVIN_OPTION_TEXT | LEVIN_OPTION_LIST)
#define BOOLEAN LEVIN_OPTION_BOOLEAN
#define INTEGER LEVIN_OPTION_INTEGER
#define REAL LEVIN_OPTION_REAL
#define DURATION LEVIN_OPTION_DURATION
/* Bounded, so that products of these stay far inside 64 bits. */
#define COUNT "[1,1000000000]"

static const levin_option general[] = {
    {"config", TEXT, NULL, "Read options from this YAML file; the command line wins"},
    {"strategy", TEXT, "auto", "How ranks start and share the work; see `levin plugins`"},
    {"accelerator", TEXT, "auto", "What computes, such as cpu or cuda"},
    {"environment", TEXT, "auto", "The launcher, where detection gets it wrong"},
    {"collective", TEXT, "auto", "What moves gradients between ranks"},
    {"logger", TEXTS, "csv", "Loggers, or false for none"},
    {"callbacks", TEXTS, NULL, "Callbacks; giving one of a callback's options also adds it"},
    {"plugin-dir", TEXTS, NULL, "Folders to search for plugins before the usual ones"},
};

static const levin_option layout[] = {
    {"devices", INTEGER | LEVIN_OPTION_LIST, NULL,
     "Ranks per machine, or a list of devices such as 0,2", "[0,65536]"},
    {"gpus", INTEGER, NULL, "Short for --accelerator=cuda --devices=N", "[0,65536]"},
    {"num-nodes", INTEGER, "1", "Machines in the job", "[1,65536]"},
    {"threads", INTEGER, NULL, "CPU threads per rank (default: its share of the cores)",
     "[1,4096]"},
    {"timeout", DURATION, "300", "How long a rank waits for the others", "(0,1000000000]"},
};

static const levin_option model[] = {
    {"model", TEXT, "mlp", "The model plugin"},
    {"init-weights", TEXT, NULL, "Start from this safetensors file, or a folder that holds one"},
    {"seed", INTEGER, "0", "Decides the initial weights, the data's order and dropout"},
    {"precision", TEXT, "32", "Arithmetic of the matrix products", "32|tf32|bf16-mixed"},
    {"activation-checkpointing", BOOLEAN, "false",
     "Recompute each unit in the backward pass, to save memory"},
};

static const levin_option data[] = {
    {"data", TEXT, "synthetic", "A data plugin's name, or a path whose format is recognised"},
    {"val-data", TEXT, NULL, "Validate on this instead"},
    {"test-data", TEXT, NULL, "Test on this instead"},
    {"val-split", REAL, "0", "Hold out this share, or number, of the training samples", "[0,1e15]"},
    {"shuffle", BOOLEAN, "true", "Take each epoch in a new order"},
    {"num-workers", INTEGER, "0", "Threads per rank that load batches ahead", "[0,256]"},
};

static const levin_option training[] = {
    {"batch-size", INTEGER, "64", "Samples per rank and pass", COUNT},
    {"accumulate-grad-batches", INTEGER, "1", "Passes per step", "[1,65536]"},
    {"global-batch-size", INTEGER, NULL, "Samples per step over all ranks", COUNT},
    {"optimizer", TEXT, "adamw", "The optimizer plugin"},
    {"lr-scale", REAL, "1", "Multiplies the scheduled learning rate", "(0,)"},
    {"gradient-clip-val", REAL, "0", "Clip gradients to this global norm; 0 for never", "[0,)"},
    {"freeze", TEXTS, NULL, "Do not train these parameters, such as layers.0 or '*.bias'"},
    {"no-decay", TEXTS, NULL, "Exempt these parameters from weight decay"},
};

static const levin_option length[] = {
    {"max-epochs", INTEGER, NULL, "Stop after this many epochs (1 if no limit is given)",
     "[-1,1000000000]"},
    {"max-steps", INTEGER, NULL, "Stop after this many updates", "[-1,)"},
    {"max-time", DURATION, NULL, "Stop and save after this long, such as 90m or 03:50:00", "[0,)"},
    {"fast-dev-run", TEXT, NULL, "Run one batch, or N, of each part, and write nothing"},
    {"limit-train-batches", REAL, NULL, "Steps per epoch, or a share such as 0.25", "(0,1e15]"},
    {"limit-val-batches", REAL, NULL, "Batches per validation, or a share", "[0,1e15]"},
    {"limit-test-batches", REAL, NULL, "Batches per test, or a share", "[0,1e15]"},
    {"val-check-interval", REAL, NULL, "Validate every N steps, or every share of an epoch",
     "(0,1e15]"},
    {"check-val-every-n-epoch", INTEGER, "1", "Validate only in every Nth epoch", COUNT},
};

static const levin_option output[] = {
    {"default-root-dir", TEXT, ".", "Where levin_logs goes"},
    {"log-every-n-steps", INTEGER, "50", "Steps between logged rows", COUNT},
    {"enable-checkpointing", BOOLEAN, "true", "Save at the end of each epoch and of the run"},
    {"ckpt-path", TEXT, NULL, "Resume from this checkpoint, or `last` for the newest run's"},
    {"output", TEXT, NULL, "What `predict` or `export` writes"},
};

static const levin_option prediction[] = {
    {"probabilities", BOOLEAN, "false", "Write each class's probability too"},
    {"prompt", TEXT, NULL, "Text for a byte-level model to continue"},
    {"max-new-tokens", INTEGER, "256", "Bytes to add to it", "[0,100000000]"},
    {"temperature", REAL, "0.8", "Higher is bolder; 0 takes the likeliest byte", "[0,)"},
    {"top-k", INTEGER, "0", "Draw from the K likeliest bytes only; 0 for all", "[0,)"},
};

static const struct {
    const char *title;
    const levin_option *options;
    size_t count;
} sections[] = {
    {"Plugins", general, LEVIN_COUNT(general)},
    {"Layout", layout, LEVIN_COUNT(layout)},
    {"Model", model, LEVIN_COUNT(model)},
    {"Data", data, LEVIN_COUNT(data)},
    {"Training", training, LEVIN_COUNT(training)},
    {"Length", length, LEVIN_COUNT(length)},
    {"Output", output, LEVIN_COUNT(output)},
    {"Prediction", prediction, LEVIN_COUNT(prediction)},
};

/* A name covers the options below it too: "model" covers "model.hidden". The first match counts. */
static const struct {
    const char *name;
    uint32_t role;
} roles[] = {
    {"model", SETTING_OF_MODEL},
    {"seed", SETTING_OF_MODEL},
    {"data.", SETTING_OF_MODEL},
    {"data", SETTING_OF_MODEL | SETTING_IS_PATH | SETTING_MAY_DIFFER},
    {"val-data", SETTING_OF_MODEL | SETTING_IS_PATH | SETTING_MAY_DIFFER},
    {"test-data", SETTING_OF_MODEL | SETTING_IS_PATH | SETTING_MAY_DIFFER},
    {"val-split", SETTING_OF_MODEL},
    {"shuffle", SETTING_OF_MODEL},
    {"precision", SETTING_OF_TRAINING},
    {"optimizer", SETTING_OF_TRAINING},
    {"lr-scheduler", SETTING_OF_TRAINING},
    {"lr-scale", SETTING_OF_TRAINING},
    {"gradient-clip-val", SETTING_OF_TRAINING},
    {"freeze", SETTING_OF_TRAINING},
    {"no-decay", SETTING_OF_TRAINING},
    {"config", SETTING_MAY_DIFFER},
    {"environment", SETTING_MAY_DIFFER},
    {"plugin-dir", SETTING_MAY_DIFFER},
    {"devices", SETTING_MAY_DIFFER},
    {"gpus", SETTING_MAY_DIFFER},
    {"threads", SETTING_MAY_DIFFER},
    {"timeout", SETTING_MAY_DIFFER},
    {"num-workers", SETTING_MAY_DIFFER},
    {"init-weights", SETTING_MAY_DIFFER},
    {"ckpt-path", SETTING_MAY_DIFFER},
    {"default-root-dir", SETTING_MAY_DIFFER},
    {"output", SETTING_MAY_DIFFER},
};

uint32_t setting_role(const char *name)
{
    for (size_t i = 0; i < LEVIN_COUNT(roles); i++) {
        const size_t size = strlen(roles[i].name);
        if (strncmp(name, roles[i].name, size) == 0 &&
            (name[size] == '\0' || name[size] == '.' || name[size - 1] == '.'))
            return roles[i].role;
    }
    return 0;
}

static int is_one_of(const char *text, const char *first, const char *second)
{
    return strcasecmp(text, first) == 0 || strcasecmp(text, second) == 0;
}

/* -1 if the option is malformed. */
int64_t settings_dev_batches(const options *set)
{
    const char *text = options_get(set, "fast-dev-run")->text;
    if (!text || is_one_of(text, "false", "no"))
        return 0;
    if (is_one_of(text, "true", "yes"))
        return 1;
    const size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 10 && !text[digits] ? strtol(text, NULL, 10) : -1;
}

static levin_status expand_gpus(options *set, levin_error *error)
{
    const levin_value *gpus = options_get(set, "gpus");
    if (gpus->integer == 0)
        return LEVIN_OK;
    const levin_value *accelerator = options_get(set, "accelerator");
    if (!is_one_of(accelerator->text, "auto", "cuda") && strcmp(accelerator->text, "gpu") != 0)
        return levin_fail(error, LEVIN_INVALID, "--gpus=%s contradicts --accelerator=%s. Drop one.",
                          gpus->text, accelerator->text);
    const levin_value *devices = options_get(set, "devices");
    if (devices->text && (devices->count != 1 || devices->items[0].integer != gpus->integer))
        return levin_fail(error, LEVIN_INVALID, "--gpus=%s contradicts --devices=%s. Drop one.",
                          gpus->text, devices->text);
    LEVIN_TRY(options_set(set, "accelerator", "cuda", LEVIN_FROM_USER, error));
    return options_set(set, "devices", gpus->text, LEVIN_FROM_USER, error);
}

/* What Lightning's users write. NULL means what leaving the option out does. */
static levin_status translate_spellings(options *set, levin_error *error)
{
    static const struct {
        const char *name, *theirs, *ours;
    } spellings[] = {{"devices", "auto", NULL},
                     {"devices", "-1", NULL},
                     {"precision", "32-true", "32"},
                     {"logger", "true", "csv"}};
    for (size_t i = 0; i < LEVIN_COUNT(spellings); i++) {
        const char *name = spellings[i].name, *text = options_get(set, name)->text;
        if (text && strcasecmp(text, spellings[i].theirs) == 0)
            LEVIN_TRY(options_set(set, name, spellings[i].ours, LEVIN_FROM_USER, error));
    }
    return LEVIN_OK;
}

levin_status settings_declare(options *set, int verbose, levin_error *error)
{
    const char *config = options_get(set, "config")->text;
    if (config)
        LEVIN_TRY(options_load(set, config, error));
    LEVIN_TRY(translate_spellings(set, error));

    static const levin_option bars[] = {
        {"enable-progress-bar", BOOLEAN, "false", "Show progress on standard error"},
        {"enable-progress-bar", BOOLEAN, "true", "Show progress on standard error"}};
    for (size_t i = 0; i < LEVIN_COUNT(sections); i++) {
        LEVIN_TRY(options_declare(set, NULL, sections[i].title, sections[i].options,
                                  sections[i].count, error));
        if (sections[i].options == output)
            LEVIN_TRY(options_declare(set, NULL, sections[i].title, &bars[verbose != 0], 1, error));
    }
    LEVIN_TRY(schedule_declare(set, error));

    if (settings_dev_batches(set) < 0)
        return levin_fail(error, LEVIN_INVALID,
                          "--fast-dev-run=%s is neither a number of batches nor true or false.",
                          options_get(set, "fast-dev-run")->text);
    const char *environment = getenv("LEVIN_ENVIRONMENT");
    if (environment && environment[0])
        LEVIN_TRY(options_set(set, "environment", environment, LEVIN_FROM_PLUGIN, error));
    return expand_gpus(set, error);
}

/* What a plugin derived will be derived again, and a default matters only to the mathematics. */
static int repeats_the_run(const char *name, const levin_value *value)
{
    if (strcmp(name, "config") == 0 || strcmp(name, "ckpt-path") == 0)
        return 0;
    if (value->source == LEVIN_FROM_DEFAULT)
        return (setting_role(name) & (SETTING_OF_MODEL | SETTING_OF_TRAINING)) != 0;
    return value->source != LEVIN_FROM_PLUGIN;
}

levin_status settings_write(const options *set, const levin_sink *sink, levin_error *error)
{
    return options_write_yaml(set, repeats_the_run, sink, error);
}

levin_status settings_portion(const options *set, const char *name, int64_t whole, int64_t *portion,
                              levin_error *error)
{
    const levin_value *value = options_get(set, name);
    *portion = whole;
    if (!value->text)
        return LEVIN_OK;
    if (value->real > 0 && (value->real < 1 || (value->real == 1 && strchr(value->text, '.')))) {
        /* The nudge keeps 0.29 of 100 from becoming 28. */
        *portion = (int64_t)fmax(1, floor(value->real * (double)whole + 1e-9));
        return LEVIN_OK;
    }
    if (value->real != floor(value->real))
        return levin_fail(error, LEVIN_INVALID,
                          "--%s=%s is neither a whole number nor a share between 0 and 1.", name,
                          value->text);
    *portion = (int64_t)value->real;
    return LEVIN_OK;
}
