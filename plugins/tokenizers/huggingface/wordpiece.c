#include "plugins/tokenizers/huggingface/wordpiece.h"

levin_status wordpiece_read(wordpiece *self, const json_t *model, const vocabulary *tokens,
                            levin_error *error)
{
    const char *unknown = member_text(model, "unk_token", "[UNK]");
    const char *prefix = member_text(model, "continuing_subword_prefix", "##");
    self->vocabulary = tokens;
    self->unknown = vocabulary_find(tokens, unknown, strlen(unknown));
    self->max_characters = token_id(member(model, "max_input_chars_per_word"), INT32_MAX);
    if (self->unknown == NO_TOKEN)
        return levin_fail(error, LEVIN_INVALID, "the vocabulary lacks the unknown token '%.60s'.",
                          unknown);
    if (self->max_characters < 0)
        return levin_fail(error, LEVIN_INVALID, "the model has no \"max_input_chars_per_word\".");
    if ((size_t)snprintf(self->prefix, sizeof self->prefix, "%s", prefix) >= sizeof self->prefix)
        return levin_fail(error, LEVIN_INVALID, "the subword prefix has more than %zu bytes.",
                          sizeof self->prefix - 1);
    return LEVIN_OK;
}

/* Finds the longest token that starts `text`, and sets `*size` to the bytes that it covers. Tokens
 * are valid UTF-8, so a part of a character matches none. */
static int32_t longest_token(const wordpiece *self, const char *prefix, const char *text,
                             size_t *size)
{
    char candidate[sizeof self->prefix + MAX_TOKEN_BYTES];
    char *after_prefix = stpcpy(candidate, prefix);
    *size = *size < self->vocabulary->longest ? *size : self->vocabulary->longest;
    memcpy(after_prefix, text, *size);
    for (; *size > 0; --*size) {
        const int32_t id = vocabulary_find(self->vocabulary, candidate,
                                           (size_t)(after_prefix - candidate) + *size);
        if (id != NO_TOKEN)
            return id;
    }
    return NO_TOKEN;
}

levin_status wordpiece_encode(const wordpiece *self, levin_bytes word, buffer *ids,
                              levin_error *error)
{
    const char *text = word.data;
    const size_t before = ids->size;
    int64_t characters = 0;
    for (size_t at = 0; at < word.size; at++)
        characters += (text[at] & 0xc0) != 0x80;
    if (characters > self->max_characters)
        return ids_append(ids, self->unknown, error);
    for (size_t at = 0, size = 0; at < word.size; at += size) {
        size = word.size - at;
        const int32_t id = longest_token(self, at > 0 ? self->prefix : "", text + at, &size);
        if (id == NO_TOKEN) {
            ids->size = before;
            return ids_append(ids, self->unknown, error);
        }
        LEVIN_TRY(ids_append(ids, id, error));
    }
    return LEVIN_OK;
}
