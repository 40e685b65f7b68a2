#include "plugins/tokenizers/huggingface/vocabulary.h"

#include <stdlib.h>
#include <xxhash.h>

int32_t token_id(const json_t *number, uint32_t limit)
{
    const double value = json_is_number(number) ? json_number_value(number) : -1;
    return value >= 0 && value < limit && value == (int32_t)value ? (int32_t)value : NO_TOKEN;
}

/* Returns the slot that holds the text's id, or else the free one where it belongs. */
static int32_t *find_slot(const vocabulary *self, const void *text, size_t size)
{
    for (uint64_t at = XXH3_64bits(text, size);; at++) {
        int32_t *slot = &self->slots[at & self->mask];
        if (*slot == NO_TOKEN || (self->tokens[*slot].size == size &&
                                  memcmp(vocabulary_text(self, *slot).data, text, size) == 0))
            return slot;
    }
}

int32_t vocabulary_find(const vocabulary *self, const void *text, size_t size)
{
    return size > self->longest ? NO_TOKEN : *find_slot(self, text, size);
}

/* Makes a token of what follows `start` in `texts`. */
static levin_status define(vocabulary *self, int32_t id, size_t start, levin_error *error)
{
    const size_t size = self->texts.size - start;
    if (size > MAX_TOKEN_BYTES)
        return levin_fail(error, LEVIN_INVALID, "token %d has %zu bytes, and the limit is %d.", id,
                          size, MAX_TOKEN_BYTES);
    if (self->tokens[id].exists)
        return levin_fail(error, LEVIN_INVALID, "two tokens have the id %d.", id);
    self->tokens[id] = (token){(uint32_t)start, (uint16_t)size, .exists = 1};
    self->longest = size > self->longest ? (uint32_t)size : self->longest;
    return LEVIN_OK;
}

static levin_status read_token(vocabulary *self, const char *key, int32_t id, levin_error *error)
{
    const size_t start = self->texts.size;
    for (const char *nul; (nul = strstr(key, NUL_IN_KEY)); key = nul + strlen(NUL_IN_KEY)) {
        LEVIN_TRY(buffer_append(&self->texts, key, (size_t)(nul - key), error));
        LEVIN_TRY(buffer_append(&self->texts, "", 1, error));
    }
    LEVIN_TRY(buffer_append(&self->texts, key, strlen(key), error));
    LEVIN_TRY(define(self, id, start, error));
    *find_slot(self, self->texts.data + start, self->texts.size - start) = id;
    return LEVIN_OK;
}

levin_status vocabulary_read(vocabulary *self, json_t *vocab, size_t added, levin_error *error)
{
    const char *key = NULL;
    json_t *number = NULL;
    if (json_object_size(vocab) == 0)
        return levin_fail(error, LEVIN_INVALID, "the model has no \"vocab\" object.");
    json_object_foreach(vocab, key, number)
    {
        const int32_t id = token_id(number, MAX_TOKENS);
        if (id == NO_TOKEN)
            return levin_fail(error, LEVIN_INVALID,
                              "the id of the token '%.60s' is not a whole number below %d.", key,
                              MAX_TOKENS);
        self->count = (uint32_t)id < self->count ? self->count : (uint32_t)id + 1;
    }
    for (self->mask = 1; self->mask < 2 * json_object_size(vocab);)
        self->mask = 2 * self->mask + 1;
    const size_t slots_size = ((size_t)self->mask + 1) * sizeof *self->slots;
    self->tokens = calloc(self->count + added + 1, sizeof *self->tokens);
    self->slots = malloc(slots_size);
    if (!self->tokens || !self->slots)
        return out_of_memory(error);
    memset(self->slots, NO_TOKEN, slots_size);
    json_object_foreach(vocab, key, number)
        LEVIN_TRY(read_token(self, key, token_id(number, MAX_TOKENS), error));
    return LEVIN_OK;
}

levin_status vocabulary_add(vocabulary *self, levin_bytes text, int32_t *id, levin_error *error)
{
    const size_t start = self->texts.size;
    LEVIN_TRY(buffer_append(&self->texts, text.data, text.size, error));
    *id = (int32_t)self->count++;
    return define(self, *id, start, error);
}

void vocabulary_free(vocabulary *self)
{
    buffer_free(&self->texts);
    free(self->tokens);
    free(self->slots);
}
