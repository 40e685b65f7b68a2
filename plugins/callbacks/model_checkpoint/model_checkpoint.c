/* Saves more often than the trainer does, and keeps the best or the newest checkpoints under names
 * of their own. Every rank keeps the same ranking, so that all of them ask for the same files. */
#include "plugins/callbacks/model_checkpoint/shelf.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct keeper {
    const levin_host *host;
    watch metric;
    int64_t every; /* Steps between saves, or 0. */
    int64_t most;  /* Entries to keep. */
    buffer ranking;
    entry latest;  /* The last to have earned a place. */
    int64_t epoch; /* Of the latest step. */
} keeper;

/* Has the present weights saved, if they earn a place in the ranking. */
static levin_status offer(keeper *self, double score, levin_error *error)
{
    const entry offered = {score, self->epoch, self->host->run->step};
    int64_t place = 0;
    if (!isfinite(score))
        return LEVIN_OK;
    LEVIN_TRY(ranking_insert(&self->ranking, &offered, &place, error));
    if (ranking_length(&self->ranking) > self->most)
        self->ranking.size = (size_t)self->most * sizeof(entry);
    if (place >= self->most)
        return LEVIN_OK;
    self->latest = offered;
    return self->host->save_as(self->host, entry_name(&offered).text, error);
}

static levin_status on_saved(const keeper *self, const char *path, levin_error *error)
{
    const char *slash = strrchr(path, '/');
    if (self->host->run->rank != 0 ||
        strcmp(slash ? slash + 1 : path, entry_name(&self->latest).text) != 0)
        return LEVIN_OK;
    return shelf_add(&self->metric, &self->latest, self->most, error);
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    keeper *self = opaque;
    const levin_run *run = self->host->run;
    if (run->command != LEVIN_COMMAND_FIT || !run->directory)
        return LEVIN_OK;
    if (event->kind == LEVIN_EVENT_START || event->kind == LEVIN_EVENT_STEP_BEGIN)
        self->epoch = run->epoch;
    if (event->kind == LEVIN_EVENT_SAVED && event->path)
        return on_saved(self, event->path, error);

    const int periodic =
        self->every > 0 && event->kind == LEVIN_EVENT_STEP_END && run->step % self->every == 0;
    if (periodic)
        LEVIN_TRY(self->host->save_as(self->host, "last.safetensors", error));
    /* Without a metric, newer is better. */
    if (!self->metric.name && (self->every > 0 ? periodic : event->kind == LEVIN_EVENT_EPOCH_END))
        return offer(self, -(double)run->step, error);

    int due = 0;
    double score = 0;
    LEVIN_TRY(watch_check(&self->metric, event, &due, &score, error));
    if (due)
        return offer(self, score, error);
    if (event->kind == LEVIN_EVENT_END && self->metric.name && run->rank == 0)
        return shelf_announce_best(&self->metric, error);
    return LEVIN_OK;
}

static levin_status check(void *opaque, levin_error *error)
{
    const levin_host *host = ((const keeper *)opaque)->host;
    const levin_value *enabled = host->run_option(host, "enable-checkpointing");
    if (enabled->source == LEVIN_FROM_USER && !enabled->integer)
        return levin_fail(error, LEVIN_INVALID,
                          "the callback model_checkpoint cannot work with "
                          "--enable-checkpointing=false. Drop one of the two.");
    return LEVIN_OK;
}

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const keeper *self = opaque;
    return watch_save(&self->metric, self->ranking.data, self->ranking.size, sink, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    keeper *self = opaque;
    const levin_bytes saved = watch_load(&self->metric, state);
    if (saved.size == 0 || saved.size % sizeof(entry) != 0)
        return LEVIN_OK;
    LEVIN_TRY(buffer_append(&self->ranking, saved.data, saved.size, error));
    /* An option that is merely left out must not cost the files that it kept. */
    if (self->metric.name && !self->host->option(self->host, "save-top-k")->text)
        self->most = ranking_length(&self->ranking);
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    keeper *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    const levin_value *most = host->option(host, "save-top-k");
    self->host = host;
    self->metric = watch_create(host, "model-checkpoint");
    if (!self->metric.name)
        self->metric.sign = -1;
    self->every = host->option(host, "every-n-train-steps")->integer;
    self->most = !most->text         ? self->metric.name != NULL
                 : most->integer < 0 ? INT64_MAX
                                     : most->integer;
    return LEVIN_OK;
}

static void destroy(void *opaque)
{
    keeper *self = opaque;
    buffer_free(&self->ranking);
    free(self);
}

static const levin_option options[] = {
    {"every-n-train-steps", LEVIN_OPTION_INTEGER, "0",
     "Also write last.safetensors after every so many steps", "[0,)"},
    {"monitor", LEVIN_OPTION_TEXT, NULL, "Keep the checkpoints that are best by this metric", NULL},
    WATCH_MODE_OPTION,
    {"save-top-k", LEVIN_OPTION_INTEGER, NULL,
     "How many of the best to keep, or without a metric of the newest; -1 for all (default: 1 with "
     "a metric, else 0)",
     "[-1,)"},
};

static const levin_callback table = {
    .struct_size = sizeof table, .check = check, .event = on_event};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table,
                                    .create = create,
                                    .destroy = destroy,
                                    .save_state = save_state,
                                    .load_state = load_state};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "model_checkpoint", "", "1.0", 0,
             "Saves every N steps, and keeps the best checkpoints by a metric");
