/* Saves more often than the trainer does, and keeps the best or the newest checkpoints under names
 * of their own. Every rank keeps the same ranking, so that all of them ask for the same files. */
#include "plugins/callbacks/model_checkpoint/top_k.h"
#include "plugins/common/plugin.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct model_checkpoint {
    const levin_host *host;
    monitor metric;
    int64_t every_n_steps; /* Steps between saves, or 0. */
    int64_t top_k;         /* Entries to keep. */
    buffer ranking;
    entry latest;  /* The last entry that entered the top k. */
    int64_t epoch; /* The epoch of the latest step. */
} model_checkpoint;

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
    return self->host->save_as(self->host, entry_name(&candidate).text, error);
}

static levin_status on_saved(const model_checkpoint *self, const char *path, levin_error *error)
{
    const char *slash = strrchr(path, '/');
    if (self->host->run->rank != 0 ||
        strcmp(slash ? slash + 1 : path, entry_name(&self->latest).text) != 0)
        return LEVIN_OK;
    return top_k_add(&self->metric, &self->latest, self->top_k, error);
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    model_checkpoint *self = opaque;
    const levin_run *run = self->host->run;
    if (run->command != LEVIN_COMMAND_FIT || !run->directory)
        return LEVIN_OK;
    if (event->kind == LEVIN_EVENT_START || event->kind == LEVIN_EVENT_STEP_BEGIN)
        self->epoch = run->epoch;
    if (event->kind == LEVIN_EVENT_SAVED && event->path)
        return on_saved(self, event->path, error);

    const int periodic = self->every_n_steps > 0 && event->kind == LEVIN_EVENT_STEP_END &&
                         run->step % self->every_n_steps == 0;
    if (periodic)
        LEVIN_TRY(self->host->save_as(self->host, "last.safetensors", error));
    /* Without a metric, newer is better. */
    if (!self->metric.name &&
        (self->every_n_steps > 0 ? periodic : event->kind == LEVIN_EVENT_EPOCH_END))
        return save_if_in_top_k(self, -(double)run->step, error);

    int due = 0;
    double score = 0;
    LEVIN_TRY(monitor_check(&self->metric, event, &due, &score, error));
    if (due)
        return save_if_in_top_k(self, score, error);
    if (event->kind == LEVIN_EVENT_END && self->metric.name && run->rank == 0)
        return top_k_report_best(&self->metric, error);
    return LEVIN_OK;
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

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const model_checkpoint *self = opaque;
    return monitor_save(&self->metric, self->ranking.data, self->ranking.size, sink, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    model_checkpoint *self = opaque;
    const levin_bytes saved = monitor_load(&self->metric, state);
    if (saved.size == 0 || saved.size % sizeof(entry) != 0)
        return LEVIN_OK;
    LEVIN_TRY(buffer_append(&self->ranking, saved.data, saved.size, error));
    /* A resume without save-top-k must not delete the files that the option kept. */
    if (self->metric.name && !self->host->option(self->host, "save-top-k")->text)
        self->top_k = ranking_length(&self->ranking);
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    model_checkpoint *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    const levin_value *top_k = host->option(host, "save-top-k");
    self->host = host;
    self->metric = monitor_create(host, "model-checkpoint");
    if (!self->metric.name)
        self->metric.sign = -1;
    self->every_n_steps = host->option(host, "every-n-train-steps")->integer;
    self->top_k = !top_k->text         ? self->metric.name != NULL
                  : top_k->integer < 0 ? INT64_MAX
                                       : top_k->integer;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    model_checkpoint *self = opaque;
    buffer_free(&self->ranking);
    free(self);
}

static const levin_option options[] = {
    {"every-n-train-steps", LEVIN_OPTION_INTEGER, "0",
     "Also write last.safetensors after every so many steps", "[0,)"},
    {"monitor", LEVIN_OPTION_TEXT, NULL, "Keep the checkpoints that are best by this metric", NULL},
    MONITOR_MODE_OPTION,
    {"save-top-k", LEVIN_OPTION_INTEGER, NULL,
     "How many of the best to keep, or without a metric of the newest; -1 for all (default: 1 with "
     "a metric, else 0)",
     "[-1,)"},
};

static const levin_callback table = {
    .struct_size = sizeof table, .check = check, .event = on_event};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = destroy,
              .save_state = save_state, .load_state = load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "model_checkpoint", "", "1.0", 0,
             "Saves every N steps, and keeps the best checkpoints by a metric");
