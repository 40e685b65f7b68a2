#include "plugins/hubs/hf/http.h"

#include "sdk/support/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_REDIRECTS = 8, MAX_DISCARDED = 1 << 18, SLOWEST_BYTES_PER_SECOND = 256 };

/* One request, as libcurl's callbacks see it. */
typedef struct transfer {
    http_client *client;
    http_response *response;
    const levin_sink *sink; /* NULL for HEAD. */
    int64_t offset, skipped;
    size_t discarded;
    levin_status status; /* Of a callback that ended the request. */
    levin_error *error;
} transfer;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static size_t on_header(char *line, size_t size, size_t count, void *opaque)
{
    const transfer *self = opaque;
    file_facts_add(&self->response->facts, line, size * count);
    return size * count;
}

/* The body of an error or a redirect is not wanted, and might never end. */
static size_t on_body(char *data, size_t size, size_t count, void *opaque)
{
    transfer *self = opaque;
    long code = 0;
    curl_easy_getinfo(self->client->curl, CURLINFO_RESPONSE_CODE, &code);
    size *= count;
    if (code != 200 && code != 206)
        return (self->discarded += size) <= MAX_DISCARDED ? size : 0;
    const size_t unwanted = code == 200 ? (size_t)(self->offset - self->skipped) : 0;
    const size_t skip = unwanted < size ? unwanted : size;
    self->skipped += (int64_t)skip;
    self->status = self->sink->write(self->sink->context, data + skip, size - skip, self->error);
    return self->status == LEVIN_OK ? size : 0;
}

static int on_progress(void *opaque, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    transfer *self = opaque;
    if (self->status == LEVIN_OK)
        self->status = self->client->host->check(self->client->host, self->error);
    return self->status != LEVIN_OK;
}

static levin_status authorize(http_client *self, const char *token, levin_error *error)
{
    for (const char *at = token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return levin_fail(error, LEVIN_INVALID,
                              "the hub's token has a space or a character that is not ASCII. "
                              "Check HF_TOKEN.");
    buffer line = {0};
    LEVIN_TRY(buffer_printf(&line, error, "Authorization: Bearer %s", token));
    self->authorization = curl_slist_append(NULL, line.data);
    buffer_free(&line);
    return self->authorization ? LEVIN_OK : out_of_memory(error);
}

levin_status http_open(http_client *self, const levin_host *host, const char *endpoint,
                       const char *token, double timeout, levin_error *error)
{
    self->host = host;
    if (!starts_with(endpoint, "https://") && !starts_with(endpoint, "http://"))
        return levin_fail(error, LEVIN_INVALID, "HF_ENDPOINT must start with https:// or http://.");
    const char *authority = strstr(endpoint, "//") + 2;
    self->origin_length = (size_t)(authority - endpoint) + strcspn(authority, "/");
    size_t length = strlen(endpoint);
    while (length > self->origin_length && endpoint[length - 1] == '/')
        length--;
    LEVIN_TRY(buffer_append(&self->endpoint, endpoint, length, error));
    if (token && *token)
        LEVIN_TRY(authorize(self, token, error));

    CURL *curl = self->curl = curl_easy_init();
    if (!curl)
        return levin_fail(error, LEVIN_FAILED, "libcurl failed to start.");
    const long seconds = timeout < 1 ? 1 : timeout > 86400 ? 86400 : (long)timeout;
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)SLOWEST_BYTES_PER_SECOND);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "levin");
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    if (getenv("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
    return LEVIN_OK;
}

void http_close(http_client *self)
{
    curl_easy_cleanup(self->curl);
    curl_slist_free_all(self->authorization);
    buffer_free(&self->endpoint);
}

static bool is_on_hub(const http_client *self, const char *url)
{
    return strncmp(url, self->endpoint.data, self->origin_length) == 0 &&
           url[self->origin_length] == '/';
}

static levin_status request(transfer *self, const char *url)
{
    http_client *client = self->client;
    http_response *response = self->response;
    CURL *curl = client->curl;
    char range[32];
    (void)snprintf(range, sizeof range, "%" PRId64 "-", self->offset);
    *response = (http_response){.facts.size = -1};
    if (curl_easy_setopt(curl, CURLOPT_URL, url) != CURLE_OK ||
        curl_easy_setopt(curl, CURLOPT_RANGE, self->offset ? range : NULL) != CURLE_OK)
        return out_of_memory(self->error);
    curl_easy_setopt(curl, self->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER,
                     is_on_hub(client, url) ? client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, self);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self);
    const CURLcode result = curl_easy_perform(curl);
    LEVIN_TRY(self->status);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->code);
    response->is_transient = true;
    if (result != CURLE_OK && response->code < 300)
        return levin_fail(self->error, LEVIN_FAILED, "%s", curl_easy_strerror(result));
    if (response->code == 429 || response->code >= 500)
        return levin_fail(self->error, LEVIN_FAILED, "HTTP status %ld", response->code);
    response->is_transient = false;
    return LEVIN_OK;
}

/* Returns where the last response leads, or NULL if it is not to be followed. */
static const char *redirection(const transfer *self)
{
    const char *url = NULL;
    curl_easy_getinfo(self->client->curl, CURLINFO_REDIRECT_URL, &url);
    if (!url || self->response->code / 100 != 3)
        return NULL;
    if (!self->sink)
        return is_on_hub(self->client, url) ? url : NULL;
    const bool allows_plain = starts_with(self->client->endpoint.data, "http://");
    return starts_with(url, "https://") || (allows_plain && starts_with(url, "http://")) ? url
                                                                                         : NULL;
}

static levin_status follow(transfer *self, const char *url)
{
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        LEVIN_TRY(request(self, url));
        if (!(url = redirection(self)))
            return LEVIN_OK;
    }
    return levin_fail(self->error, LEVIN_FAILED, "more than %d redirects", MAX_REDIRECTS);
}

levin_status http_back_off(const http_client *self, int failures, levin_error *error)
{
    for (int i = 0; i < 4 * failures * failures; i++) {
        clock_sleep(0.05);
        LEVIN_TRY(self->host->check(self->host, error));
    }
    return LEVIN_OK;
}

/* A hub that cannot be reached gets no second attempt: the cache may have the model. */
levin_status http_head(http_client *self, const char *url, http_response *response,
                       levin_error *error)
{
    for (int attempt = 1;; attempt++) {
        const levin_status status = follow(&(transfer){self, response, .error = error}, url);
        if (!response->is_transient || response->code == 0 || attempt == HTTP_ATTEMPTS)
            return status;
        LEVIN_TRY(http_back_off(self, attempt, error));
    }
}

levin_status http_get(http_client *self, const char *url, int64_t offset, const levin_sink *sink,
                      http_response *response, levin_error *error)
{
    LEVIN_TRY(follow(&(transfer){self, response, sink, offset, .error = error}, url));
    if (response->code != 200 && response->code != 206)
        return levin_fail(error, LEVIN_FAILED, "HTTP status %ld", response->code);
    return LEVIN_OK;
}
