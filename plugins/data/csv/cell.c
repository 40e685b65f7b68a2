#include "plugins/data/csv/cell.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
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

cell_number cell_parse(const char *cell)
{
    /* NFKC turns full-width digits and no-break spaces into ASCII. */
    key_space space;
    const char *text = is_ascii(cell) ? cell : cell_key(cell, 1, &space);
    if (!text || strnlen(text, MAX_NUMBER) == MAX_NUMBER)
        return (cell_number){{NAN, NAN}};
    const double value = parse_number(text, MARK_POINT);
    return (cell_number){{value, strpbrk(text, ".,") ? parse_number(text, MARK_COMMA) : value}};
}

int cell_is_number(cell_number number)
{
    return !isnan(number.values[MARK_POINT]) || !isnan(number.values[MARK_COMMA]);
}

int cell_is_date(const char *cell)
{
    static const char *const formats[] = {
        "%C%y-%m",  "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y",  "%d-%m-%Y", "%m-%d-%Y",
        "%d %b %Y", "%d-%b-%Y", "%b %Y",    "%b-%Y",    "%a, %d %b", "%H:%M"};
    for (size_t i = 0; i < LEVIN_COUNT(formats); i++) {
        const char *rest = strptime(cell, formats[i], &(struct tm){0});
        if (rest && !is_digit(*rest))
            return 1;
    }
    return 0;
}

int cell_missing_level(const char *cell)
{
    static const char *const markers[] = {"none", "-",    ".",   "na",   "n/a",
                                          "#n/a", "<na>", "nan", "null", "?"};
    for (size_t i = 0; i < LEVIN_COUNT(markers); i++)
        if (strcasecmp(cell, markers[i]) == 0)
            return i < 3 ? WEAK_MARKER : STRONG_MARKER;
    return *cell ? NOT_MISSING : EMPTY_CELL;
}

const char *cell_key(const char *cell, int match_case, key_space *space)
{
    char *key = (char *)space->codes;
    if (strnlen(cell, CELL_MAX_KEY + 1) > CELL_MAX_KEY)
        return NULL;
    if (!is_ascii(cell)) {
        const utf8proc_option_t form = UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE |
                                       UTF8PROC_COMPAT | UTF8PROC_IGNORE |
                                       (match_case ? 0 : UTF8PROC_CASEFOLD);
        const utf8proc_ssize_t room = LEVIN_COUNT(space->codes) - 1;
        const utf8proc_ssize_t count =
            utf8proc_decompose((const uint8_t *)cell, 0, space->codes, room, form);
        if (count < 0 || count > room || utf8proc_reencode(space->codes, count, form) < 0)
            return NULL;
        cell = key;
    }
    size_t length = 0;
    for (; *cell; cell++)
        if (!match_case && *cell >= 'A' && *cell <= 'Z')
            key[length++] = (char)(*cell - 'A' + 'a');
        else if ((uint8_t)*cell > ' ')
            key[length++] = *cell;
        else if (length > 0 && key[length - 1] != ' ')
            key[length++] = ' ';
    key[length - (length > 1 && strchr(" .", key[length - 1]))] = '\0';
    return key;
}

int64_t cell_lookup(const json_t *indices, const char *cell, int match_case)
{
    key_space space;
    const json_t *index = json_object_get(indices, cell_key(cell, match_case, &space));
    return index ? json_integer_value(index) : -1;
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
