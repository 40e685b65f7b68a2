/* The requests of PyTorch's TCPStore protocol, as of version 2.2. A request is an opcode byte and
 * its arguments. Integers are in the machine's own order; a blob is a 64-bit length and bytes. */
#ifndef LEVIN_TCP_FRAMES_H
#define LEVIN_TCP_FRAMES_H

#include <levin/types.h>

enum {
    FRAME_VALIDATE = 0, /* The magic number. Comes first; no reply. */
    FRAME_SET = 1,      /* A key and a value; no reply. */
    FRAME_GET = 3,      /* A key. The reply is a blob, empty if the key is not set. */
    FRAME_ADD = 4,      /* A key and a 64-bit amount. The reply is the sum. */
    FRAME_CHECK = 5,    /* A count and keys. The reply is a byte: 0 if all are set, or 1. */
    FRAME_WAIT = 6,     /* The same, but the reply waits until it can be 0. */
    FRAME_PING = 13     /* A 32-bit number, which is also the reply. */
};

enum { FRAME_MAGIC = 0x3C85F7CE, KEY_LIMIT = 1024, KEY_COUNT_LIMIT = 1024, VALUE_LIMIT = 1 << 20 };

/* Its bytes are views of the input. */
typedef struct frame {
    size_t size; /* Of the whole request. */
    int opcode;
    levin_bytes keys; /* One blob after another; see `frame_next_key`. */
    levin_bytes value;
    int64_t number;
} frame;

enum { FRAME_MALFORMED = -1, FRAME_INCOMPLETE = 0, FRAME_COMPLETE = 1 };

/* Reads the request at the start of `data`. One that is beyond the limits is malformed as soon as
 * its lengths are there. */
int frame_parse(const void *data, size_t size, frame *parsed);
/* Takes the first key off a complete frame's `keys`. Returns 0 if there is none left. */
int frame_next_key(levin_bytes *keys, levin_bytes *key);

#endif
