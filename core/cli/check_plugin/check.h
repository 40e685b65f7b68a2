/* The conformance checks of `levin check-plugin`.
 *
 * Each kind of plugin has a file with a list of checks. A check either calls the plugin directly,
 * with a stub of the host table (stub_host.c), or runs `levin fit` with it and compares the result
 * with a reference run (runs.c). Each check runs in a process of its own that ends with it
 * (process.c), so a check frees nothing, and a plugin that crashes or hangs fails only that check.
 */
#ifndef LEVIN_CLI_CHECK_H
#define LEVIN_CLI_CHECK_H

#include "core/data/tokenizer.h"
#include "core/registry/instance.h"
#include "core/runtime/device.h"

#include <levin/data.h>
#include <limits.h>

/* The status of a check that does not apply. Its error gives the reason. */
enum { CHECK_SKIPPED = 100 };

/* The plugin under test, and the stub context in which it is created. */
typedef struct check_env {
    levin_identity identity;
    plugin_entry *entry;
    plugin_context context;
    levin_run run;
    int word_count; /* The user's options, which the plugin's runs get too. */
    char **words;
    double time_limit;
    const struct check *check;
    char folder[PATH_MAX];         /* The current check's scratch folder. */
    struct rank_state *rank_state; /* Set inside `check_ranks`. */
    run_tokenizer tokenizer;       /* That of --tokenizer, once data is opened. */
} check_env;

typedef levin_status (*check_body)(check_env *self, levin_error *error);

typedef struct check {
    const char *title; /* NULL ends a list. */
    check_body body;
    const char *options;   /* Of the check's runs of `levin fit`, with spaces between. */
    const char *layout;    /* Further options, which a reference run does not get. */
    check_body prepare;    /* Optional. It runs first, and may skip the check. */
    int32_t ranks;         /* Above 0, `body` runs as that many ranks. */
    const char *reference; /* The reference run's layout, if that is not one process. */
} check;

extern const check common_checks[], environment_checks[], strategy_checks[], store_checks[],
    collective_checks[], accelerator_checks[], model_checks[], optimizer_checks[], data_checks[],
    logger_checks[], callback_checks[], tokenizer_checks[], hub_checks[], schedule_checks[];

/* Fails the check unless the condition holds. */
#define EXPECT(condition, ...)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return levin_fail(error, LEVIN_FAILED, __VA_ARGS__);                                   \
    } while (0)

/* Skips the check unless the table has that optional slot. */
#define NEED_SLOT(table, slot)                                                                     \
    do {                                                                                           \
        if (!(table)->slot)                                                                        \
            return levin_fail(error, CHECK_SKIPPED, "it has no `" #slot "`, which is optional.");  \
    } while (0)

/* process.c: child processes. */

/* Runs `self->check` in a child, for at most the time limit. */
levin_status check_in_child(check_env *self, levin_error *error);
/* Runs `body` as that many ranks, each a process with its own `run`. */
levin_status check_ranks(check_env *self, int32_t ranks, check_body body, levin_error *error);
/* Waits until all ranks have called it. If one fails instead, the others are killed. */
void check_barrier(const check_env *self);
/* Marks the job as aborted, so that the host's `check` fails on every rank. */
void check_abort_job(const check_env *self);
int check_job_aborted(const check_env *self);
/* Returns zeroed, page-aligned memory that lasts to the end of the check, and is shared with ranks
 * started later. A failure ends the check. */
__attribute__((returns_nonnull)) void *check_alloc(uint64_t size);

/* stub_host.c: the stub of the trainer. */

void check_init_host(check_env *self);
levin_status check_create(check_env *self, instance **created, levin_error *error);
levin_status check_open_cpu(check_env *self, instance **cpu, device *opened, levin_error *error);
/* Opens the training part of --data, with the plugin in `*data`, or if that is NULL a suitable
 * one. */
levin_status check_open_data(check_env *self, int64_t context, int takes_fields, instance **data,
                             levin_dataset *set, levin_error *error);

/* samples.c */

/* Room for samples of each of a set's tensors, by SLOT_*, padded to the longest. */
typedef struct check_samples {
    const instance *data;
    const levin_dataset *set;
    int64_t length;
    uint32_t slot_count;
    uint64_t *sizes;         /* Of one sample. */
    unsigned char **tensors; /* NULL for one that the set lacks, or that is not to be filled. */
    void **views;
} check_samples;

/* Every byte starts as `byte`. */
void check_samples_allocate(check_samples *self, const instance *data, const levin_dataset *set,
                            int64_t count, int byte);
/* The tensors from sample `first` on. The list is valid until the next call. */
void *const *check_samples_from(check_samples *self, int64_t first);
/* Fills samples `first` to `first + count`, from the indices at those places. */
levin_status check_samples_fill(check_samples *self, const int64_t *indices, int64_t first,
                                int64_t count, levin_error *error);

/* runs.c: bodies of checks that run `levin fit` with the check's options. */

#define SMALL_MLP "--model.hidden=17,9"
#define SMALL_CNN "--model=cnn --model.channels=3,5 --model.hidden=7"
#define SMALL_GPT "--model=gpt --model.layers=2 --model.heads=2 --model.width=16 --model.context=8"
#define PLAIN_SGD "--optimizer=sgd --optimizer.lr=0.02 --optimizer.momentum=0.9"

/* Training with the plugin must give the weights of the reference run without it, and a strategy
 * its test loss too. */
levin_status check_same_weights(check_env *self, levin_error *error);
/* A stopped and resumed run must end with the bits of an unbroken one. */
levin_status check_resumes(check_env *self, levin_error *error);
/* The test loss must be lower after some steps than after one. */
levin_status check_learns(check_env *self, levin_error *error);
levin_status check_finishes(check_env *self, levin_error *error);

#endif
