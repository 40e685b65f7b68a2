/* A stream of tokens, cut into windows: sample i is tokens i*T to i*T+T, and its target the same
 * shifted by one. */
#ifndef LEVIN_DATA_STREAM_H
#define LEVIN_DATA_STREAM_H

#include "plugins/data/common/source.h"

/* A longer stream is never read as a whole; `stream_fill` checks the tokens that it passes on. */
#define STREAM_MAX_SCAN (256 << 20)

typedef struct token_stream {
    const char *path;
    const uint8_t *data; /* Unsigned and little-endian. */
    int64_t count;
    int token_size;     /* 1, 2 or 4 bytes. */
    int64_t vocabulary; /* What the format allows. */
    int fitted;         /* Where the stream can be scanned, its largest token decides instead. */
} token_stream;

levin_status stream_open(source *owner, const levin_data_request *request,
                         const token_stream *stream, levin_dataset *dataset, levin_error *error);
/* Fits the slot of levin_data. */
levin_status stream_fill(void *self, void *handle, const levin_batch *batch, levin_error *error);

#endif
