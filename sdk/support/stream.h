/* A connection with a buffer each way, for a loop that serves many and waits for none. */
#ifndef LEVIN_SUPPORT_STREAM_H
#define LEVIN_SUPPORT_STREAM_H

#include "sdk/support/buffer.h"
#include "sdk/support/sockets.h"

/* Starts zeroed but for its socket. */
typedef struct stream {
    int socket; /* -1 once closed. */
    buffer incoming, outgoing;
    size_t taken; /* Of `incoming`. The reader advances it. */
} stream;

/* Returns 0 if there is no memory for it. */
int stream_queue(stream *self, const void *data, size_t size);
/* Sends what it can. A broken connection shows in `stream_receive`. */
void stream_flush(stream *self);
/* Takes in some of what has arrived. Returns 0 once the other end has gone. */
int stream_receive(stream *self);
/* Valid until the next `stream_receive`. */
levin_bytes stream_unread(const stream *self);
void stream_close(stream *self);

#endif
