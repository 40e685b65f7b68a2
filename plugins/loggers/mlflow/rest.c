#include "plugins/loggers/mlflow/rest.h"

#include <stdlib.h>
#include <string.h>

enum { REQUEST_SECONDS = 30, MAX_REPLY_BYTES = 4 << 20 };

static size_t on_body(char *data, size_t size, size_t count, void *opaque)
{
    rest_client *self = opaque;
    levin_error ignored;
    size *= count;
    const bool fits = self->reply.size + size <= MAX_REPLY_BYTES;
    return fits && buffer_append(&self->reply, data, size, &ignored) == LEVIN_OK ? size : 0;
}

static int on_progress(void *opaque, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    const rest_client *self = opaque;
    return self->is_cancelled(self->context);
}

static const char *variable(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

/* By the variables of MLflow's own client, in its order. */
static levin_status set_credentials(CURL *curl, levin_error *error)
{
    const char *user = variable("MLFLOW_TRACKING_USERNAME"),
               *token = variable("MLFLOW_TRACKING_TOKEN"),
               *authorities = variable("MLFLOW_TRACKING_SERVER_CERT_PATH");
    if (authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    if (user) {
        curl_easy_setopt(curl, CURLOPT_USERNAME, user);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, variable("MLFLOW_TRACKING_PASSWORD"));
    } else if (token) {
        if (strpbrk(token, "\r\n"))
            return levin_fail(error, LEVIN_INVALID, "MLFLOW_TRACKING_TOKEN holds a line break.");
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    return LEVIN_OK;
}

levin_status rest_open(rest_client *self, const char *uri, bool (*is_cancelled)(void *context),
                       void *context, levin_error *error)
{
    self->is_cancelled = is_cancelled;
    self->context = context;
    LEVIN_TRY(buffer_printf(&self->base, error, "%s%sapi/2.0/mlflow/", uri,
                            uri[strlen(uri) - 1] == '/' ? "" : "/"));
    self->headers = curl_slist_append(NULL, "Content-Type: application/json");
    CURL *curl = self->curl = curl_easy_init();
    if (!curl || !self->headers)
        return out_of_memory(error);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)REQUEST_SECONDS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "levin");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    return set_credentials(curl, error);
}

void rest_close(rest_client *self)
{
    curl_easy_cleanup(self->curl);
    curl_slist_free_all(self->headers);
    buffer_free(&self->base);
    buffer_free(&self->reply);
}

static levin_status explain_status(const rest_client *self, const json_t *reply, levin_error *error)
{
    const char *message = json_string_value(json_object_get(reply, "message"));
    levin_error_set(error, "HTTP status %ld%s%.200s", self->code, message ? ": " : "",
                    message ? message : "");
    /* The server's text goes to a terminal. */
    for (char *letter = error->message; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = ' ';
    return LEVIN_FAILED;
}

static levin_status perform(rest_client *self, const char *url, json_t **reply, levin_error *error)
{
    self->reply.size = 0;
    self->code = 0;
    CURLcode result = curl_easy_setopt(self->curl, CURLOPT_URL, url);
    if (result == CURLE_OK)
        result = curl_easy_perform(self->curl);
    if (result != CURLE_OK)
        return levin_fail(error, LEVIN_FAILED, "%s",
                          result == CURLE_ABORTED_BY_CALLBACK ? "no answer"
                                                              : curl_easy_strerror(result));
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &self->code);
    json_t *json =
        self->reply.size ? json_loadb(self->reply.data, self->reply.size, 0, NULL) : NULL;
    levin_status status = self->code == 200 ? LEVIN_OK : explain_status(self, json, error);
    /* A proxy's login page comes with status 200 too. */
    if (status == LEVIN_OK && !json_is_object(json))
        status = levin_fail(error, LEVIN_FAILED, "the answer is not MLflow's JSON");
    if (status == LEVIN_OK && reply)
        *reply = json_incref(json);
    json_decref(json);
    return status;
}

levin_status rest_post(rest_client *self, const char *endpoint, json_t *body, json_t **reply,
                       levin_error *error)
{
    buffer url = {0};
    char *text = json_dumps(body, JSON_COMPACT);
    json_decref(body);
    levin_status status =
        text ? buffer_printf(&url, error, "%s%s", self->base.data, endpoint) : out_of_memory(error);
    if (status == LEVIN_OK) {
        curl_easy_setopt(self->curl, CURLOPT_POSTFIELDS, text);
        status = perform(self, url.data, reply, error);
    }
    buffer_free(&url);
    free(text);
    return status;
}

levin_status rest_get(rest_client *self, const char *endpoint, const char *key, const char *value,
                      json_t **reply, levin_error *error)
{
    buffer url = {0};
    char *escaped = curl_easy_escape(self->curl, value, 0);
    levin_status status =
        escaped ? buffer_printf(&url, error, "%s%s?%s=%s", self->base.data, endpoint, key, escaped)
                : out_of_memory(error);
    if (status == LEVIN_OK) {
        curl_easy_setopt(self->curl, CURLOPT_HTTPGET, 1L);
        status = perform(self, url.data, reply, error);
    }
    buffer_free(&url);
    curl_free(escaped);
    return status;
}
