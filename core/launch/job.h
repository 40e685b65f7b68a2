/* Starts a job's ranks, brings them together, and watches them until the end. */
#ifndef LEVIN_CORE_JOB_H
#define LEVIN_CORE_JOB_H

#include "core/launch/placement.h"
#include "core/registry/instance.h"

#include <levin/collective.h>

typedef struct job job;
/* One rank of a running job. */
typedef struct rank_client rank_client;

/* Starts and contacts nothing. Stores get a copy of `context` with their own services. */
levin_status job_create(const placement *shape, const plugin_context *context, job **created,
                        levin_error *error);
/* Also unmaps what `job_share` gave out. Ignores NULL. */
void job_destroy(job *self);

/* A rank's work. `index` is its place among its task's ranks. */
typedef levin_status (*rank_function)(rank_client *me, int32_t index, void *context,
                                      levin_error *error);

/* Runs `body` for each rank that this call hosts, once all ranks have met: on the calling thread,
 * in forked children, or on threads, of which the caller is index 0. When one rank fails or dies,
 * all end with its status and its message, which gains its number if the fault was its alone.
 * A timeout names the rank that stalled. LEVIN_STOPPED from a body is a clean end. */
levin_status job_run(job *self, rank_function body, void *context, levin_error *error);
/* Ends the process. `silent` is as for `job_is_worker`. */
typedef void (*job_abort_handler)(levin_status status, const levin_error *error, int silent);
/* For a program that owns its process. If the job is lost and a body here has not returned soon
 * after, `last_resort` is called, on another thread, with what `job_run` would have returned. */
void job_set_abort_handler(job *self, job_abort_handler last_resort);
/* Whether this process was started by Levin and its parent knows how `job_run` ended. */
int job_is_worker(const job *self);

/* The host's `share`. `me` is NULL before `job_run`, which only a job that is `standalone` may use.
 */
levin_status job_share(job *self, rank_client *me, const char *key, uint64_t size, levin_fill fill,
                       void *context, const void **memory, levin_error *error);

/* As `placement_fill_run`, but with what the ranks learnt when they met: who shares which cores. */
void rank_client_fill_run(const rank_client *me, levin_run *run);
/* Reports the failure that the body is about to return. Calling it before the collective is closed
 * keeps the other ranks' broken connections from being taken for the cause. */
void rank_client_report_failure(rank_client *me, levin_status status, const levin_error *error);
/* The host's `check`. */
levin_status rank_client_check(rank_client *me, levin_error *error);
/* For messages, and for finding the rank that stalled. Any thread; cheap. */
void rank_client_set_step(rank_client *me, int64_t step);
void rank_client_count_collective(rank_client *me);

/* Fails with LEVIN_INVALID on all ranks, naming the difference, unless all give the same lines of
 * the form NAME=VALUE. Blocks. */
levin_status rank_client_require_equal(rank_client *me, const char *facts, levin_error *error);

/* The lowest rank whose memory `rank` can share. */
int32_t rank_client_machine(const rank_client *me, int32_t rank);
/* The means for some ranks, in rising order and this one among them, to open a collective. `scope`
 * tells it apart from other sets. The result lives as long as the member. */
levin_status rank_client_peers(rank_client *me, const char *scope, const int32_t *ranks,
                               int32_t count, const levin_device *device, const levin_peers **peers,
                               levin_error *error);

#endif
