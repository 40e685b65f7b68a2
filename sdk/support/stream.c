#include "sdk/support/stream.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

static void drop_front(buffer *bytes, size_t count)
{
    if (count == 0)
        return;
    memmove(bytes->data, bytes->data + count, bytes->size - count);
    bytes->size -= count;
}

int stream_queue(stream *self, const void *data, size_t size)
{
    levin_error ignored;
    return buffer_append(&self->outgoing, data, size, &ignored) == LEVIN_OK;
}

void stream_flush(stream *self)
{
    if (self->outgoing.size == 0)
        return;
    const ssize_t count =
        send(self->socket, self->outgoing.data, self->outgoing.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0)
        drop_front(&self->outgoing, (size_t)count);
    else if (errno != EAGAIN && errno != EINTR)
        self->outgoing.size = 0;
}

int stream_receive(stream *self)
{
    drop_front(&self->incoming, self->taken);
    self->taken = 0;
    char piece[16384];
    const ssize_t count = recv(self->socket, piece, sizeof piece, MSG_DONTWAIT);
    if (count < 0)
        return errno == EAGAIN || errno == EINTR;
    levin_error ignored;
    return count > 0 && buffer_append(&self->incoming, piece, (size_t)count, &ignored) == LEVIN_OK;
}

levin_bytes stream_unread(const stream *self)
{
    const char *data = self->incoming.data;
    return (levin_bytes){data ? data + self->taken : "", self->incoming.size - self->taken};
}

void stream_close(stream *self)
{
    descriptor_close(&self->socket);
    buffer_free(&self->incoming);
    buffer_free(&self->outgoing);
    self->taken = 0;
}
