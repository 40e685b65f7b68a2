/* Saves more often than the trainer does, and keeps the best or the newest checkpoints under names
 * of their own. Every rank keeps the same ranking, so that all of them ask for the same files. */
#include "plugins/callbacks/watch/watch.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAME_BYTES = 80 };

typedef struct entry {
    double score;
    int64_t epoch, step;
} entry;

typedef struct keeper {
    const levin_host *host;
    watch metric;
    int64_t every;  /* Steps between saves, or 0. */
    int64_t most;   /* Entries to keep. */
    buffer ranking; /* Entries, best first. */
    buffer doomed;  /* Entries whose files go once `awaited` is safely written. */
    char awaited[NAME_BYTES];
    int64_t epoch; /* Of the latest step. */
} keeper;

static void name_of(const entry *kept, char name[NAME_BYTES])
{
    (void)snprintf(name, NAME_BYTES, "epoch=%" PRId64 "-step=%" PRId64 ".safetensors", kept->epoch,
                   kept->step);
}

static levin_status path_of(const keeper *self, const entry *kept, char path[PATH_MAX],
                            levin_error *error)
{
    char folder[PATH_MAX], name[NAME_BYTES];
    name_of(kept, name);
    LEVIN_TRY(path_join(folder, self->host->run->directory, "checkpoints", error));
    return path_join(path, folder, name, error);
}

static int64_t length_of(const buffer *entries)
{
    return (int64_t)(entries->size / sizeof(entry));
}

/* Enters the present weights in the ranking, if they earn a place, and has them saved. */
static levin_status offer(keeper *self, double score, levin_error *error)
{
    const entry offered = {score, self->epoch, self->host->run->step};
    const int64_t count = length_of(&self->ranking);
    entry *ranked = (entry *)self->ranking.data;
    int64_t place = 0;
    for (int64_t index = 0; index < count; index++) {
        if (ranked[index].step == offered.step)
            return LEVIN_OK;
        place += ranked[index].score <= score;
    }
    if (isnan(score) || place >= self->most)
        return LEVIN_OK;

    LEVIN_TRY(buffer_append(&self->ranking, &offered, sizeof offered, error));
    ranked = (entry *)self->ranking.data;
    memmove(ranked + place + 1, ranked + place, (size_t)(count - place) * sizeof offered);
    ranked[place] = offered;
    for (int64_t last = count; last >= self->most; last--) {
        LEVIN_TRY(buffer_append(&self->doomed, &ranked[last], sizeof offered, error));
        self->ranking.size -= sizeof offered;
    }
    name_of(&offered, self->awaited);
    return self->host->save_as(self->host, self->awaited, error);
}

static levin_status remove_doomed(keeper *self, const char *saved, levin_error *error)
{
    const char *slash = strrchr(saved, '/');
    if (strcmp(slash ? slash + 1 : saved, self->awaited) != 0)
        return LEVIN_OK;
    for (int64_t index = 0; self->host->run->rank == 0 && index < length_of(&self->doomed);
         index++) {
        char path[PATH_MAX];
        LEVIN_TRY(path_of(self, (const entry *)self->doomed.data + index, path, error));
        if (unlink(path) != 0 && errno != ENOENT)
            levin_say(self->host, LEVIN_WARNING, "cannot remove %s: %s.", path, strerror(errno));
    }
    self->doomed.size = 0;
    return LEVIN_OK;
}

static levin_status announce_best(const keeper *self, levin_error *error)
{
    const entry *best = (const entry *)self->ranking.data;
    char path[PATH_MAX];
    if (!self->metric.name || self->ranking.size == 0)
        return LEVIN_OK;
    LEVIN_TRY(path_of(self, best, path, error));
    /* A run that was resumed into a new folder has left its earlier files behind. */
    levin_say(self->host, LEVIN_NOTE, "the best %s was %g, at step %" PRId64 ": %s",
              self->metric.name, best->score * self->metric.sign, best->step,
              access(path, F_OK) == 0 ? path : "before this run was resumed.");
    return LEVIN_OK;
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
        return remove_doomed(self, event->path, error);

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
    return event->kind == LEVIN_EVENT_END ? announce_best(self, error) : LEVIN_OK;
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
    return buffer_append(&self->ranking, saved.data, saved.size, error);
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    keeper *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    const levin_value *most = host->option(host, "save-top-k");
    self->host = host;
    self->metric = watch_create(host, "model-checkpoint");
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
    buffer_free(&self->doomed);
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
