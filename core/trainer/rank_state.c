#include "core/trainer/rank_state.h"
#include "core/trainer/named_tensors.h"

#include <levin/trainer.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* The rank is found through `host->run`, since the core's own host table has no instance. */
static rank_state *rank_of(const levin_host *host)
{
    return (rank_state *)((const char *)host->run - offsetof(rank_state, run));
}

static void say(const levin_host *host, int32_t level, const char *text)
{
    if (host->run->rank != 0 || !rank_of(host)->shared->verbose)
        return;
    /* On a terminal, a progress bar may be on this line. */
    (void)fprintf(stderr, "%slevin: %s%s\n", isatty(STDERR_FILENO) ? "\033[K" : "",
                  level == LEVIN_WARNING ? "warning: " : "", text);
}

static levin_status check(const levin_host *host, levin_error *error)
{
    rank_client *client = rank_of(host)->device.client;
    return client ? rank_client_check(client, error) : LEVIN_OK;
}

static void trace(const levin_host *host, const levin_span *span)
{
    rank_state *self = rank_of(host);
    const plugin_set *plugins = &self->plugins;
    pthread_mutex_lock(&self->span_lock);
    for (size_t i = plugins->logger_count; i < plugins->observer_count; i++) {
        const levin_callback *callback = plugins->observers[i]->table;
        if (callback->span)
            callback->span(plugins->observers[i]->self, span);
    }
    pthread_mutex_unlock(&self->span_lock);
}

static levin_status log_metric(const levin_host *host, const char *name, double sum, double weight,
                               levin_error *error)
{
    return metrics_add(&rank_of(host)->log.pending, name, sum, weight, error);
}

static int32_t read_metric(const levin_host *host, const char *name, double *value)
{
    return metrics_value(&rank_of(host)->log.latest, name, value);
}

static void request(const levin_host *host, int32_t requests)
{
    atomic_fetch_or(&rank_of(host)->stats.requests, requests);
}

static levin_status save_as(const levin_host *host, const char *name, levin_error *error)
{
    return checkpoint_policy_request(&rank_of(host)->checkpoints, name, error);
}

static levin_status gather(const levin_host *host, levin_bytes mine, const levin_bytes **all,
                           levin_error *error)
{
    rank_state *self = rank_of(host);
    if (self->device.group)
        return process_group_gather(self->device.group, mine, all, error);
    if (!self->device.client)
        return levin_fail(error, LEVIN_FAILED, "a plugin cannot gather before the ranks have met.");
    self->gather_copy.size = 0;
    LEVIN_TRY(buffer_append(&self->gather_copy, mine.data, mine.size, error));
    self->gathered = (levin_bytes){self->gather_copy.data, mine.size};
    *all = &self->gathered;
    return LEVIN_OK;
}

static levin_status share(const levin_host *host, const char *key, uint64_t size, levin_fill fill,
                          void *context, const void **memory, levin_error *error)
{
    const run_shared *shared = rank_of(host)->shared;
    rank_client *client = rank_of(host)->device.client;
    if (!shared->job || (!client && !shared->selection.placement.standalone))
        return levin_fail(error, LEVIN_FAILED, "a plugin cannot share memory while it is created.");
    return job_share(shared->job, client, key, size, fill, context, memory, error);
}

static levin_status require_event(const levin_host *host, levin_error *error)
{
    if (rank_of(host)->event)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_FAILED, "a plugin can read and write tensors only in an event.");
}

static levin_status read_tensor(const levin_host *host, const char *name, float *values,
                                int64_t count, levin_error *error)
{
    LEVIN_TRY(require_event(host, error));
    return named_tensor_read(&rank_of(host)->model.state, name, values, count, error);
}

static levin_status write_tensor(const levin_host *host, const char *name, const float *values,
                                 int64_t count, levin_error *error)
{
    LEVIN_TRY(require_event(host, error));
    return named_tensor_write(&rank_of(host)->model.state, name, values, count, error);
}

static levin_status set_learning_rate(const levin_host *host, double rate, levin_error *error)
{
    rank_state *self = rank_of(host);
    if (self->event != LEVIN_EVENT_STEP_BEGIN)
        return levin_fail(error, LEVIN_FAILED,
                          "a plugin can set the learning rate only at LEVIN_EVENT_STEP_BEGIN.");
    if (!isfinite(rate) || rate < 0)
        return levin_fail(error, LEVIN_FAILED, "a plugin sets the learning rate to %g.", rate);
    self->run.learning_rate = rate;
    optimizer_step_set_rate(&self->update, rate);
    return LEVIN_OK;
}

void rank_state_init(rank_state *self, const run_shared *shared)
{
    self->shared = shared;
    /* Until the placement is known, the rank only decides who may print. */
    self->run = (levin_run){.struct_size = sizeof self->run,
                            .command = self->config.command,
                            .rank = !levin_is_rank_zero(),
                            .world_size = 1,
                            .local_size = 1,
                            .threads = 1,
                            .timeout = self->config.timeout};
    const levin_host services = {.struct_size = sizeof services,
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
                                 .share = share,
                                 .read_tensor = read_tensor,
                                 .write_tensor = write_tensor,
                                 .set_learning_rate = set_learning_rate};
    self->plugins.context = (plugin_context){shared->registry, self->config.options, services};
    self->data = (data_module){&self->config, &self->plugins.context, &shared->source};
    self->progress = (progress){.loss = NAN, .validated_step = -1};
    self->gradient_norm = NAN;
    self->checkpoints.last_step = -1;
    pthread_mutex_init(&self->span_lock, NULL);
}

levin_status rank_prepare_update(rank_state *self, levin_error *error)
{
    const levin_workload workload = {.struct_size = sizeof workload,
                                     .world_size = self->run.world_size,
                                     .collective_flags = self->shared->selection.collective_flags,
                                     .update = optimizer_step_update};
    self->update =
        (optimizer_step){workload, &self->config, &self->plugins, &self->model.state, &self->stats};
    if (!self->config.trains)
        return LEVIN_OK;
    /* To the schedule, a length of 0 means a run without end. */
    const int64_t steps = self->length.last_step == 0 ? 1 : self->run.last_step;
    LEVIN_TRY(schedule_create(&self->length.schedule, &self->config, self->plugins.schedule, steps,
                              error));
    return optimizer_step_prepare(&self->update, &self->model.state, error);
}

static void drop(instance **plugin)
{
    instance_destroy(*plugin);
    *plugin = NULL;
}

/* Whatever may hold the accelerator's memory goes before the accelerator. */
void rank_state_release(rank_state *self, bool failed)
{
    plugin_set *plugins = &self->plugins;
    process_group_stop(self->device.group, failed);
    drop(&plugins->schedule);
    while (plugins->observer_count > 0)
        drop(&plugins->observers[--plugins->observer_count]);
    drop(&plugins->strategy);
    drop(&plugins->optimizer);
    if (self->model.network)
        network_destroy(self->model.network);
    self->model.network = NULL;
    drop(&plugins->model);
    step_stats_close(&self->stats);
    process_group_close(self->device.group);
    self->device.group = NULL;
    drop(&plugins->accelerator);
    data_module_close(&self->data);
    run_folder_unlock(&self->folder);
    self->device.client = NULL;
}

void rank_state_destroy(rank_state *self)
{
    rank_state_release(self, true);
    optimizer_step_free(&self->update);
    rank_model_free(&self->model);
    safetensors_close(&self->reopened);
    metrics_free(&self->log.pending);
    metrics_free(&self->log.latest);
    metrics_free(&self->log.step);
    metrics_free(&self->log.epoch);
    for (int32_t part = 0; part < PART_COUNT; part++)
        json_decref(self->classes[part]);
    buffer_free(&self->checkpoints.names);
    buffer_free(&self->prompt.ids);
    buffer_free(&self->answer);
    buffer_free(&self->gather_copy);
    options_destroy(self->config.options);
    if (self->shared)
        pthread_mutex_destroy(&self->span_lock);
}

static levin_status deliver(const rank_state *self, const levin_event *event, levin_error *error)
{
    const plugin_set *plugins = &self->plugins;
    const levin_schedule *scheduler = self->config.trains ? plugins->schedule->table : NULL;
    if (scheduler && scheduler->event)
        LEVIN_TRY(scheduler->event(plugins->schedule->self, event, error));
    for (size_t i = plugins->logger_count; i < plugins->observer_count; i++) {
        const levin_callback *callback = plugins->observers[i]->table;
        LEVIN_TRY(callback->event(plugins->observers[i]->self, event, error));
    }
    return LEVIN_OK;
}

levin_status rank_emit(const levin_host *host, levin_event event, levin_error *error)
{
    rank_state *self = rank_of(host);
    event.struct_size = sizeof event;
    event.loss = self->progress.loss;
    event.gradient_norm = self->gradient_norm;
    event.parameters = self->model.parameters;
    event.parameter_count = self->model.parameter_count;
    if (event.part == LEVIN_PART_TRAIN) {
        event.batch = self->progress.batch;
        event.batches = self->run.steps_per_epoch;
    }
    self->event = event.kind;
    const levin_status status = deliver(self, &event, error);
    self->event = 0;
    return status;
}

levin_status rank_log(rank_state *self, const char *name, double value, levin_error *error)
{
    return self->run.rank == 0 ? metrics_add(&self->log.pending, name, value, 1, error) : LEVIN_OK;
}

levin_status rank_log_all(rank_state *self, const metrics *values, levin_error *error)
{
    return self->run.rank == 0 ? metrics_set_all(&self->log.pending, values, error) : LEVIN_OK;
}

levin_status rank_publish(rank_state *self, levin_error *error)
{
    LEVIN_TRY(run_folder_follow(&self->folder, rank_host(self), error));
    const bool between_epochs = self->progress.cursor == 0 && self->run.epoch > 0;
    return metric_log_publish(&self->log, self->device.group, self->run.step,
                              self->run.epoch - between_epochs, error);
}

void phase_end(const rank_state *self, const char *name, int64_t begin)
{
    if (self->run.tracing)
        trace(rank_host(self), &(levin_span){"phase", name, begin, clock_nanoseconds()});
}
