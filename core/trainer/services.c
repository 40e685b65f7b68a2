/* The trainer's half of the host table, and its calls to loggers and callbacks. */
#include "core/trainer/session.h"
#include "sdk/support/clock.h"

#include <levin/logger.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The core's own parts are handed `context.services` itself, which is no instance's table. */
static session *session_of(const levin_host *host)
{
    return (session *)((const char *)host->run - offsetof(session, run));
}

static void say(const levin_host *host, int32_t level, const char *text)
{
    if (host->run->rank != 0 || !session_of(host)->call->verbose)
        return;
    /* On a terminal, a progress bar may be on this line. */
    (void)fprintf(stderr, "%slevin: %s%s\n", isatty(STDERR_FILENO) ? "\033[K" : "",
                  level == LEVIN_WARNING ? "warning: " : "", text);
}

static levin_status check(const levin_host *host, levin_error *error)
{
    rank_client *me = session_of(host)->me;
    return me ? rank_client_check(me, error) : LEVIN_OK;
}

static const levin_callback *as_callback(const instance *observer)
{
    return observer->identity->kind == LEVIN_KIND_CALLBACK ? observer->table : NULL;
}

static void trace(const levin_host *host, const levin_span *span)
{
    session *self = session_of(host);
    pthread_mutex_lock(&self->span_lock);
    for (size_t i = 0; i < self->observer_count; i++) {
        const levin_callback *callback = as_callback(self->observers[i]);
        if (callback && callback->span)
            callback->span(self->observers[i]->self, span);
    }
    pthread_mutex_unlock(&self->span_lock);
}

static levin_status log_metric(const levin_host *host, const char *name, double sum, double weight,
                               levin_error *error)
{
    return metrics_add(&session_of(host)->pending, name, sum, weight, error);
}

static int32_t read_metric(const levin_host *host, const char *name, double *value)
{
    return metrics_value(&session_of(host)->latest, name, value);
}

static void request(const levin_host *host, int32_t requests)
{
    atomic_fetch_or(&session_of(host)->requests, requests);
}

static levin_status save_as(const levin_host *host, const char *name, levin_error *error)
{
    session *self = session_of(host);
    if (!name[0] || name[0] == '.' || strchr(name, '/') || strcmp(name, RUN_PREVIOUS) == 0)
        return levin_fail(error, LEVIN_FAILED, "a plugin cannot name a checkpoint \"%s\".", name);
    if (strcmp(name, RUN_LAST) != 0)
        return buffer_append(&self->save_names, name, strlen(name) + 1, error);
    self->save_last = 1;
    return LEVIN_OK;
}

static levin_status gather(const levin_host *host, levin_bytes mine, const levin_bytes **all,
                           levin_error *error)
{
    session *self = session_of(host);
    if (self->device.ranks)
        return process_group_gather(self->device.ranks, mine, all, error);
    if (!self->me)
        return levin_fail(error, LEVIN_FAILED, "a plugin cannot gather before the ranks have met.");
    self->own_copy.size = 0;
    LEVIN_TRY(buffer_append(&self->own_copy, mine.data, mine.size, error));
    self->own_gathered = (levin_bytes){self->own_copy.data, mine.size};
    *all = &self->own_gathered;
    return LEVIN_OK;
}

static levin_status share(const levin_host *host, const char *key, uint64_t size, levin_fill fill,
                          void *context, const void **memory, levin_error *error)
{
    session *self = session_of(host);
    if (!self->call->job || (!self->me && !self->call->placement.standalone))
        return levin_fail(error, LEVIN_FAILED, "a plugin cannot share memory while it is created.");
    return job_share(self->call->job, self->me, key, size, fill, context, memory, error);
}

void session_offer_services(session *self)
{
    self->context.owner = self;
    self->context.services = (levin_host){.struct_size = sizeof(levin_host),
                                          .abi_minor = LEVIN_ABI_MINOR,
                                          .run = &self->run,
                                          .say = say,
                                          .check = check,
                                          .trace = trace,
                                          .log = log_metric,
                                          .metric = read_metric,
                                          .request = request,
                                          .save_as = save_as,
                                          .gather = gather,
                                          .share = share};
}

levin_status session_announce(session *self, levin_event event, levin_error *error)
{
    event.struct_size = sizeof event;
    event.loss = self->position.loss;
    event.parameters = self->specs;
    network_parameters(self->network, &event.parameter_count);
    if (event.part == LEVIN_PART_TRAIN) {
        event.batch = self->position.batch;
        event.batches = self->run.steps_per_epoch;
    }
    for (size_t i = 0; i < self->observer_count; i++) {
        const levin_callback *callback = as_callback(self->observers[i]);
        if (callback && callback->event)
            LEVIN_TRY(callback->event(self->observers[i]->self, &event, error));
    }
    return LEVIN_OK;
}

int64_t session_phase_begin(const session *self)
{
    return self->run.tracing ? clock_nanoseconds() : 0;
}

void session_phase_end(session *self, const char *name, int64_t begin)
{
    if (self->run.tracing)
        trace(&self->context.services, &(levin_span){"phase", name, begin, clock_nanoseconds()});
}

levin_status session_log(session *self, const char *name, double value, levin_error *error)
{
    return self->run.rank == 0 ? metrics_add(&self->pending, name, value, 1, error) : LEVIN_OK;
}

static levin_status write_record(session *self, const buffer *values, levin_error *error)
{
    const int between_epochs = self->position.cursor == 0 && self->run.epoch > 0;
    const levin_record record = {.struct_size = sizeof record,
                                 .count = (uint32_t)(values->size / sizeof(levin_metric)),
                                 .metrics = (const levin_metric *)values->data,
                                 .step = self->run.step,
                                 .epoch = self->run.epoch - between_epochs};
    for (size_t i = 0; self->loggers_open && record.count > 0 && i < self->observer_count; i++) {
        const instance *observer = self->observers[i];
        if (observer->identity->kind == LEVIN_KIND_LOGGER)
            LEVIN_TRY(
                ((const levin_logger *)observer->table)->write(observer->self, &record, error));
    }
    return LEVIN_OK;
}

levin_status session_publish(session *self, levin_error *error)
{
    metrics merged = {0};
    buffer values = {0};
    levin_status status = metrics_merge(&self->pending, self->device.ranks, &merged, error);
    metrics_clear(&self->pending);
    for (size_t i = 0; status == LEVIN_OK && i < metrics_count(&merged); i++) {
        const metric *item = metrics_at(&merged, i);
        const int measured = item->weight != 0;
        const levin_metric value = {item->name, measured ? item->sum / item->weight : NAN,
                                    item->weight};
        if (measured)
            status = metrics_set(&self->latest, value.name, value.value, error);
        if (status == LEVIN_OK)
            status = buffer_append(&values, &value, sizeof value, error);
    }
    if (status == LEVIN_OK)
        status = write_record(self, &values, error);
    buffer_free(&values);
    metrics_free(&merged);
    return status;
}
