#include "plugins/data/csv/cell.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { MAX_NUMBER = 128 }; /* Bytes. */

#define MINUS_SIGN "\xe2\x88\x92"

static int is_ascii(const char *text)
{
    while (*text && (uint8_t)*text < 0x80)
        text++;
    return *text == '\0';
}

static int is_digit(char character)
{
    return character >= '0' && character <= '9';
}

/* Each `consume` function advances past its token and returns 1, or returns 0. */

static inline int consume(const char **text, const char *string)
{
    const size_t length = strlen(string);
    if (**text != *string || strncmp(*text, string, length) != 0)
        return 0;
    *text += length;
    return 1;
}

static int consume_minus(const char **text)
{
    return consume(text, "-") || consume(text, MINUS_SIGN);
}

static int consume_currency(const char **text)
{
    return consume(text, "$") || consume(text, "\xe2\x82\xac") || consume(text, "\xc2\xa3") ||
           consume(text, "\xc2\xa5");
}

/* The digits of a number without its marks, times a power of ten. */
typedef struct decimal {
    char digits[MAX_NUMBER + 16];
    int count, exponent;
} decimal;

static int consume_digits(const char **text, decimal *number)
{
    const int before = number->count;
    while (is_digit(**text))
        number->digits[number->count++] = *(*text)++;
    return number->count - before;
}

static int starts_group(const char *text, char separator)
{
    return (*text == separator || *text == ' ' || *text == '\'') && is_digit(text[1]) &&
           is_digit(text[2]) && is_digit(text[3]) && !is_digit(text[4]);
}

static int consume_exponent(const char **text, decimal *number)
{
    if (!consume(text, "e") && !consume(text, "E"))
        return 1;
    const int sign = consume_minus(text) ? -1 : (consume(text, "+"), 1);
    int exponent = 0, length = 0;
    for (; is_digit(**text) && length < 4; length++)
        exponent = exponent * 10 + *(*text)++ - '0';
    number->exponent += sign * exponent;
    return length > 0;
}

static int consume_magnitude(const char **text, int mark, decimal *number)
{
    const int leading = consume_digits(text, number);
    if (leading >= 1 && leading <= 3 && number->digits[0] != '0')
        while (starts_group(*text, mark == MARK_POINT ? ',' : '.')) {
            ++*text;
            consume_digits(text, number);
        }
    const int grouped = number->count > leading;
    if (mark == MARK_POINT ? consume(text, ".") : consume(text, ","))
        number->exponent = -consume_digits(text, number);
    return number->count > 0 && (grouped || consume_exponent(text, number));
}

static double value_of(decimal *number)
{
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    /* Fast path: both operands are exact doubles, so one operation rounds as strtod would. */
    if (number->count <= 15 && abs(number->exponent) < (int)LEVIN_COUNT(powers)) {
        int64_t whole = 0;
        for (int i = 0; i < number->count; i++)
            whole = whole * 10 + number->digits[i] - '0';
        return number->exponent < 0 ? (double)whole / powers[-number->exponent]
                                    : (double)whole * powers[number->exponent];
    }
    /* With no decimal mark in it, strtod reads this alike in every locale. */
    (void)snprintf(number->digits + number->count, 16, "e%d", number->exponent);
    return strtod(number->digits, NULL);
}

/* Parses plain numbers, and also $1,234.50, 1 234,5, 12%, and the negatives (12) and 12-. */
static double parse_number(const char *text, int mark)
{
    decimal number;
    number.count = number.exponent = 0;
    const int bracketed = consume(&text, "(");
    int negative = bracketed || consume_minus(&text) || (consume(&text, "+"), 0);
    if (consume_currency(&text)) {
        consume(&text, " ");
        negative = negative || consume_minus(&text);
    }
    if (!consume_magnitude(&text, mark, &number))
        return NAN;
    consume(&text, " ");
    if (consume(&text, "%"))
        number.exponent -= 2;
    else
        consume_currency(&text);
    negative = negative || consume_minus(&text);
    if ((bracketed && !consume(&text, ")")) || *text != '\0')
        return NAN;
    return negative ? 0 - value_of(&number) : value_of(&number);
}

static cell_number parse_both_marks(const char *text)
{
    if (strnlen(text, MAX_NUMBER) == MAX_NUMBER)
        return (cell_number){{NAN, NAN}};
    const double value = parse_number(text, MARK_POINT);
    return (cell_number){{value, strpbrk(text, ".,") ? parse_number(text, MARK_COMMA) : value}};
}

cell_number cell_parse(const char *cell)
{
    if (is_ascii(cell))
        return parse_both_marks(cell);
    /* NFKC turns full-width digits and no-break spaces into ASCII. */
    buffer key = {0};
    levin_error ignored;
    const cell_number result =
        parse_both_marks(cell_key(cell, 1, &key, &ignored) == LEVIN_OK ? key.data : "");
    buffer_free(&key);
    return result;
}

int cell_is_missing(const char *cell)
{
    static const char *const strings[] = {"",     "na",   "n/a", "#n/a", "<na>", "nan",
                                          "null", "none", "?",   "-",    "."};
    for (size_t i = 0; i < LEVIN_COUNT(strings); i++)
        if (strcasecmp(cell, strings[i]) == 0)
            return 1;
    return 0;
}

static void normalize_ascii(buffer *key, int match_case)
{
    size_t length = 0;
    for (size_t i = 0; i < key->size; i++) {
        const char character = key->data[i];
        if (!match_case && character >= 'A' && character <= 'Z')
            key->data[length++] = (char)(character - 'A' + 'a');
        else if ((uint8_t)character > ' ')
            key->data[length++] = character;
        else if (length > 0 && key->data[length - 1] != ' ')
            key->data[length++] = ' ';
    }
    if (length > 1 && (key->data[length - 1] == ' ' || key->data[length - 1] == '.'))
        length--;
    key->data[length] = '\0';
    key->size = length;
}

levin_status cell_key(const char *cell, int match_case, buffer *key, levin_error *error)
{
    if (strnlen(cell, CELL_MAX_KEY + 1) > CELL_MAX_KEY)
        return levin_fail(error, LEVIN_INVALID, "is longer than the limit of %d bytes",
                          CELL_MAX_KEY);
    utf8proc_uint8_t *mapped = NULL;
    if (!is_ascii(cell)) {
        const utf8proc_ssize_t result =
            utf8proc_map((const utf8proc_uint8_t *)cell, 0, &mapped,
                         UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT |
                             UTF8PROC_IGNORE | (match_case ? 0 : UTF8PROC_CASEFOLD));
        if (result == UTF8PROC_ERROR_NOMEM)
            return out_of_memory(error);
        if (result < 0)
            return levin_fail(error, LEVIN_INVALID, "is not valid UTF-8");
        cell = (const char *)mapped;
    }
    key->size = 0;
    const levin_status status = buffer_append(key, cell, strlen(cell), error);
    free(mapped);
    if (status == LEVIN_OK)
        normalize_ascii(key, match_case);
    return status;
}

excerpt cell_excerpt(const char *cell)
{
    excerpt shown = {""};
    size_t length = strnlen(cell, sizeof shown.text - sizeof "...");
    utf8proc_int32_t code;
    while (length > 0 && utf8proc_iterate((const uint8_t *)cell + length, -1, &code) < 0)
        length--;
    for (size_t i = 0; i < length; i++)
        shown.text[i] = (char)((uint8_t)cell[i] < ' ' || cell[i] == 0x7f ? '?' : cell[i]);
    if (cell[length])
        memcpy(shown.text + length, "...", sizeof "...");
    return shown;
}
