#include "plugins/data/common/npy.h"

#include <inttypes.h>
#include <string.h>

/* The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (60, 28), }
 * Each `consume` function advances past its token and returns 1, or returns 0. */

static int consume(const char **text, const char *keyword)
{
    *text += strspn(*text, " \t\n");
    if (strncmp(*text, keyword, strlen(keyword)) != 0)
        return 0;
    *text += strlen(keyword);
    return 1;
}

static int consume_string(const char **text, char *string, size_t capacity)
{
    if (!consume(text, "'") && !consume(text, "\""))
        return 0;
    const char *end = strchr(*text, (*text)[-1]);
    if (!end)
        return 0;
    (void)snprintf(string, capacity, "%.*s", (int)(end - *text), *text);
    *text = end + 1;
    return 1;
}

static int consume_length(const char **text, int64_t *length)
{
    consume(text, "");
    const size_t digits = strspn(*text, "0123456789");
    if (digits == 0 || digits > 18)
        return 0;
    *length = 0;
    for (size_t i = 0; i < digits; i++)
        *length = *length * 10 + *(*text)++ - '0';
    consume(text, "L"); /* Python 2's suffix for long integers. */
    return 1;
}

/* Sets the full rank, but stores only the first LEVIN_MAX_RANK sizes. */
static int consume_shape(const char **text, array *values)
{
    if (!consume(text, "("))
        return 0;
    for (values->rank = 0; !consume(text, ")"); values->rank++) {
        int64_t length = 0;
        if (!consume_length(text, &length))
            return 0;
        if (values->rank < LEVIN_MAX_RANK)
            values->shape[values->rank] = length;
        consume(text, ",");
    }
    return 1;
}

typedef struct npy_header {
    char type[16];
    int column_major;
} npy_header;

static int parse(const char *text, array *values, npy_header *found)
{
    int has_type = 0, has_order = 0, has_shape = 0;
    if (!consume(&text, "{"))
        return 0;
    while (!consume(&text, "}")) {
        char key[16];
        if (!consume_string(&text, key, sizeof key) || !consume(&text, ":"))
            return 0;
        if (strcmp(key, "descr") == 0 && consume(&text, "[")) {
            (void)snprintf(found->type, sizeof found->type, "structured");
            return 1;
        }
        if (strcmp(key, "descr") == 0) {
            has_type = consume_string(&text, found->type, sizeof found->type);
        } else if (strcmp(key, "fortran_order") == 0) {
            found->column_major = consume(&text, "True");
            has_order = found->column_major || consume(&text, "False");
        } else if (strcmp(key, "shape") == 0) {
            has_shape = consume_shape(&text, values);
        } else {
            return 0;
        }
        consume(&text, ",");
    }
    return has_type && has_order && has_shape;
}

static element_type type_of(const char *code)
{
    static const struct {
        char letter;
        uint8_t kind;
        const char *sizes;
    } kinds[] = {{'f', ELEMENT_REAL, "248"},
                 {'i', ELEMENT_SIGNED, "1248"},
                 {'u', ELEMENT_UNSIGNED, "1248"},
                 {'b', ELEMENT_BOOLEAN, "1"}};
    if (strlen(code) != 3 || !strchr("<>|", code[0]))
        return (element_type){0};
    for (size_t i = 0; i < LEVIN_COUNT(kinds); i++)
        if (code[1] == kinds[i].letter && strchr(kinds[i].sizes, code[2]))
            return (element_type){kinds[i].kind, (uint8_t)(code[2] - '0'), code[0] == '>'};
    return (element_type){0};
}

static levin_status read_exactly(const byte_reader *reader, const array *values, void *data,
                                 size_t size, levin_error *error)
{
    size_t got = 0;
    LEVIN_TRY(reader->read(reader->context, data, size, &got, error));
    if (got < size)
        return levin_fail(error, LEVIN_INVALID, "%s is truncated: %s ends within its header.",
                          values->path, values->name);
    return LEVIN_OK;
}

static levin_status read_text(const byte_reader *reader, const array *values, char *text,
                              npy_layout *layout, levin_error *error)
{
    uint8_t start[12]; /* The magic, two bytes of version, and the length of the text. */
    LEVIN_TRY(read_exactly(reader, values, start, 8, error));
    if (memcmp(start, NPY_MAGIC, 6) != 0 || start[6] < 1 || start[6] > 3)
        return levin_fail(error, LEVIN_INVALID, "%s: %s is not in NumPy's format, versions 1 to 3.",
                          values->path, values->name);
    const int length_bytes = start[6] == 1 ? 2 : 4;
    LEVIN_TRY(read_exactly(reader, values, start + 8, (size_t)length_bytes, error));
    const uint64_t length = element_bits(start + 8, length_bytes, 0);
    if (length > NPY_MAX_HEADER)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: %s has a header of %" PRIu64 " bytes; the limit is %d.",
                          values->path, values->name, length, NPY_MAX_HEADER);
    text[length] = '\0';
    layout->header_size = 8 + (uint64_t)length_bytes + length;
    return read_exactly(reader, values, text, length, error);
}

levin_status npy_read_header(const byte_reader *reader, array *values, npy_layout *layout,
                             levin_error *error)
{
    char text[NPY_MAX_HEADER + 1];
    npy_header found = {0};
    LEVIN_TRY(read_text(reader, values, text, layout, error));
    if (!parse(text, values, &found))
        return levin_fail(error, LEVIN_INVALID, "%s is damaged: the header of %s cannot be read.",
                          values->path, values->name);
    values->type = type_of(found.type);
    if (!values->type.kind)
        return levin_fail(error, LEVIN_INVALID,
                          "%s: %s has the type '%s', but Levin reads only integers, floats and "
                          "booleans, and never unpickles objects. Convert it with astype().",
                          values->path, values->name, found.type);
    if (values->rank > LEVIN_MAX_RANK)
        return levin_fail(error, LEVIN_INVALID, "%s: %s has %d axes; the limit is %d.",
                          values->path, values->name, values->rank, LEVIN_MAX_RANK);
    layout->column_major = found.column_major && values->rank > 1;
    return array_validate_shape(values, error);
}
