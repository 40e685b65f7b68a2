#include "core/launch/job.h"

#include "core/launch/affinity.h"
#include "core/launch/crash.h"
#include "core/launch/rank_zero.h"
#include "core/launch/rendezvous/rendezvous.h"
#include "core/launch/shared_memory.h"
#include "core/launch/signals.h"
#include "core/launch/spawn/parent.h"
#include "core/launch/spawn/process.h"
#include "core/launch/spawn/workers.h"
#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct job {
    placement layout;
    const plugin_context *plugins;
    double timeout;
    uint64_t generation; /* Counts this process's jobs that have workers or other tasks. */
    shared_memory shared_memory;
    job_abort_handler abort_handler;

    rank_function body;
    void *context;
    int sockets[MAX_RANKS_PER_TASK]; /* Control connections that no rank has taken yet, or -1. */
    coordinator *coordinator;
    rendezvous rendezvous;
};

static uint64_t generations;

static int has_workers(const job *self)
{
    return self->layout.request.launch == LEVIN_LAUNCH_EXEC && self->layout.ranks_per_task > 1;
}

levin_status job_create(const placement *layout, const plugin_context *context, job **created,
                        levin_error *error)
{
    job *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    crash_set_rank(placement_rank(layout, layout->index));
    self->layout = *layout;
    self->plugins = context;
    self->shared_memory =
        (shared_memory){.lock = PTHREAD_MUTEX_INITIALIZER, .exported = layout->world_size > 1};
    if (has_workers(self) || layout->task.size > 1)
        self->generation = ++generations;
    return LEVIN_OK;
}

void job_destroy(job *self)
{
    if (!self)
        return;
    shared_memory_free(&self->shared_memory);
    free(self);
}

void job_set_abort_handler(job *self, job_abort_handler abort_handler)
{
    self->abort_handler = abort_handler;
}

int job_is_worker(const job *self)
{
    return self->layout.index > 0;
}

levin_status job_share(job *self, rank_client *client, const char *key, uint64_t size,
                       levin_fill fill, void *context, const void **memory, levin_error *error)
{
    return shared_memory_get(&self->shared_memory, client, key, size, fill, context, memory, error);
}

static int is_failure(levin_status status)
{
    return status != LEVIN_OK && status != LEVIN_STOPPED;
}

static levin_status enter_rank(rank_client *client, int32_t index, void *context,
                               levin_error *error)
{
    job *self = context;
    /* Every rank has joined, so no task needs this one's store. It is closed now, so that task 0
     * cannot write the next call's entry to it. */
    if (index == 0 && self->layout.task.rank > 0)
        rendezvous_close(&self->rendezvous);
    if (self->layout.standalone && has_workers(self))
        LEVIN_TRY(shared_memory_publish(&self->shared_memory, client, error));
    return self->body(client, index, self->context, error);
}

static void abort_process(void *context, levin_status status, const levin_error *result)
{
    job *self = context;
    if (self->layout.index > 0)
        worker_report_exit(self->generation, status);
    else if (has_workers(self))
        workers_reap_stuck(self->generation, 0);
    self->abort_handler(status, result, job_is_worker(self));
}

static int take_socket(job *self, int32_t index)
{
    const int socket = self->sockets[index];
    self->sockets[index] = -1;
    return socket;
}

static levin_status run_rank(job *self, int32_t index, levin_error *error)
{
    /* Forked ranks are ended by their parent. */
    const int may_abort = self->abort_handler && self->layout.request.launch != LEVIN_LAUNCH_FORK;
    const rank_client_config config = {.layout = &self->layout,
                                       .index = index,
                                       .timeout = self->timeout,
                                       .socket = take_socket(self, index),
                                       .body = enter_rank,
                                       .context = self,
                                       .on_stuck = may_abort ? abort_process : NULL};
    return rank_client_run(&config, error);
}

/* Makes a control connection for each of this task's ranks, and in task 0 the coordinator. */
static levin_status connect_ranks(job *self, levin_error *error)
{
    const placement *layout = &self->layout;
    rendezvous_init(&self->rendezvous, layout, self->plugins, self->timeout, self->generation);
    if (layout->task.rank > 0)
        return rendezvous_connect(&self->rendezvous, self->sockets, error);
    LEVIN_TRY(coordinator_create(layout->world_size, self->timeout, &self->coordinator, error));
    for (int32_t index = 0; index < layout->ranks_per_task; index++) {
        int ends[2];
        LEVIN_TRY(connection_pair(ends, error));
        coordinator_add_rank(self->coordinator, index, ends[0],
                             has_workers(self) ? workers_pid(index) : 0);
        self->sockets[index] = ends[1];
    }
    if (layout->task.size > 1)
        LEVIN_TRY(rendezvous_publish(&self->rendezvous, self->coordinator, error));
    return coordinator_start(self->coordinator, error);
}

static levin_status run_as_parent(job *self, levin_error *error)
{
    if (has_workers(self))
        LEVIN_TRY(workers_start(&self->layout, self->timeout, error));
    LEVIN_TRY(connect_ranks(self, error));
    for (int32_t index = 1; index < self->layout.ranks_per_task; index++)
        workers_send_connection(index, self->generation, take_socket(self, index));
    const levin_status status = run_rank(self, 0, error);
    if (has_workers(self) && is_failure(status))
        workers_reap_stuck(self->generation, teardown_seconds(status));
    return status;
}

static levin_status run_as_child(job *self, levin_error *error)
{
    const int32_t index = self->layout.index;
    LEVIN_TRY(
        worker_receive_connection(self->generation, self->timeout, &self->sockets[index], error));
    const levin_status status = run_rank(self, index, error);
    if (is_failure(status))
        worker_report_exit(self->generation, status);
    return status;
}

typedef struct rank_thread {
    job *job;
    int32_t index;
    pthread_t thread;
} rank_thread;

static void *run_on_thread(void *context)
{
    const rank_thread *self = context;
    levin_error ignored; /* The task's first rank returns the same result. */
    (void)run_rank(self->job, self->index, &ignored);
    return NULL;
}

static levin_status run_threads(job *self, levin_error *error)
{
    LEVIN_TRY(connect_ranks(self, error));
    const int32_t count = self->layout.ranks_per_task;
    rank_thread threads[MAX_RANKS_PER_TASK];
    levin_status status = LEVIN_OK;
    int32_t started = 1;
    while (status == LEVIN_OK && started < count) {
        rank_thread *next = &threads[started];
        *next = (rank_thread){.job = self, .index = started};
        status = thread_start_masked(&next->thread, run_on_thread, next, error);
        started += status == LEVIN_OK;
    }
    if (status == LEVIN_OK)
        status = run_rank(self, 0, error);
    else /* The coordinator ends the other ranks when it loses this one. */
        close(take_socket(self, 0));
    for (int32_t index = 1; index < started; index++)
        pthread_join(threads[index].thread, NULL);
    return status;
}

/* Leaves the coordinator's end of the child's connection in `sockets`. */
static levin_status fork_rank(job *self, int32_t index, pid_t *child, levin_error *error)
{
    int ends[2];
    LEVIN_TRY(connection_pair(ends, error));
    self->sockets[index] = ends[0];
    *child = process_fork_program();
    if (*child == 0) {
        for (int32_t other = 0; other <= index; other++)
            close(take_socket(self, other));
        self->sockets[index] = ends[1];
        rank_zero_set_process_rank(index);
        crash_set_rank(index);
        const levin_status status = run_rank(self, index, error);
        (void)fflush(NULL);
        if (status == LEVIN_TIMEOUT)
            process_wake_parent();
        _exit(is_failure(status));
    }
    const int cause = errno;
    close(ends[1]);
    if (*child < 0)
        return levin_fail(error, LEVIN_FAILED, "cannot start rank %d: %s.", index, strerror(cause));
    return LEVIN_OK;
}

static levin_status supervise(job *self, const pid_t *children, levin_error *error)
{
    const int32_t count = self->layout.ranks_per_task;
    LEVIN_TRY(coordinator_create(count, self->timeout, &self->coordinator, error));
    for (int32_t index = 0; index < count; index++)
        coordinator_add_rank(self->coordinator, index, take_socket(self, index), children[index]);
    LEVIN_TRY(coordinator_start(self->coordinator, error));
    levin_status status = LEVIN_OK;
    int forwarded = 0;
    do {
        if (forwarded || !(forwarded = signals_pending()))
            continue;
        for (int32_t index = 0; index < count; index++)
            signals_forward(children[index], forwarded);
    } while (!coordinator_wait(self->coordinator, 0.02, &status, error));
    return status;
}

static levin_status run_forked(job *self, levin_error *error)
{
    const int32_t count = self->layout.ranks_per_task;
    pid_t children[MAX_RANKS_PER_TASK] = {0};
    process_prepare_fork();
    levin_status status = LEVIN_OK;
    for (int32_t index = 0; status == LEVIN_OK && index < count; index++)
        status = fork_rank(self, index, &children[index], error);
    if (status == LEVIN_OK)
        status = supervise(self, children, error);
    const double seconds = is_failure(status) ? teardown_seconds(status) : self->timeout;
    stopwatch waited = {0};
    for (int32_t index = 0; index < count && children[index] > 0; index++)
        process_reap(children[index], &waited, seconds);
    return status;
}

static levin_status launch(job *self, levin_error *error)
{
    switch (self->layout.request.launch) {
    case LEVIN_LAUNCH_NONE:
        return run_rank(self, 0, error);
    case LEVIN_LAUNCH_EXEC:
        return self->layout.index > 0 ? run_as_child(self, error) : run_as_parent(self, error);
    case LEVIN_LAUNCH_FORK:
        return run_forked(self, error);
    case LEVIN_LAUNCH_THREADS:
        return run_threads(self, error);
    default:
        return levin_fail(error, LEVIN_INVALID, "the strategy asks for an unknown launch, %d.",
                          self->layout.request.launch);
    }
}

levin_status job_run(job *self, rank_function body, void *context, levin_error *error)
{
    const int32_t count = self->layout.ranks_per_task;
    for (int32_t index = 0; index < count; index++)
        self->sockets[index] = -1;
    self->body = body;
    self->context = context;
    self->timeout = options_get(self->plugins->options, "timeout")->real;
    descriptors_reserve(3 * (int64_t)count);
    const cpu_mask callers_mask = affinity_get();
    if (affinity_is_requested())
        affinity_unbind();

    const levin_status status = launch(self, error);

    if (affinity_is_requested())
        affinity_set(&callers_mask);
    for (int32_t index = 0; index < count; index++)
        descriptor_close(&self->sockets[index]);
    coordinator_destroy(self->coordinator);
    rendezvous_close(&self->rendezvous);
    self->coordinator = NULL;
    return status;
}

void job_announce_failure(const job *created, const levin_task *task, const plugin_context *context,
                          levin_status status, const levin_error *cause)
{
    if (task->size <= 1 || (created && (created->body || created->layout.task.size == 1)))
        return;
    const uint64_t generation = created ? created->generation : ++generations;
    /* A worker's parent speaks for the task. An MPI launcher ends the other tasks itself. */
    if (parent_info_get()->index > 0 || (task->has_mpi && !task->main_address))
        return;
    const placement tasks = {.task = *task, .world_size = task->size, .ranks_per_task = 1};
    const double seconds = fmin(ABORT_SECONDS, options_get(context->options, "timeout")->real);
    rendezvous failed;
    rendezvous_init(&failed, &tasks, context, seconds, generation);
    rendezvous_abort(&failed, status, cause);
    rendezvous_close(&failed);
}
