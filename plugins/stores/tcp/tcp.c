/* A client of PyTorch's TCPStore, which one task serves unless the launcher already does. */
#include "plugins/common/plugin.h"
#include "plugins/stores/tcp/frames.h"
#include "plugins/stores/tcp/server.h"
#include "sdk/support/buffer.h"
#include "sdk/support/clock.h"
#include "sdk/support/sockets.h"

#include <config.h>
#include <levin/store.h>
#include <stdlib.h>
#include <string.h>

typedef struct tcp_store {
    const levin_host *host;
    server *server;
    char *address;
    int32_t port;
    int socket;
    char own_address[ADDRESS_SIZE];
} tcp_store;

static levin_status connect_once(tcp_store *self, socket_deadline wait, levin_error *error)
{
    if (self->socket >= 0)
        return LEVIN_OK;
    const uint32_t magic = FRAME_MAGIC;
    uint8_t validate[1 + sizeof magic] = {FRAME_VALIDATE};
    memcpy(validate + 1, &magic, sizeof magic);
    LEVIN_TRY(socket_connect(self->address, self->port, wait, &self->socket, error));
    socket_address(self->socket, self->own_address);
    return socket_write(self->socket, validate, sizeof validate, wait, error);
}

/* Connects; then sends `requests`, which end in a check or a wait; then sends `get`. Either of the
 * two may be NULL. */
static levin_status round_trip(tcp_store *self, const buffer *requests, const buffer *get,
                               buffer *value, socket_deadline wait, levin_error *error)
{
    LEVIN_TRY(connect_once(self, wait, error));
    if (!requests)
        return LEVIN_OK;
    uint8_t missing = 0;
    LEVIN_TRY(socket_write(self->socket, requests->data, requests->size, wait, error));
    LEVIN_TRY(socket_read(self->socket, &missing, sizeof missing, wait, error));
    if (missing != 0)
        return levin_fail(error, LEVIN_FAILED, "something other than a store answers there");
    if (!get)
        return LEVIN_OK;

    uint64_t size = 0;
    LEVIN_TRY(socket_write(self->socket, get->data, get->size, wait, error));
    LEVIN_TRY(socket_read(self->socket, &size, sizeof size, wait, error));
    if (size > VALUE_LIMIT)
        return levin_fail(error, LEVIN_FAILED, "the reply is too large");
    for (value->size = 0; value->size < size;) {
        char piece[4096];
        const size_t count = size - value->size < sizeof piece ? size - value->size : sizeof piece;
        LEVIN_TRY(socket_read(self->socket, piece, count, wait, error));
        LEVIN_TRY(buffer_append(value, piece, count, error));
    }
    return LEVIN_OK;
}

/* The name may not resolve yet, rank 0 may not be there yet, and between two trainer calls it
 * starts its server anew. So every failure is retried on a new connection. */
static levin_status round_trip_with_retries(tcp_store *self, const buffer *requests,
                                            const buffer *get, buffer *value, double seconds,
                                            levin_error *error)
{
    const socket_deadline wait = {self->host, clock_seconds() + seconds};
    double pause = 0.002;
    for (;;) {
        levin_error cause;
        const levin_status status = round_trip(self, requests, get, value, wait, &cause);
        if (status == LEVIN_OK)
            return LEVIN_OK;
        descriptor_close(&self->socket);
        if (status != LEVIN_FAILED && status != LEVIN_TIMEOUT)
            return levin_fail(error, status, "%s", cause.message);
        LEVIN_TRY(self->host->check(self->host, error));
        if (clock_seconds() >= wait.deadline)
            return self->port > 0
                       ? levin_fail(error, LEVIN_TIMEOUT, "the store at %s, port %d: %s.",
                                    self->address, self->port, cause.message)
                       : levin_fail(error, LEVIN_TIMEOUT, "the store at %s: %s.", self->address,
                                    cause.message);
        clock_sleep(pause);
        pause = pause < 0.05 ? 2 * pause : 0.1;
    }
}

static levin_status append_request(buffer *bytes, uint8_t opcode, const char *key,
                                   levin_error *error)
{
    const uint64_t one = 1;
    const uint64_t size = 1 + strlen(key);
    if (size > KEY_LIMIT)
        return levin_fail(error, LEVIN_FAILED, "the key %.60s... is too long.", key);
    LEVIN_TRY(buffer_append(bytes, &opcode, sizeof opcode, error));
    if (opcode == FRAME_CHECK || opcode == FRAME_WAIT)
        LEVIN_TRY(buffer_append(bytes, &one, sizeof one, error));
    LEVIN_TRY(buffer_append(bytes, &size, sizeof size, error));
    return buffer_printf(bytes, error, "/%s", key);
}

static levin_status write_set(buffer *requests, const char *key, levin_bytes value,
                              levin_error *error)
{
    if (value.size > VALUE_LIMIT)
        return levin_fail(error, LEVIN_FAILED, "the value of %s is larger than 1 MiB.", key);
    LEVIN_TRY(append_request(requests, FRAME_SET, key, error));
    LEVIN_TRY(buffer_append(requests, &value.size, sizeof value.size, error));
    LEVIN_TRY(buffer_append(requests, value.data, value.size, error));
    /* A set has no reply, so this shows that it arrived. */
    return append_request(requests, FRAME_CHECK, key, error);
}

static levin_status set(void *opaque, const char *key, levin_bytes value, levin_error *error)
{
    tcp_store *self = opaque;
    buffer requests = {0};
    levin_status status = write_set(&requests, key, value, error);
    if (status == LEVIN_OK)
        status =
            round_trip_with_retries(self, &requests, NULL, NULL, self->host->run->timeout, error);
    buffer_free(&requests);
    return status;
}

static levin_status get(void *self, const char *key, double seconds, const levin_sink *sink,
                        levin_error *error)
{
    buffer wait = {0};
    buffer fetch = {0};
    buffer value = {0};
    levin_status status = append_request(&wait, FRAME_WAIT, key, error);
    if (status == LEVIN_OK)
        status = append_request(&fetch, FRAME_GET, key, error);
    if (status == LEVIN_OK)
        status = round_trip_with_retries(self, &wait, &fetch, &value, seconds, error);
    if (status == LEVIN_OK && value.size > 0)
        status = sink->write(sink->context, value.data, value.size, error);
    buffer_free(&wait);
    buffer_free(&fetch);
    buffer_free(&value);
    return status;
}

static levin_status open_store(void *opaque, const levin_store_address *where, levin_error *error)
{
    tcp_store *self = opaque;
    if (!where->address || (where->port <= 0 && where->address[0] != '@'))
        return levin_fail(error, LEVIN_INVALID,
                          "the tasks do not know where to meet. Set MASTER_ADDR and MASTER_PORT.");
    const char *name = where->address;
    const size_t length = strlen(name);
    const int bracketed = length > 2 && name[0] == '[' && name[length - 1] == ']';
    char *address = bracketed ? strndup(name + 1, length - 2) : strdup(name);
    if (!address)
        return out_of_memory(error);
    self->address = address;
    self->port = where->port;
    if (where->serves) {
        /* Any other name may mean one address here and another elsewhere, or nothing yet. */
        const int is_private = address_is_loopback(address);
        LEVIN_TRY(server_start(is_private ? address : NULL, where->port, where->size, &self->server,
                               error));
        if (!is_private) {
            free(address);
            if (!(self->address = strdup("127.0.0.1")))
                return out_of_memory(error);
        }
    }
    const double timeout = self->host->run->timeout;
    const levin_status status = round_trip_with_retries(self, NULL, NULL, NULL, timeout, error);
    if (status != LEVIN_TIMEOUT)
        return status;
    const levin_error cause = *error;
    return levin_fail(error, status,
                      "%s did not arrive within %g s (--timeout), or cannot be reached: %s",
                      where->rank > 0 ? "rank 0" : "the store's server", timeout, cause.message);
}

static const char *local_address(void *opaque)
{
    const tcp_store *self = opaque;
    return self->own_address[0] ? self->own_address : NULL;
}

DEFINE_CREATE(tcp_store, .host = host, .socket = -1)

static void destroy(void *opaque)
{
    tcp_store *self = opaque;
    descriptor_close(&self->socket);
    server_stop(self->server);
    free(self->address);
    free(self);
}

static const levin_store store = {sizeof store, open_store, set, get, local_address};
DEFINE_PLUGIN(store, .create = create, .destroy = destroy);

LEVIN_PLUGIN(plugin, LEVIN_KIND_STORE, "tcp", "", PACKAGE_VERSION, 0,
             "Client and server of PyTorch's TCPStore protocol");
