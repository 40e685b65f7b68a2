#include "core/launch/job.h"

#include "core/launch/rendezvous/rendezvous.h"
#include "core/launch/shared_memory.h"
#include "core/launch/signals.h"
#include "core/launch/spawn/parent.h"
#include "core/launch/spawn/process.h"
#include "core/launch/spawn/workers.h"
#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct job {
    placement placement;
    const plugin_context *plugins;
    double timeout;
    uint64_t call; /* Among this process's jobs that involve lasting processes. */
    shares shares;
    job_abort_handler last_resort;

    rank_function body;
    void *context;
    int *sockets; /* By index: the control connections that no rank has taken yet, or -1. */
    hub *hub;
    meeting meeting;
};

static int has_brood(const job *self)
{
    return self->placement.request.launch == LEVIN_LAUNCH_EXEC &&
           self->placement.ranks_per_task > 1;
}

levin_status job_create(const placement *shape, const plugin_context *context, job **created,
                        levin_error *error)
{
    static uint64_t calls;
    job *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->placement = *shape;
    self->plugins = context;
    self->shares =
        (shares){.lock = PTHREAD_MUTEX_INITIALIZER, .wanted_elsewhere = shape->world_size > 1};
    if (has_brood(self) || shape->task.size > 1)
        self->call = ++calls;
    return LEVIN_OK;
}

void job_destroy(job *self)
{
    if (!self)
        return;
    shares_free(&self->shares);
    free(self);
}

void job_set_abort_handler(job *self, job_abort_handler last_resort)
{
    self->last_resort = last_resort;
}

int job_is_worker(const job *self)
{
    return self->placement.index > 0;
}

levin_status job_share(job *self, rank_client *me, const char *key, uint64_t size, levin_fill fill,
                       void *context, const void **memory, levin_error *error)
{
    return shares_get(&self->shares, me, key, size, fill, context, memory, error);
}

static int is_failure(levin_status status)
{
    return status != LEVIN_OK && status != LEVIN_STOPPED;
}

static levin_status enter_body(rank_client *me, int32_t index, void *context, levin_error *error)
{
    job *self = context;
    if (self->placement.standalone && has_brood(self))
        LEVIN_TRY(shares_offer(&self->shares, me, error));
    return self->body(me, index, self->context, error);
}

static void give_up(void *context, levin_status status, const levin_error *verdict)
{
    job *self = context;
    if (self->placement.index > 0)
        brood_report_back(self->call, status);
    else if (has_brood(self))
        brood_recall(self->call, 0);
    self->last_resort(status, verdict, job_is_worker(self));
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
    const int may_give_up =
        self->last_resort && self->placement.request.launch != LEVIN_LAUNCH_FORK;
    const rank_client_config plan = {.placement = &self->placement,
                                     .index = index,
                                     .timeout = self->timeout,
                                     .socket = take_socket(self, index),
                                     .body = enter_body,
                                     .context = self,
                                     .stuck = may_give_up ? give_up : NULL};
    return rank_client_run(&plan, error);
}

/* Makes a control connection for each of this task's ranks, and in the first task the hub. */
static levin_status connect_ranks(job *self, levin_error *error)
{
    const placement *shape = &self->placement;
    meeting_prepare(&self->meeting, shape, self->plugins, self->timeout, self->call);
    if (shape->task.rank > 0)
        return meeting_join(&self->meeting, self->sockets, error);
    LEVIN_TRY(hub_create(shape->world_size, self->timeout, &self->hub, error));
    for (int32_t index = 0; index < shape->ranks_per_task; index++) {
        int ends[2];
        LEVIN_TRY(channel_pair(ends, error));
        hub_seat(self->hub, index, ends[0], has_brood(self) ? brood_process(index) : 0);
        self->sockets[index] = ends[1];
    }
    if (shape->task.size > 1)
        LEVIN_TRY(meeting_host(&self->meeting, self->hub, error));
    return hub_start(self->hub, error);
}

static levin_status run_as_parent(job *self, levin_error *error)
{
    if (has_brood(self))
        LEVIN_TRY(brood_gather(&self->placement, self->timeout, error));
    LEVIN_TRY(connect_ranks(self, error));
    for (int32_t index = 1; index < self->placement.ranks_per_task; index++)
        brood_invite(index, self->call, take_socket(self, index));
    const levin_status status = run_rank(self, 0, error);
    if (has_brood(self) && is_failure(status))
        brood_recall(self->call, clock_seconds() + winding_up_time(status));
    return status;
}

static levin_status run_as_child(job *self, levin_error *error)
{
    const int32_t index = self->placement.index;
    LEVIN_TRY(brood_await_invitation(self->call, self->timeout, &self->sockets[index], error));
    const levin_status status = run_rank(self, index, error);
    if (is_failure(status))
        brood_report_back(self->call, status);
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
    levin_error same_as_first;
    (void)run_rank(self->job, self->index, &same_as_first);
    return NULL;
}

static levin_status run_threads(job *self, levin_error *error)
{
    LEVIN_TRY(connect_ranks(self, error));
    const int32_t count = self->placement.ranks_per_task;
    rank_thread *threads = calloc((size_t)count, sizeof *threads);
    if (!threads)
        return out_of_memory(error);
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
    else /* The hub sends the others home when it loses this one. */
        close(take_socket(self, 0));
    for (int32_t index = 1; index < started; index++)
        pthread_join(threads[index].thread, NULL);
    free(threads);
    return status;
}

/* Leaves the hub's end of the child's connection in `sockets`. */
static levin_status fork_rank(job *self, int32_t index, pid_t *child, levin_error *error)
{
    int ends[2];
    LEVIN_TRY(channel_pair(ends, error));
    self->sockets[index] = ends[0];
    *child = child_fork();
    if (*child == 0) {
        for (int32_t other = 0; other <= index; other++)
            close(take_socket(self, other));
        self->sockets[index] = ends[1];
        lineage_set_process_rank(index);
        const levin_status status = run_rank(self, index, error);
        (void)fflush(NULL);
        if (status == LEVIN_TIMEOUT)
            child_wake_parent();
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
    const int32_t count = self->placement.ranks_per_task;
    LEVIN_TRY(hub_create(count, self->timeout, &self->hub, error));
    for (int32_t index = 0; index < count; index++)
        hub_seat(self->hub, index, take_socket(self, index), children[index]);
    LEVIN_TRY(hub_start(self->hub, error));
    levin_status status = LEVIN_OK;
    int forwarded = 0;
    do {
        if (forwarded || !(forwarded = signals_pending()))
            continue;
        for (int32_t index = 0; index < count; index++)
            signals_forward(children[index], forwarded);
    } while (!hub_await(self->hub, 0.02, &status, error));
    return status;
}

static levin_status run_forked(job *self, levin_error *error)
{
    const int32_t count = self->placement.ranks_per_task;
    pid_t *children = calloc((size_t)count, sizeof *children);
    if (!children)
        return out_of_memory(error);
    children_prepare();
    levin_status status = LEVIN_OK;
    for (int32_t index = 0; status == LEVIN_OK && index < count; index++)
        status = fork_rank(self, index, &children[index], error);
    if (status == LEVIN_OK)
        status = supervise(self, children, error);
    const double deadline =
        clock_seconds() + (is_failure(status) ? winding_up_time(status) : self->timeout);
    for (int32_t index = 0; index < count && children[index] > 0; index++)
        child_reap(children[index], deadline);
    free(children);
    return status;
}

static levin_status launch(job *self, levin_error *error)
{
    switch (self->placement.request.launch) {
    case LEVIN_LAUNCH_NONE:
        return run_rank(self, 0, error);
    case LEVIN_LAUNCH_EXEC:
        return self->placement.index > 0 ? run_as_child(self, error) : run_as_parent(self, error);
    case LEVIN_LAUNCH_FORK:
        return run_forked(self, error);
    case LEVIN_LAUNCH_THREADS:
        return run_threads(self, error);
    default:
        return levin_fail(error, LEVIN_INVALID, "the strategy asks for an unknown launch, %d.",
                          self->placement.request.launch);
    }
}

levin_status job_run(job *self, rank_function body, void *context, levin_error *error)
{
    const int32_t count = self->placement.ranks_per_task;
    self->sockets = calloc((size_t)count, sizeof *self->sockets);
    if (!self->sockets)
        return out_of_memory(error);
    for (int32_t index = 0; index < count; index++)
        self->sockets[index] = -1;
    self->body = body;
    self->context = context;
    self->timeout = options_get(self->plugins->options, "timeout")->real;
    descriptors_reserve(3 * (int64_t)count);

    const levin_status status = launch(self, error);

    for (int32_t index = 0; index < count; index++)
        descriptor_close(&self->sockets[index]);
    free(self->sockets);
    self->sockets = NULL;
    meeting_close(&self->meeting);
    hub_destroy(self->hub);
    self->hub = NULL;
    return status;
}
