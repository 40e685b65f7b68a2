/* What Levin offers a plugin. A plugin links nothing: `create` receives this table, which stays
 * valid until `destroy`. Calls are for the trainer thread unless they say otherwise. */
#ifndef LEVIN_HOST_H
#define LEVIN_HOST_H

#include <levin/types.h>

LEVIN_BEGIN_DECLS

/* Where an option's value came from. A later source wins over an earlier one. */
enum { LEVIN_FROM_DEFAULT, LEVIN_FROM_PLUGIN, LEVIN_FROM_CHECKPOINT, LEVIN_FROM_USER };

/* An option's value, already checked against its schema. */
typedef struct levin_value {
    const char *text; /* NULL if there is neither a value nor a default. */
    int64_t integer;  /* Integers, and booleans as 0 or 1. */
    double real;      /* Reals, integers, and durations in seconds. */
    int32_t source;
    uint32_t count; /* A list's items. */
    const struct levin_value *items;
} levin_value;

enum {
    LEVIN_COMMAND_FIT = 1,
    LEVIN_COMMAND_VALIDATE,
    LEVIN_COMMAND_TEST,
    LEVIN_COMMAND_PREDICT,
    LEVIN_COMMAND_EXPORT,
    LEVIN_COMMAND_PLAN,
    LEVIN_COMMAND_GATHER,
    LEVIN_COMMAND_TOKENIZE /* Since 1.1. */
};

/* The run as this rank sees it. Levin keeps it current. Plugins are created before the ranks
 * start, so read the ranks and everything after them when needed, not in `create`. */
typedef struct levin_run {
    uint32_t struct_size;
    int32_t command;
    int32_t rank, world_size;
    int32_t local_rank, local_size;
    int32_t node_rank;
    int32_t device;      /* This rank's index among the accelerator's visible devices. */
    int32_t threads;     /* CPU threads that this rank may keep busy. */
    int32_t crowded;     /* The machine has more ranks than cores: sleep, do not spin. */
    int32_t tracing;     /* Someone listens to `trace`. */
    int32_t has_loggers; /* The run has a logger, on rank 0 if not here. */
    double timeout;      /* Seconds that a wait for other ranks may take. */
    const char *accelerator;
    const char *directory; /* levin_logs/version_N, or NULL if the run leaves none. */
    int64_t step;          /* Updates completed. */
    int64_t epoch;         /* Epochs completed. */
    int64_t last_step;     /* Where the limits will end the run; 0 if only time or a plugin will. */
    int64_t steps_per_epoch;
    int64_t global_batch;
    double learning_rate; /* Of the step under way, or else of the last one. */
} levin_run;

enum { LEVIN_NOTE, LEVIN_WARNING };
enum { LEVIN_REQUEST_STOP = 1, LEVIN_REQUEST_SAVE = 2 };

/* A stretch of time, in nanoseconds of CLOCK_MONOTONIC. */
typedef struct levin_span {
    const char *category; /* "phase", "operation" or "exchange". */
    const char *name;
    int64_t begin, end;
    int32_t background; /* It ran beside the trainer thread, not on it. */
    int32_t reserved;
} levin_span;

typedef levin_status (*levin_fill)(void *context, void *memory, uint64_t size, levin_error *error);

typedef struct levin_host levin_host;
struct levin_host {
    uint32_t struct_size;
    uint32_t abi_minor; /* That of the Levin which is running. */
    void *user;         /* What a program gave to levin_trainer_register. */
    const levin_run *run;

    /* One of this plugin's own options, by its name in the schema. Never NULL. */
    const levin_value *(*option)(const levin_host *host, const char *name);
    /* Any option by its full name, such as "seed". Never NULL. An option of a plugin that has not
     * been created yet has only `text` and `source`. */
    const levin_value *(*run_option)(const levin_host *host, const char *name);
    /* Sets any option by its full name, for a plugin that reads a configuration of its own. It is
     * an error if the user gave another value; a checkpoint's value stays, with a warning.
     * Call it while the plugin is created: changing an option that has taken effect is an error. */
    levin_status (*set_option)(const levin_host *host, const char *name, const char *text,
                               levin_error *error);

    /* Tells the user something, from rank 0 only. Any thread. */
    void (*say)(const levin_host *host, int32_t level, const char *text);
    /* Fails once the job is lost. Every wait calls it at least ten times a second, and gives up
     * with its status. Any thread; cheap. */
    levin_status (*check)(const levin_host *host, levin_error *error);
    /* Reports a span while `run->tracing`. Any thread. */
    void (*trace)(const levin_host *host, const levin_span *span);

    /* Adds to a metric. It is merged over the ranks at the next logged step or end of a pass, and
     * reported as sum over weight. Never communicates, so ranks may log different names. */
    levin_status (*log)(const levin_host *host, const char *name, double sum, double weight,
                        levin_error *error);
    /* The latest merged value of a metric, the same on all ranks. Returns 0 if there is none. */
    int32_t (*metric)(const levin_host *host, const char *name, double *value);

    /* Asks to stop, or to write last.safetensors. One rank is enough. Ranks agree in each step,
     * and after a log, validation or epoch, so a few more steps may pass. Any thread. */
    void (*request)(const levin_host *host, int32_t requests);
    /* Writes checkpoints/`name` once the current step boundary, or the run's end, is complete, if
     * the run keeps checkpoints. It is not all-reduced, so every rank must make the same call at
     * the same event. */
    levin_status (*save_as)(const levin_host *host, const char *name, levin_error *error);

    /* Collects each rank's bytes, of any length. On rank 0, `*all` has `world_size` entries, valid
     * until the next call; elsewhere it is NULL. Every rank must call it, in the same order, from
     * a callback's event. Blocks. */
    levin_status (*gather)(const levin_host *host, levin_bytes mine, const levin_bytes **all,
                           levin_error *error);
    /* Read-only memory that the ranks of one machine hold once: one of them runs `fill`, and the
     * others map the result. It lives as long as the plugin. Every rank must call it, in the same
     * order, with the same `key` for the same content. Blocks. */
    levin_status (*share)(const levin_host *host, const char *key, uint64_t size, levin_fill fill,
                          void *context, const void **memory, levin_error *error);

    /* Since 1.1, and only from a callback's event. Every rank must make the same calls, with the
     * same values. */

    /* Copy a whole tensor of `count` floats to or from host memory, under any strategy. `name` is a
     * parameter's, a float buffer's, or optimizer.STATE.PARAMETER. They block, and gather the
     * parameter's unit, so work for every step belongs in the callback's `updated`. */
    levin_status (*read_tensor)(const levin_host *host, const char *name, float *values,
                                int64_t count, levin_error *error);
    levin_status (*write_tensor)(const levin_host *host, const char *name, const float *values,
                                 int64_t count, levin_error *error);
    /* At LEVIN_EVENT_STEP_BEGIN: replaces `run->learning_rate` for this step alone. A parameter
     * group gets it times its factor. */
    levin_status (*set_learning_rate)(const levin_host *host, double rate, levin_error *error);
};

__attribute__((format(printf, 3, 4))) static inline void
levin_say(const levin_host *host, int32_t level, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    host->say(host, level, text);
}

LEVIN_END_DECLS
#endif
