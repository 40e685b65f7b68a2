#include "plugins/stores/tcp/server.h"

#include "plugins/stores/tcp/frames.h"
#include "sdk/support/clock.h"
#include "sdk/support/stream.h"
#include "sdk/support/table.h"
#include "sdk/support/threads.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { SPARE_CLIENTS = 64, TABLE_LIMIT = 64 << 20, BACKLOG_LIMIT = 2 * VALUE_LIMIT };
static const uint32_t listener_slot = UINT32_MAX, stop_slot = UINT32_MAX - 1;

typedef struct client {
    stream stream;
    int validated;
    int waiting; /* Its next request is a wait for keys that are not all set. */
    uint32_t events;
} client;

struct server {
    int listener, events, stop_event;
    /* A ring, so that stray connections cannot fill it: the oldest is dropped, and a rank then
     * reconnects. */
    client *clients;
    uint32_t client_count, next_client;
    byte_table values;
    int has_new_key;
    pthread_t thread;
    int running;
};

static void watch(const server *self, int operation, int socket, uint32_t events, uint32_t slot)
{
    struct epoll_event event = {events, {.u32 = slot}};
    epoll_ctl(self->events, operation, socket, &event);
}

static void drop(const server *self, client *peer)
{
    if (peer->stream.socket >= 0)
        watch(self, EPOLL_CTL_DEL, peer->stream.socket, 0, 0);
    stream_close(&peer->stream);
    *peer = (client){.stream = peer->stream};
}

/* From here to `answer`, functions return 0 if the client is to be dropped. */

static int store(server *self, levin_bytes key, levin_bytes value)
{
    levin_error ignored;
    self->has_new_key |= !table_get(&self->values, key);
    return self->values.size + value.size <= TABLE_LIMIT &&
           table_set(&self->values, key, value, &ignored) == LEVIN_OK;
}

/* PyTorch keeps a counter as decimal text. */
static int add(server *self, client *peer, levin_bytes key, int64_t amount)
{
    const levin_bytes *old = table_get(&self->values, key);
    char text[32] = "";
    if (old && old->size < sizeof text)
        memcpy(text, old->data, old->size);
    const int64_t sum = (int64_t)((uint64_t)strtoll(text, NULL, 10) + (uint64_t)amount);
    (void)snprintf(text, sizeof text, "%" PRId64, sum);
    return store(self, key, bytes_of_text(text)) && stream_queue(&peer->stream, &sum, sizeof sum);
}

static int fetch(const server *self, client *peer, levin_bytes key)
{
    const levin_bytes *found = table_get(&self->values, key);
    const levin_bytes value = found ? *found : (levin_bytes){NULL, 0};
    return stream_queue(&peer->stream, &value.size, sizeof value.size) &&
           stream_queue(&peer->stream, value.data, value.size);
}

static int check(const server *self, client *peer, const frame *request)
{
    uint8_t missing = 0;
    levin_bytes keys = request->keys;
    for (levin_bytes key; !missing && frame_next_key(&keys, &key);)
        missing = !table_get(&self->values, key);
    peer->waiting = missing && request->opcode == FRAME_WAIT;
    return peer->waiting || stream_queue(&peer->stream, &missing, sizeof missing);
}

static int answer(server *self, client *peer, const frame *request)
{
    peer->validated |= request->opcode == FRAME_VALIDATE;
    if (!peer->validated)
        return 0;
    levin_bytes keys = request->keys;
    levin_bytes key = {NULL, 0};
    (void)frame_next_key(&keys, &key);
    const uint32_t word = (uint32_t)request->number;
    switch (request->opcode) {
    case FRAME_SET:
        return store(self, key, request->value);
    case FRAME_GET:
        return fetch(self, peer, key);
    case FRAME_ADD:
        return add(self, peer, key, request->number);
    case FRAME_CHECK:
    case FRAME_WAIT:
        return check(self, peer, request);
    case FRAME_PING:
        return stream_queue(&peer->stream, &word, sizeof word);
    default:
        return 1;
    }
}

/* Answers requests until one has to wait, or the client is behind with reading the replies. */
static void serve_client(server *self, client *peer, int open)
{
    stream *line = &peer->stream;
    int valid = 1;
    for (stream_flush(line); valid && line->outgoing.size == 0; stream_flush(line)) {
        const levin_bytes unread = stream_unread(line);
        frame request;
        const int state = frame_parse(unread.data, unread.size, &request);
        if (state == FRAME_INCOMPLETE)
            break;
        valid = state == FRAME_COMPLETE && answer(self, peer, &request);
        if (peer->waiting)
            break;
        line->taken += request.size;
    }
    const uint32_t events = EPOLLIN | (line->outgoing.size > 0 ? EPOLLOUT : 0);
    if (!open || !valid || stream_unread(line).size > BACKLOG_LIMIT) {
        drop(self, peer);
    } else if (events != peer->events) {
        peer->events = events;
        watch(self, EPOLL_CTL_MOD, line->socket, events, (uint32_t)(peer - self->clients));
    }
}

static void accept_client(server *self)
{
    const int socket = socket_accept(self->listener);
    const int no_room = socket < 0 && (errno == EMFILE || errno == ENFILE);
    if (socket < 0 && !no_room)
        return;
    const uint32_t slot = self->next_client++ % self->client_count;
    drop(self, &self->clients[slot]);
    self->clients[slot] = (client){.stream = {.socket = socket}, .events = EPOLLIN};
    if (no_room)
        clock_sleep(0.001);
    else
        watch(self, EPOLL_CTL_ADD, socket, EPOLLIN, slot);
}

static void wake_waiters(server *self)
{
    while (self->has_new_key) {
        self->has_new_key = 0;
        for (uint32_t slot = 0; slot < self->client_count; slot++)
            if (self->clients[slot].waiting)
                serve_client(self, &self->clients[slot], 1);
    }
}

static void *serve(void *context)
{
    server *self = context;
    for (;;) {
        struct epoll_event ready[64];
        const int count = epoll_wait(self->events, ready, LEVIN_COUNT(ready), -1);
        for (int i = 0; i < count; i++) {
            const uint32_t slot = ready[i].data.u32;
            if (slot == stop_slot)
                return NULL;
            if (slot == listener_slot)
                accept_client(self);
            else if (self->clients[slot].stream.socket >= 0)
                serve_client(self, &self->clients[slot],
                             stream_receive(&self->clients[slot].stream));
        }
        wake_waiters(self);
    }
}

levin_status server_start(const char *address, int32_t port, int32_t clients, server **started,
                          levin_error *error)
{
    server *self = *started = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->listener = -1;
    self->events = epoll_create1(EPOLL_CLOEXEC);
    self->stop_event = eventfd(0, EFD_CLOEXEC);
    if (self->events < 0 || self->stop_event < 0)
        return levin_fail(error, LEVIN_FAILED, "cannot serve port %d: %s.", port, strerror(errno));
    const uint32_t count = (uint32_t)clients + SPARE_CLIENTS;
    self->clients = calloc(count, sizeof *self->clients);
    if (!self->clients)
        return out_of_memory(error);
    while (self->client_count < count)
        self->clients[self->client_count++].stream.socket = -1;
    descriptors_reserve(count);
    levin_error cause;
    if (socket_listen(address, &port, &self->listener, &cause) != LEVIN_OK)
        return levin_fail(error, LEVIN_FAILED, "this task %s%s", cause.message,
                          errno == EADDRINUSE || errno == EACCES ? " Set MASTER_PORT to a free one."
                                                                 : "");
    watch(self, EPOLL_CTL_ADD, self->listener, EPOLLIN, listener_slot);
    watch(self, EPOLL_CTL_ADD, self->stop_event, EPOLLIN, stop_slot);
    LEVIN_TRY(thread_start_masked(&self->thread, serve, self, error));
    self->running = 1;
    return LEVIN_OK;
}

void server_stop(server *self)
{
    if (!self)
        return;
    if (self->running) {
        eventfd_write(self->stop_event, 1);
        pthread_join(self->thread, NULL);
    }
    descriptor_close(&self->listener);
    descriptor_close(&self->events);
    descriptor_close(&self->stop_event);
    for (uint32_t slot = 0; slot < self->client_count; slot++)
        stream_close(&self->clients[slot].stream);
    table_free(&self->values);
    free(self->clients);
    free(self);
}
