/* Stops training once a metric has ceased to improve. */
#include "plugins/callbacks/common/watch.h"
#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct record {
    double best;
    int64_t misses; /* Checks since the best one. */
} record;

typedef struct stopper {
    const levin_host *host;
    watch metric;
    int64_t patience;
    double least_gain;
    record so_far;
} stopper;

static void stop_if_exhausted(const stopper *self)
{
    const levin_run *run = self->host->run;
    const int ends_anyway = run->last_step > 0 && run->step >= run->last_step;
    if (self->so_far.misses == 0 || self->so_far.misses < self->patience || ends_anyway)
        return;
    levin_say(
        self->host, LEVIN_NOTE,
        "stopping early at step %" PRId64 ": %s has not improved on %g in %" PRId64 " checks.",
        run->step, self->metric.name, self->so_far.best * self->metric.sign, self->so_far.misses);
    self->host->request(self->host, LEVIN_REQUEST_STOP);
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    stopper *self = opaque;
    /* A run that had stopped stays stopped when it is resumed, unless it has more patience. */
    if (event->kind == LEVIN_EVENT_START && self->host->run->command == LEVIN_COMMAND_FIT)
        stop_if_exhausted(self);

    int due = 0;
    double score = 0;
    LEVIN_TRY(watch_check(&self->metric, event, &due, &score, error));
    if (!due)
        return LEVIN_OK;
    if (!isfinite(score)) {
        levin_say(self->host, LEVIN_WARNING,
                  "stopping early at step %" PRId64 ": %s is not finite.", self->host->run->step,
                  self->metric.name);
        self->host->request(self->host, LEVIN_REQUEST_STOP);
    } else if (score + self->least_gain < self->so_far.best) {
        self->so_far = (record){score, 0};
    } else {
        self->so_far.misses++;
        stop_if_exhausted(self);
    }
    return LEVIN_OK;
}

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const stopper *self = opaque;
    return watch_save(&self->metric, &self->so_far, sizeof self->so_far, sink, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    stopper *self = opaque;
    const levin_bytes saved = watch_load(&self->metric, state);
    (void)error;
    if (saved.size == sizeof self->so_far)
        memcpy(&self->so_far, saved.data, sizeof self->so_far);
    return LEVIN_OK;
}

static levin_status create(const levin_host *host, void **created, levin_error *error)
{
    stopper *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    *self = (stopper){.host = host,
                      .metric = watch_create(host, "early-stopping"),
                      .patience = host->option(host, "patience")->integer,
                      .least_gain = host->option(host, "min-delta")->real,
                      .so_far = {INFINITY, 0}};
    return LEVIN_OK;
}

static const levin_option options[] = {
    {"monitor", LEVIN_OPTION_TEXT, "val_loss", "The metric to watch", NULL},
    WATCH_MODE_OPTION,
    {"patience", LEVIN_OPTION_INTEGER, "3", "Checks without improvement after which to stop",
     "[0,)"},
    {"min-delta", LEVIN_OPTION_REAL, "0", "Only a gain above this is an improvement", "[0,)"},
};

static const levin_callback table = {.struct_size = sizeof table, .event = on_event};

static const levin_plugin plugin = {.struct_size = sizeof plugin,
                                    .option_count = LEVIN_COUNT(options),
                                    .options = options,
                                    .table = &table,
                                    .create = create,
                                    .destroy = free,
                                    .save_state = save_state,
                                    .load_state = load_state};

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "early_stopping", "", "1.0", 0,
             "Stops when a metric no longer improves");
