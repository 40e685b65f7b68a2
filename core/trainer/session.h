/* One trainer call as a process sees it, and one rank's part in it. */
#ifndef LEVIN_CORE_SESSION_H
#define LEVIN_CORE_SESSION_H

#include "core/checkpoint/runs.h"
#include "core/trainer/loader.h"
#include "core/trainer/metrics.h"
#include "core/trainer/schedule.h"
#include "core/trainer/tally.h"

#include <levin/callback.h>
#include <pthread.h>
#include <stdatomic.h>

enum { PART_COUNT = LEVIN_PART_PREDICT + 1, MAX_OBSERVERS = 64 };

typedef struct call call;

/* Where training stands, beside the run's step and epoch. Checkpoints keep all of it. */
typedef struct progress {
    int64_t cursor, batch;           /* Samples and steps done in this epoch. */
    double epoch_loss, epoch_weight; /* Sums over those. */
    double loss;                     /* Of the last step, or NaN. */
    int64_t logged_step, validated_step;
    int64_t samples[PART_COUNT]; /* Counted in each part's last pass. */
    int64_t
        unfinished; /* A signal came before this step's validation and end of epoch were done. */
} progress;

typedef struct session {
    call *call;
    plugin_context context;
    levin_run run;
    rank_client *me;

    instance *accelerator, *strategy, *model, *optimizer;
    instance *data[PART_COUNT];         /* The first is --data's; the others only if they differ. */
    instance *observers[MAX_OBSERVERS]; /* Loggers and callbacks. */
    size_t observer_count;
    int loggers_open;

    levin_schema schema; /* What the model is built for. */
    subset parts[PART_COUNT];
    network *network;
    const levin_parameter **specs;
    model_state state;
    weight_source weights;
    batching batching;
    int64_t saved_pass; /* The pass that was asked for, which small data may not fill. */
    int64_t epoch_samples;
    int64_t last_step; /* INT64_MAX if no limit ends the run. */
    schedule schedule;
    uint64_t seed;
    double clip, rate_scale;
    double deadline; /* When --max-time is up. */
    levin_workload workload;
    uint64_t state_bytes, activation_bytes, total_bytes;

    device device;
    tally tally;
    char directory[PATH_MAX];
    int lock;

    progress position;
    tally_sums pass; /* Of the validation or test under way. */
    metrics pending, latest;
    buffer own_copy; /* What a rank on its own gathers. */
    levin_bytes own_gathered;
    atomic_int requests; /* This rank's, not yet put to the vote. */
    int stop, signal;    /* Agreed by all ranks. */
    int save_last;
    buffer save_names; /* Each with its zero byte. */
    int64_t saved_step;
    char checkpoint[PATH_MAX];
    int64_t timed_steps, timed_nanoseconds;
    pthread_mutex_t span_lock;
    buffer answer; /* Predicted text or gathered bytes, for the caller. */
} session;

struct call {
    int32_t command;
    int verbose, owns_process;
    registry *plugins;
    const options *given;
    const safetensors *kept; /* The weights that an earlier call left, or NULL. */
    levin_bytes to_gather;
    /* Files in which a rank leaves its result and its weights for the caller, who may be its
     * parent. The second is -1 if they are not wanted. */
    int result_file, weights_file;
    double started;

    const safetensors *checkpoint; /* `opened` or `kept`, or NULL. */
    safetensors opened, initial;
    int resumes;         /* Training goes on from the checkpoint's position. */
    const char *resplit; /* An option that differs from the checkpoint's and decides --val-split's
                            choice. */
    char continued[PATH_MAX]; /* The run whose folder is continued, or empty. */

    instance *environment;
    levin_task task;
    placement placement;
    const char *accelerator, *strategy;
    int has_devices;        /* The accelerator is not the host. */
    const char *collective; /* As far as it can be told before the ranks meet. */
    uint32_t collective_flags;
    json_t *reasons;
    job *job;
    options *settled; /* For the ranks that are threads. */
    int delegated;    /* The ranks ran elsewhere, and spoke for themselves. */
    int32_t delegated_status;
    session primary;
};

static inline const levin_value *session_option(const session *self, const char *name)
{
    return options_get(self->context.options, name);
}

static inline int session_trains(const session *self)
{
    return self->run.command == LEVIN_COMMAND_FIT || self->run.command == LEVIN_COMMAND_PLAN;
}

/* Forked ranks and threads have one caller between them; other ranks have one each. */
static inline int session_answers_caller(const session *self)
{
    return self->run.rank == 0 || self->call->placement.request.launch == LEVIN_LAUNCH_EXEC;
}

/* session.c */
levin_status session_create(session *self, call *parent, const options *from, levin_error *error);
/* Gives back all that a running rank holds. Waits for no other rank. Safe to repeat. */
void session_leave(session *self, int failed);
void session_destroy(session *self);

/* services.c */
void session_offer_services(session *self);
levin_status session_announce(session *self, levin_event event, levin_error *error);
/* The time, if anyone is tracing; and a "phase" span from then until now. */
int64_t session_phase_begin(const session *self);
void session_phase_end(session *self, const char *name, int64_t begin);
/* Merges what the ranks have logged, and writes it. Every rank calls it. */
levin_status session_publish(session *self, levin_error *error);
/* Logs a value that is already the same on all ranks. */
levin_status session_log(session *self, const char *name, double value, levin_error *error);

/* selection.c */
levin_status select_environment(call *self, levin_error *error);
/* The accelerator, the strategy, the layout and the collective. */
levin_status select_layout(call *self, levin_error *error);
/* Whether the choice can be planned but not run. */
int selection_is_stub(const session *self);

/* plugins.c: creates the model, data, optimizer, loggers and callbacks; or only declares the
 * options of all plugins that the options name. */
levin_status session_create_plugins(session *self, levin_error *error);
levin_status session_declare_plugins(session *self, levin_error *error);

/* datasets.c */
/* Whether the command needs any data, or only what a checkpoint knows of it. */
int session_reads_data(const session *self);
/* Opens what decides the schema, unless a checkpoint has; and, once the model is built, the rest.
 */
levin_status session_open_main_data(session *self, levin_error *error);
levin_status session_open_other_data(session *self, levin_error *error);

/* prepare.c: opens the data, builds the model and plans the memory. */
levin_status session_prepare(session *self, levin_error *error);

/* notices.c */
void session_introduce(const session *self);

/* lengths.c */
levin_status session_size_batches(session *self, levin_error *error);
levin_status session_measure_run(session *self, levin_error *error);

/* footprint.c */
levin_status session_plan_memory(session *self, levin_error *error);

/* origin.c: finds the checkpoint that a call starts from, and takes options from it. */
levin_status origin_find(call *self, levin_error *error);

/* snapshot.c: a session as a checkpoint's metadata, and back. */
/* Fills an object. `whole` adds what only a resumed run needs, and then every rank must call. */
levin_status snapshot_take(session *self, int whole, json_t *metadata, levin_error *error);
/* One of its JSON values, such as "options". */
levin_status snapshot_read(const safetensors *file, const char *name, json_t **json,
                           levin_error *error);
levin_status snapshot_restore_plugin(const session *self, instance *plugin, levin_error *error);
levin_status snapshot_restore_schema(session *self, levin_error *error);
levin_status snapshot_restore_position(session *self, levin_error *error);
/* The --init-weights with which the run began, however often it has been resumed; or NULL. */
const char *snapshot_initial_weights(const session *self);
/* The name of a data plugin whose state the checkpoint holds, or NULL. */
const char *snapshot_data_plugin(const safetensors *file);
/* The training set that the checkpoint was taken on, and its batch sizes. */
typedef struct snapshot_data {
    int64_t count, global_batch, pass;
    int64_t epoch_samples; /* 0 if the checkpoint does not say. */
    uint64_t fingerprint;
} snapshot_data;
levin_status snapshot_read_data(const safetensors *file, snapshot_data *data, levin_error *error);

/* outputs.c. Every rank calls these. */
levin_status session_open_outputs(session *self, levin_error *error);
/* Writes the checkpoints that have been asked for. */
levin_status session_save(session *self, levin_error *error);
/* All but `last`, which must hold nothing that a run did only because it was ending. */
levin_status session_save_named(session *self, levin_error *error);
levin_status session_flush_loggers(session *self, levin_error *error);
levin_status session_keep_weights(session *self, levin_error *error);

/* rounds.c. Every rank calls these. */
levin_status session_start_loader(session *self, int32_t part, int64_t first, int64_t end,
                                  loader **started, levin_error *error);
/* `status` is how the work on its batches ended. */
void session_stop_loader(session *self, loader *running, levin_status status,
                         const levin_error *error);
/* Takes one step's or batch's samples through the model, and casts this rank's ballot. */
levin_status session_run_batch(session *self, loader *from, int32_t mode, int64_t *samples,
                               levin_error *error);
/* Acts on the results that are due: the loss, and what was voted for. */
levin_status session_settle(session *self, int drain, levin_error *error);
levin_status session_vote(session *self, levin_error *error);

/* update.c: the workload's `update`. */
levin_status session_update(const levin_workload *workload, int32_t holding,
                            const levin_slice *slices, uint32_t count, levin_error *error);

/* The commands. A signal ends them early with LEVIN_OK, and `signal` set. */
levin_status session_fit(session *self, levin_error *error);
levin_status session_evaluate(session *self, int32_t part, levin_error *error);

/* predict.c. The check needs no data or model, and passes any other command. */
levin_status predict_check(const session *self, levin_error *error);
levin_status session_predict(session *self, levin_error *error);

/* export.c. It needs only `session_prepare`. */
levin_status session_export(session *self, levin_error *error);

/* rank.c: a job's body. */
levin_status rank_run(rank_client *me, int32_t index, void *context, levin_error *error);

/* call.c */
static inline int32_t failure_exit_status(levin_status status)
{
    return status == LEVIN_INVALID || status == LEVIN_UNSUPPORTED ? 2 : 1;
}

levin_status call_read_options(call *self, levin_error *error);
levin_status call_run(call *self, levin_error *error);
void call_destroy(call *self);

/* result.c. A rank leaves its result; the caller then reads it, or describes its plan. */
levin_status report_leave(session *self, levin_error *error);
levin_status report_collect(call *self, json_t **report, buffer *answer, levin_error *error);

#endif
