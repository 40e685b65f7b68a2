#include "plugins/loggers/mlflow/tracked_run.h"

#include <math.h>
#include <string.h>
#include <time.h>

#define KEY_TAG "levin.key"

enum { MAX_BATCH_PARAMETERS = 100 };

int64_t unix_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* MLflow may store a name as a path, so a slash or a dot must not make it lead elsewhere. */
void name_for_mlflow(char allowed[NAME_SIZE], const char *name)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_- ";
    (void)snprintf(allowed, NAME_SIZE, "%s", *name ? name : "_");
    for (char *at = allowed; *at; at++) {
        const bool starts_part = at == allowed || at[-1] == '/';
        const bool is_separator = *at == '.' || (*at == '/' && at[1]);
        if (!strchr(plain, *at) && (starts_part || !is_separator))
            *at = '_';
    }
}

static json_t *member(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

static levin_status take_id(json_t *found, json_t **id, levin_error *error)
{
    if (!json_is_string(found))
        return levin_fail(error, LEVIN_FAILED, "the answer lacks an id");
    *id = json_incref(found);
    return LEVIN_OK;
}

static levin_status find_experiment(tracked_run *self, json_t **id, levin_error *error)
{
    json_t *reply = NULL;
    levin_status status = rest_get(&self->client, "experiments/get-by-name", "experiment_name",
                                   self->experiment, &reply, error);
    json_t *found = member(reply, "experiment", "experiment_id");
    if (self->client.code == 404) {
        status = rest_post(&self->client, "experiments/create",
                           json_pack("{ss}", "name", self->experiment), &reply, error);
        found = json_object_get(reply, "experiment_id");
    }
    if (status == LEVIN_OK)
        status = take_id(found, id, error);
    json_decref(reply);
    return status;
}

/* `*run` is the server's description of it. */
static levin_status find_run(tracked_run *self, json_t *experiment, json_t **run,
                             levin_error *error)
{
    json_t *reply = NULL;
    LEVIN_TRY(rest_post(&self->client, "runs/search",
                        json_pack("{s[O]ss++si}", "experiment_ids", experiment, "filter",
                                  "tags.`" KEY_TAG "` = '", self->key, "'", "max_results", 1),
                        &reply, error));
    *run = json_incref(json_array_get(json_object_get(reply, "runs"), 0));
    json_decref(reply);
    if (*run)
        return LEVIN_OK;
    LEVIN_TRY(rest_post(&self->client, "runs/create",
                        json_pack("{sOsIss*s[{ssss}]}", "experiment_id", experiment, "start_time",
                                  (json_int_t)unix_milliseconds(), "run_name", self->name, "tags",
                                  "key", KEY_TAG, "value", self->key),
                        &reply, error));
    *run = json_incref(json_object_get(reply, "run"));
    json_decref(reply);
    return LEVIN_OK;
}

static const json_t *value_of(const json_t *pairs, const char *key)
{
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(pairs, i), "key"));
        if (name && strcmp(name, key) == 0)
            return json_object_get(json_array_get(pairs, i), "value");
    }
    return NULL;
}

/* Logs up to a batch of parameters from `*next` on. MLflow refuses to change one, so a resume's new
 * value becomes the tag resumed.NAME. */
static levin_status log_parameters(tracked_run *self, const json_t *logged, void **next,
                                   levin_error *error)
{
    json_t *batch = json_pack("{sOs[]s[]}", "run_id", self->id, "params", "tags");
    int failed = 0;
    for (int i = 0; *next && i < MAX_BATCH_PARAMETERS; i++) {
        const char *name = json_object_iter_key(*next);
        json_t *value = json_object_iter_value(*next);
        const json_t *old = value_of(logged, name);
        if (!json_equal(old, value))
            failed |= json_array_append_new(
                json_object_get(batch, old ? "tags" : "params"),
                json_pack("{ss+sO}", "key", old ? "resumed." : "", name, "value", value));
        *next = json_object_iter_next(self->parameters, *next);
    }
    if (failed)
        json_decref(batch);
    return rest_post(&self->client, "runs/log-batch", failed ? NULL : batch, NULL, error);
}

static levin_status describe_run(tracked_run *self, const json_t *run, levin_error *error)
{
    LEVIN_TRY(take_id(member(run, "info", "run_id"), &self->id, error));
    LEVIN_TRY(rest_post(&self->client, "runs/update",
                        json_pack("{sOss}", "run_id", self->id, "status", "RUNNING"), NULL, error));
    for (void *next = json_object_iter(self->parameters); next;)
        LEVIN_TRY(log_parameters(self, member(run, "data", "params"), &next, error));
    return LEVIN_OK;
}

levin_status tracked_run_start(tracked_run *self, levin_error *error)
{
    json_t *experiment = NULL, *run = NULL;
    levin_status status = find_experiment(self, &experiment, error);
    if (status == LEVIN_OK)
        status = find_run(self, experiment, &run, error);
    if (status == LEVIN_OK)
        status = describe_run(self, run, error);
    if (status != LEVIN_OK) {
        json_decref(self->id);
        self->id = NULL;
    }
    json_decref(experiment);
    json_decref(run);
    return status;
}

/* As protocol buffers spell a double in JSON. */
static json_t *json_number(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

levin_status tracked_run_log(tracked_run *self, const metric_point *points, size_t count,
                             levin_error *error)
{
    json_t *batch = json_pack("{sOs[]}", "run_id", self->id, "metrics");
    int failed = 0;
    for (const metric_point *point = points; point < points + count; point++)
        failed |= json_array_append_new(
            json_object_get(batch, "metrics"),
            json_pack("{sssosIsI}", "key", point->name, "value", json_number(point->value), "step",
                      (json_int_t)point->step, "timestamp", (json_int_t)point->milliseconds));
    if (failed)
        json_decref(batch);
    return rest_post(&self->client, "runs/log-batch", failed ? NULL : batch, NULL, error);
}

levin_status tracked_run_end(tracked_run *self, const char *status, levin_error *error)
{
    return rest_post(&self->client, "runs/update",
                     json_pack("{sOsssI}", "run_id", self->id, "status", status, "end_time",
                               (json_int_t)unix_milliseconds()),
                     NULL, error);
}

void tracked_run_free(tracked_run *self)
{
    rest_close(&self->client);
    json_decref(self->parameters);
    json_decref(self->id);
}
