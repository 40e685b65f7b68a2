/* Levin as a library. The `levin` command is a thin client of this header.
 *
 * One thread at a time uses a trainer, and a process makes one running call at a time, which blocks
 * until it is done. The library never exits unasked, and puts back the signal handlers that a call
 * changed. Under a strategy that starts ranks by running the program again, such as ddp, every rank
 * runs the same `main` and must make the same running calls in the same order. */
#ifndef LEVIN_TRAINER_H
#define LEVIN_TRAINER_H

#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

typedef struct levin_trainer levin_trainer;

enum {
    /* Print notes and warnings to standard error, and show the progress bar by default. */
    LEVIN_TRAINER_VERBOSE = 1,
    /* Keep no weights after a call, which saves writing them to a temporary file. */
    LEVIN_TRAINER_FORGET_WEIGHTS = 2,
    /* Lets the library end the process: at a second SIGINT; or, printing the error, when the job is
     * lost and a second later this rank is still inside a plugin or a kernel. */
    LEVIN_TRAINER_OWNS_PROCESS = 4,
    /* Since 1.1. Print what `predict` makes of --prompt to standard output, as it is generated. */
    LEVIN_TRAINER_PRINTS_TEXT = 8
};

/* A flag that this library does not know is LEVIN_UNSUPPORTED. */
LEVIN_EXPORT levin_status levin_trainer_create(uint32_t flags, levin_trainer **trainer,
                                               levin_error *error);
/* Ignores NULL. */
LEVIN_EXPORT void levin_trainer_destroy(levin_trainer *trainer);

/* Sets one option, named as on the command line but without the dashes. NULL takes it back. */
LEVIN_EXPORT levin_status levin_trainer_set(levin_trainer *trainer, const char *name,
                                            const char *value, levin_error *error);
/* Sets options from command-line words, which do not include the program's name. */
LEVIN_EXPORT levin_status levin_trainer_parse(levin_trainer *trainer, int count,
                                              char *const *arguments, levin_error *error);
/* Adds a plugin that is part of the program, ahead of any file of the same kind and name.
 * `plugin` must outlive the trainer; `user` reaches it as `host->user`. */
LEVIN_EXPORT levin_status levin_trainer_register(levin_trainer *trainer,
                                                 const levin_identity *identity,
                                                 const levin_plugin *plugin, void *user,
                                                 levin_error *error);

/* The running calls, each as the command of its name. Without --ckpt-path, a call starts from the
 * weights that an earlier call on this trainer left. */
LEVIN_EXPORT levin_status levin_trainer_fit(levin_trainer *trainer, levin_error *error);
LEVIN_EXPORT levin_status levin_trainer_validate(levin_trainer *trainer, levin_error *error);
LEVIN_EXPORT levin_status levin_trainer_test(levin_trainer *trainer, levin_error *error);
LEVIN_EXPORT levin_status levin_trainer_predict(levin_trainer *trainer, levin_error *error);
LEVIN_EXPORT levin_status levin_trainer_export(levin_trainer *trainer, levin_error *error);
/* A running call that collects each rank's bytes, of any length. On rank 0, `*all` has one entry
 * per rank, valid until the next running call; elsewhere it is NULL. */
LEVIN_EXPORT levin_status levin_trainer_gather(levin_trainer *trainer, levin_bytes mine,
                                               const levin_bytes **all, levin_error *error);
/* Since 1.1. A running call that gives rank 0's `bytes` to every rank, in `*received`, which is
 * valid until the next running call. */
LEVIN_EXPORT levin_status levin_trainer_broadcast(levin_trainer *trainer, levin_bytes bytes,
                                                  levin_bytes *received, levin_error *error);
/* Chooses as `fit` would, but starts and contacts nothing. */
LEVIN_EXPORT levin_status levin_trainer_plan(levin_trainer *trainer, levin_error *error);
/* Since 1.1. As `levin tokenize`. Like a plan, it starts no ranks. */
LEVIN_EXPORT levin_status levin_trainer_tokenize(levin_trainer *trainer, levin_error *error);

/* What the last running call or plan came to. Names are NULL where nothing was chosen. */
typedef struct levin_outcome {
    uint32_t struct_size;
    int32_t rank, world_size, local_rank, node_rank;
    int32_t exit_status; /* As the command would exit: 0, 1, 2, or 128 plus a signal. */
    /* Another process tells the user: this one is not rank 0, or its error was passed on. */
    int32_t silent;
    const char *strategy, *environment, *accelerator, *collective;
    const char *device; /* This rank's, such as "cpu" or "cuda:1". */
    int64_t global_step;
    const char *run_dir, *checkpoint;
    const char *text; /* What `predict` made of --prompt. */
    const char *json; /* What --json prints. */
} levin_outcome;

/* Never NULL; valid until the next running call. */
LEVIN_EXPORT const levin_outcome *levin_trainer_outcome(const levin_trainer *trainer);
/* A metric's last value. Returns 0 if it was not measured. */
LEVIN_EXPORT int32_t levin_trainer_metric(const levin_trainer *trainer, const char *name,
                                          double *value);
/* The name of a parameter that the last call left, or NULL past the last one. */
LEVIN_EXPORT const char *levin_trainer_parameter(const levin_trainer *trainer, uint32_t index);
/* Views that parameter's weights, read-only in host memory, until the next running call. */
LEVIN_EXPORT levin_status levin_trainer_weights(levin_trainer *trainer, const char *name,
                                                levin_tensor *weights, levin_error *error);

enum {
    LEVIN_DESCRIBE_OPTIONS = 1, /* Help for the core's options and the chosen plugins'. */
    LEVIN_DESCRIBE_CONFIG,      /* The options as YAML that --config reads. */
    LEVIN_DESCRIBE_PLUGINS      /* Every plugin file, as JSON. */
};

/* Writes text, without a closing zero byte. It is not a running call. */
LEVIN_EXPORT levin_status levin_trainer_describe(levin_trainer *trainer, int32_t what,
                                                 const levin_sink *sink, levin_error *error);

/* Whether this process is rank 0, or on its own. It works before any trainer exists. */
LEVIN_EXPORT int32_t levin_is_rank_zero(void);
/* Since 1.1. Replaces fork(2) where a strategy such as ddp_spawn forks its ranks, for a program
 * whose runtime must take part in a fork, as Python's must. NULL restores it. Not during a call. */
LEVIN_EXPORT void levin_set_fork(int32_t (*function)(void));
/* The library's release, such as "1.0.0". */
LEVIN_EXPORT const char *levin_version(void);

LEVIN_END_DECLS
#endif
