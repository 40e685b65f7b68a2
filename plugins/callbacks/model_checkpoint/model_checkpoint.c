/* Saves more often than the trainer does, and keeps the best or the newest checkpoints under names
 * of their own.
 *
 * All ranks must ask for the same files, so each ranks the scores in the same way, from the
 * callback's state. That ranking may let too many through, but never too few: rank 0 then prunes by
 * its list in the run's folder (top_k.h). A file is listed only after the last.safetensors of its
 * step is written, so a resumed run never trains a listed step again. */
#include "plugins/callbacks/model_checkpoint/top_k.h"
#include "plugins/common/plugin.h"
#include "sdk/support/integers.h"

#include <config.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LAST "last.safetensors"

typedef struct model_checkpoint {
    const levin_host *host;
    monitor metric;
    int64_t every_n_steps; /* Steps between saves, or 0. */
    int64_t top_k;         /* The ranking's length: INT64_MAX for all, or -1 if it is not known. */
    buffer ranking;
    int64_t epoch; /* The epoch of the latest step. */

    kept_list kept; /* On rank 0, as are the next two. */
    entry latest;   /* The last entry that entered the ranking. */
    int is_written; /* Its file exists, but is not yet listed. */
} model_checkpoint;

static int64_t given_top_k(const levin_host *host)
{
    const levin_value *option = host->option(host, "save-top-k");
    return !option->text ? -1 : option->integer < 0 ? INT64_MAX : option->integer;
}

/* Requests a checkpoint if `score` is among the top k. */
static levin_status save_if_in_top_k(model_checkpoint *self, double score, levin_error *error)
{
    const entry candidate = {score, self->epoch, self->host->run->step};
    int64_t position = 0;
    if (!isfinite(score))
        return LEVIN_OK;
    LEVIN_TRY(ranking_insert(&self->ranking, &candidate, &position, error));
    if (ranking_length(&self->ranking) > self->top_k)
        self->ranking.size = (size_t)self->top_k * sizeof(entry);
    if (position >= self->top_k)
        return LEVIN_OK;
    self->latest = candidate;
    LEVIN_TRY(self->host->save_as(self->host, entry_name(&candidate).text, error));
    return self->host->save_as(self->host, LAST, error);
}

/* Without the option, k is the larger of what the checkpoint and the list remember. */
static levin_status open_list(model_checkpoint *self, levin_error *error)
{
    kept_list *kept = &self->kept;
    LEVIN_TRY(kept_list_read(kept, error));
    const int64_t given = given_top_k(self->host), remembered = max_i64(kept->top_k, self->top_k);
    const int64_t count = max_i64(ranking_length(&kept->ranking), ranking_length(&self->ranking));
    const int64_t fallback = max_i64(count, self->metric.name != NULL);
    kept->top_k = given >= 0 ? given : remembered >= 0 ? remembered : fallback;
    /* A kill may have come between a checkpoint and the list. */
    const entry *ranked = (const entry *)self->ranking.data;
    for (int64_t index = 0; kept->top_k > 0 && index < ranking_length(&self->ranking); index++)
        if (!kept_list_has(kept, ranked[index].step))
            LEVIN_TRY(kept_list_add(kept, &ranked[index], error));
    return kept_list_flush(kept, error);
}

static levin_status on_start(model_checkpoint *self, const levin_event *event, levin_error *error)
{
    const levin_run *run = self->host->run;
    self->epoch = run->epoch - (event->batch == 0 && run->epoch > 0);
    if (run->rank == 0)
        LEVIN_TRY(open_list(self, error));
    if (self->top_k >= 0)
        return LEVIN_OK;
    /* Only rank 0 can know the k of a run that went on without this callback, so with other ranks
     * every checkpoint is written, for it to prune. */
    self->top_k = run->step == 0         ? self->metric.name != NULL
                  : run->world_size == 1 ? self->kept.top_k
                                         : INT64_MAX;
    return LEVIN_OK;
}

static levin_status update_list(model_checkpoint *self, const levin_event *event,
                                levin_error *error)
{
    if (self->is_written) {
        self->is_written = 0;
        LEVIN_TRY(kept_list_add(&self->kept, &self->latest, error));
        /* Without a limit the ranking decides nothing, and need only hold what is not listed. */
        if (self->top_k == INT64_MAX && self->kept.unwritten == 0)
            self->ranking.size = 0;
    }
    if (event->kind == LEVIN_EVENT_SAVED && event->path)
        self->is_written =
            strcmp(strrchr(event->path, '/') + 1, entry_name(&self->latest).text) == 0;
    if (event->kind != LEVIN_EVENT_END)
        return LEVIN_OK;
    LEVIN_TRY(kept_list_flush(&self->kept, error));
    return self->metric.name ? kept_list_report_best(&self->kept, error) : LEVIN_OK;
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    model_checkpoint *self = opaque;
    const levin_run *run = self->host->run;
    if (run->command != LEVIN_COMMAND_FIT || !run->directory)
        return LEVIN_OK;
    if (event->kind == LEVIN_EVENT_START)
        return on_start(self, event, error);
    if (event->kind == LEVIN_EVENT_STEP_BEGIN)
        self->epoch = run->epoch;
    if (run->rank == 0)
        LEVIN_TRY(update_list(self, event, error));

    const int periodic = self->every_n_steps > 0 && event->kind == LEVIN_EVENT_STEP_END &&
                         run->step % self->every_n_steps == 0;
    if (periodic)
        LEVIN_TRY(self->host->save_as(self->host, LAST, error));
    /* Without a metric, newer is better. */
    if (!self->metric.name &&
        (self->every_n_steps > 0 ? periodic : event->kind == LEVIN_EVENT_EPOCH_END))
        return save_if_in_top_k(self, -(double)run->step, error);

    int due = 0;
    double score = 0;
    LEVIN_TRY(monitor_check(&self->metric, event, &due, &score, error));
    return due ? save_if_in_top_k(self, score, error) : LEVIN_OK;
}

static levin_status check(void *opaque, levin_error *error)
{
    const levin_host *host = ((const model_checkpoint *)opaque)->host;
    const levin_value *enabled = host->run_option(host, "enable-checkpointing");
    if (enabled->source == LEVIN_FROM_USER && !enabled->integer)
        return levin_fail(error, LEVIN_INVALID,
                          "the callback model_checkpoint cannot work with "
                          "--enable-checkpointing=false. Drop one of the two.");
    return LEVIN_OK;
}

/* The state is the ranking and then k, which release 1.0 did not store. */
static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const model_checkpoint *self = opaque;
    LEVIN_TRY(monitor_save(&self->metric, self->ranking.data, self->ranking.size, sink, error));
    return sink->write(sink->context, &self->kept.top_k, sizeof self->kept.top_k, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    model_checkpoint *self = opaque;
    const levin_bytes saved = monitor_load(&self->metric, state);
    const size_t rest = saved.size % sizeof(entry), size = saved.size - rest;
    if (rest == sizeof self->top_k && self->top_k < 0)
        memcpy(&self->top_k, (const char *)saved.data + size, rest);
    return buffer_append(&self->ranking, saved.data, size, error);
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    model_checkpoint *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->host = host;
    self->metric = monitor_create(host, "model-checkpoint");
    if (!self->metric.name)
        self->metric.sign = -1;
    self->every_n_steps = host->option(host, "every-n-train-steps")->integer;
    self->top_k = given_top_k(host);
    self->kept.metric = &self->metric;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    model_checkpoint *self = opaque;
    buffer_free(&self->ranking);
    kept_list_free(&self->kept);
    free(self);
}

static const levin_option options[] = {
    {"every-n-train-steps", LEVIN_OPTION_INTEGER, "0",
     "Also write last.safetensors after every so many steps", "[0,)"},
    {"monitor", LEVIN_OPTION_TEXT, NULL, "Keep the checkpoints that are best by this metric", NULL},
    MONITOR_MODE_OPTION,
    {"save-top-k", LEVIN_OPTION_INTEGER, NULL,
     "How many of the best to keep, or without a metric of the newest; -1 for all (default: as "
     "before a resume; else 1 with a metric, and 0 without)",
     "[-1,)"},
};

static const levin_callback table = {
    .struct_size = sizeof table, .check = check, .event = on_event};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = destroy,
              .save_state = save_state, .load_state = load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "model_checkpoint", "", PACKAGE_VERSION, 0,
             "Saves every N steps, and keeps the best checkpoints by a metric");
