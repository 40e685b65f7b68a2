#include "core/launch/rendezvous/protocol.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

void message_send(stream *self, message_header header, const char *text, levin_bytes bytes)
{
    if (self->socket < 0)
        return;
    const size_t text_size = text ? strlen(text) + 1 : 0;
    header.size = (uint32_t)(text_size + bytes.size);
    if (stream_queue(self, &header, sizeof header) && stream_queue(self, text, text_size) &&
        stream_queue(self, bytes.data, bytes.size))
        stream_flush(self);
    else /* A lost connection is safer than a lost message. */
        shutdown(self->socket, SHUT_RDWR);
}

int message_next(stream *self, size_t limit, message *next)
{
    const levin_bytes unread = stream_unread(self);
    if (unread.size < sizeof next->header)
        return 0;
    memcpy(&next->header, unread.data, sizeof next->header);
    if (next->header.size > limit)
        return -1;
    if (unread.size - sizeof next->header < next->header.size)
        return 0;
    next->body = (const char *)unread.data + sizeof next->header;
    self->taken += sizeof next->header + next->header.size;
    return 1;
}

const char *message_text(const message *self)
{
    return memchr(self->body, '\0', self->header.size) ? self->body : "";
}

int message_read(const message *self, void *fields, size_t size)
{
    if (self->header.size < size)
        return 0;
    memcpy(fields, self->body, size);
    return 1;
}

levin_status connection_pair(int ends[2], levin_error *error)
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return levin_fail(error, LEVIN_FAILED, "cannot connect the ranks: %s.", strerror(errno));
    return LEVIN_OK;
}

double heartbeat_interval(double timeout, int32_t world_size)
{
    /* The coordinator gets at most about a thousand heartbeats a second. */
    const double interval = world_size > 250 ? world_size / 1000.0 : 0.25;
    return interval < timeout / 10 ? interval : timeout / 10;
}
