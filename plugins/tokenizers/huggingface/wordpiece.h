/* WordPiece cuts a word into the longest tokens that fit, from the left. A word that cannot be cut
 * so, or that is too long, is one unknown token. */
#ifndef LEVIN_TOKENIZER_WORDPIECE_H
#define LEVIN_TOKENIZER_WORDPIECE_H

#include "plugins/tokenizers/huggingface/vocabulary.h"

typedef struct wordpiece {
    const vocabulary *vocabulary;
    char prefix[16]; /* Marks the tokens that continue a word. */
    int32_t unknown;
    int32_t max_characters;
} wordpiece;

levin_status wordpiece_read(wordpiece *self, const json_t *model, const vocabulary *tokens,
                            levin_error *error);
/* Appends the ids of a word, which is valid UTF-8. */
levin_status wordpiece_encode(const wordpiece *self, levin_bytes word, buffer *ids,
                              levin_error *error);

#endif
