/* Lowers the rate when a metric has stopped improving, by the rules of PyTorch's ReduceLROnPlateau.
 * The state counts reductions, so that it serves the base rate of any parameter group. */
#include "plugins/common/monitor.h"
#include "plugins/common/plugin.h"

#include <config.h>
#include <inttypes.h>
#include <levin/schedule.h>
#include <math.h>
#include <string.h>

/* What a resume with another metric forgets. */
typedef struct plateau_history {
    double best, latest; /* Scores. */
    int64_t is_pending;  /* `latest` has not been judged yet. */
    int64_t bad_checks, cooldown_left;
} plateau_history;

typedef struct plateau {
    const levin_host *host;
    monitor metric;
    double factor, min_lr, eps, threshold;
    int is_relative, counts_epochs;
    int64_t patience, cooldown;
    int64_t reductions;
    plateau_history history;
} plateau;

static double reduced(const plateau *self, double rate)
{
    for (int64_t i = 0; i < self->reductions; i++) {
        const double lower = fmax(rate * self->factor, self->min_lr);
        if (rate - lower <= self->eps)
            break;
        rate = lower;
    }
    return rate;
}

static void evaluate(void *self, levin_schedule_point *point)
{
    point->rate = reduced(self, point->rate);
}

static void reduce(plateau *self)
{
    const levin_host *host = self->host;
    const double base = host->run_option(host, "optimizer.lr")->real, before = reduced(self, base);
    self->reductions++;
    if (reduced(self, base) < before && host->run->step != host->run->last_step)
        levin_say(host, LEVIN_NOTE,
                  "%s has stopped improving, so the learning rate is %g after step %" PRId64,
                  self->metric.name, reduced(self, base), host->run->step);
}

static void judge(plateau *self)
{
    plateau_history *history = &self->history;
    const double to_beat = self->is_relative
                               ? history->best * (1 - self->metric.sign * self->threshold)
                               : history->best - self->threshold;
    history->is_pending = 0;
    history->bad_checks++;
    if (history->latest < to_beat) {
        history->best = history->latest;
        history->bad_checks = 0;
    }
    if (history->cooldown_left > 0) {
        history->cooldown_left--;
        history->bad_checks = 0;
    }
    if (history->bad_checks > self->patience) {
        history->cooldown_left = self->cooldown;
        history->bad_checks = 0;
        reduce(self);
    }
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    plateau *self = opaque;
    int due = 0;
    double score = 0;
    LEVIN_TRY(monitor_check(&self->metric, event, &due, &score, error));
    if (due) {
        self->history.latest = score;
        self->history.is_pending = 1;
    }
    if (self->history.is_pending && (!self->counts_epochs || event->kind == LEVIN_EVENT_EPOCH_END))
        judge(self);
    return LEVIN_OK;
}

static levin_status save_state(void *opaque, const levin_sink *sink, levin_error *error)
{
    const plateau *self = opaque;
    LEVIN_TRY(sink->write(sink->context, &self->reductions, sizeof self->reductions, error));
    return monitor_save(&self->metric, &self->history, sizeof self->history, sink, error);
}

static levin_status load_state(void *opaque, levin_bytes state, levin_error *error)
{
    plateau *self = opaque;
    const size_t head = sizeof self->reductions;
    if (state.size < head)
        return levin_fail(error, LEVIN_INVALID, "the checkpoint's state of plateau is damaged.");
    memcpy(&self->reductions, state.data, head);
    const levin_bytes history = monitor_load(
        &self->metric, (levin_bytes){(const char *)state.data + head, state.size - head});
    if (history.size == sizeof self->history)
        memcpy(&self->history, history.data, sizeof self->history);
    return LEVIN_OK;
}

DEFINE_CREATE(plateau, .host = host, .metric = monitor_create(host, "lr-scheduler"),
              .factor = host->option(host, "factor")->real,
              .min_lr = host->option(host, "min-lr")->real, .eps = host->option(host, "eps")->real,
              .threshold = host->option(host, "threshold")->real,
              .is_relative = strcmp(host->option(host, "threshold-mode")->text, "rel") == 0,
              .counts_epochs = strcmp(host->option(host, "interval")->text, "epoch") == 0,
              .patience = host->option(host, "patience")->integer,
              .cooldown = host->option(host, "cooldown")->integer, .history = {.best = INFINITY})

static const levin_option options[] = {
    {"monitor", LEVIN_OPTION_TEXT, "val_loss", "The metric to watch", NULL},
    MONITOR_MODE_OPTION,
    {"factor", LEVIN_OPTION_REAL, "0.1", "Each reduction multiplies the rate by this", "[0,1)"},
    {"patience", LEVIN_OPTION_INTEGER, "10", "Checks without improvement that are tolerated",
     "[0,)"},
    {"threshold", LEVIN_OPTION_REAL, "0.0001", "Only a gain above this is an improvement", "[0,)"},
    {"threshold-mode", LEVIN_OPTION_TEXT, "rel",
     "Whether that is a share of the best value or a difference", "rel|abs"},
    {"cooldown", LEVIN_OPTION_INTEGER, "0", "Checks after a reduction that do not count", "[0,)"},
    {"eps", LEVIN_OPTION_REAL, "1e-8", "A reduction no larger than this is not made", "[0,)"},
};

static const levin_schedule table = {
    .struct_size = sizeof table, .evaluate = evaluate, .event = on_event};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free,
              .save_state = save_state, .load_state = load_state);

LEVIN_PLUGIN(plugin, LEVIN_KIND_SCHEDULE, "plateau", "", PACKAGE_VERSION, 0,
             "Lowers the learning rate when a metric no longer improves");
