/* A run on an MLflow server. Every call blocks, and may be repeated after a failure.
 *
 * The server picks a run's id, but may not have answered by the time of a checkpoint. So the run is
 * known by a key that Levin picks, which it carries as a tag. Looking that up before creating the
 * run serves a resume, and a retry after an answer was lost. */
#ifndef LEVIN_MLFLOW_TRACKED_RUN_H
#define LEVIN_MLFLOW_TRACKED_RUN_H

#include "plugins/loggers/mlflow/rest.h"

enum { RUN_KEY_SIZE = 33, NAME_SIZE = 251, MAX_BATCH_POINTS = 1000 };

typedef struct metric_point {
    double value;
    int64_t step, milliseconds;
    char name[NAME_SIZE];
} metric_point;

typedef struct tracked_run {
    rest_client client;
    char key[RUN_KEY_SIZE]; /* Hexadecimal. */
    const char *experiment;
    const char *name;   /* NULL lets the server make one up. */
    json_t *parameters; /* An object of strings. */
    json_t *id;         /* NULL until the run has been started. */
} tracked_run;

int64_t unix_milliseconds(void);
/* Replaces what MLflow does not allow in the name of a metric or a parameter with underscores. */
void name_for_mlflow(char allowed[NAME_SIZE], const char *name);

/* Finds or creates the experiment and the run, marks it as running, and logs its parameters. */
levin_status tracked_run_start(tracked_run *self, levin_error *error);
levin_status tracked_run_log(tracked_run *self, const metric_point *points, size_t count,
                             levin_error *error);
/* `status` is FINISHED, KILLED or FAILED. */
levin_status tracked_run_end(tracked_run *self, const char *status, levin_error *error);
void tracked_run_free(tracked_run *self);

#endif
