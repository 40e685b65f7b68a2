/* A metric that a callback watches, through its options "monitor" and "mode". */
#ifndef LEVIN_CALLBACKS_WATCH_H
#define LEVIN_CALLBACKS_WATCH_H

#include <levin/callback.h>

#define WATCH_MODE_OPTION                                                                          \
    {                                                                                              \
        "mode", LEVIN_OPTION_TEXT, NULL,                                                           \
            "Whether lower or higher is better (default: max if the name contains acc, else min)", \
            "min|max"                                                                              \
    }

typedef struct watch {
    const levin_host *host;
    const char *owner; /* The options' prefix, for messages. */
    const char *name;  /* NULL if nothing is watched. */
    double sign;       /* A value times this is a score, of which lower is better. */
    int checked;
} watch;

watch watch_create(const levin_host *host, const char *owner);

/* Sets `*due` if the metric is fresh at this event of a training run, and then `*score`. That is
 * after each validation for a name that starts with val_, and otherwise at each epoch's end. Every
 * rank gets the same. Warns at the run's end if that moment never came. */
levin_status watch_check(watch *self, const levin_event *event, int *due, double *score,
                         levin_error *error);

/* Saves `size` bytes, marked with the metric and the mode that they are about. */
levin_status watch_save(const watch *self, const void *data, size_t size, const levin_sink *sink,
                        levin_error *error);
/* Those bytes again; none if they were about another metric or mode. */
levin_bytes watch_load(const watch *self, levin_bytes state);

#endif
