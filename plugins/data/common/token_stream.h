/* A language-modelling data set over one long sequence of tokens. With a context of T, sample i is
 * tokens i*T to i*T+T, and its target is the same window shifted by one. A stream of more
 * than SOURCE_MAX_SCAN bytes is not scanned when it is opened: each batch is checked instead. */
#ifndef LEVIN_DATA_TOKEN_STREAM_H
#define LEVIN_DATA_TOKEN_STREAM_H

#include "plugins/data/common/source.h"

/* The vocabulary of a format that sets no useful limit. */
#define STREAM_ANY_VOCABULARY (1 << 24)

/* One file's part of a stream. */
typedef struct token_shard {
    const char *path;
    const uint8_t *data; /* Unsigned and little-endian. */
    int64_t count;
    int token_size; /* 1, 2, 4 or 8 bytes. */
    int64_t first;  /* Its position in the stream, which `token_stream_open` sets. */
} token_shard;

typedef struct token_stream {
    const char *path;
    const token_shard *shards; /* In order. They are copied, but not their tokens. */
    size_t shard_count;
    int64_t vocabulary;   /* The largest that the format allows. */
    int is_decoded;       /* The tokens were converted from the file, which is therefore read. */
    int infer_vocabulary; /* Use the largest token plus one, if it is scanned. */
} token_stream;

/* Returns the vocabulary of the model that was built, or else --model.vocab, or else 0. */
int64_t token_stream_model_vocabulary(const levin_host *host, const levin_schema *expected);
levin_status token_stream_open(data_source *source, const levin_data_request *request,
                               const token_stream *stream, levin_dataset *dataset,
                               levin_error *error);
/* Implements levin_data.fill. */
levin_status token_stream_fill(void *self, void *handle, const levin_batch *batch,
                               levin_error *error);

#endif
