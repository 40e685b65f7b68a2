/* Stops training once a metric has ceased to improve. */
#include "plugins/common/monitor.h"
#include "plugins/common/plugin.h"
#include "sdk/support/plural.h"

#include <config.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct stopping_state {
    double best;
    int64_t wait_count; /* Checks since the best one. */
} stopping_state;

typedef struct early_stopping {
    const levin_host *host;
    monitor metric;
    int64_t patience;
    double min_delta;
    stopping_state state;
} early_stopping;

static void stop_if_out_of_patience(const early_stopping *self)
{
    const levin_run *run = self->host->run;
    const int ends_anyway = run->last_step > 0 && run->step >= run->last_step;
    if (self->state.wait_count == 0 || self->state.wait_count < self->patience || ends_anyway)
        return;
    levin_say(self->host, LEVIN_NOTE,
              "stopping early at step %" PRId64 ": %s has not improved on %g in %" PRId64
              " check%s.",
              run->step, self->metric.name, self->state.best * self->metric.sign,
              self->state.wait_count, plural(self->state.wait_count));
    self->host->request(self->host, LEVIN_REQUEST_STOP);
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    early_stopping *self = opaque;
    /* A run that had stopped stays stopped when it is resumed, unless it has more patience. */
    if (event->kind == LEVIN_EVENT_START && self->host->run->command == LEVIN_COMMAND_FIT)
        stop_if_out_of_patience(self);

    int due = 0;
    double score = 0;
    LEVIN_TRY(monitor_check(&self->metric, event, &due, &score, error));
    if (!due)
        return LEVIN_OK;
    if (!isfinite(score)) {
        levin_say(self->host, LEVIN_WARNING,
                  "stopping early at step %" PRId64 ": %s is not finite.", self->host->run->step,
                  self->metric.name);
        self->host->request(self->host, LEVIN_REQUEST_STOP);
    } else if (score + self->min_delta < self->state.best) {
        self->state = (stopping_state){score, 0};
    } else {
        self->state.wait_count++;
        stop_if_out_of_patience(self);
    }
    return LEVIN_OK;
}

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const early_stopping *self = opaque;
    return monitor_save(&self->metric, &self->state, sizeof self->state, sink, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    early_stopping *self = opaque;
    const levin_bytes saved = monitor_load(&self->metric, state);
    (void)error;
    if (saved.size == sizeof self->state)
        memcpy(&self->state, saved.data, sizeof self->state);
    return LEVIN_OK;
}

DEFINE_CREATE(early_stopping, .host = host, .metric = monitor_create(host, "early-stopping"),
              .patience = host->option(host, "patience")->integer,
              .min_delta = host->option(host, "min-delta")->real, .state = {INFINITY, 0})

static const levin_option options[] = {
    {"monitor", LEVIN_OPTION_TEXT, "val_loss", "The metric to watch", NULL},
    MONITOR_MODE_OPTION,
    {"patience", LEVIN_OPTION_INTEGER, "3", "Checks without improvement after which to stop",
     "[0,)"},
    {"min-delta", LEVIN_OPTION_REAL, "0", "Only a gain above this is an improvement", "[0,)"},
};

static const levin_callback table = {.struct_size = sizeof table, .event = on_event};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free,
              .save_state = save_state, .load_state = load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "early_stopping", "", PACKAGE_VERSION, 0,
             "Stops when a metric no longer improves");
