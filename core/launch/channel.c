#include "core/launch/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void drop_front(buffer *bytes, size_t count)
{
    if (count == 0)
        return;
    memmove(bytes->data, bytes->data + count, bytes->size - count);
    bytes->size -= count;
}

void channel_send(channel *self, message_head head, const char *text, levin_bytes bytes)
{
    if (self->socket < 0)
        return;
    const size_t text_size = text ? strlen(text) + 1 : 0;
    head.size = (uint32_t)(text_size + bytes.size);
    levin_error ignored;
    if (buffer_append(&self->outgoing, &head, sizeof head, &ignored) == LEVIN_OK &&
        buffer_append(&self->outgoing, text, text_size, &ignored) == LEVIN_OK &&
        buffer_append(&self->outgoing, bytes.data, bytes.size, &ignored) == LEVIN_OK)
        channel_flush(self);
    else /* Both ends then find the connection lost, which beats a gap in it. */
        shutdown(self->socket, SHUT_RDWR);
}

void channel_flush(channel *self)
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

int channel_receive(channel *self)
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

int channel_next(channel *self, size_t limit, message *next)
{
    const size_t available = self->incoming.size - self->taken;
    if (available < sizeof next->head)
        return 0;
    const char *start = self->incoming.data + self->taken;
    memcpy(&next->head, start, sizeof next->head);
    if (next->head.size > limit)
        return -1;
    if (available - sizeof next->head < next->head.size)
        return 0;
    next->body = start + sizeof next->head;
    self->taken += sizeof next->head + next->head.size;
    return 1;
}

void channel_close(channel *self)
{
    if (self->socket >= 0)
        close(self->socket);
    buffer_free(&self->incoming);
    buffer_free(&self->outgoing);
    *self = (channel){.socket = -1};
}

const char *message_text(const message *self)
{
    return memchr(self->body, '\0', self->head.size) ? self->body : "";
}

int message_read(const message *self, void *fields, size_t size)
{
    if (self->head.size < size)
        return 0;
    memcpy(fields, self->body, size);
    return 1;
}

levin_status channel_pair(int ends[2], levin_error *error)
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot connect the ranks: %s.", strerror(errno));
    return LEVIN_OK;
}

double beat_interval(double timeout, int32_t world_size)
{
    /* Slower in a large job, so that the hub hears about a thousand beats a second at most. */
    const double interval = world_size > 250 ? world_size / 1000.0 : 0.25;
    return interval < timeout / 10 ? interval : timeout / 10;
}
