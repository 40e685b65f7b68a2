/* Tokenizes a text file once, into a file of the cache folder, which is then mapped.
 *
 * The text is cut into chunks. Threads encode a round of them at a time, and their outputs are
 * written in order, so memory does not grow with the file. One process does this under a lock, and
 * all others that share the folder wait for it. An entry is named by the file's path, the tokenizer
 * and the format, and starts with a hash of the text, so an edit replaces it. */
#ifndef LEVIN_DATA_TOKEN_CACHE_H
#define LEVIN_DATA_TOKEN_CACHE_H

#include "plugins/data/common/source.h"
#include "sdk/support/buffer.h"

enum { TOKEN_CHUNK_BYTES = 256 << 10 };

typedef struct token_job token_job;
struct token_job {
    const char *path;
    levin_bytes text; /* In UTF-8. `token_job_read` sets it, and the next. */
    int is_converted;
    const levin_tokenizer_ref *tokenizer;
    char format[64]; /* Names all else that decides the output, with a version. */
    const void *settings;
    /* Finds the end of the chunk that begins at `start`. */
    levin_status (*cut)(const token_job *self, uint64_t start, uint64_t *end, levin_error *error);
    /* Appends a chunk's output. Several threads call it at once. */
    levin_status (*encode)(const token_job *self, uint64_t start, uint64_t end, buffer *output,
                           levin_error *error);
};

/* Maps the file at `path`, or converts it if it has the byte-order mark of another encoding. */
levin_status token_job_read(token_job *self, data_source *source, levin_error *error);
/* Gives the chunks' outputs, one after another, aligned to 8 bytes. */
levin_status token_cache_open(const token_job *job, data_source *source, levin_bytes *output,
                              levin_error *error);

/* The number of the line that holds a byte of the text. It reads all before that byte. */
int64_t token_job_line(const token_job *self, uint64_t offset);
/* Replaces `ids` with those of a text. */
levin_status tokenizer_encode(const levin_tokenizer_ref *tokenizer, levin_bytes text,
                              uint32_t flags, buffer *ids, levin_error *error);

static inline int64_t ids_count(const buffer *ids)
{
    return (int64_t)(ids->size / sizeof(int32_t));
}

static inline int32_t *ids_of(const buffer *ids)
{
    return (int32_t *)ids->data;
}

/* How many ids two lists have in common at their start. */
int64_t ids_common_prefix(const buffer *first, const buffer *second);

#endif
