/* Requests to the hub. Redirects are followed here and not by libcurl, so that the token goes only
 * to the hub's own scheme, host and port, whatever libcurl's version. */
#ifndef LEVIN_HF_HTTP_H
#define LEVIN_HF_HTTP_H

#include "plugins/hubs/hf/names.h"
#include "sdk/support/buffer.h"

#include <curl/curl.h>
#include <levin/host.h>

/* Starts zeroed. */
typedef struct http_client {
    const levin_host *host;
    CURL *curl;
    buffer endpoint;                  /* The hub's address, without a closing slash. */
    size_t origin_length;             /* Of its scheme, host and port. */
    struct curl_slist *authorization; /* NULL without a token. */
} http_client;

typedef struct http_response {
    long code; /* 0 if none came. */
    file_facts facts;
    bool is_transient; /* The failure may pass, as a lost connection or a busy server does. */
} http_response;

/* `token` may be NULL. A request that makes no progress for `timeout` seconds fails. */
levin_status http_open(http_client *self, const levin_host *host, const char *endpoint,
                       const char *token, double timeout, levin_error *error);
void http_close(http_client *self);

/* Asks for a file's headers. A redirect away from the hub is the answer, and is not followed. A
 * response is no failure unless it is transient. */
levin_status http_head(http_client *self, const char *url, http_response *response,
                       levin_error *error);
/* Writes a file's bytes from `offset` on to `sink`, even if the server ignores ranges. */
levin_status http_get(http_client *self, const char *url, int64_t offset, const levin_sink *sink,
                      http_response *response, levin_error *error);

enum { HTTP_ATTEMPTS = 3 };
/* Waits before the next attempt, longer after each failed one. */
levin_status http_back_off(const http_client *self, int failures, levin_error *error);

#endif
