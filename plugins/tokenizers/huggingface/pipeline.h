/* A tokenizer.json in memory: added tokens, normalizer, pre-tokenizer, model, post-processor and
 * decoder, with the meanings that the `tokenizers` library gives them. Once it is read, nothing
 * changes it, so any number of threads can encode and decode. */
#ifndef LEVIN_TOKENIZER_PIPELINE_H
#define LEVIN_TOKENIZER_PIPELINE_H

#include "plugins/tokenizers/huggingface/bpe.h"
#include "plugins/tokenizers/huggingface/decoder.h"
#include "plugins/tokenizers/huggingface/wordpiece.h"

/* Starts zeroed, and must not move. */
typedef struct pipeline {
    vocabulary vocabulary;
    added_tokens added[2]; /* Those that match the text as it comes, and once it is normalized. */
    step_list steps;       /* In order: added[0], the normalizer, added[1], the pre-tokenizer. */
    bool is_wordpiece;
    bpe bpe;
    wordpiece wordpiece;
    buffer prefix, suffix; /* The ids that the post-processor puts around a text. */
    decoder decoder;
    json_t *added_ids; /* By content. */
    uint64_t checksum; /* Of the content, however the file is formatted. */
} pipeline;

/* `added` lists the added tokens, each as in the file's "added_tokens". */
levin_status pipeline_read(pipeline *self, const json_t *file, const json_t *added,
                           levin_error *error);
/* The id of an added token or of one of the model's, or NO_TOKEN. */
int32_t pipeline_find(const pipeline *self, const char *text);
void pipeline_free(pipeline *self);

/* Fold bytes, or a JSON value that may be NULL, into a checksum. */
void checksum_add(uint64_t *checksum, const void *data, size_t size);
levin_status checksum_add_json(uint64_t *checksum, const json_t *value, levin_error *error);

/* encoder.c */

levin_status pipeline_encode(const pipeline *self, levin_bytes text, bool adds_special,
                             const levin_sink *ids, levin_error *error);
/* Appends the text as the steps from 1 on rewrite it. They must all be the normalizer's. */
levin_status pipeline_normalize(const pipeline *self, levin_bytes text, buffer *to,
                                levin_error *error);

#endif
