/* The decoders of tokenizer.json, lowered to rewrites of one token at a time. That is what makes
 * the text of a list of ids begin with the text of any shorter one. */
#ifndef LEVIN_TOKENIZER_DECODER_H
#define LEVIN_TOKENIZER_DECODER_H

#include "plugins/tokenizers/huggingface/steps.h"
#include "plugins/tokenizers/huggingface/vocabulary.h"

typedef struct decoder_step {
    enum {
        DECODE_REPLACE,       /* `from` becomes `to`. */
        DECODE_DROP_IN_FIRST, /* `from` is removed from the first token. */
        DECODE_JOIN_WORDS, /* After the first, a token loses the prefix `from` or gets a space. */
        DECODE_BYTE_NAMES, /* <0x41> becomes A. */
        DECODE_BYTE_LEVEL
    } kind;
    char from[MAX_STEP_TEXT], to[MAX_STEP_TEXT];
} decoder_step;

/* Starts zeroed. */
typedef struct decoder {
    decoder_step steps[MAX_STEPS];
    int count;
    bool is_fused;             /* The tokens have been joined, so only a Strip can follow. */
    char strip[MAX_STEP_TEXT]; /* What the text loses at its start, if it has it. */
} decoder;

levin_status decoder_read(decoder *self, const json_t *part, levin_error *error);
levin_status decoder_run(const decoder *self, const vocabulary *tokens, const int32_t *ids,
                         int64_t count, const levin_sink *text, levin_error *error);

#endif
