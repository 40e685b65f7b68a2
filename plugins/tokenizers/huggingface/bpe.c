#include "plugins/tokenizers/huggingface/bpe.h"

#include <utf8proc.h>

enum { FIRST_WINDOW = 1024, MAX_WINDOW = 1 << 28 };
static const uint32_t NO_MERGE = UINT32_MAX;

/* A node of a doubly linked list. Its index is that of its first character in the window. */
typedef struct symbol {
    int32_t id, previous, next;
    uint32_t rank; /* Of its merge with the next symbol, or NO_MERGE. */
    int32_t merged;
} symbol;

/* A merge is ["left", "right"], or "left right" in older files. */
static bool split_merge(const json_t *merge, levin_bytes *left, levin_bytes *right)
{
    const levin_bytes both = string_bytes(merge);
    const char *space = both.data ? memchr(both.data, ' ', both.size) : NULL;
    *left = string_bytes(json_array_get(merge, 0));
    *right = string_bytes(json_array_get(merge, 1));
    if (space) {
        *left = (levin_bytes){both.data, (uint64_t)(space - (const char *)both.data)};
        *right = (levin_bytes){space + 1, both.size - left->size - 1};
    }
    return left->data && right->data && left->size + right->size <= MAX_TOKEN_BYTES;
}

static bool add_merge(bpe *self, const json_t *merge, uint32_t rank)
{
    levin_bytes left, right;
    char joined[MAX_TOKEN_BYTES];
    if (!split_merge(merge, &left, &right))
        return false;
    memcpy(joined, left.data, left.size);
    memcpy(joined + left.size, right.data, right.size);
    const int32_t first = vocabulary_find(self->vocabulary, left.data, left.size);
    const int32_t second = vocabulary_find(self->vocabulary, right.data, right.size);
    const int32_t merged = vocabulary_find(self->vocabulary, joined, left.size + right.size);
    if (first == NO_TOKEN || second == NO_TOKEN || merged == NO_TOKEN)
        return false;
    const uint64_t key = pair_key((uint32_t)first, (uint32_t)second);
    *pair_map_slot(&self->merges, key) = (pair_entry){key, {rank, (uint32_t)merged}};
    return true;
}

levin_status bpe_read(bpe *self, const json_t *model, const vocabulary *tokens, levin_error *error)
{
    static const char *const lacking[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix"};
    for (size_t i = 0; i < LEVIN_COUNT(lacking); i++)
        if (*member_text(model, lacking[i], "") || json_number_value(member(model, lacking[i])) > 0)
            return levin_fail(error, LEVIN_INVALID, "BPE with \"%s\" is not implemented.",
                              lacking[i]);
    const char *unknown = member_text(model, "unk_token", NULL);
    self->vocabulary = tokens;
    self->unknown = unknown ? vocabulary_find(tokens, unknown, strlen(unknown)) : NO_TOKEN;
    self->fuses_unknown = member_flag(model, "fuse_unk", false);
    self->ignores_merges = member_flag(model, "ignore_merges", false);
    for (int byte = 0; byte < 256; byte++) {
        char name[16];
        const size_t size = (size_t)snprintf(name, sizeof name, "<0x%02X>", byte);
        self->byte_ids[byte] = member_flag(model, "byte_fallback", false)
                                   ? vocabulary_find(tokens, name, size)
                                   : NO_TOKEN;
    }
    const json_t *merges = member(model, "merges");
    if (!json_is_array(merges))
        return levin_fail(error, LEVIN_INVALID, "the model has no \"merges\" list.");
    LEVIN_TRY(pair_map_create(&self->merges, json_array_size(merges), error));
    for (uint32_t rank = 0; rank < json_array_size(merges); rank++)
        if (!add_merge(self, json_array_get(merges, rank), rank))
            return levin_fail(error, LEVIN_INVALID,
                              "merge %u does not join two tokens of the vocabulary into a third.",
                              rank + 1);
    return LEVIN_OK;
}

static bool has_byte_ids(const bpe *self, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (self->byte_ids[bytes[i]] == NO_TOKEN)
            return false;
    return true;
}

static levin_status split_characters(const bpe *self, levin_bytes word, buffer *ids,
                                     levin_error *error)
{
    const uint8_t *at = word.data, *end = at + word.size;
    bool after_unknown = false;
    for (size_t size = 0; at < end; at += size) {
        size = (size_t)utf8proc_utf8class[*at];
        const int32_t id = vocabulary_find(self->vocabulary, at, size);
        const bool is_unknown = id == NO_TOKEN && !has_byte_ids(self, at, size);
        if (id != NO_TOKEN)
            LEVIN_TRY(ids_append(ids, id, error));
        else if (!is_unknown)
            for (size_t i = 0; i < size; i++)
                LEVIN_TRY(ids_append(ids, self->byte_ids[at[i]], error));
        else if (self->unknown != NO_TOKEN && !(after_unknown && self->fuses_unknown))
            LEVIN_TRY(ids_append(ids, self->unknown, error));
        after_unknown = is_unknown;
    }
    return LEVIN_OK;
}

/* The heap holds the candidate merges as rank << 32 | position, the lowest at its root. */
static void heap_push(bpe_scratch *self, uint64_t candidate)
{
    size_t at = self->heap_size++;
    for (; at > 0 && self->heap[(at - 1) / 2] > candidate; at = (at - 1) / 2)
        self->heap[at] = self->heap[(at - 1) / 2];
    self->heap[at] = candidate;
}

static uint64_t heap_pop(bpe_scratch *self)
{
    uint64_t *heap = self->heap;
    const uint64_t root = heap[0], last = heap[--self->heap_size];
    size_t at = 0;
    for (size_t child = 1; child < self->heap_size; at = child, child = 2 * at + 1) {
        child += child + 1 < self->heap_size && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return root;
}

/* Looks up the merge of a symbol with its successor, and makes it a candidate. */
static void propose(const bpe *self, bpe_scratch *scratch, int32_t at, int32_t count)
{
    symbol *left = &scratch->symbols[at];
    left->rank = NO_MERGE;
    if (left->next == count)
        return;
    const pair_entry *merge = pair_map_slot(
        &self->merges, pair_key((uint32_t)left->id, (uint32_t)scratch->symbols[left->next].id));
    if (!merge->key)
        return;
    left->rank = merge->values[0];
    left->merged = (int32_t)merge->values[1];
    heap_push(scratch, (uint64_t)left->rank << 32 | (uint32_t)at);
}

/* Leaves the merged list in `scratch->symbols`, from index 0 until `next` is `count`. */
static void merge_window(const bpe *self, bpe_scratch *scratch, const int32_t *ids, int32_t count)
{
    symbol *symbols = scratch->symbols;
    for (int32_t at = 0; at < count; at++)
        symbols[at] = (symbol){ids[at], at - 1, at + 1};
    for (int32_t at = 0; at < count; at++)
        propose(self, scratch, at, count);
    while (scratch->heap_size > 0) {
        const uint64_t candidate = heap_pop(scratch);
        const int32_t at = (int32_t)(uint32_t)candidate;
        symbol *left = &symbols[at];
        if (left->rank != candidate >> 32)
            continue; /* An earlier merge took one of its two symbols. */
        symbols[left->next].rank = NO_MERGE;
        left->id = left->merged;
        left->next = symbols[left->next].next;
        if (left->next < count)
            symbols[left->next].previous = at;
        propose(self, scratch, at, count);
        if (left->previous >= 0)
            propose(self, scratch, left->previous, count);
    }
}

/* Each merge adds at most two candidates to the first ones. */
static levin_status reserve(bpe_scratch *self, size_t count, levin_error *error)
{
    if (count <= self->capacity)
        return LEVIN_OK;
    free(self->symbols);
    free(self->heap);
    self->capacity = 2 * count;
    self->symbols = malloc(self->capacity * sizeof *self->symbols);
    self->heap = malloc(3 * self->capacity * sizeof *self->heap);
    return self->symbols && self->heap ? LEVIN_OK : out_of_memory(error);
}

/* Appends the word's tokens, and sets `*agreed` unless two windows disagree. */
static levin_status merge_word(const bpe *self, bpe_scratch *scratch, size_t window, buffer *ids,
                               bool *agreed, levin_error *error)
{
    const int32_t *characters = (const int32_t *)scratch->characters.data;
    const size_t total = scratch->characters.size / sizeof *characters;
    symbol overlap = {0}; /* The last token kept, with its length in `next`. */
    for (size_t start = 0;;) {
        const bool is_last = total - start <= window;
        const int32_t count = (int32_t)(is_last ? total - start : window);
        LEVIN_TRY(reserve(scratch, (size_t)count, error));
        merge_window(self, scratch, characters + start, count);
        const symbol *symbols = scratch->symbols;
        if (start > 0 && (symbols[0].id != overlap.id || symbols[0].next != overlap.next))
            return LEVIN_OK;
        /* The tokens near a window's end are likely to change with what follows. */
        const int32_t end = is_last ? count : count - count / 8;
        int32_t last = 0;
        for (int32_t at = overlap.next; at < count && symbols[at].next <= end;
             at = symbols[at].next) {
            LEVIN_TRY(ids_append(ids, symbols[at].id, error));
            last = at;
        }
        *agreed = is_last;
        if (is_last || last == 0)
            return LEVIN_OK;
        overlap = (symbol){symbols[last].id, .next = symbols[last].next - last};
        start += (size_t)last;
    }
}

levin_status bpe_encode(const bpe *self, levin_bytes word, bpe_scratch *scratch, buffer *ids,
                        levin_error *error)
{
    const int32_t whole =
        self->ignores_merges ? vocabulary_find(self->vocabulary, word.data, word.size) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return ids_append(ids, whole, error);
    scratch->characters.size = 0;
    LEVIN_TRY(split_characters(self, word, &scratch->characters, error));
    const size_t before = ids->size;
    bool agreed = scratch->characters.size == 0;
    for (size_t window = FIRST_WINDOW; !agreed; window *= 4) {
        if (window > MAX_WINDOW)
            return levin_fail(error, LEVIN_INVALID, "a word of the text is too long to merge.");
        ids->size = before;
        LEVIN_TRY(merge_word(self, scratch, window, ids, &agreed, error));
    }
    return LEVIN_OK;
}

void bpe_scratch_free(bpe_scratch *self)
{
    buffer_free(&self->characters);
    free(self->symbols);
    free(self->heap);
}
