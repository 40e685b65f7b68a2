#include "plugins/common/monitor.h"

#include <string.h>

/* An accuracy of any name, or one of Levin's other scores after a prefix such as val_. */
static int is_better_higher(const char *name)
{
    static const char *const scores[] = {"f1", "precision", "recall", "auroc", "top5", "r2"};
    const char *prefix_end = strchr(name, '_');
    for (size_t i = 0; prefix_end && i < LEVIN_COUNT(scores); i++)
        if (strcmp(prefix_end + 1, scores[i]) == 0)
            return 1;
    return strstr(name, "acc") != NULL;
}

monitor monitor_create(const levin_host *host, const char *prefix)
{
    const char *name = host->option(host, "monitor")->text,
               *mode = host->option(host, "mode")->text;
    const int maximises = mode ? strcmp(mode, "max") == 0 : name && is_better_higher(name);
    return (monitor){host, prefix, name, maximises ? -1 : 1, 0};
}

levin_status monitor_check(monitor *self, const levin_event *event, int *due, double *score,
                           levin_error *error)
{
    const levin_host *host = self->host;
    *due = 0;
    if (!self->name || host->run->command != LEVIN_COMMAND_FIT)
        return LEVIN_OK;
    const int validates = strncmp(self->name, "val_", strlen("val_")) == 0;
    if (event->kind == LEVIN_EVENT_END && self->is_missing)
        return levin_fail(error, LEVIN_INVALID,
                          "--%s.monitor=%s, but this run has no such metric, so it has saved and "
                          "stopped. Resume with a column of metrics.csv, such as val_loss.",
                          self->prefix, self->name);
    if (event->kind == LEVIN_EVENT_END && !self->checked && !host->metric(host, self->name, score))
        levin_say(
            host, LEVIN_WARNING, "--%s.monitor=%s had no effect: %s.", self->prefix, self->name,
            validates ? "no validation ran. Give --val-data or --val-split" : "no epoch ended");
    if (validates ? event->kind != LEVIN_EVENT_PASS_END || event->part != LEVIN_PART_VALIDATION
                  : event->kind != LEVIN_EVENT_EPOCH_END)
        return LEVIN_OK;
    /* The host has train_loss only as of the last logged step. */
    if (strcmp(self->name, "train_loss") == 0)
        *score = event->loss;
    else
        self->is_missing |= !host->metric(host, self->name, score);
    if (self->is_missing) {
        host->request(host, LEVIN_REQUEST_STOP);
        return LEVIN_OK;
    }
    *score *= self->sign;
    *due = self->checked = 1;
    return LEVIN_OK;
}

/* The state is + or - for the mode, the metric's name with its zero, and then the bytes. */

static char mode_symbol(const monitor *self)
{
    return self->sign > 0 ? '-' : '+';
}

levin_status monitor_save(const monitor *self, const void *data, size_t size,
                          const levin_sink *sink, levin_error *error)
{
    const char mark = mode_symbol(self), *name = self->name ? self->name : "";
    LEVIN_TRY(sink->write(sink->context, &mark, 1, error));
    LEVIN_TRY(sink->write(sink->context, name, strlen(name) + 1, error));
    return size > 0 ? sink->write(sink->context, data, size, error) : LEVIN_OK;
}

levin_bytes monitor_load(const monitor *self, levin_bytes state)
{
    const char *name = self->name ? self->name : "", *saved = state.data;
    const size_t head = strlen(name) + 2;
    if (state.size < head || saved[0] != mode_symbol(self) ||
        memcmp(saved + 1, name, head - 1) != 0)
        return (levin_bytes){NULL, 0};
    return (levin_bytes){saved + head, state.size - head};
}
