/* The control connection between a rank and the hub, and the messages that it carries.
 * Numbers are in the machine's own order, as are the tensors that the ranks go on to exchange. */
#ifndef LEVIN_CORE_PROTOCOL_H
#define LEVIN_CORE_PROTOCOL_H

#include "sdk/support/stream.h"

enum {
    MESSAGE_HELLO = 0x4c560101, /* A `hello`, over the network. The number is the protocol's. */
    MESSAGE_ADMISSION,          /* The answer to it: a status, with a text. */
    MESSAGE_ARRIVE,             /* An `arrival`. */
    MESSAGE_WELCOME,            /* All have arrived: a `welcome`, then each rank's machine. */
    MESSAGE_BEAT,               /* A sign of life, which the hub returns. */
    MESSAGE_SET,                /* A text as the key, then the value. */
    MESSAGE_GET,                /* A text as the key. */
    MESSAGE_AGREE,              /* A text of facts. */
    MESSAGE_ANSWER,             /* To either of those two. */
    MESSAGE_DONE,               /* The rank's work is complete: a status, with a text. */
    MESSAGE_FAULT,              /* It has failed: a status, with a text. */
    MESSAGE_VERDICT             /* How the job ends, for all ranks: a status, with a text. */
};

enum { MESSAGE_LIMIT = 1 << 24 };

typedef struct message_head {
    uint32_t kind, size;
    int32_t status;
    int32_t signal;          /* That asked the sender to stop, or 0. */
    int64_t step, exchanges; /* How far a rank has come. */
} message_head;

typedef struct message {
    message_head head;
    const char *body; /* Not aligned. */
} message;

typedef struct hello {
    uint64_t secret; /* From the store. It tells this hub from an earlier one at the same port. */
    uint64_t job;    /* A hash of the launcher's name for the job. */
    int32_t rank, world_size;
} hello;

typedef struct arrival {
    uint64_t memory_mark, cores_mark;
    int64_t process;
    char host[72];
} arrival;

typedef struct welcome {
    arrival rank_zero;
    int64_t core_sharers;       /* Ranks that run on the receiver's cores, itself included. */
    char address[ADDRESS_SIZE]; /* At which other machines reach rank 0's. */
} welcome;

/* Queues a message whose body is `text` with its closing zero, unless that is NULL, and then
 * `bytes`. Sends what it can. A broken connection shows in `stream_receive`. */
void channel_send(stream *self, message_head head, const char *text, levin_bytes bytes);
/* Returns 1 with a message that is valid until the next `stream_receive`, 0 if none is complete,
 * or -1 if the next is larger than `limit`. */
int channel_next(stream *self, size_t limit, message *next);

/* The text at the start of a body; empty if there is none. */
const char *message_text(const message *self);
/* Copies the start of a body. Returns 0 if it is too short. */
int message_read(const message *self, void *fields, size_t size);

/* The two ends of a connection within this machine. */
levin_status channel_pair(int ends[2], levin_error *error);

/* Seconds between signs of life. */
double beat_interval(double timeout, int32_t world_size);

#endif
