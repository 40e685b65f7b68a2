#include "plugins/tokenizers/huggingface/unicode.h"

#include <stdlib.h>

/* Sorting the marks of one character takes quadratic time. */
enum { MAX_COMBINING_MARKS = 256 };

static utf8proc_ssize_t read_character(levin_bytes text, size_t offset, int32_t *character)
{
    return utf8proc_iterate((const uint8_t *)text.data + offset,
                            (utf8proc_ssize_t)(text.size - offset), character);
}

static levin_status append_character(buffer *to, int32_t character, levin_error *error)
{
    uint8_t bytes[4];
    return buffer_append(to, bytes, (size_t)utf8proc_encode_char(character, bytes), error);
}

levin_status unicode_check(levin_bytes text, levin_error *error)
{
    int32_t character = 0;
    for (size_t at = 0; at < text.size;) {
        const utf8proc_ssize_t size =
            ((const uint8_t *)text.data)[at] < 0x80 ? 1 : read_character(text, at, &character);
        if (size <= 0)
            return levin_fail(error, LEVIN_INVALID, "the text is not UTF-8, at its byte %zu.",
                              at + 1);
        at += (size_t)size;
    }
    return LEVIN_OK;
}

int32_t unicode_at(levin_bytes text, size_t offset)
{
    int32_t character = -1;
    (void)read_character(text, offset, &character);
    return character;
}

size_t unicode_back(levin_bytes text, size_t offset)
{
    do
        offset--;
    while ((((const uint8_t *)text.data)[offset] & 0xc0) == 0x80);
    return offset;
}

bool unicode_is_space(int32_t character)
{
    const utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* The categories from Lu to Nl are the letters, the marks and the digits. */
bool unicode_is_word(int32_t character)
{
    const utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character == 0x200c || character == 0x200d;
}

/* Finds the end of the run of characters beyond ASCII that starts at `*end`. */
static levin_status skip_beyond_ascii(levin_bytes text, size_t *end, levin_error *error)
{
    int32_t character = 0;
    for (int marks = 0; *end < text.size && ((const uint8_t *)text.data)[*end] >= 0x80;) {
        *end += (size_t)read_character(text, *end, &character);
        const utf8proc_property_t *about = utf8proc_get_property(character);
        marks = about->boundclass == UTF8PROC_BOUNDCLASS_EXTEND || about->combining_class > 0
                    ? marks + 1
                    : 0;
        if (marks > MAX_COMBINING_MARKS)
            return levin_fail(error, LEVIN_INVALID,
                              "the text has more than %d combining marks in a row.",
                              MAX_COMBINING_MARKS);
    }
    return LEVIN_OK;
}

/* No form changes ASCII, but its last character before a mark may compose with it. */
levin_status unicode_normalize(levin_bytes text, int form, buffer *to, levin_error *error)
{
    const uint8_t *bytes = text.data;
    for (size_t at = 0, end = 0; at < text.size; at = end) {
        while (end < text.size && bytes[end] < 0x80)
            end++;
        const size_t start = end > at ? end - 1 : at;
        LEVIN_TRY(buffer_append(to, bytes + at, start - at, error));
        LEVIN_TRY(skip_beyond_ascii(text, &end, error));
        uint8_t *mapped = NULL;
        const utf8proc_ssize_t size =
            utf8proc_map(bytes + start, (utf8proc_ssize_t)(end - start), &mapped,
                         (utf8proc_option_t)form | UTF8PROC_STABLE);
        const levin_status status =
            size < 0 ? out_of_memory(error) : buffer_append(to, mapped, (size_t)size, error);
        free(mapped);
        LEVIN_TRY(status);
    }
    return LEVIN_OK;
}

/* U+0130, the capital I with a dot, is the one letter whose lower case is two characters. */
levin_status unicode_lowercase(levin_bytes text, buffer *to, levin_error *error)
{
    int32_t character = 0;
    for (size_t at = 0; at < text.size;) {
        at += (size_t)read_character(text, at, &character);
        LEVIN_TRY(append_character(to, utf8proc_tolower(character), error));
        if (character == 0x130)
            LEVIN_TRY(append_character(to, 0x307, error));
    }
    return LEVIN_OK;
}

levin_status byte_level_spell(levin_bytes text, buffer *to, levin_error *error)
{
    for (size_t at = 0; at < text.size; at++) {
        const int32_t byte = ((const uint8_t *)text.data)[at];
        const int32_t character = byte <= 0x20                   ? 0x100 + byte
                                  : byte >= 0x7f && byte <= 0xa0 ? 0x121 + (byte - 0x7f)
                                  : byte == 0xad                 ? 0x143
                                                                 : byte;
        LEVIN_TRY(append_character(to, character, error));
    }
    return LEVIN_OK;
}

/* Returns -1 for a character that spells no byte. */
static int32_t spelled_byte(int32_t character)
{
    if (character >= 0x100)
        return character <= 0x120   ? character - 0x100
               : character < 0x143  ? character - 0x121 + 0x7f
               : character == 0x143 ? 0xad
                                    : -1;
    return character <= 0x20 || (character >= 0x7f && character <= 0xa0) || character == 0xad
               ? -1
               : character;
}

levin_status byte_level_read(levin_bytes text, buffer *to, levin_error *error)
{
    const size_t before = to->size;
    int32_t character = 0;
    for (size_t at = 0; at < text.size;) {
        const utf8proc_ssize_t size = read_character(text, at, &character);
        const int32_t spelled = size > 0 ? spelled_byte(character) : -1;
        const uint8_t byte = (uint8_t)spelled;
        if (spelled < 0) {
            to->size = before;
            return buffer_append(to, text.data, text.size, error);
        }
        LEVIN_TRY(buffer_append(to, &byte, 1, error));
        at += (size_t)size;
    }
    return LEVIN_OK;
}
