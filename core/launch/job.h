/* A job is the set of ranks that run one trainer call. This module starts them, connects them and
 * supervises them.
 *
 * A launcher, or the user, starts tasks. Each task runs one or more ranks (placement.h): on the
 * calling thread, in worker processes (spawn/) or on threads. Task 0 also runs the coordinator, to
 * which every rank keeps a control connection (rendezvous/protocol.h). The coordinator detects
 * failed, lost and stalled ranks, and sends one result to all, so that every rank ends with the
 * same status and message. Tensors do not use these connections: see core/distributed. */
#ifndef LEVIN_CORE_JOB_H
#define LEVIN_CORE_JOB_H

#include "core/launch/rendezvous/rank_client.h"
#include "core/registry/instance.h"

typedef struct job job;

/* Starts no process and opens no connection. `context` is used to load the store plugin. */
levin_status job_create(const placement *layout, const plugin_context *context, job **created,
                        levin_error *error);
/* Also unmaps the memory that `job_share` returned. Ignores NULL. */
void job_destroy(job *self);

/* Runs `body` for each of this task's ranks, once all ranks of the job have joined. When one rank
 * fails or dies, all return its status and message. LEVIN_STOPPED from `body` is a clean end. */
levin_status job_run(job *self, rank_function body, void *context, levin_error *error);
/* An abort handler ends the process. `is_worker` is the value of `job_is_worker`. */
typedef void (*job_abort_handler)(levin_status status, const levin_error *error, int is_worker);
/* The handler is called, on another thread, if the job has failed and a rank of this process does
 * not return within a few seconds. Only a program that owns its process should set one. */
void job_set_abort_handler(job *self, job_abort_handler abort_handler);
/* Whether Levin started this process. A worker need not report a result: its parent has it too. */
int job_is_worker(const job *self);

/* Tells a launcher's other tasks that this one has failed before `job_run`, so that they end with
 * its message instead of waiting for it. Takes a few seconds at most. `created` may be NULL. */
void job_announce_failure(const job *created, const levin_task *task, const plugin_context *context,
                          levin_status status, const levin_error *cause);

/* Implements `levin_host.share`. A standalone job may call it before `job_run`, with no client. */
levin_status job_share(job *self, rank_client *client, const char *key, uint64_t size,
                       levin_fill fill, void *context, const void **memory, levin_error *error);

#endif
