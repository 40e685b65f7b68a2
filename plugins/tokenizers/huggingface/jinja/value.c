#include "plugins/tokenizers/huggingface/jinja/value.h"

#include <string.h>
#include <utf8proc.h>

bool texts_equal(text a, text b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool text_is(text a, const char *b)
{
    return texts_equal(a, (text){b, strlen(b)});
}

int32_t first_character(text given, size_t *size)
{
    utf8proc_int32_t character;
    const utf8proc_ssize_t used =
        utf8proc_iterate((const uint8_t *)given.data, (utf8proc_ssize_t)given.size, &character);
    *size = used > 0 ? (size_t)used : 1;
    return character;
}

/* As Python's str.isspace. */
bool is_space(int32_t character)
{
    const utf8proc_property_t *property = utf8proc_get_property(character);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

value new_list(budget *b)
{
    return (value){LIST, .list = allocate(b, sizeof(list))};
}

void list_add(budget *b, list *self, value item)
{
    self->items = extend(b, self->items, self->count, sizeof item);
    self->items[self->count++] = item;
}

value new_dict(budget *b)
{
    return (value){DICT, .dict = allocate(b, sizeof(dict))};
}

value *dict_find(budget *b, const dict *self, text key)
{
    spend(b, self->keys.count * (1 + key.size / 64) / 8);
    for (size_t i = 0; i < self->keys.count; i++)
        if (texts_equal(self->keys.items[i].string, key))
            return &self->values.items[i];
    return NULL;
}

void dict_set(budget *b, dict *self, text key, value item)
{
    value *found = dict_find(b, self, key);
    if (found) {
        *found = item;
        return;
    }
    list_add(b, &self->keys, string(key));
    list_add(b, &self->values, item);
}

/* Strings are borrowed from the JSON. The budget grows with what the template is given. */
value value_from_json(budget *b, json_t *json)
{
    const int64_t size = 64 + (int64_t)json_string_length(json);
    b->bytes += 64 * size;
    b->steps += 16 * size;
    if (json_is_string(json))
        return string((text){json_string_value(json), json_string_length(json)});
    if (json_is_number(json))
        return json_is_real(json) ? (value){REAL, .real = json_real_value(json)}
                                  : integer(json_integer_value(json));
    if (!json_is_array(json) && !json_is_object(json))
        return json_is_boolean(json) ? boolean(json_is_true(json)) : (value){NONE};

    descend(b);
    const value result = json_is_array(json) ? new_list(b) : new_dict(b);
    for (size_t i = 0; i < json_array_size(json); i++)
        list_add(b, result.list, value_from_json(b, json_array_get(json, i)));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const char *key = json_object_iter_key(at);
        list_add(b, &result.dict->values, value_from_json(b, json_object_iter_value(at)));
        list_add(b, &result.dict->keys, string((text){key, strlen(key)}));
    }
    ascend(b);
    return result;
}

const char *type_name(value given)
{
    static const char *const names[] = {
        "an undefined value", "none",   "a boolean", "an integer", "a real number",
        "a string",           "a list", "a mapping", "a macro"};
    return names[given.type];
}

bool is_true(value given)
{
    switch (given.type) {
    case STRING:
        return given.string.size > 0;
    case LIST:
        return given.list->count > 0;
    case DICT:
        return given.dict->keys.count > 0 || given.dict->is_namespace;
    default:
        return given.type == MACRO || (is_number(given) && real_of(given) != 0);
    }
}

static bool collections_equal(budget *b, value left, value right)
{
    const list *mine = left.type == LIST ? left.list : &left.dict->values;
    bool equal = mine->count == (left.type == LIST ? right.list->count : right.dict->keys.count) &&
                 (left.type == DICT || mine->is_tuple == right.list->is_tuple);
    for (size_t i = 0; i < mine->count && equal; i++) {
        const value *other = left.type == LIST
                                 ? &right.list->items[i]
                                 : dict_find(b, right.dict, left.dict->keys.items[i].string);
        equal = other && values_equal(b, mine->items[i], *other);
    }
    return equal;
}

bool values_equal(budget *b, value left, value right)
{
    spend(b, 1 + (left.type == STRING ? left.string.size / 64 : 0));
    if (is_number(left) && is_number(right))
        return left.type == REAL || right.type == REAL ? real_of(left) == real_of(right)
                                                       : left.integer == right.integer;
    if (left.type != right.type || left.type <= NONE)
        return left.type == right.type;
    if (left.type == STRING || left.type == MACRO)
        return left.type == STRING ? texts_equal(left.string, right.string)
                                   : left.macro == right.macro;
    descend(b);
    const bool equal = collections_equal(b, left, right);
    ascend(b);
    return equal;
}

const list *items_of(budget *b, value given)
{
    if (given.type == LIST || (given.type == DICT && !given.dict->is_namespace))
        return given.type == LIST ? given.list : &given.dict->keys;
    if (given.type != STRING && given.type != UNDEFINED)
        refuse(b, "%s has no items.", type_name(given));
    list *characters = new_list(b).list;
    for (size_t at = 0, size = 0; given.type == STRING && at < given.string.size; at += size) {
        (void)first_character((text){given.string.data + at, given.string.size - at}, &size);
        list_add(b, characters, string((text){given.string.data + at, size}));
    }
    return characters;
}

text need_string(budget *b, value given, text use)
{
    if (given.type != STRING)
        refuse(b, "'%.*s' needs a string, and was given %s.", SHOWN(use), type_name(given));
    return given.string;
}

int64_t need_integer(budget *b, value given, text use)
{
    if (given.type != INTEGER && given.type != BOOLEAN)
        refuse(b, "'%.*s' needs an integer, and was given %s.", SHOWN(use), type_name(given));
    return given.integer;
}
