#include "plugins/loggers/mlflow/sender.h"

#include "sdk/support/integers.h"
#include "sdk/support/threads.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { QUEUE_POINTS = 1 << 15 };
static const double BATCH_SECONDS = 1, LONGEST_BACK_OFF_SECONDS = 30;

struct sender {
    const levin_host *host;
    tracked_run *run;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;

    /* Under the lock. Points are numbered from 0, and the queue holds [first, end). */
    int64_t first, end;
    const char *final_status; /* Set once the sender is to stop. */
    double timeout, deadline;

    /* The thread's own. */
    int64_t delivered;
    int failures;        /* In a row. */
    levin_error failure; /* The latest; empty if there has been none. */
    metric_point batch[MAX_BATCH_POINTS];

    metric_point queue[QUEUE_POINTS]; /* Under the lock. */
};

static bool is_past_deadline(void *opaque)
{
    sender *self = opaque;
    pthread_mutex_lock(&self->lock);
    const bool is_past = self->final_status && clock_seconds() > self->deadline;
    pthread_mutex_unlock(&self->lock);
    return is_past;
}

void sender_add(sender *self, const metric_point *point)
{
    pthread_mutex_lock(&self->lock);
    self->queue[self->end++ % QUEUE_POINTS] = *point;
    self->first = max_i64(self->first, self->end - QUEUE_POINTS);
    if (self->end - self->first == MAX_BATCH_POINTS)
        pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

/* Takes the points up to `end` off the queue, and gives a stopping sender time for the next. */
static void advance(sender *self, int64_t end)
{
    pthread_mutex_lock(&self->lock);
    self->first = max_i64(self->first, end);
    self->deadline = clock_seconds() + self->timeout;
    pthread_mutex_unlock(&self->lock);
}

static levin_status send_batch(sender *self, int64_t *count, levin_error *error)
{
    pthread_mutex_lock(&self->lock);
    const int64_t first = self->first;
    *count = min_i64(self->end - first, MAX_BATCH_POINTS);
    for (int64_t i = 0; i < *count; i++)
        self->batch[i] = self->queue[(first + i) % QUEUE_POINTS];
    pthread_mutex_unlock(&self->lock);
    if (*count == 0)
        return LEVIN_OK;
    const levin_status status = tracked_run_log(self->run, self->batch, (size_t)*count, error);
    if (status == LEVIN_OK)
        self->delivered += *count;
    /* A batch that the server finds invalid would hold up all later ones. */
    if (status == LEVIN_OK || self->run->client.code == 400)
        advance(self, first + *count);
    return status;
}

/* Sends until less than a whole batch was waiting. */
static levin_status send_waiting(sender *self, levin_error *error)
{
    if (!self->run->id) {
        LEVIN_TRY(tracked_run_start(self->run, error));
        advance(self, 0);
    }
    for (int64_t count = MAX_BATCH_POINTS; count == MAX_BATCH_POINTS;)
        LEVIN_TRY(send_batch(self, &count, error));
    return LEVIN_OK;
}

static bool try_sending(sender *self)
{
    levin_error error;
    const bool is_sent = send_waiting(self, &error) == LEVIN_OK;
    self->failures = is_sent ? 0 : self->failures + 1;
    if (!is_sent)
        self->failure = error;
    return is_sent;
}

/* Returns the final status once there is one. */
static const char *wait_for_work(sender *self)
{
    const double seconds = fmin(ldexp(BATCH_SECONDS, self->failures), LONGEST_BACK_OFF_SECONDS);
    const double until = clock_seconds() + seconds;
    pthread_mutex_lock(&self->lock);
    while (!self->final_status && clock_seconds() < until &&
           (self->failures > 0 || self->end - self->first < MAX_BATCH_POINTS))
        (void)condition_wait(&self->changed, &self->lock, until - clock_seconds());
    const char *status = self->final_status;
    pthread_mutex_unlock(&self->lock);
    return status;
}

static void *work(void *opaque)
{
    sender *self = opaque;
    const char *final_status = NULL;
    while (!final_status) {
        const bool has_warned = self->failure.message[0] != '\0', is_sent = try_sending(self);
        if (is_past_deadline(self))
            return NULL;
        if (!is_sent && !has_warned)
            levin_say(self->host, LEVIN_WARNING,
                      "cannot log to MLflow (%s). Training goes on, and Levin keeps trying.",
                      self->failure.message);
        final_status = wait_for_work(self);
    }
    levin_error error;
    if (try_sending(self) && tracked_run_end(self->run, final_status, &error) != LEVIN_OK)
        levin_say(self->host, LEVIN_WARNING, "cannot end the run in MLflow (%s).", error.message);
    return NULL;
}

static void sender_free(sender *self)
{
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

levin_status sender_start(sender **self, const levin_host *host, tracked_run *run, const char *uri,
                          levin_error *error)
{
    sender *made = calloc(1, sizeof *made);
    if (!made)
        return out_of_memory(error);
    made->host = host;
    made->run = run;
    pthread_mutex_init(&made->lock, NULL);
    condition_init(&made->changed);
    levin_status status = rest_open(&run->client, uri, is_past_deadline, made, error);
    if (status == LEVIN_OK)
        status = thread_start_masked(&made->thread, work, made, error);
    if (status == LEVIN_OK)
        *self = made;
    else
        sender_free(made);
    return status;
}

void sender_stop(sender *self, const char *status, double timeout)
{
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->final_status = status;
    self->timeout = timeout;
    self->deadline = clock_seconds() + timeout;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    if (self->delivered < self->end)
        levin_say(self->host, LEVIN_WARNING,
                  "%" PRId64 " of %" PRId64 " values did not reach MLflow (%s).",
                  self->end - self->delivered, self->end,
                  self->failure.message[0] ? self->failure.message
                                           : "it was too slow; raise --log-every-n-steps");
    sender_free(self);
}
