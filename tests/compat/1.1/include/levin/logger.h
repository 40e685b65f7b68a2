/* A logger records metrics. Only rank 0's is opened and called. */
#ifndef LEVIN_LOGGER_H
#define LEVIN_LOGGER_H

#include <levin/plugin.h>

LEVIN_BEGIN_DECLS

typedef struct levin_metric {
    const char *name;
    double value;
    double weight; /* 0 if the metric was named but not measured; then `value` is NaN. */
} levin_metric;

/* Metrics that were merged over all ranks at one moment. */
typedef struct levin_record {
    uint32_t struct_size;
    uint32_t count;
    const levin_metric *metrics;
    int64_t step;  /* Updates completed. */
    int64_t epoch; /* The one that the last of those updates belonged to, from 0. */
} levin_record;

/* Since 1.1. An option that defines the model, the data or the training. */
typedef struct levin_hyperparameter {
    const char *name, *text; /* UTF-8. */
    double number;           /* NaN unless the option is one number. */
} levin_hyperparameter;

typedef struct levin_logger {
    uint32_t struct_size;
    /* `run->directory` exists. If it holds an earlier log, the run is being continued from
     * `run->step`: records that came after the checkpoint will be written again, so drop them.
     * `save_state` is the place to note how far the log had come. A resume into a new folder copies
     * the files named metrics.NAME or NAME.*, after the plugin. */
    levin_status (*open)(void *self, levin_error *error);
    levin_status (*write)(void *self, const levin_record *record, levin_error *error);
    /* Optional. Makes the records durable; called before each checkpoint and at the end. */
    levin_status (*flush)(void *self, levin_error *error);
    /* Since 1.1; optional. Called once, before `open`. `list` is borrowed for the call. */
    levin_status (*hyperparameters)(void *self, const levin_hyperparameter *list, uint32_t count,
                                    levin_error *error);
    /* Since 1.1; optional. Called after the last `flush`, unless the run fails. `stopped` is 1 if a
     * signal or --max-time has left it with more to do. */
    void (*finish)(void *self, int32_t stopped);
} levin_logger;

LEVIN_END_DECLS
#endif
