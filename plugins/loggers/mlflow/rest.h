/* Calls to the REST API of an MLflow tracking server. Redirects are not followed, so credentials
 * reach only the server that the user named. */
#ifndef LEVIN_MLFLOW_REST_H
#define LEVIN_MLFLOW_REST_H

#include "sdk/support/buffer.h"

#include <curl/curl.h>
#include <jansson.h>
#include <stdbool.h>

/* Starts zeroed, and belongs to one thread at a time. */
typedef struct rest_client {
    CURL *curl;
    struct curl_slist *headers;
    buffer base, reply;
    long code; /* The last call's HTTP status, or 0 if it got none. */
    bool (*is_cancelled)(void *context);
    void *context;
} rest_client;

/* Contacts nothing. A call asks `is_cancelled` at least once a second. */
levin_status rest_open(rest_client *self, const char *uri, bool (*is_cancelled)(void *context),
                       void *context, levin_error *error);
void rest_close(rest_client *self);

/* `endpoint` is such as "runs/create". Takes `body`, which is NULL only for want of memory. `reply`
 * may be NULL; otherwise the caller frees it. */
levin_status rest_post(rest_client *self, const char *endpoint, json_t *body, json_t **reply,
                       levin_error *error);
levin_status rest_get(rest_client *self, const char *endpoint, const char *key, const char *value,
                      json_t **reply, levin_error *error);

#endif
