/* Python's methods of strings and mappings. */
#include "plugins/tokenizers/huggingface/jinja/builtins.h"

#include <string.h>
#include <utf8proc.h>

static bool is_stripped(budget *b, text at, const text *characters, size_t *size)
{
    const int32_t character = first_character(at, size);
    spend(b, 1 + (characters ? characters->size / 16 : 0));
    return characters ? memmem(characters->data, characters->size, at.data, *size) != NULL
                      : is_space(character);
}

text strip(budget *b, text given, const text *characters, int sides)
{
    size_t size;
    while (sides & STRIP_LEFT && given.size > 0 && is_stripped(b, given, characters, &size))
        given = (text){given.data + size, given.size - size};
    while (sides & STRIP_RIGHT && given.size > 0) {
        size_t last = given.size - 1;
        while (last > 0 && given.size - last < 4 && (given.data[last] & 0xc0) == 0x80)
            last--;
        if (!is_stripped(b, (text){given.data + last, given.size - last}, characters, &size))
            break;
        given.size = last;
    }
    return given;
}

static value strip_method(const call *self, text subject)
{
    const value chosen = argument(self, 1, NULL);
    const text characters =
        chosen.type > NONE ? need_string(self->budget, chosen, self->name) : TEXT("");
    const char side = self->name.data[0];
    return string(strip(self->budget, subject, chosen.type > NONE ? &characters : NULL,
                        (side != 'r' ? STRIP_LEFT : 0) | (side != 'l' ? STRIP_RIGHT : 0)));
}

static value has_affix(const call *self, text subject)
{
    value wanted = argument(self, 1, NULL);
    const list one = {&wanted, 1}, *choices = wanted.type == LIST ? wanted.list : &one;
    for (size_t i = 0; i < choices->count; i++) {
        const text affix = need_string(self->budget, choices->items[i], self->name);
        if (affix.size <= subject.size &&
            values_equal(
                self->budget, string(affix),
                string((text){subject.data +
                                  (self->name.data[0] == 'e' ? subject.size - affix.size : 0),
                              affix.size})))
            return boolean(true);
    }
    return boolean(false);
}

/* At most `most` times, unless that is negative. Without a separator, at runs of whitespace. */
static value split_text(budget *b, text rest, const text *separator, int64_t most)
{
    const value parts = new_list(b);
    if (separator && separator->size == 0)
        refuse(b, "a separator is empty.");
    spend(b, rest.size / 4);
    for (;;) {
        rest = separator ? rest : strip(b, rest, NULL, STRIP_LEFT);
        size_t size = 0, skipped = separator ? separator->size : 0;
        if (separator) {
            const char *found = memmem(rest.data, rest.size, separator->data, skipped);
            size = found ? (size_t)(found - rest.data) : rest.size;
        }
        while (!separator && size < rest.size &&
               !is_space(first_character((text){rest.data + size, rest.size - size}, &skipped)))
            size += skipped;
        size = (int64_t)parts.list->count == most ? rest.size : size;
        if (separator || size > 0)
            list_add(b, parts.list, string((text){rest.data, size}));
        if (size == rest.size)
            return parts;
        rest = (text){rest.data + size + skipped, rest.size - size - skipped};
    }
}

static int64_t count_argument(const call *self, size_t position)
{
    const value given = argument(self, position, NULL);
    return given.type > NONE ? need_integer(self->budget, given, self->name) : -1;
}

static value split(const call *self, text subject)
{
    const value given = argument(self, 1, NULL);
    const text separator =
        given.type > NONE ? need_string(self->budget, given, self->name) : TEXT("");
    return split_text(self->budget, subject, given.type > NONE ? &separator : NULL,
                      count_argument(self, 2));
}

static value join_texts(budget *b, const list *parts, text separator)
{
    writer out = {0};
    spend(b, parts->count);
    for (size_t i = 0; i < parts->count; i++) {
        write_text(b, &out, i ? separator : TEXT(""));
        write_text(b, &out, to_text(b, parts->items[i]));
    }
    return written(&out);
}

static value join(const call *self, text subject)
{
    return join_texts(self->budget, items_of(self->budget, argument(self, 1, NULL)), subject);
}

static value replace(const call *self, text subject)
{
    budget *b = self->budget;
    const text old = need_string(b, argument(self, 1, NULL), self->name);
    return join_texts(b, split_text(b, subject, &old, count_argument(self, 3)).list,
                      need_string(b, argument(self, 2, NULL), self->name));
}

/* One character for one, which Python departs from only for a few, such as the German sharp s. */
static value change_case(const call *self, text subject)
{
    const char style = self->name.data[0];
    writer out = {0};
    bool in_word = false;
    for (size_t at = 0, size = 0; at < subject.size; at += size) {
        const int32_t c = first_character((text){subject.data + at, subject.size - at}, &size);
        const bool upper = style == 'u' || (style == 'c' && at == 0) || (style == 't' && !in_word);
        uint8_t bytes[4];
        const utf8proc_ssize_t used =
            utf8proc_encode_char(upper ? utf8proc_toupper(c) : utf8proc_tolower(c), bytes);
        write_text(self->budget, &out, (text){(char *)bytes, (size_t)used});
        in_word = utf8proc_isupper(c) || utf8proc_islower(c);
    }
    return written(&out);
}

static value mapping_method(const call *self, const dict *subject)
{
    budget *b = self->budget;
    limit_arguments(self, text_is(self->name, "get") ? 3 : 1, "");
    if (text_is(self->name, "get")) {
        const value found = get_item(b, argument(self, 0, NULL), argument(self, 1, NULL));
        return found.type != UNDEFINED     ? found
               : self->arguments.count > 2 ? argument(self, 2, NULL)
                                           : (value){NONE};
    }
    if (text_is(self->name, "keys") || text_is(self->name, "values"))
        return (value){
            LIST, .list = (list *)(self->name.data[0] == 'k' ? &subject->keys : &subject->values)};
    if (!text_is(self->name, "items"))
        refuse(b, "Levin lacks the method '%.*s' of a mapping.", SHOWN(self->name));
    const value pairs = new_list(b);
    for (size_t i = 0; i < subject->keys.count; i++) {
        const value pair = new_list(b);
        pair.list->is_tuple = true;
        list_add(b, pair.list, subject->keys.items[i]);
        list_add(b, pair.list, subject->values.items[i]);
        list_add(b, pairs.list, pair);
    }
    return pairs;
}

value apply_method(const call *self)
{
    static const struct {
        const char *name;
        value (*apply)(const call *self, text subject);
        size_t most_arguments;
    } methods[] = {{"strip", strip_method, 2},
                   {"lstrip", strip_method, 2},
                   {"rstrip", strip_method, 2},
                   {"startswith", has_affix, 2},
                   {"endswith", has_affix, 2},
                   {"split", split, 3},
                   {"join", join, 2},
                   {"replace", replace, 4},
                   {"upper", change_case, 1},
                   {"lower", change_case, 1},
                   {"capitalize", change_case, 1},
                   {"title", change_case, 1}};
    const value subject = argument(self, 0, NULL);
    if (subject.type == DICT && !subject.dict->is_namespace)
        return mapping_method(self, subject.dict);
    for (size_t i = 0; i < LEVIN_COUNT(methods) && subject.type == STRING; i++)
        if (text_is(self->name, methods[i].name)) {
            limit_arguments(self, methods[i].most_arguments, "");
            return methods[i].apply(self, subject.string);
        }
    refuse(self->budget, "Levin lacks the method '%.*s' of %s.", SHOWN(self->name),
           type_name(subject));
}
