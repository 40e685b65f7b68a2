/* Values as text, in the two ways in which Python writes them: str() and json.dumps(). */
#include "plugins/tokenizers/huggingface/jinja/value.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

void write_text(budget *b, writer *self, text piece)
{
    if (piece.size == 0)
        return;
    if (piece.size > self->capacity - self->size) {
        self->capacity = 2 * self->size + piece.size + 32;
        char *grown = allocate(b, self->capacity);
        self->data = self->size ? memcpy(grown, self->data, self->size) : grown;
    }
    memcpy(self->data + self->size, piece.data, piece.size);
    self->size += piece.size;
}

value written(const writer *self)
{
    return string((text){self->data ? self->data : "", self->size});
}

__attribute__((format(printf, 3, 4))) static void write_formatted(budget *b, writer *out,
                                                                  const char *format, ...)
{
    char piece[64];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    write_text(b, out, (text){piece, strlen(piece)});
}

/* The fewest digits that give the number back, with an exponent only if it is far from 1. */
static void write_real(budget *b, writer *out, double number)
{
    char digits[40];
    int decimals = -1;
    if (!isfinite(number))
        refuse(b, "a number is not finite.");
    spend(b, 100);
    do
        (void)snprintf(digits, sizeof digits, "%.*e", ++decimals, number);
    while (decimals < 16 && strtod(digits, NULL) != number);
    const int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        write_formatted(b, out, "%s", digits);
    else
        write_formatted(b, out, "%.*f", decimals - exponent > 1 ? decimals - exponent : 1, number);
}

static bool is_printable(int32_t character)
{
    const utf8proc_category_t category = utf8proc_category(character);
    return character == ' ' ||
           (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* `style` is NULL for Python's own notation. */
static void write_quoted(budget *b, writer *out, text given, const json_style *style)
{
    const bool single =
        !style && (!memchr(given.data, '\'', given.size) || memchr(given.data, '"', given.size));
    const char quote = single ? '\'' : '"';
    const char *named = style ? "\\\n\r\t\b\f" : "\\\n\r\t";
    write_text(b, out, (text){&quote, 1});
    for (size_t at = 0, size = 0; at < given.size; at += size) {
        const int32_t c = first_character((text){given.data + at, given.size - at}, &size);
        const char *escape = c > 0 && c < 128 ? strchr(named, c) : NULL;
        if (escape || c == quote)
            write_formatted(b, out, "\\%c", escape ? "\\nrtbf"[escape - named] : quote);
        else if (style ? c >= ' ' && (c < 127 || !style->ascii_only) : is_printable(c))
            write_text(b, out, (text){given.data + at, size});
        else if (!style)
            write_formatted(b, out, c < 0x100 ? "\\x%02x" : c < 0x10000 ? "\\u%04x" : "\\U%08x", c);
        else if (c < 0x10000)
            write_formatted(b, out, "\\u%04x", c);
        else
            write_formatted(b, out, "\\u%04x\\u%04x", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
    }
    write_text(b, out, (text){&quote, 1});
}

static void write_value(budget *b, writer *out, value given, const json_style *style,
                        int64_t level);

static void write_line_break(budget *b, writer *out, const json_style *style, int64_t level)
{
    if (!style || style->indent < 0)
        return;
    write_text(b, out, TEXT("\n"));
    for (int64_t i = 0; i < level * style->indent; i++)
        write_text(b, out, TEXT(" "));
}

static void write_collection(budget *b, writer *out, value given, const json_style *style,
                             int64_t level)
{
    const list *items = given.type == LIST ? given.list : &given.dict->values;
    const char *brackets = given.type == DICT ? "{}" : items->is_tuple && !style ? "()" : "[]";
    descend(b);
    write_text(b, out, (text){brackets, 1});
    for (size_t i = 0; i < items->count; i++) {
        write_text(b, out, i == 0 ? TEXT("") : style ? style->item_separator : TEXT(", "));
        write_line_break(b, out, style, level + 1);
        if (given.type == DICT) {
            write_quoted(b, out, given.dict->keys.items[i].string, style);
            write_text(b, out, style ? style->key_separator : TEXT(": "));
        }
        write_value(b, out, items->items[i], style, level + 1);
    }
    if (items->count > 0)
        write_line_break(b, out, style, level);
    write_text(b, out, brackets[0] == '(' && items->count == 1 ? TEXT(",") : TEXT(""));
    write_text(b, out, (text){brackets + 1, 1});
    ascend(b);
}

static void write_value(budget *b, writer *out, value given, const json_style *style, int64_t level)
{
    static const char *const words[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    if (given.type == NONE || given.type == BOOLEAN)
        write_formatted(b, out, "%s", words[style != NULL][given.type == NONE ? 2 : given.integer]);
    else if (given.type == INTEGER)
        write_formatted(b, out, "%" PRId64, given.integer);
    else if (given.type == REAL)
        write_real(b, out, given.real);
    else if (given.type == STRING)
        write_quoted(b, out, given.string, style);
    else if (given.type == LIST || (given.type == DICT && !given.dict->is_namespace))
        write_collection(b, out, given, style, level);
    else
        refuse(b, "%s cannot be written out.",
               given.type == DICT ? "a namespace" : type_name(given));
}

text to_text(budget *b, value given)
{
    if (given.type == STRING || given.type == UNDEFINED)
        return given.type == STRING ? given.string : TEXT("");
    writer out = {0};
    write_value(b, &out, given, NULL, 0);
    return written(&out).string;
}

value to_json(budget *b, value given, const json_style *style)
{
    writer out = {0};
    write_value(b, &out, given, style, 0);
    return written(&out);
}
