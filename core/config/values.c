#include "core/config/values.h"

#include "core/config/names.h"
#include "core/config/paths.h"
#include "sdk/support/buffer.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Reads a finite number and moves past it. */
static int read_number(const char **text, double *number)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return 0;
    char *end = NULL;
    *number = strtod_l(*text, &end, plain);
    freelocale(plain);
    const int found = end != *text && isfinite(*number);
    *text = end;
    return found;
}

static int parse_real(const char *text, levin_value *value)
{
    return read_number(&text, &value->real) && *text == '\0';
}

static int parse_integer(const char *text, levin_value *value)
{
    char *end = NULL;
    errno = 0;
    value->integer = strtoll(text, &end, 10);
    value->real = (double)value->integer;
    if (end != text && *end == '\0')
        return errno == 0;
    /* 1e6 is a fair way to write a count, as far as a double holds it exactly. */
    if (!parse_real(text, value) || fabs(value->real) > 0x1p53 || value->real != floor(value->real))
        return 0;
    value->integer = (int64_t)value->real;
    return 1;
}

static int parse_boolean(const char *text, levin_value *value)
{
    value->integer = names_include("true|True|TRUE|yes|on|1", '|', text);
    value->real = (double)value->integer;
    return value->integer || names_include("false|False|FALSE|no|off|0", '|', text);
}

static int parse_clock(const char *text, levin_value *value)
{
    static const double seconds_in[] = {86400, 3600, 60, 1};
    double fields[LEVIN_COUNT(seconds_in)];
    size_t count = 0;
    do {
        if (count == LEVIN_COUNT(fields) || *text == '-' || !read_number(&text, &fields[count++]))
            return 0;
    } while (*text++ == ':');
    /* Two fields are minutes and seconds to Slurm, and hours and minutes to most people. */
    if (text[-1] != '\0' || count < 3)
        return 0;
    for (size_t i = 0; i < count; i++)
        value->real += fields[i] * seconds_in[LEVIN_COUNT(fields) - count + i];
    return isfinite(value->real);
}

static int parse_duration(const char *text, levin_value *value)
{
    static const char units[] = "smhd";
    static const double seconds_in[] = {1, 60, 3600, 86400};
    if (strchr(text, ':'))
        return parse_clock(text, value);
    if (!read_number(&text, &value->real) || value->real < 0)
        return 0;
    if (*text == '\0')
        return 1;
    const char *unit = strchr(units, *text);
    if (!unit || text[1] != '\0')
        return 0;
    value->real *= seconds_in[unit - units];
    return isfinite(value->real);
}

static int parse_text(const char *text, levin_value *value)
{
    (void)text, (void)value;
    return 1;
}

static const struct {
    int (*parse)(const char *text, levin_value *value);
    const char *wanted;
} types[] = {
    [LEVIN_OPTION_TEXT] = {parse_text, "text"},
    [LEVIN_OPTION_PATH] = {parse_text, "a path"},
    [LEVIN_OPTION_BOOLEAN] = {parse_boolean, "true or false"},
    [LEVIN_OPTION_INTEGER] = {parse_integer, "a whole number"},
    [LEVIN_OPTION_REAL] = {parse_real, "a number"},
    [LEVIN_OPTION_DURATION] = {parse_duration,
                               "a time, such as 90, 90s, 30m, 12h, 2d, HH:MM:SS or DD:HH:MM:SS"},
};

static int32_t item_type(const levin_option *schema)
{
    return schema->type & ~LEVIN_OPTION_LIST;
}

typedef struct interval {
    double low, high;
    int low_included, high_included;
    char words[160]; /* "at least 0 and below 1" */
} interval;

static int parse_interval(const char *text, interval *range)
{
    *range = (interval){.low = -INFINITY, .high = INFINITY, .low_included = *text == '['};
    if (*text != '[' && *text != '(')
        return 0;
    const char *low = ++text;
    if (*text != ',' && !read_number(&text, &range->low))
        return 0;
    const int low_length = (int)(text - low);
    if (*text != ',')
        return 0;
    const char *high = ++text;
    if (*text != ']' && *text != ')' && !read_number(&text, &range->high))
        return 0;
    const int high_length = (int)(text - high);
    range->high_included = *text == ']';
    const char *above = range->low_included ? "at least " : "above ";
    const char *below = range->high_included ? "at most " : "below ";
    (void)snprintf(range->words, sizeof range->words, "%s%.*s%s%s%.*s", low_length ? above : "",
                   low_length, low, low_length && high_length ? " and " : "",
                   high_length ? below : "", high_length, high);
    return (*text == ']' || *text == ')') && text[1] == '\0';
}

static int interval_holds(const interval *range, double number)
{
    return (range->low_included ? number >= range->low : number > range->low) &&
           (range->high_included ? number <= range->high : number < range->high);
}

/* `whole` is the option's full text, of which `item->text` may be a part. */
static levin_status parse_item(const levin_option *schema, const char *name, const char *whole,
                               levin_value *item, levin_error *error)
{
    const int32_t type = item_type(schema);
    const char *subject = schema->type & LEVIN_OPTION_LIST ? "each value" : "the value";
    if (!types[type].parse(item->text, item))
        return levin_fail(error, LEVIN_INVALID, "--%s=%.200s: %s must be %s.", name, whole, subject,
                          types[type].wanted);
    if (!schema->allowed)
        return LEVIN_OK;
    if (type == LEVIN_OPTION_TEXT && !names_include(schema->allowed, '|', item->text))
        return levin_fail(error, LEVIN_INVALID, "--%s=%.200s: %s must be one of %s.", name, whole,
                          subject, schema->allowed);
    interval range;
    if (type != LEVIN_OPTION_TEXT && parse_interval(schema->allowed, &range) &&
        !interval_holds(&range, item->real))
        return levin_fail(error, LEVIN_INVALID, "--%s=%.200s: %s must be %s.", name, whole, subject,
                          range.words);
    return LEVIN_OK;
}

/* Cuts the next item off a list, in place, without the spaces around it. NULL at the end. */
static char *next_item(char **rest)
{
    char *item = *rest + strspn(*rest, " ");
    if (*item == '\0')
        return NULL;
    char *end = strchrnul(item, ',');
    *rest = *end ? end + 1 : end;
    while (end > item && end[-1] == ' ')
        end--;
    *end = '\0';
    return item;
}

/* One allocation holds the items and then their text. */
static levin_status parse_list(const levin_option *schema, const char *name, levin_value *value,
                               levin_error *error)
{
    const size_t length = strlen(value->text);
    size_t room = 1;
    for (size_t i = 0; i < length; i++)
        room += value->text[i] == ',';
    levin_value *items = calloc(1, room * sizeof *items + length + 1);
    if (!items)
        return out_of_memory(error);
    value->items = items;
    char *rest = memcpy(items + room, value->text, length + 1);
    for (const char *text = NULL; (text = next_item(&rest));) {
        if (*text == '\0')
            return levin_fail(error, LEVIN_INVALID, "--%s=%.200s: one of the values is empty.",
                              name, value->text);
        items[value->count].text = text;
        LEVIN_TRY(parse_item(schema, name, value->text, &items[value->count++], error));
    }
    return LEVIN_OK;
}

static levin_status convert_path(const char *name, const char *item, int encodes, buffer *converted,
                                 levin_error *error)
{
    char path[PATH_MAX];
    if (encodes)
        return buffer_printf(converted, error, "%s", path_to_text(item).text);
    LEVIN_TRY(path_expand(name, item, path, error));
    return buffer_printf(converted, error, "%s", path);
}

/* Expands or encodes each path in an option's text. Other types of option are copied. */
static levin_status convert_paths(const levin_option *schema, const char *text, int encodes,
                                  buffer *converted, levin_error *error)
{
    if (!schema || item_type(schema) != LEVIN_OPTION_PATH)
        return buffer_printf(converted, error, "%s", text);
    if (!(schema->type & LEVIN_OPTION_LIST))
        return convert_path(schema->name, text, encodes, converted, error);
    for (const char *at = text;; at++) {
        char item[sizeof(path_text)];
        at += strspn(at, " ");
        const int length = (int)strcspn(at, ",");
        (void)snprintf(item, sizeof item, "%.*s", length, at);
        LEVIN_TRY(convert_path(schema->name, item, encodes, converted, error));
        at += length;
        if (!*at)
            return LEVIN_OK;
        LEVIN_TRY(buffer_append(converted, ",", 1, error));
    }
}

levin_status value_expand(const levin_option *schema, const char *text, buffer *expanded,
                          levin_error *error)
{
    return convert_paths(schema, text, 0, expanded, error);
}

levin_status value_encode(const levin_option *schema, const char *text, buffer *encoded,
                          levin_error *error)
{
    return convert_paths(schema, text, 1, encoded, error);
}

levin_status value_parse(const levin_option *schema, const char *name, const char *text,
                         levin_value *value, levin_error *error)
{
    *value = (levin_value){.text = text};
    if (!text)
        return LEVIN_OK;
    const levin_status status = schema->type & LEVIN_OPTION_LIST
                                    ? parse_list(schema, name, value, error)
                                    : parse_item(schema, name, text, value, error);
    if (status != LEVIN_OK)
        value_free(value);
    return status;
}

void value_free(levin_value *value)
{
    free((void *)value->items);
    *value = (levin_value){0};
}

levin_status value_check_schema(const levin_option *schema, levin_error *error)
{
    const int32_t type = item_type(schema);
    interval range;
    if (type < LEVIN_OPTION_TEXT || type > LEVIN_OPTION_PATH)
        return levin_fail(error, LEVIN_INVALID, "its type, %d, is none of LEVIN_OPTION_*.",
                          schema->type);
    if (schema->allowed && type != LEVIN_OPTION_TEXT && !parse_interval(schema->allowed, &range))
        return levin_fail(error, LEVIN_INVALID, "\"%s\" is not an interval such as \"[0,1)\".",
                          schema->allowed);
    levin_value value;
    LEVIN_TRY(value_parse(schema, schema->name, schema->fallback, &value, error));
    value_free(&value);
    return LEVIN_OK;
}

static int same_item(const char *left, const char *right)
{
    levin_value a = {0}, b = {0};
    if (strcmp(left, right) == 0)
        return 1;
    /* Integers first: two large seeds can be one double. */
    if (parse_integer(left, &a) && parse_integer(right, &b))
        return a.integer == b.integer;
    if (parse_boolean(left, &a) && parse_boolean(right, &b))
        return a.integer == b.integer;
    return parse_real(left, &a) && parse_real(right, &b) && a.real == b.real;
}

int options_same(const char *left, const char *right)
{
    if (!left || !right)
        return left == right;
    char *copies[] = {strdup(left), strdup(right)};
    int same = strcmp(left, right) == 0;
    for (char *a = copies[0], *b = copies[1]; a && b && !same;) {
        const char *first = next_item(&a), *second = next_item(&b);
        same = !first && !second;
        if (!first || !second || !same_item(first, second))
            break;
    }
    free(copies[0]);
    free(copies[1]);
    return same;
}
