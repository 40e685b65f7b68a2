/* One rank's end of its control connection. A background thread receives messages and sends
 * heartbeats, so that neither depends on what the rank is computing. */
#ifndef LEVIN_CORE_RANK_CLIENT_H
#define LEVIN_CORE_RANK_CLIENT_H

#include "core/launch/placement.h"
#include "sdk/support/buffer.h"

typedef struct rank_client rank_client;

/* A rank's main function. `index` numbers the rank within its task. */
typedef levin_status (*rank_function)(rank_client *client, int32_t index, void *context,
                                      levin_error *error);

typedef struct rank_client_config {
    const placement *layout;
    int32_t index;
    double timeout;
    int socket; /* Connected to the coordinator, and closed by the client. -1 for a lone rank. */
    rank_function body;
    void *context;
    /* Optional. Called on the background thread if `body` outlasts the job's failure. */
    void (*on_stuck)(void *context, levin_status status, const levin_error *result);
} rank_client_config;

/* Joins the job, runs `body`, and returns the job's result. */
levin_status rank_client_run(const rank_client_config *config, levin_error *error);
/* How long a rank may take to return after the job has ended with this status. */
double teardown_seconds(levin_status result);

/* The remaining functions are for use while `body` runs. */

/* As `placement_fill_run`, corrected by the topology: which ranks share a machine or its cores. */
void rank_client_fill_run(const rank_client *self, levin_run *run);
/* Binds the calling thread to this rank's own cores, if the user asked for that (affinity.h). Call
 * it after `rank_client_fill_run`, which counts the cores that the ranks share. */
void rank_client_bind(const rank_client *self);
int32_t rank_client_rank(const rank_client *self);
/* The lowest rank that can share memory with `rank`. It identifies that rank's machine. */
int32_t rank_client_machine(const rank_client *self, int32_t rank);
/* The address at which the other ranks can reach this one. */
const char *rank_client_address(const rank_client *self);
/* Whether each rank of the job is an MPI process. */
int rank_client_has_mpi(const rank_client *self);

/* Implements `levin_host.check`: fails once the job has ended. */
levin_status rank_client_check(rank_client *self, levin_error *error);
/* Reports the failure that `body` is about to return. Call it before closing the collective, or the
 * other ranks' broken connections may be reported as the cause. */
void rank_client_report_failure(rank_client *self, levin_status status, const levin_error *error);
/* Progress counters, for messages and for finding a straggler. Any thread; cheap. */
void rank_client_set_step(rank_client *self, int64_t step);
void rank_client_count_collective(rank_client *self);

/* A barrier that fails on all ranks, with LEVIN_INVALID and the differences, unless all pass the
 * same NAME=VALUE lines. */
levin_status rank_client_require_equal(rank_client *self, const char *lines, levin_error *error);
/* The coordinator's key-value store, with the semantics of `levin_peers`' `set` and `get`. Each
 * scope has its own keys. */
levin_status rank_client_set(rank_client *self, const char *scope, const char *key,
                             levin_bytes value, levin_error *error);
levin_status rank_client_get(rank_client *self, const char *scope, const char *key, void *value,
                             uint64_t *size, levin_error *error);

#endif
