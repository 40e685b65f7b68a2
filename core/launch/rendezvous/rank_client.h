/* One rank's end of the control connection. A thread of its own listens there and sends the signs
 * of life, so that neither depends on what the rank is busy with. See also job.h. */
#ifndef LEVIN_CORE_RANK_CLIENT_H
#define LEVIN_CORE_RANK_CLIENT_H

#include "core/launch/job.h"
#include "sdk/support/buffer.h"

typedef struct rank_client_config {
    const placement *placement;
    int32_t index;
    double timeout;
    int socket; /* To the hub; the member closes it. -1 for a run without ranks. */
    rank_function body;
    void *context;
    /* Optional. The job is lost and the body has not returned. Called on the listening thread. */
    void (*stuck)(void *context, levin_status status, const levin_error *verdict);
} rank_client_config;

/* Meets the others, runs the body, and returns the job's verdict. */
levin_status rank_client_run(const rank_client_config *plan, levin_error *error);

int32_t rank_client_rank(const rank_client *me);
/* Small values that the hub holds for the whole job. `rank_client_get` waits for the key to be set.
 */
levin_status rank_client_set(rank_client *me, const char *key, levin_bytes value,
                             levin_error *error);
levin_status rank_client_get(rank_client *me, const char *key, buffer *value, levin_error *error);

/* Fails with LEVIN_STOPPED once SIGINT or SIGTERM has waited a moment for ranks that have yet to
 * meet. `*noticed` starts at 0. The other signals warn of a time limit, and can wait for a step. */
levin_status meeting_check(double *noticed, levin_error *error);
/* The seconds that a rank is given to wind up after a verdict of that status. */
double winding_up_time(levin_status verdict);

#endif
