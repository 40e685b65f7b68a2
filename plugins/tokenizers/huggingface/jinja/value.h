/* A template's values, which behave as Python's do. Only a namespace ever changes. */
#ifndef LEVIN_JINJA_VALUE_H
#define LEVIN_JINJA_VALUE_H

#include "plugins/tokenizers/huggingface/jinja/budget.h"

#include <jansson.h>
#include <stdbool.h>

/* UTF-8, with no zero at its end. */
typedef struct text {
    const char *data;
    size_t size;
} text;

#define TEXT(literal) ((text){literal, sizeof(literal) - 1})
/* For "%.*s" in a message. */
#define SHOWN(given) (int)((given).size < 200 ? (given).size : 200), (given).data

typedef struct list list;
typedef struct dict dict;

typedef struct value {
    enum { UNDEFINED, NONE, BOOLEAN, INTEGER, REAL, STRING, LIST, DICT, MACRO } type;
    union {
        int64_t integer; /* Also a boolean. */
        double real;
        text string; /* For an undefined value, the name that was asked for. */
        list *list;
        dict *dict;
        const struct node *macro;
    };
} value;

struct list {
    value *items;
    size_t count;
    bool is_tuple;
};

/* In order of insertion. Keys are strings. */
struct dict {
    list keys, values;
    bool is_namespace;
};

static inline value boolean(bool truth)
{
    return (value){BOOLEAN, .integer = truth};
}

static inline value integer(int64_t number)
{
    return (value){INTEGER, .integer = number};
}

static inline value string(text given)
{
    return (value){STRING, .string = given};
}

static inline bool is_number(value given)
{
    return given.type == BOOLEAN || given.type == INTEGER || given.type == REAL;
}

static inline double real_of(value given)
{
    return given.type == REAL ? given.real : (double)given.integer;
}

bool texts_equal(text a, text b);
bool text_is(text a, const char *b);
/* The first character's code point, and its bytes. */
int32_t first_character(text given, size_t *size);
bool is_space(int32_t character);

value new_list(budget *b);
void list_add(budget *b, list *self, value item);
value new_dict(budget *b);
/* Returns NULL if there is no such key. */
value *dict_find(budget *b, const dict *self, text key);
void dict_set(budget *b, dict *self, text key, value item);

value value_from_json(budget *b, json_t *json);
const char *type_name(value given);
bool is_true(value given);
bool values_equal(budget *b, value left, value right);
/* What a loop would take from it: items, keys or characters. */
const list *items_of(budget *b, value given);
/* Fail unless it has that type. `use` names what needs it. */
text need_string(budget *b, value given, text use);
int64_t need_integer(budget *b, value given, text use);

/* format.c */

/* Growing text. Starts zeroed. */
typedef struct writer {
    char *data;
    size_t size, capacity;
} writer;

void write_text(budget *b, writer *self, text piece);
value written(const writer *self);
/* Python's str(). */
text to_text(budget *b, value given);

typedef struct json_style {
    int64_t indent; /* Below 0 for one line. */
    text item_separator, key_separator;
    bool ascii_only;
} json_style;

/* Python's json.dumps(). */
value to_json(budget *b, value given, const json_style *style);

#endif
