/* Tokenizes a text file once, on several threads, into a cache file that is then mapped.
 *
 * The file is named for the text's path, the tokenizer and the plugin's settings, and records a
 * hash of the text, so an edited text replaces its own entry. Whoever holds the entry's lock writes
 * it, and the other ranks wait. The lock only saves work: a rank that sees the holder make no
 * progress writes the entry itself. */
#ifndef LEVIN_DATA_TOKEN_CACHE_H
#define LEVIN_DATA_TOKEN_CACHE_H

#include "plugins/data/common/source.h"
#include "sdk/support/buffer.h"

/* About how many bytes of text a thread takes at a time. */
enum { TOKEN_CHUNK_BYTES = 256 << 10 };
enum { TOKEN_EVENT_KINDS = 5 };

/* How often something happened that the plugin reports, and at which byte of the text first. */
typedef struct token_event {
    uint64_t count, first;
} token_event;

/* A part of the text, and what it becomes. */
typedef struct token_chunk {
    uint64_t begin, end;
    buffer values;
    buffer ends; /* uint64_t: for each sample, how many `values` there are up to its end. */
    token_event events[TOKEN_EVENT_KINDS];
} token_chunk;

typedef struct token_job token_job;
struct token_job {
    const char *path;
    levin_bytes text; /* In UTF-8. `token_job_read` sets it, and the next. */
    int is_converted;
    const levin_tokenizer_ref *tokenizer;
    size_t value_size;
    levin_bytes settings; /* All that decides the values, besides the text and the tokenizer. */
    /* Optional. A hash of one sample's values. It outdates the entry when they change for another
     * reason, as with a chat template that writes the date. */
    uint64_t sample_hash;
    /* Sets the chunk's `end`, which is beyond its `begin`. */
    levin_status (*cut)(const token_job *job, token_chunk *chunk, levin_error *error);
    /* Fills in the rest of the chunk. Several threads call it at once. */
    levin_status (*encode)(const token_job *job, token_chunk *chunk, levin_error *error);
};

/* All chunks in order. Its memory belongs to the data source. */
typedef struct token_cache {
    const void *values;
    const uint64_t *offsets; /* Where each sample starts in `values`, and where the last ends. */
    int64_t value_count, sample_count;
    uint64_t checksum; /* Of the values and the offsets. Not 0. */
    token_event events[TOKEN_EVENT_KINDS];
} token_cache;

/* Maps the file at `path`, or converts it if it has the byte-order mark of another encoding. */
levin_status token_job_read(token_job *job, data_source *source, levin_error *error);
levin_status token_cache_open(data_source *source, const token_job *job, token_cache *cache,
                              levin_error *error);

/* Replaces `ids` with those of some text. */
levin_status token_job_encode(const token_job *job, levin_bytes text, uint32_t flags, buffer *ids,
                              levin_error *error);
/* Returns the number of the line that holds a byte of the text. */
uint64_t token_job_line(const token_job *job, uint64_t offset);
/* Puts the path and that line's number before the error's message, and returns `status`. */
levin_status token_job_fail_at(const token_job *job, uint64_t offset, levin_status status,
                               levin_error *error);

static inline int64_t ids_count(const buffer *ids)
{
    return (int64_t)(ids->size / sizeof(int32_t));
}

static inline int32_t *ids_of(const buffer *ids)
{
    return (int32_t *)(void *)ids->data;
}

/* Returns how many ids two lists start with in common. */
int64_t ids_common_prefix(const buffer *first, const buffer *second);

#endif
