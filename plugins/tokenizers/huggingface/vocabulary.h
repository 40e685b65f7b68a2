/* The tokens of a tokenizer, by id and by text. */
#ifndef LEVIN_TOKENIZER_VOCABULARY_H
#define LEVIN_TOKENIZER_VOCABULARY_H

#include "plugins/tokenizers/huggingface/document.h"

enum { MAX_TOKENS = 1 << 22, MAX_TOKEN_BYTES = 4096, NO_TOKEN = -1 };

typedef struct token {
    uint32_t start; /* In the vocabulary's `texts`. */
    uint16_t size;
    uint8_t exists, is_special;
} token;

/* Starts zeroed. */
typedef struct vocabulary {
    buffer texts;
    token *tokens;  /* By id. The model's come first, and then the added ones. */
    uint32_t count; /* One more than the highest id. */
    uint32_t longest;
    int32_t *slots; /* A hash table of the model's ids, by text. */
    uint32_t mask;
} vocabulary;

/* Reads a model's "vocab", and leaves room for `added` more tokens. */
levin_status vocabulary_read(vocabulary *self, json_t *vocab, size_t added, levin_error *error);
/* Gives the next id to a token that the model lacks. `vocabulary_find` does not see it. */
levin_status vocabulary_add(vocabulary *self, levin_bytes text, int32_t *id, levin_error *error);
void vocabulary_free(vocabulary *self);

/* The id of one of the model's tokens, or NO_TOKEN. */
int32_t vocabulary_find(const vocabulary *self, const void *text, size_t size);

static inline levin_bytes vocabulary_text(const vocabulary *self, int32_t id)
{
    return (levin_bytes){self->texts.data + self->tokens[id].start, self->tokens[id].size};
}

/* The value of a JSON number that is a whole one from 0 to below `limit`, or else NO_TOKEN. */
int32_t token_id(const json_t *number, uint32_t limit);

static inline levin_status ids_append(buffer *ids, int32_t id, levin_error *error)
{
    return buffer_append(ids, &id, sizeof id, error);
}

#endif
