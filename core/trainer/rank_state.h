/* One rank's modules, and the host services through which plugins reach them.
 *
 * Each member belongs to the module that declares its type, and those modules know nothing of this
 * struct. Only the code that coordinates several of them (set-up, the loops, outputs and the
 * report) takes the whole of it. */
#ifndef LEVIN_CORE_RANK_STATE_H
#define LEVIN_CORE_RANK_STATE_H

#include "core/checkpoint/policy.h"
#include "core/predict/prompt.h"
#include "core/trainer/metric_log.h"
#include "core/trainer/model.h"
#include "core/trainer/optimizer_step.h"
#include "core/trainer/run_length.h"
#include "core/trainer/selection.h"
#include "sdk/support/clock.h"

#include <levin/callback.h>
#include <pthread.h>

/* What the ranks of one process share. It is constant once they have started. */
typedef struct run_shared {
    bool verbose, owns_process, prints_text;
    double started;
    registry *registry;
    const safetensors *cached_weights; /* What an earlier library call left, or NULL. */
    levin_bytes to_gather;
    bool broadcasts; /* The gather goes the other way: all ranks get rank 0's bytes. */
    /* Files in which a rank leaves its report and its weights for the caller, who may be its parent
     * process. The second is -1 if the weights are not wanted. */
    int report_file, weights_file;
    resume_source source;
    selection selection;
    job *job;
} run_shared;

typedef struct rank_state {
    const run_shared *shared;
    run_config config;
    levin_run run; /* What plugins see: the rank, step, epoch and learning rate. */
    plugin_set plugins;
    data_module data;
    rank_model model;
    prompt prompt;
    safetensors reopened; /* Stands in for the source's checkpoint, if that has been replaced. */
    run_length length;
    device device;
    step_stats stats;
    optimizer_step update;
    progress progress;
    double gradient_norm; /* Of the same step as `progress.loss`, or NaN. */
    int32_t event;        /* The LEVIN_EVENT_* that plugins are handling, or 0. */
    metric_log log;
    json_t *classes[PART_COUNT]; /* On rank 0, a row for each class in the latest evaluation. */
    run_folder folder;
    bool options_are_old; /* hparams.yaml is still that of the run that was resumed. */
    checkpoint_policy checkpoints;

    int64_t timed_steps, timed_nanoseconds;
    int64_t tokens_written; /* By `levin tokenize`. */
    buffer answer;          /* Generated text or gathered bytes, for the caller. */
    buffer gather_copy;     /* With `gathered`, the result of a lone rank's gather. */
    levin_bytes gathered;
    pthread_mutex_t span_lock;
} rank_state;

/* `self` is zeroed but for its configuration. */
void rank_state_init(rank_state *self, const run_shared *shared);
/* Sets up the schedule and the optimizer step, between building the model and planning its memory.
 */
levin_status rank_prepare_update(rank_state *self, levin_error *error);
/* Releases all that a running rank holds. Waits for no other rank. Safe to repeat. */
void rank_state_release(rank_state *self, bool failed);
void rank_state_destroy(rank_state *self);

static inline const levin_host *rank_host(const rank_state *self)
{
    return &self->plugins.context.services;
}

/* Whether this rank returns results to a library call. Forked ranks and threads share rank 0's. */
static inline bool rank_has_caller(const rank_state *self)
{
    return self->run.rank == 0 ||
           self->shared->selection.placement.request.launch == LEVIN_LAUNCH_EXEC;
}

/* Sends an event to the callbacks of the rank that `host` belongs to. */
levin_status rank_emit(const levin_host *host, levin_event event, levin_error *error);
/* Logs a value that is already the same on all ranks. */
levin_status rank_log(rank_state *self, const char *name, double value, levin_error *error);
/* The same for several, which replace whatever is pending under their names. */
levin_status rank_log_all(rank_state *self, const metrics *values, levin_error *error);
/* Publishes the metric log at the present step. Every rank calls it. */
levin_status rank_publish(rank_state *self, levin_error *error);

/* The time, if anyone is tracing; and a "phase" span from then until now. */
static inline int64_t phase_begin(const rank_state *self)
{
    return self->run.tracing ? clock_nanoseconds() : 0;
}

void phase_end(const rank_state *self, const char *name, int64_t begin);

#endif
