/* The control protocol between each rank and the coordinator.
 *
 * A rank of another task opens a TCP connection and sends HELLO; task 0's ranks use socket pairs.
 * Every rank then sends JOIN, and receives TOPOLOGY once all have joined. From then on it sends
 * heartbeats, which the coordinator echoes, and may send SET, GET and COMPARE. It ends with DONE or
 * FAILED, and waits for RESULT. The coordinator sends RESULT once: when all ranks are done, shortly
 * after the first failure, or when a connection closes or a deadline passes.
 *
 * A task that fails before it can join sends ABORT in place of HELLO. The coordinator then answers
 * each later HELLO with RESULT, until it has heard from every task or ABORT_SECONDS have passed.
 *
 * A message is a header and a body. Integers are in native byte order, like the tensors. */
#ifndef LEVIN_CORE_PROTOCOL_H
#define LEVIN_CORE_PROTOCOL_H

#include "sdk/support/stream.h"

/* Message kinds, with their bodies. The first one's value also identifies the protocol. */
enum {
    MESSAGE_HELLO = 0x4c560101, /* A `handshake`. */
    MESSAGE_HELLO_REPLY,        /* The reason for a rejection. */
    MESSAGE_JOIN,               /* A `rank_info`. */
    MESSAGE_TOPOLOGY,           /* A `topology`, then each rank's machine as an int32_t. */
    MESSAGE_HEARTBEAT,          /* Empty. */
    MESSAGE_SET,                /* A key, then the value. */
    MESSAGE_GET,                /* A key. */
    MESSAGE_COMPARE,            /* NAME=VALUE lines. */
    MESSAGE_REPLY,              /* The value for a GET; empty for a COMPARE. */
    MESSAGE_DONE,               /* The rank's message, if it was stopped. */
    MESSAGE_FAILED,             /* The rank's error message. */
    MESSAGE_RESULT,             /* The job's message. */
    MESSAGE_ABORT               /* A `handshake` that counts tasks, then a `levin_error`. */
};

enum { MESSAGE_LIMIT = 1 << 24, ABORT_SECONDS = 5 };

typedef struct message_header {
    uint32_t kind, size;
    int32_t status;
    int32_t signal;            /* The stop signal that the sender received, or 0. */
    int64_t step, collectives; /* The sender's progress. */
} message_header;

typedef struct message {
    message_header header;
    const char *body; /* Not aligned. */
} message;

typedef struct handshake {
    uint64_t nonce; /* Read from the store. It tells this coordinator from an earlier one. */
    uint64_t job;   /* A hash of the launcher's name for the job. */
    int32_t rank, world_size;
} handshake;

typedef struct rank_info {
    uint64_t memory_id, cpuset_id; /* See machine.h. */
    int64_t process;
    char host[72];
} rank_info;

typedef struct topology {
    rank_info rank_zero;
    int32_t ranks_on_cpuset;    /* Ranks that run on the receiver's cores, itself included. */
    int32_t index_on_cpuset;    /* The receiver's number among them. */
    char address[ADDRESS_SIZE]; /* Rank 0's address, as other machines reach it. */
} topology;

/* Queues a message and sends as much as fits. The body is `text` with its terminator, unless that
 * is NULL, and then `bytes`. A broken connection shows in the next `stream_receive`. */
void message_send(stream *self, message_header header, const char *text, levin_bytes bytes);
/* Returns 1 with a message that is valid until the next `stream_receive`, 0 if none is complete,
 * or -1 if the next is larger than `limit`. */
int message_next(stream *self, size_t limit, message *next);

/* The string at the start of the body; empty if there is none. */
const char *message_text(const message *self);
/* Copies the start of the body. Returns 0 if the body is too short. */
int message_read(const message *self, void *fields, size_t size);

/* Creates a control connection within this machine. */
levin_status connection_pair(int ends[2], levin_error *error);

/* Seconds between heartbeats. */
double heartbeat_interval(double timeout, int32_t world_size);

#endif
