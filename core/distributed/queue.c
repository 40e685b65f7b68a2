#include "core/distributed/queue.h"

#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"
#include "sdk/support/threads.h"

#include <inttypes.h>
#include <stdlib.h>

/* With this many outstanding, starting one more waits for the oldest. */
#define CAPACITY 1024

struct queue {
    backend collective;
    const levin_host *host;
    rank_client *client;
    int has_worker;
    pthread_t worker;

    pthread_mutex_t lock;
    pthread_cond_t has_work, progressed;
    uint64_t started, finished;
    int running; /* Some thread is inside the collective. */
    int stopped;
    levin_status status;
    levin_error failure;
    levin_exchange ring[CAPACITY];
};

static int on_device(const queue *self)
{
    return (self->collective.table->flags & LEVIN_COLLECTIVE_ON_DEVICE) != 0;
}

static levin_status perform(queue *self, const levin_exchange *exchange, int background,
                            levin_error *error)
{
    static const char *const names[] = {
        [LEVIN_ALL_REDUCE] = "all_reduce", [LEVIN_REDUCE_SCATTER] = "reduce_scatter",
        [LEVIN_ALL_GATHER] = "all_gather", [LEVIN_GATHER] = "gather",
        [LEVIN_BROADCAST] = "broadcast",
    };
    rank_client_count_collective(self->client);
    const int traced = self->host->run->tracing;
    levin_span span = {"exchange", names[exchange->kind], .background = background};
    if (traced)
        span.begin = clock_nanoseconds();
    LEVIN_TRY(self->collective.table->exchange(self->collective.self, exchange, error));
    if (traced) {
        span.end = clock_nanoseconds();
        self->host->trace(self->host, &span);
    }
    return LEVIN_OK;
}

/* Runs the oldest exchange. The lock is held on entry and on return, but not in between. */
static void run_oldest(queue *self, int background)
{
    const levin_exchange *exchange = &self->ring[self->finished % CAPACITY];
    self->running = 1;
    pthread_mutex_unlock(&self->lock);
    levin_error failure;
    const levin_status status = perform(self, exchange, background, &failure);
    pthread_mutex_lock(&self->lock);
    self->running = 0;
    if (status == LEVIN_OK) {
        self->finished++;
    } else {
        self->status = status;
        self->failure = failure;
    }
}

static int can_run(const queue *self)
{
    return self->status == LEVIN_OK && !self->running && self->finished < self->started;
}

static void *work(void *argument)
{
    queue *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->stopped) {
        if (can_run(self)) {
            run_oldest(self, 1);
            pthread_cond_signal(&self->progressed);
        } else {
            pthread_cond_wait(&self->has_work, &self->lock);
        }
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

levin_status queue_create(backend collective, const levin_host *host, rank_client *client,
                          queue **created, levin_error *error)
{
    queue *self = *created = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->collective = collective;
    self->host = host;
    self->client = client;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_work, NULL);
    pthread_cond_init(&self->progressed, NULL);
    if (collective.table->flags & (LEVIN_COLLECTIVE_LOCAL | LEVIN_COLLECTIVE_ON_DEVICE))
        return LEVIN_OK;
    LEVIN_TRY(thread_start_masked(&self->worker, work, self, error));
    self->has_worker = 1;
    pthread_setname_np(self->worker, "levin-exchange");
    return LEVIN_OK;
}

void queue_stop(queue *self, int failed)
{
    if (!self || self->stopped)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopped = 1;
    failed |= self->running || self->status != LEVIN_OK;
    if (self->status == LEVIN_OK)
        self->status =
            levin_fail(&self->failure, LEVIN_ABORTED, "the exchanges have been stopped.");
    pthread_cond_signal(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    if (failed && self->collective.table->abort)
        self->collective.table->abort(self->collective.self);
    if (self->has_worker)
        pthread_join(self->worker, NULL);
}

void queue_destroy(queue *self)
{
    if (!self)
        return;
    queue_stop(self, 0);
    pthread_cond_destroy(&self->progressed);
    pthread_cond_destroy(&self->has_work);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* Traced as "wait": the share of the background's time that the trainer's work did not hide. */
static void await_worker(queue *self)
{
    levin_span span = {"exchange", "wait", clock_nanoseconds()};
    pthread_cond_wait(&self->progressed, &self->lock);
    span.end = clock_nanoseconds();
    if (self->host->run->tracing)
        self->host->trace(self->host, &span);
}

/* Returns with `ticket` finished, or with the queue's failure. A caller that would only sleep does
 * the work itself, which saves two thread switches. The collective's deadline bounds the wait. */
static levin_status wait_until(queue *self, uint64_t ticket, levin_error *error)
{
    while (self->status == LEVIN_OK && self->finished < ticket) {
        if (can_run(self))
            run_oldest(self, 0);
        else
            await_worker(self);
    }
    if (self->status != LEVIN_OK)
        *error = self->failure;
    return self->status;
}

static void unlock_and_wake(queue *self)
{
    const int wake = self->has_worker && can_run(self);
    pthread_mutex_unlock(&self->lock);
    if (wake)
        pthread_cond_signal(&self->has_work);
}

levin_status queue_start(queue *self, const levin_exchange *exchange, uint64_t *ticket,
                         levin_error *error)
{
    pthread_mutex_lock(&self->lock);
    const uint64_t displaced = self->started < CAPACITY ? 0 : self->started - CAPACITY + 1;
    levin_status status = wait_until(self, displaced, error);
    if (status == LEVIN_OK) {
        self->ring[self->started % CAPACITY] = *exchange;
        *ticket = ++self->started;
        if (on_device(self))
            status = wait_until(self, *ticket, error);
    }
    unlock_and_wake(self);
    return status;
}

levin_status queue_wait(queue *self, uint64_t ticket, levin_error *error)
{
    if (ticket > self->started)
        return levin_fail(error, LEVIN_FAILED,
                          "the strategy waits for exchange %" PRIu64 ", but has started %" PRIu64
                          ".",
                          ticket, self->started);
    pthread_mutex_lock(&self->lock);
    const levin_status status = wait_until(self, ticket, error);
    unlock_and_wake(self);
    if (status == LEVIN_OK && ticket > 0 && on_device(self))
        return self->collective.table->join(self->collective.self, ticket, error);
    return status;
}

levin_status queue_drain(queue *self, levin_error *error)
{
    return queue_wait(self, self->started, error);
}
