/* Added tokens, such as <|im_start|>, are cut out of a text before the model sees it. A trie finds
 * the leftmost one, and the longest of those. */
#ifndef LEVIN_TOKENIZER_ADDED_H
#define LEVIN_TOKENIZER_ADDED_H

#include "plugins/tokenizers/huggingface/pair_map.h"
#include "plugins/tokenizers/huggingface/pattern.h"

enum {
    ADDED_SINGLE_WORD = 1, /* It matches only between word boundaries. */
    ADDED_LEFT_STRIP = 2,  /* It takes the white space before it. */
    ADDED_RIGHT_STRIP = 4
};

/* Starts zeroed. */
typedef struct added_tokens {
    /* From a node and a byte to the next node and, if a token ends there, (id + 1) << 3 | flags. */
    pair_map edges;
    uint32_t node_count;
    bool is_first_byte[256];
} added_tokens;

/* `edges` has room for one entry for each byte of the tokens. */
void added_insert(added_tokens *self, levin_bytes text, int32_t id, uint32_t flags);
/* Returns the id of the first token at or after `from`. If there is none, it returns -1, and
 * `*found` is the empty span at the text's end. */
int32_t added_find(const added_tokens *self, levin_bytes text, size_t from, span *found);

#endif
