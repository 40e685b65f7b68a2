/* Values' types and sizes, and the arguments that refer to them. */
#include "plugins/models/pt2/reader/parse.h"

#include <math.h>

enum { TYPE_COMPLEX = 10, LAYOUT_STRIDED = 7 };

/* By the number of the schema's ScalarType. */
static const element_type TYPES[] = {
    [1] = {ELEMENT_UNSIGNED, 1},  [2] = {ELEMENT_SIGNED, 1},    [3] = {ELEMENT_SIGNED, 2},
    [4] = {ELEMENT_SIGNED, 4},    [5] = {ELEMENT_SIGNED, 8},    [6] = {ELEMENT_REAL, 2},
    [7] = {ELEMENT_REAL, 4},      [8] = {ELEMENT_REAL, 8},      [TYPE_COMPLEX] = {ELEMENT_REAL, 4},
    [12] = {ELEMENT_BOOLEAN, 1},  [13] = {ELEMENT_BFLOAT, 2},   [28] = {ELEMENT_UNSIGNED, 2},
    [34] = {ELEMENT_UNSIGNED, 4}, [35] = {ELEMENT_UNSIGNED, 8},
};

/* A SymInt's value, in the export's example if it is symbolic. */
static int64_t example_value(const json_t *size)
{
    const json_t *hint = json_object_get(json_object_get(size, "as_expr"), "hint");
    return json_integer_value(json_object_get(hint ? hint : size, "as_int"));
}

static levin_status parse_size(parser *self, const json_t *json, program_size *size)
{
    const json_t *content = NULL;
    const char *kind = union_case(json, &content);
    size->value = example_value(json);
    if (strcmp(kind, "as_expr") != 0)
        return json_is_integer(content) ? LEVIN_OK : parse_damaged(self, "a size is no integer");
    size->expression = pool_printf(&self->program->pool, "%s", text_at(content, "expr_str"));
    return size->expression ? LEVIN_OK : out_of_memory(self->error);
}

levin_status parse_tensor_meta(parser *self, const json_t *meta, program_value *value)
{
    const json_t *sizes = json_object_get(meta, "sizes");
    const json_t *strides = json_object_get(meta, "strides");
    if (!json_is_array(sizes))
        return parse_damaged(self, "%.200s has no shape", value->name);
    if (json_array_size(sizes) >= PROGRAM_MAX_RANK)
        return levin_fail(self->error, LEVIN_INVALID, "%s: %.200s has %zu axes; the limit is %d.",
                          self->program->archive.path, value->name, json_array_size(sizes),
                          PROGRAM_MAX_RANK - 1);
    const uint64_t type = (uint64_t)json_integer_value(json_object_get(meta, "dtype"));
    if (type < LEVIN_COUNT(TYPES) &&
        json_integer_value(json_object_get(meta, "layout")) == LAYOUT_STRIDED)
        value->type = TYPES[type];
    value->rank = (int32_t)json_array_size(sizes);
    value->sizes =
        pool_array(&self->program->pool, json_array_size(sizes) + 1, sizeof *value->sizes);
    if (!value->sizes)
        return out_of_memory(self->error);

    value->is_contiguous = 1;
    int64_t count = 1;
    for (int32_t axis = value->rank - 1; axis >= 0; axis--) {
        LEVIN_TRY(parse_size(self, json_array_get(sizes, axis), &value->sizes[axis]));
        const int64_t size = value->sizes[axis].value;
        if (size != 1 && example_value(json_array_get(strides, axis)) != count)
            value->is_contiguous = 0;
        if (size < 0 || __builtin_mul_overflow(count, size ? size : 1, &count) ||
            count > PROGRAM_MAX_ELEMENTS)
            return parse_damaged(self, "%.200s has a negative size, or over 2^40 elements",
                                 value->name);
    }
    value->is_complex = type == TYPE_COMPLEX;
    if (value->is_complex)
        value->sizes[value->rank++].value = 2;
    return LEVIN_OK;
}

static levin_status parse_number_meta(parser *self, const scope *names, program_value *value)
{
    const json_t *integer =
        json_object_get(json_object_get(names->graph, "sym_int_values"), value->name);
    const json_t *real =
        json_object_get(json_object_get(names->graph, "sym_float_values"), value->name);
    value->is_number = 1;
    value->type = TYPES[integer ? 5 : real ? 8 : 12];
    if (!integer)
        return LEVIN_OK;
    value->sizes = pool_array(&self->program->pool, 1, sizeof *value->sizes);
    return value->sizes ? parse_size(self, integer, value->sizes) : out_of_memory(self->error);
}

/* The name in an Argument that is a tensor or a symbol, or in a bare TensorArgument; or NULL. */
static const char *name_in(const json_t *json)
{
    const json_t *content = NULL;
    for (int depth = 0; depth < 3 && *union_case(json, &content); depth++) {
        if (json_object_get(json, "name") || json_object_get(json, "as_name"))
            return json_string_value(content);
        json = content;
    }
    return NULL;
}

static levin_status bind_name(parser *self, scope *names, const char *name,
                              const program_value *value)
{
    const levin_bytes pointer = {&value, sizeof(void *)};
    return table_set(&names->values, bytes_of_text(name), pointer, self->error);
}

levin_status parse_definition(parser *self, scope *names, const json_t *json,
                              const program_value **defined)
{
    const char *name = name_in(json);
    *defined = NULL;
    if (!name)
        return LEVIN_OK;
    program_value *value = pool_array(&self->program->pool, 1, sizeof *value);
    if (!value || !(value->name = pool_printf(&self->program->pool, "%s", name)))
        return out_of_memory(self->error);
    value->index = self->program->value_count++;
    const json_t *meta = json_object_get(json_object_get(names->graph, "tensor_values"), name);
    LEVIN_TRY(meta ? parse_tensor_meta(self, meta, value) : parse_number_meta(self, names, value));
    *defined = value;
    return bind_name(self, names, name, value);
}

levin_status parse_tensor_definition(parser *self, scope *names, const json_t *json,
                                     const program_value **value)
{
    LEVIN_TRY(parse_definition(self, names, json, value));
    return *value && !(*value)->is_number ? LEVIN_OK
                                          : parse_damaged(self, "a stored tensor has no shape");
}

levin_status parse_alias(parser *self, scope *names, const json_t *json, const argument *meaning)
{
    const char *name = name_in(json);
    return name && meaning->kind == ARGUMENT_VALUE ? bind_name(self, names, name, meaning->value)
                                                   : LEVIN_OK;
}

static levin_status parse_reference(parser *self, const scope *names, const char *name,
                                    argument *parsed)
{
    const levin_bytes *found = table_get(&names->values, bytes_of_text(name));
    if (!found)
        return parse_damaged(self, "%.200s is used before it is defined", name);
    parsed->kind = ARGUMENT_VALUE;
    memcpy(&parsed->value, found->data, sizeof(void *));
    return LEVIN_OK;
}

/* JSON has no number for an infinity or a NaN, so the schema writes them as strings. */
static levin_status parse_real(parser *self, const json_t *json, argument *parsed)
{
    const char *text = json_string_value(json);
    parsed->kind = ARGUMENT_REAL;
    parsed->real = !text            ? json_number_value(json)
                   : text[0] == 'I' ? INFINITY
                   : text[0] == '-' ? -INFINITY
                                    : NAN;
    return text || json_is_number(json) ? LEVIN_OK : parse_damaged(self, "a float is no number");
}

static levin_status parse_literal(parser *self, const json_t *json, argument *parsed)
{
    if (json_is_string(json)) {
        parsed->kind = ARGUMENT_TEXT;
        parsed->text = pool_printf(&self->program->pool, "%s", json_string_value(json));
        return parsed->text ? LEVIN_OK : out_of_memory(self->error);
    }
    parsed->kind = json_is_boolean(json)   ? ARGUMENT_BOOLEAN
                   : json_is_integer(json) ? ARGUMENT_INTEGER
                                           : ARGUMENT_OTHER;
    parsed->integer = json_is_true(json) + json_integer_value(json);
    return LEVIN_OK;
}

static int is_among(const char *word, const char *const *words)
{
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words != NULL;
}

/* The cases of the schema's Argument, in the singular. Those of NESTED hold a further union. */
static const char *const NESTED[] = {"as_tensor",    "as_optional_tensor", "as_sym_int",
                                     "as_sym_float", "as_sym_bool",        NULL};
static const char *const LITERAL[] = {"as_int", "as_bool", "as_string", "as_scalar_type", NULL};
static const char *const IGNORED[] = {"as_none", "as_device", "as_layout", "as_memory_format",
                                      NULL};

static levin_status parse_case(parser *self, const scope *names, const char *kind,
                               const json_t *content, argument *parsed)
{
    if (is_among(kind, NESTED))
        return parse_argument(self, names, content, parsed);
    if (is_among(kind, LITERAL))
        return parse_literal(self, content, parsed);
    if (strcmp(kind, "as_float") == 0)
        return parse_real(self, content, parsed);
    parsed->kind = is_among(kind, IGNORED) ? ARGUMENT_NONE : ARGUMENT_OTHER;
    return LEVIN_OK;
}

levin_status parse_argument(parser *self, const scope *names, const json_t *json, argument *parsed)
{
    const char *name = name_in(json);
    if (name)
        return parse_reference(self, names, name, parsed);
    const json_t *content = NULL;
    const char *kind = union_case(json, &content);
    if (!*kind)
        return parse_damaged(self, "an argument has no type");
    if (!json_is_array(content))
        return parse_case(self, names, kind, content, parsed);

    char singular[32];
    (void)snprintf(singular, sizeof singular, "%.*s", (int)strlen(kind) - 1, kind);
    parsed->kind = ARGUMENT_LIST;
    parsed->count = (uint32_t)json_array_size(content);
    parsed->items = pool_array(&self->program->pool, parsed->count, sizeof *parsed->items);
    if (!parsed->items)
        return out_of_memory(self->error);
    for (uint32_t i = 0; i < parsed->count; i++)
        LEVIN_TRY(parse_case(self, names, singular, json_array_get(content, i), &parsed->items[i]));
    return LEVIN_OK;
}
