/* A client of the store that horovodrun serves: PUT and GET of /SCOPE/KEY, 404 until a key is set,
 * and one HTTP/1.0 request to a connection. */
#include "plugins/common/plugin.h"
#include "plugins/common/variables.h"
#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"
#include "sdk/support/sockets.h"

#include <config.h>
#include <levin/store.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADDRESS_VARIABLE "HOROVOD_GLOO_RENDEZVOUS_ADDR"
#define PORT_VARIABLE "HOROVOD_GLOO_RENDEZVOUS_PORT"
#define MAX_HEADER_SIZE 4096
#define MAX_VALUE_SIZE (1 << 24)

typedef struct client {
    const levin_host *host;
    const char *address;
    int32_t port;
    char local_address[ADDRESS_SIZE];
    buffer request;
    long code; /* Of the last reply. */
    char *value;
    size_t value_size;
} client;

DEFINE_CREATE(client, .host = host)

static void destroy(void *context)
{
    client *self = context;
    buffer_free(&self->request);
    free(self->value);
    free(self);
}

/* The key goes in hexadecimal, since the server allows no slash in it. */
static levin_status format_request(buffer *request, const char *method, const char *key,
                                   levin_bytes body, levin_error *error)
{
    request->size = 0;
    LEVIN_TRY(buffer_printf(request, error, "%s /levin/", method));
    for (; *key; key++)
        LEVIN_TRY(buffer_printf(request, error, "%02x", (unsigned char)*key));
    LEVIN_TRY(buffer_printf(request, error, " HTTP/1.0\r\nContent-Length: %zu\r\n\r\n",
                            (size_t)body.size));
    return body.size > 0 ? buffer_append(request, body.data, body.size, error) : LEVIN_OK;
}

static levin_status read_reply(client *self, int connection, socket_deadline wait,
                               levin_error *error)
{
    static const char length_field[] = "\r\nContent-Length:";
    char head[MAX_HEADER_SIZE + 1] = "";
    for (size_t size = 0; size < MAX_HEADER_SIZE; size++) {
        LEVIN_TRY(socket_read(connection, &head[size], 1, wait, error));
        if (size >= 3 && memcmp(&head[size - 3], "\r\n\r\n", 4) == 0)
            break;
    }
    const char *length = strcasestr(head, length_field);
    self->value_size = length ? strtoul(length + strlen(length_field), NULL, 10) : 0;
    if (strncmp(head, "HTTP/1.", 7) != 0 || !length || self->value_size > MAX_VALUE_SIZE)
        return levin_fail(error, LEVIN_INVALID, "what answers there is not its store");
    self->code = strtol(head + strlen("HTTP/1.x"), NULL, 10);
    if (self->code != 200 && self->code != 404)
        return levin_fail(error, LEVIN_INVALID, "it answers with HTTP status %ld", self->code);
    free(self->value);
    if (!(self->value = malloc(self->value_size + 1)))
        return out_of_memory(error);
    return socket_read(connection, self->value, self->value_size, wait, error);
}

static levin_status http_request_once(client *self, socket_deadline wait, levin_error *error)
{
    int connection = -1;
    LEVIN_TRY(socket_connect(self->address, self->port, wait, &connection, error));
    socket_address(connection, self->local_address);
    levin_status status =
        socket_write(connection, self->request.data, self->request.size, wait, error);
    if (status == LEVIN_OK)
        status = read_reply(self, connection, wait, error);
    close(connection);
    return status;
}

/* Tries again when a connection fails: the server's backlog is only five. */
static levin_status http_request(client *self, const char *method, const char *key,
                                 levin_bytes body, levin_error *error)
{
    LEVIN_TRY(format_request(&self->request, method, key, body, error));
    const socket_deadline wait = {self->host, clock_seconds() + self->host->run->timeout};
    levin_error cause;
    levin_status status;
    while ((status = http_request_once(self, wait, &cause)) == LEVIN_FAILED &&
           clock_seconds() + 0.1 < wait.deadline) {
        LEVIN_TRY(self->host->check(self->host, error));
        clock_sleep(0.05);
    }
    if (status == LEVIN_OK)
        return LEVIN_OK;
    LEVIN_TRY(self->host->check(self->host, error));
    /* Not LEVIN_TIMEOUT, which from `get` means only that the key is not set yet. */
    return levin_fail(error, LEVIN_FAILED,
                      "cannot use horovodrun's store at %s, port %d: %.700s. Check that horovodrun "
                      "still runs, and its --network-interfaces.",
                      self->address, self->port, cause.message);
}

static levin_status open_store(void *context, const levin_store_address *address,
                               levin_error *error)
{
    (void)address;
    client *self = context;
    LEVIN_TRY(variable_require(ADDRESS_VARIABLE, "HOROVOD_RANK", error));
    LEVIN_TRY(variable_require(PORT_VARIABLE, "HOROVOD_RANK", error));
    LEVIN_TRY(variable_port(PORT_VARIABLE, &self->port, error));
    self->address = variable_text(ADDRESS_VARIABLE);
    return http_request(self, "GET", "", (levin_bytes){0}, error);
}

static levin_status set(void *context, const char *key, levin_bytes value, levin_error *error)
{
    client *self = context;
    LEVIN_TRY(http_request(self, "PUT", key, value, error));
    if (self->code != 200)
        return levin_fail(error, LEVIN_FAILED,
                          "what answers at %s, port %d, does not store values.", self->address,
                          self->port);
    return LEVIN_OK;
}

static levin_status get(void *context, const char *key, double seconds, const levin_sink *sink,
                        levin_error *error)
{
    client *self = context;
    const double began = clock_seconds();
    for (;;) {
        LEVIN_TRY(http_request(self, "GET", key, (levin_bytes){0}, error));
        if (self->code == 200)
            return sink->write(sink->context, self->value, self->value_size, error);
        LEVIN_TRY(self->host->check(self->host, error));
        const double waited = clock_seconds() - began;
        if (waited >= seconds)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "nobody set %s in horovodrun's store within %g s.", key, seconds);
        clock_sleep(waited < 0.2 ? 0.01 : 0.1);
    }
}

static const char *local_address(void *context)
{
    const client *self = context;
    return self->local_address[0] ? self->local_address : NULL;
}

static const levin_store store = {sizeof store, open_store, set, get, local_address};

DEFINE_PLUGIN(store, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_STORE, "horovod", "", PACKAGE_VERSION, 0,
             "The HTTP store that horovodrun serves");
