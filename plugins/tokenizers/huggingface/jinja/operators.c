/* Operators, subscripts and tests. */
#include "plugins/tokenizers/huggingface/jinja/builtins.h"

#include <string.h>

value argument(const call *self, size_t position, const char *name)
{
    if (position < self->arguments.count)
        return self->arguments.items[position];
    const value *named =
        name ? dict_find(self->budget, &self->keywords, (text){name, strlen(name)}) : NULL;
    return named ? *named : (value){UNDEFINED, .string = TEXT("an argument")};
}

void limit_arguments(const call *self, size_t most, const char *names)
{
    size_t known = 0;
    for (const char *name = names; *name; name = strchr(name, ' ') + 1)
        known += dict_find(self->budget, &self->keywords, (text){name, strcspn(name, " ")}) != NULL;
    if (self->arguments.count > most || known < self->keywords.keys.count)
        refuse(self->budget, "Levin's '%.*s' does not take these arguments.", SHOWN(self->name));
}

static void need_defined(budget *b, value given)
{
    if (given.type == UNDEFINED)
        refuse(b, "'%.*s' is undefined.", SHOWN(given.string));
}

__attribute__((noreturn)) static void refuse_operands(budget *b, text name, value left, value right)
{
    need_defined(b, left);
    need_defined(b, right);
    refuse(b, "'%.*s' cannot take %s and %s.", SHOWN(name), type_name(left), type_name(right));
}

static bool contains(budget *b, value container, value item)
{
    if (container.type == STRING) {
        const text part = need_string(b, item, TEXT("in"));
        spend(b, container.string.size / 16);
        return memmem(container.string.data, container.string.size, part.data, part.size);
    }
    const list *items = items_of(b, container);
    for (size_t i = 0; i < items->count; i++)
        if (values_equal(b, items->items[i], item))
            return true;
    return false;
}

static bool compare(budget *b, text name, value left, value right)
{
    double difference;
    if (is_number(left) && is_number(right)) {
        difference = real_of(left) - real_of(right);
    } else if (left.type == STRING && right.type == STRING) {
        const size_t common =
            left.string.size < right.string.size ? left.string.size : right.string.size;
        spend(b, common / 64);
        const int order = memcmp(left.string.data, right.string.data, common);
        difference = order != 0 ? order : (double)left.string.size - (double)right.string.size;
    } else {
        refuse_operands(b, name, left, right);
    }
    return difference == 0 ? name.size == 2 : (difference < 0) == (name.data[0] == '<');
}

/* A sequence `times` over, and then `tail`, which has its type. */
static value repeat(budget *b, value head, int64_t times, const value *tail)
{
    value result = head.type == LIST ? new_list(b) : head;
    writer out = {0};
    for (int64_t turn = 0; turn < times + (tail != NULL); turn++) {
        const value part = turn < times ? head : *tail;
        spend(b, 1);
        for (size_t i = 0; part.type == LIST && i < part.list->count; i++)
            list_add(b, result.list, part.list->items[i]);
        if (part.type == STRING)
            write_text(b, &out, part.string);
    }
    return head.type == LIST ? result : written(&out);
}

/* Quotients round down, and a remainder has the divisor's sign. */
static value integer_arithmetic(budget *b, text name, int64_t x, int64_t y)
{
    int64_t result = 0;
    bool overflows = x == INT64_MIN;
    if (text_is(name, "+") || text_is(name, "-") || text_is(name, "*")) {
        overflows = name.data[0] == '+'   ? __builtin_add_overflow(x, y, &result)
                    : name.data[0] == '-' ? __builtin_sub_overflow(x, y, &result)
                                          : __builtin_mul_overflow(x, y, &result);
    } else if (!overflows && y != 0) {
        const bool rounds = x % y != 0 && (x < 0) != (y < 0);
        result = text_is(name, "//") ? x / y - rounds : x % y + (rounds ? y : 0);
    }
    if (overflows)
        refuse(b, "a number is too large.");
    return integer(result);
}

static value arithmetic(budget *b, text name, value left, value right)
{
    const char sign = name.data[0];
    const bool is_sequence = left.type == STRING || left.type == LIST;
    if (sign == '+' && is_sequence && left.type == right.type)
        return repeat(b, left, 1, &right);
    if (text_is(name, "*") && is_sequence && right.type == INTEGER)
        return repeat(b, left, right.integer, NULL);
    if (!is_number(left) || !is_number(right) || text_is(name, "**"))
        refuse_operands(b, name, left, right);
    const double x = real_of(left), y = real_of(right);
    if ((sign == '/' || sign == '%') && y == 0)
        refuse(b, "it divides by zero.");
    if (left.type != REAL && right.type != REAL && !text_is(name, "/"))
        return integer_arithmetic(b, name, left.integer, right.integer);
    if (name.size == 2 || sign == '%')
        refuse_operands(b, name, left, right);
    return (value){REAL, .real = sign == '+'   ? x + y
                                 : sign == '-' ? x - y
                                 : sign == '*' ? x * y
                                               : x / y};
}

value apply_operator(budget *b, text name, value left, value right)
{
    if (text_is(name, "==") || text_is(name, "!="))
        return boolean(values_equal(b, left, right) == (name.data[0] == '='));
    if (text_is(name, "in"))
        return boolean(contains(b, right, left));
    if (name.data[0] == '<' || name.data[0] == '>')
        return boolean(compare(b, name, left, right));
    if (name.data[0] != '~')
        return arithmetic(b, name, left, right);
    const value tail = string(to_text(b, right));
    return repeat(b, string(to_text(b, left)), 1, &tail);
}

value get_item(budget *b, value container, value key)
{
    need_defined(b, container);
    const value *found = NULL;
    if (container.type == DICT && key.type == STRING)
        found = dict_find(b, container.dict, key.string);
    if ((container.type == LIST || container.type == STRING) && key.type == INTEGER) {
        const list *items = items_of(b, container);
        const int64_t index = key.integer + (key.integer < 0 ? (int64_t)items->count : 0);
        found = index >= 0 && index < (int64_t)items->count ? &items->items[index] : NULL;
    }
    return found ? *found
                 : (value){UNDEFINED, .string = key.type == STRING ? key.string : TEXT("an item")};
}

static int64_t slice_bound(budget *b, value bound, int64_t count, int64_t step, bool is_stop)
{
    const int64_t lowest = step < 0 ? -1 : 0, highest = count + lowest;
    if (bound.type == NONE)
        return is_stop == (step > 0) ? highest : lowest;
    int64_t index = need_integer(b, bound, TEXT(":"));
    index += index < 0 ? count : 0;
    return index < lowest ? lowest : index > highest ? highest : index;
}

value get_slice(budget *b, value container, const value bounds[3])
{
    if (container.type != LIST && container.type != STRING)
        refuse_operands(b, TEXT(":"), container, bounds[0]);
    const list *items = items_of(b, container);
    const int64_t count = (int64_t)items->count;
    const int64_t step = bounds[2].type == NONE ? 1 : need_integer(b, bounds[2], TEXT(":"));
    if (step == 0 || step > INT32_MAX)
        refuse(b, "a slice has a step of zero, or one that is too large.");
    const int64_t stop = slice_bound(b, bounds[1], count, step, true);
    const value result = new_list(b);
    writer out = {0};
    for (int64_t i = slice_bound(b, bounds[0], count, step, false); step > 0 ? i < stop : i > stop;
         i += step)
        if (container.type == LIST)
            list_add(b, result.list, items->items[i]);
        else
            write_text(b, &out, items->items[i].string);
    return container.type == LIST ? result : written(&out);
}

bool apply_test(const call *self)
{
    static const struct {
        const char *name;
        int types; /* As bits. */
    } kinds[] = {{"defined", ~(1 << UNDEFINED)},
                 {"undefined", 1 << UNDEFINED},
                 {"none", 1 << NONE},
                 {"boolean", 1 << BOOLEAN},
                 {"integer", 1 << INTEGER},
                 {"float", 1 << REAL},
                 {"number", 1 << BOOLEAN | 1 << INTEGER | 1 << REAL},
                 {"string", 1 << STRING},
                 {"mapping", 1 << DICT},
                 {"iterable", 1 << UNDEFINED | 1 << STRING | 1 << LIST | 1 << DICT},
                 {"sequence", 1 << UNDEFINED | 1 << STRING | 1 << LIST | 1 << DICT}};
    static const char *const relations[][2] = {
        {"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="},
        {"lt", "<"},       {"le", "<="}, {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
    budget *b = self->budget;
    const value subject = argument(self, 0, NULL), other = argument(self, 1, NULL);
    limit_arguments(self, 2, "");
    for (size_t i = 0; i < LEVIN_COUNT(kinds); i++)
        if (text_is(self->name, kinds[i].name))
            return kinds[i].types & 1 << subject.type;
    for (size_t i = 0; i < LEVIN_COUNT(relations); i++)
        if (text_is(self->name, relations[i][0]))
            return is_true(apply_operator(b, (text){relations[i][1], strlen(relations[i][1])},
                                          subject, other));
    if (text_is(self->name, "true") || text_is(self->name, "false"))
        return subject.type == BOOLEAN && subject.integer == text_is(self->name, "true");
    if (text_is(self->name, "odd") || text_is(self->name, "even"))
        return (need_integer(b, subject, self->name) & 1) == text_is(self->name, "odd");
    if (text_is(self->name, "divisibleby"))
        return !is_true(apply_operator(b, TEXT("%"), subject, other));
    refuse(b, "Levin lacks the test '%.*s'.", SHOWN(self->name));
}
