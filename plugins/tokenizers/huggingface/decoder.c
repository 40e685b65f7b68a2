#include "plugins/tokenizers/huggingface/decoder.h"

#include "plugins/tokenizers/huggingface/unicode.h"

#include <ctype.h>

static levin_status add(decoder *self, int kind, const char *from, const char *to,
                        levin_error *error)
{
    if (self->count == MAX_STEPS)
        return levin_fail(error, LEVIN_INVALID, "the decoders come to more than %d steps.",
                          MAX_STEPS);
    decoder_step *added = &self->steps[self->count++];
    added->kind = kind;
    LEVIN_TRY(step_text_copy(added->from, from, error));
    return step_text_copy(added->to, to, error);
}

static levin_status add_wordpiece(decoder *self, const json_t *part, levin_error *error)
{
    static const char *const cleanups[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    LEVIN_TRY(add(self, DECODE_JOIN_WORDS, member_text(part, "prefix", "##"), "", error));
    for (size_t i = 0; i < LEVIN_COUNT(cleanups) && member_flag(part, "cleanup", true); i++)
        LEVIN_TRY(add(self, DECODE_REPLACE, cleanups[i][0], cleanups[i][1], error));
    return LEVIN_OK;
}

static levin_status add_metaspace(decoder *self, const json_t *part, levin_error *error)
{
    const char *mark = member_text(part, "replacement", NULL);
    if (metaspace_prepends(part))
        LEVIN_TRY(add(self, DECODE_DROP_IN_FIRST, mark, "", error));
    return add(self, DECODE_REPLACE, mark, " ", error);
}

static levin_status add_strip(decoder *self, const json_t *part, levin_error *error)
{
    if (!self->is_fused || *self->strip || json_number_value(member(part, "start")) != 1 ||
        json_number_value(member(part, "stop")) != 0)
        return levin_fail(error, LEVIN_INVALID,
                          "the decoder 'Strip' is implemented only for the first character, after "
                          "'Fuse'.");
    return step_text_copy(self->strip, member_text(part, "content", NULL), error);
}

/* NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth of a file. */
static levin_status read_part(decoder *self, const json_t *part, levin_error *error)
{
    if (has_type(part, "Strip"))
        return add_strip(self, part, error);
    if (self->is_fused)
        return levin_fail(error, LEVIN_INVALID,
                          "the decoder '%.60s' is not implemented after the tokens are joined.",
                          member_text(part, "type", ""));
    self->is_fused = has_type(part, "Fuse") || has_type(part, "ByteLevel");
    if (has_type(part, "ByteLevel"))
        return add(self, DECODE_BYTE_LEVEL, "", "", error);
    if (has_type(part, "ByteFallback"))
        return add(self, DECODE_BYTE_NAMES, "", "", error);
    if (has_type(part, "WordPiece"))
        return add_wordpiece(self, part, error);
    if (has_type(part, "Metaspace"))
        return add_metaspace(self, part, error);
    if (has_type(part, "Replace") && member(member(part, "pattern"), "String"))
        return add(self, DECODE_REPLACE, member_text(member(part, "pattern"), "String", NULL),
                   member_text(part, "content", NULL), error);
    if (!has_type(part, "Sequence") && !has_type(part, "Fuse"))
        return refuse_type("decoder", part, error);
    const json_t *parts = member(part, "decoders");
    for (size_t i = 0; i < json_array_size(parts); i++)
        LEVIN_TRY(read_part(self, json_array_get(parts, i), error));
    return LEVIN_OK;
}

/* Without a decoder, spaces join the tokens. */
levin_status decoder_read(decoder *self, const json_t *part, levin_error *error)
{
    return part ? read_part(self, part, error) : add(self, DECODE_JOIN_WORDS, "", "", error);
}

/* The length of `prefix` if the text starts with it, and else 0. */
static size_t prefix_length(const buffer *text, const char *prefix)
{
    const size_t size = strlen(prefix);
    return text->size >= size && memcmp(text->data, prefix, size) == 0 ? size : 0;
}

static levin_status replace(const decoder_step *each, const buffer *text, buffer *to,
                            levin_error *error)
{
    const size_t size = strlen(each->from);
    const char *at = text->data, *end = at + text->size;
    for (const char *found; size > 0 && (found = memmem(at, (size_t)(end - at), each->from, size));
         at = found + size) {
        LEVIN_TRY(buffer_append(to, at, (size_t)(found - at), error));
        LEVIN_TRY(buffer_append(to, each->to, strlen(each->to), error));
    }
    if (to->size > (size_t)4 * MAX_TOKEN_BYTES)
        return levin_fail(error, LEVIN_INVALID, "the decoder makes a token too long.");
    return buffer_append(to, at, (size_t)(end - at), error);
}

static bool names_byte(const buffer *text)
{
    return text->size == 6 && prefix_length(text, "<0x") &&
           isxdigit((unsigned char)text->data[3]) && isxdigit((unsigned char)text->data[4]) &&
           text->data[5] == '>';
}

static levin_status apply(const decoder_step *each, bool is_first, const buffer *text, buffer *to,
                          levin_error *error)
{
    size_t skipped = 0;
    if (each->kind == DECODE_REPLACE || (each->kind == DECODE_DROP_IN_FIRST && is_first))
        return replace(each, text, to, error);
    if (each->kind == DECODE_BYTE_LEVEL)
        return byte_level_read((levin_bytes){text->data, text->size}, to, error);
    if (each->kind == DECODE_BYTE_NAMES && names_byte(text)) {
        const uint8_t byte = (uint8_t)strtol(text->data + 3, NULL, 16);
        return buffer_append(to, &byte, 1, error);
    }
    if (each->kind == DECODE_JOIN_WORDS && !is_first) {
        skipped = prefix_length(text, each->from);
        LEVIN_TRY(buffer_append(to, " ", skipped ? 0 : 1, error));
    }
    return buffer_append(to, text->data + skipped, text->size - skipped, error);
}

/* Step i reads `texts[i % 2]`, and writes the other. */
static levin_status decode_token(const decoder *self, levin_bytes given, bool is_first,
                                 buffer texts[2], levin_error *error)
{
    texts[0].size = 0;
    LEVIN_TRY(buffer_append(&texts[0], given.data, given.size, error));
    for (int i = 0; i < self->count; i++) {
        buffer *to = &texts[1 - i % 2];
        to->size = 0;
        LEVIN_TRY(buffer_append(to, "", 0, error));
        LEVIN_TRY(apply(&self->steps[i], is_first, &texts[i % 2], to, error));
    }
    return LEVIN_OK;
}

levin_status decoder_run(const decoder *self, const vocabulary *tokens, const int32_t *ids,
                         int64_t count, const levin_sink *text, levin_error *error)
{
    buffer texts[2] = {{0}};
    const buffer *decoded = &texts[self->count % 2];
    bool is_first = true, is_empty = true;
    levin_status status = LEVIN_OK;
    for (int64_t i = 0; i < count && status == LEVIN_OK; i++) {
        if ((uint32_t)ids[i] >= tokens->count || !tokens->tokens[ids[i]].exists ||
            tokens->tokens[ids[i]].is_special)
            continue;
        status = decode_token(self, vocabulary_text(tokens, ids[i]), is_first, texts, error);
        if (status != LEVIN_OK)
            break;
        const size_t skipped = is_empty ? prefix_length(decoded, self->strip) : 0;
        status =
            text->write(text->context, decoded->data + skipped, decoded->size - skipped, error);
        is_first = false;
        is_empty &= decoded->size == 0;
    }
    buffer_free(&texts[0]);
    buffer_free(&texts[1]);
    return status;
}
