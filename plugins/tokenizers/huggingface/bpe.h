/* Byte-pair encoding. A word starts as one symbol per character, and the adjacent pair whose merge
 * has the lowest rank is merged, leftmost first, until no pair has a merge.
 *
 * A long word is merged a window at a time, which keeps the time linear. The result is exact: a
 * list of tokens is the encoding of its text if each two neighbours are the encoding of theirs. So
 * each window starts with the last token kept from the one before, and must reproduce that token.
 * If it does not, the word starts again with wider windows. */
#ifndef LEVIN_TOKENIZER_BPE_H
#define LEVIN_TOKENIZER_BPE_H

#include "plugins/tokenizers/huggingface/pair_map.h"
#include "plugins/tokenizers/huggingface/vocabulary.h"

/* Starts zeroed. */
typedef struct bpe {
    const vocabulary *vocabulary;
    pair_map merges;        /* From two ids to the merge's rank and the merged id. */
    int32_t unknown;        /* NO_TOKEN drops the characters that have no token. */
    int32_t fuses_unknown;  /* A run of such characters gives one id. */
    int32_t ignores_merges; /* A word that is in the vocabulary is taken whole. */
    int32_t byte_ids[256];  /* Of <0x00> to <0xFF>; NO_TOKEN without byte fallback. */
} bpe;

/* One thread's working memory. Starts zeroed. */
typedef struct bpe_scratch {
    buffer characters; /* The word's ids before any merge. */
    struct symbol *symbols;
    uint64_t *heap;
    size_t capacity, heap_size;
} bpe_scratch;

levin_status bpe_read(bpe *self, const json_t *model, const vocabulary *tokens, levin_error *error);
/* Appends the ids of a word, which is valid UTF-8. */
levin_status bpe_encode(const bpe *self, levin_bytes word, bpe_scratch *scratch, buffer *ids,
                        levin_error *error);
void bpe_scratch_free(bpe_scratch *self);

#endif
