/* The thread that sends metrics to MLflow, and the bounded queue that feeds it.
 *
 * The trainer only copies a point into the queue, where a full one loses its oldest. The thread
 * sends a batch a second, and after a failure keeps the points and tries again, less and less
 * often. Only `sender_stop` waits for the server. */
#ifndef LEVIN_MLFLOW_SENDER_H
#define LEVIN_MLFLOW_SENDER_H

#include "plugins/loggers/mlflow/tracked_run.h"

#include <levin/host.h>

typedef struct sender sender;

/* `run` belongs to the thread until it has stopped. */
levin_status sender_start(sender **self, const levin_host *host, tracked_run *run, const char *uri,
                          levin_error *error);
void sender_add(sender *self, const metric_point *point);
/* Sends the rest and ends the run with `status`, warns of any points that were lost, and frees the
 * sender. Gives up at a failure, or when a batch takes longer than `timeout`. Ignores NULL. */
void sender_stop(sender *self, const char *status, double timeout);

#endif
