/* The metric that a callback or schedule monitors, as its options "monitor" and "mode" set it. */
#ifndef LEVIN_PLUGINS_COMMON_MONITOR_H
#define LEVIN_PLUGINS_COMMON_MONITOR_H

#include <levin/callback.h>

#define MONITOR_MODE_OPTION                                                                        \
    {                                                                                              \
        "mode", LEVIN_OPTION_TEXT, NULL,                                                           \
            "Whether lower or higher is better (default: max for scores such as acc and f1)",      \
            "min|max"                                                                              \
    }

typedef struct monitor {
    const levin_host *host;
    const char *prefix; /* The options' prefix, for messages. */
    const char *name;   /* NULL if no metric is monitored. */
    double sign;        /* A value times this is a score, of which lower is better. */
    int checked, is_missing;
} monitor;

monitor monitor_create(const levin_host *host, const char *prefix);

/* Sets `*due` if the metric is fresh at this event of a training run, and then `*score`. That is
 * after each validation for a name that starts with val_, and otherwise at each epoch's end. Every
 * rank gets the same. Warns at the run's end if that moment never came. If it comes without the
 * metric, the run is stopped, and so saved, and fails at its end. */
levin_status monitor_check(monitor *self, const levin_event *event, int *due, double *score,
                           levin_error *error);

/* Saves a plugin's state, tagged with the metric and the mode. */
levin_status monitor_save(const monitor *self, const void *data, size_t size,
                          const levin_sink *sink, levin_error *error);
/* Returns the state without its tag, or no bytes if the tag names another metric or mode. */
levin_bytes monitor_load(const monitor *self, levin_bytes state);

#endif
