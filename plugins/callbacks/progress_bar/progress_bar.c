/* Shows progress on rank 0's standard error: a bar that is redrawn on a terminal, and otherwise a
 * plain line now and then, which suits a batch job's log. */
#include "plugins/common/plugin.h"
#include "sdk/support/clock.h"

#include <config.h>
#include <inttypes.h>
#include <levin/callback.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 20, LINE_BYTES = 256 };

/* The progress of one training epoch, or of one evaluation loop. */
typedef struct phase {
    char title[32];
    int active;
    int64_t batch, batches;
    int64_t timed_batches, samples; /* Counted since this process began or resumed the phase. */
    double seconds;
    double loss; /* Of the latest batch, and in an epoch's last line its mean. */
    double loss_sum, loss_weight;
} phase;

typedef struct progress {
    const levin_host *host;
    int terminal;
    double interval;
    double shown_at, last_batch_at;
    phase training, evaluation;
    int validated; /* A validation ran during this epoch. */
} progress;

typedef struct line {
    char text[LINE_BYTES];
    size_t length;
} line;

__attribute__((format(printf, 2, 3))) static void add(line *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(self->text + self->length, LINE_BYTES - self->length, format, arguments);
    va_end(arguments);
    self->length = strlen(self->text);
}

static void add_time(line *self, double seconds)
{
    const int64_t whole = (int64_t)fmin(ceil(seconds), 1e9);
    if (whole >= 3600)
        add(self, "%" PRId64 ":%02d:%02d", whole / 3600, (int)(whole / 60 % 60), (int)(whole % 60));
    else
        add(self, "%d:%02d", (int)(whole / 60), (int)(whole % 60));
}

static void add_metric(line *self, const levin_host *host, const char *name)
{
    double value = 0;
    if (host->metric(host, name, &value))
        add(self, "  %s %.4f", name, value);
}

static line describe(const progress *self, const phase *shown, int with_bar)
{
    line text = {0};
    add(&text, "%s ", shown->title);
    if (with_bar && shown->batches > 0) {
        const int filled = (int)(BAR_WIDTH * (double)shown->batch / (double)shown->batches);
        add(&text, "[%-*.*s] ", BAR_WIDTH, filled, "====================");
    }
    add(&text, "%" PRId64 "/%" PRId64, shown->batch, shown->batches);
    if (shown == &self->training && !isnan(shown->loss))
        add(&text, "  loss %.4f", shown->loss);
    if (shown->seconds > 0) {
        const double rate = (double)shown->samples / shown->seconds;
        add(&text, "  %.*f samples/s", rate < 100 ? 1 : 0, rate);
    }
    return text;
}

/* Adds the time to the phase's end, or in training to the run's end if its limits fix one. */
static void add_time_left(line *text, const progress *self, const phase *shown)
{
    const levin_run *run = self->host->run;
    const int64_t left = shown == &self->training && run->last_step > 0
                             ? run->last_step - run->step
                             : shown->batches - shown->batch;
    if (left <= 0 || shown->timed_batches == 0)
        return;
    add(text, "  ");
    add_time(text, (double)left * shown->seconds / (double)shown->timed_batches);
    add(text, " left");
}

static int terminal_width(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/* Only while the phase has batches to come, since it ends with a line of its own. */
static void show_if_due(progress *self, const phase *shown)
{
    if (clock_seconds() - self->shown_at < self->interval)
        return;
    const int width = self->terminal ? terminal_width() : 0;
    line text = describe(self, shown, width >= 80);
    add_time_left(&text, self, shown);
    /* The cursor is left at the start, so that any other message replaces the bar. */
    if (self->terminal)
        (void)fprintf(stderr, "%.*s\033[K\r", width - 1, text.text);
    else
        (void)fprintf(stderr, "%s\n", text.text);
    self->shown_at = clock_seconds();
}

static void print_final(progress *self, const line *text)
{
    (void)fprintf(stderr, "%s%s\n", self->terminal ? "\033[K" : "", text->text);
    self->shown_at = clock_seconds();
}

static void record_batch(progress *self, phase *shown, const levin_event *event)
{
    const double now = clock_seconds();
    shown->seconds += now - self->last_batch_at;
    self->last_batch_at = now;
    shown->batch = event->batch;
    shown->batches = event->batches;
    shown->timed_batches++;
    shown->samples += event->samples;
    shown->loss = event->loss;
    if (!isnan(event->loss)) {
        shown->loss_sum += event->loss * (double)event->samples;
        shown->loss_weight += (double)event->samples;
    }
}

static void begin_epoch(progress *self)
{
    self->training = (phase){.active = 1, .loss = NAN};
    (void)snprintf(self->training.title, sizeof self->training.title, "Epoch %" PRId64,
                   self->host->run->epoch);
    self->validated = 0;
    self->last_batch_at = clock_seconds();
}

static void end_epoch(progress *self, const levin_event *event)
{
    if (!self->training.active)
        return;
    self->training.active = 0;
    /* The core logs the mean only of an epoch that is complete. */
    if (event->kind != LEVIN_EVENT_EPOCH_END ||
        !self->host->metric(self->host, "train_loss_epoch", &self->training.loss))
        self->training.loss = self->training.loss_sum / self->training.loss_weight;
    line text = describe(self, &self->training, 0);
    if (self->validated) {
        add_metric(&text, self->host, "val_loss");
        add_metric(&text, self->host, "val_acc");
    }
    add_time_left(&text, self, &self->training);
    print_final(self, &text);
}

static void begin_evaluation(progress *self, const levin_event *event)
{
    if (event->part != LEVIN_PART_VALIDATION)
        end_epoch(self, event);
    self->evaluation = (phase){.batches = event->batches};
    (void)snprintf(self->evaluation.title, sizeof self->evaluation.title, "%s",
                   event->part == LEVIN_PART_VALIDATION ? "Validation"
                   : event->part == LEVIN_PART_TEST     ? "Test"
                                                        : "Prediction");
    self->last_batch_at = clock_seconds();
}

static void end_evaluation(progress *self)
{
    self->last_batch_at = clock_seconds();
    self->validated = 1;
    if (!self->training.active) {
        const line text = describe(self, &self->evaluation, 0);
        print_final(self, &text);
    }
}

static levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    progress *self = opaque;
    (void)error;
    if (self->host->run->rank != 0)
        return LEVIN_OK;
    switch (event->kind) {
    case LEVIN_EVENT_START: {
        const levin_value *interval = self->host->option(self->host, "interval");
        const char *kind = getenv("TERM");
        self->terminal = isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
        self->interval = interval->text ? interval->real : self->terminal ? 0.1 : 10;
        self->shown_at = clock_seconds();
        break;
    }
    case LEVIN_EVENT_STEP_BEGIN:
        if (self->training.active)
            show_if_due(self, &self->training);
        else
            begin_epoch(self);
        break;
    case LEVIN_EVENT_STEP_END:
        record_batch(self, &self->training, event);
        break;
    case LEVIN_EVENT_PASS_BEGIN:
        begin_evaluation(self, event);
        break;
    case LEVIN_EVENT_PASS_BATCH:
        record_batch(self, &self->evaluation, event);
        if (event->batch != event->batches)
            show_if_due(self, &self->evaluation);
        break;
    case LEVIN_EVENT_PASS_END:
        end_evaluation(self);
        break;
    case LEVIN_EVENT_EPOCH_END:
    case LEVIN_EVENT_END:
        end_epoch(self, event);
        break;
    default:
        break;
    }
    return LEVIN_OK;
}

DEFINE_CREATE(progress, .host = host)

static const levin_option options[] = {
    {"interval", LEVIN_OPTION_DURATION, NULL,
     "Time between updates (default: 0.1 s on a terminal, otherwise 10 s)", NULL},
};

static const levin_callback table = {.struct_size = sizeof table, .event = on_event};

DEFINE_PLUGIN(table, WITH_OPTIONS(options), .create = create, .destroy = free);

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "progress_bar", "", PACKAGE_VERSION, 0,
             "Progress, rate, loss and time left, on standard error");
