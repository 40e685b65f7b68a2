/* Jinja's filters, and the functions that a chat template can call. */
#include "plugins/tokenizers/huggingface/jinja/builtins.h"

#include <string.h>
#include <time.h>

enum { MOST_INDENT = 256 };

static value subject_of(const call *self)
{
    return argument(self, 0, NULL);
}

/* The call's arguments from `first` on, under another name and with another subject. */
static call forwarded(const call *self, text name, value subject, size_t first)
{
    call result = {self->budget, name, .keywords = self->keywords};
    list_add(self->budget, &result.arguments, subject);
    for (size_t i = first; i < self->arguments.count; i++)
        list_add(self->budget, &result.arguments, self->arguments.items[i]);
    return result;
}

static value as_string(const call *self)
{
    return string(to_text(self->budget, subject_of(self)));
}

static value by_method(const call *self)
{
    const text name = text_is(self->name, "trim") ? TEXT("strip") : self->name;
    const call method = forwarded(self, name, as_string(self), 1);
    return apply_method(&method);
}

static value items(const call *self)
{
    return subject_of(self).type == UNDEFINED ? new_list(self->budget) : apply_method(self);
}

static value length(const call *self)
{
    return integer((int64_t)items_of(self->budget, subject_of(self))->count);
}

static value as_list(const call *self)
{
    list *all = new_list(self->budget).list;
    const list *given = items_of(self->budget, subject_of(self));
    for (size_t i = 0; i < given->count; i++)
        list_add(self->budget, all, given->items[i]);
    return (value){LIST, .list = all};
}

static value first_or_last(const call *self)
{
    return get_item(self->budget, as_list(self), integer(text_is(self->name, "first") ? 0 : -1));
}

static value reverse(const call *self)
{
    const value bounds[] = {{NONE}, {NONE}, integer(-1)};
    return get_slice(self->budget,
                     subject_of(self).type == STRING ? subject_of(self) : as_list(self), bounds);
}

static value with_default(const call *self)
{
    const value subject = subject_of(self), fallback = argument(self, 1, "default_value");
    if (is_true(argument(self, 2, "boolean")) ? is_true(subject) : subject.type != UNDEFINED)
        return subject;
    return fallback.type == UNDEFINED ? string(TEXT("")) : fallback;
}

static value join(const call *self)
{
    value arguments[] = {string(to_text(self->budget, argument(self, 1, NULL))), subject_of(self)};
    return apply_method(&(call){self->budget, TEXT("join"), {arguments, 2}});
}

static value tojson(const call *self)
{
    budget *b = self->budget;
    const value indent = argument(self, SIZE_MAX, "indent"),
                separators = argument(self, SIZE_MAX, "separators");
    json_style style = {indent.type > NONE ? need_integer(b, indent, self->name) : -1, TEXT(", "),
                        TEXT(": "), is_true(argument(self, SIZE_MAX, "ensure_ascii"))};
    if (indent.type > NONE && (style.indent < 0 || style.indent > MOST_INDENT))
        refuse(b, "an indent is from 0 to %d.", MOST_INDENT);
    style.item_separator.size -= style.indent >= 0;
    if (separators.type > NONE) {
        style.item_separator = need_string(b, get_item(b, separators, integer(0)), self->name);
        style.key_separator = need_string(b, get_item(b, separators, integer(1)), self->name);
    }
    return to_json(b, subject_of(self), &style);
}

/* An attribute may be a path, such as "function.name". */
static value attribute_of(const call *self, value item, value path)
{
    value arguments[] = {path, string(TEXT("."))};
    if (path.type != STRING)
        return get_item(self->budget, item, path);
    const list *keys = apply_method(&(call){self->budget, TEXT("split"), {arguments, 2}}).list;
    for (size_t i = 0; i < keys->count; i++)
        item = get_item(self->budget, item, keys->items[i]);
    return item;
}

/* select, reject, selectattr and rejectattr. */
static value choose(const call *self)
{
    budget *b = self->budget;
    const size_t test_at = self->name.size > strlen("select") ? 2 : 1;
    const list *all = items_of(b, subject_of(self));
    const value kept = new_list(b);
    for (size_t i = 0; i < all->count; i++) {
        const value judged = test_at == 2
                                 ? attribute_of(self, all->items[i], argument(self, 1, NULL))
                                 : all->items[i];
        bool passes = is_true(judged);
        if (self->arguments.count > test_at) {
            const call test =
                forwarded(self, need_string(b, argument(self, test_at, NULL), self->name), judged,
                          test_at + 1);
            passes = apply_test(&test);
        }
        spend(b, 1);
        if (passes == (self->name.data[0] == 's'))
            list_add(b, kept.list, all->items[i]);
    }
    return kept;
}

static value map(const call *self)
{
    budget *b = self->budget;
    const value path = argument(self, SIZE_MAX, "attribute"), results = new_list(b);
    const list *all = items_of(b, subject_of(self));
    descend(b);
    for (size_t i = 0; i < all->count; i++) {
        if (path.type != UNDEFINED) {
            list_add(b, results.list, attribute_of(self, all->items[i], path));
            continue;
        }
        const call filter =
            forwarded(self, need_string(b, argument(self, 1, NULL), self->name), all->items[i], 2);
        list_add(b, results.list, apply_filter(&filter));
    }
    ascend(b);
    return results;
}

value apply_filter(const call *self)
{
    static const struct {
        const char *name;
        value (*apply)(const call *self);
        size_t most_arguments;
        const char *keywords;
    } filters[] = {{"trim", by_method, 2, ""},
                   {"upper", by_method, 1, ""},
                   {"lower", by_method, 1, ""},
                   {"capitalize", by_method, 1, ""},
                   {"replace", by_method, 4, ""},
                   {"string", as_string, 1, ""},
                   {"safe", as_string, 1, ""},
                   {"items", items, 1, ""},
                   {"length", length, 1, ""},
                   {"count", length, 1, ""},
                   {"list", as_list, 1, ""},
                   {"first", first_or_last, 1, ""},
                   {"last", first_or_last, 1, ""},
                   {"reverse", reverse, 1, ""},
                   {"join", join, 2, ""},
                   {"default", with_default, 3, "default_value boolean "},
                   {"d", with_default, 3, "default_value boolean "},
                   {"tojson", tojson, 1, "indent separators ensure_ascii "},
                   {"select", choose, 3, ""},
                   {"reject", choose, 3, ""},
                   {"selectattr", choose, 4, ""},
                   {"rejectattr", choose, 4, ""},
                   {"map", map, 5, "attribute "}};
    for (size_t i = 0; i < LEVIN_COUNT(filters); i++)
        if (text_is(self->name, filters[i].name)) {
            limit_arguments(self, filters[i].most_arguments, filters[i].keywords);
            return filters[i].apply(self);
        }
    refuse(self->budget, "Levin lacks the filter '%.*s'.", SHOWN(self->name));
}

static value range(const call *self)
{
    budget *b = self->budget;
    const size_t count = self->arguments.count;
    int64_t bounds[] = {0, 0, 1};
    limit_arguments(self, 3, "");
    for (size_t i = 0; i < count; i++)
        bounds[count == 1 ? 1 : i] = need_integer(b, argument(self, i, NULL), self->name);
    if (bounds[2] == 0)
        refuse(b, "a range has a step of zero.");
    const value numbers = new_list(b);
    for (int64_t next = bounds[0]; bounds[2] > 0 ? next < bounds[1] : next > bounds[1];
         next = apply_operator(b, TEXT("+"), integer(next), integer(bounds[2])).integer)
        list_add(b, numbers.list, integer(next));
    return numbers;
}

/* Each conversion is made alone, so that the template's text is never a format. */
static value format_today(const call *self)
{
    budget *b = self->budget;
    const text format = need_string(b, subject_of(self), self->name);
    const time_t now = time(NULL);
    struct tm today;
    char parts[64];
    if (!localtime_r(&now, &today) ||
        strftime(parts, sizeof parts, "d%d\nm%m\nY%Y\nb%b\nB%B\nA%A\n", &today) == 0)
        refuse(b, "the date is unknown.");
    writer out = {0};
    for (size_t at = 0; at < format.size; at++) {
        const bool converts = format.data[at] == '%' && at + 1 < format.size;
        const char *part = parts;
        while (converts && *part && *part != format.data[at + 1])
            part = strchr(part, '\n') + 1;
        if (converts && !*part)
            refuse(b, "Levin's strftime_now has only %%d, %%m, %%Y, %%b, %%B and %%A.");
        write_text(b, &out,
                   converts ? (text){part + 1, strcspn(part + 1, "\n")}
                            : (text){format.data + at, 1});
        at += converts;
    }
    return written(&out);
}

value apply_function(const call *self)
{
    budget *b = self->budget;
    if (text_is(self->name, "range"))
        return range(self);
    if (text_is(self->name, "strftime_now"))
        return format_today(self);
    if (text_is(self->name, "raise_exception")) {
        const text message = to_text(b, subject_of(self));
        refuse(b, "it refuses this chat: %.*s", SHOWN(message));
    }
    if ((!text_is(self->name, "namespace") && !text_is(self->name, "dict")) ||
        self->arguments.count > 0)
        refuse(b, "Levin lacks the function '%.*s', or these arguments of it.", SHOWN(self->name));
    const value made = new_dict(b);
    *made.dict = self->keywords;
    made.dict->is_namespace = text_is(self->name, "namespace");
    return made;
}
