/* A symbolic size is SymPy's `srepr` of an expression, such as
 * "Add(Mul(Integer(2), Symbol('s17', positive=True, integer=True)), Integer(-1))". */
#include "plugins/models/pt2/lowering/sizes.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

enum { MAX_DEPTH = 32, MAX_EXPONENT = 8 };
static const char SYMBOL[] = "Symbol('";
static const term UNKNOWN = {TERM_ABSENT, 0, 0, 0, 0};

term integer_term(int64_t value)
{
    return (term){TERM_INTEGER, 0, value, (double)value, (double)value};
}

term real_term(double value)
{
    return (term){TERM_REAL, 0, 0, value, value};
}

term node_term(levin_node node)
{
    return (term){node ? TERM_NODE : TERM_ABSENT, node, 0, 0, 0};
}

static levin_dim size_apply(lowering *self, int32_t function, levin_dim a, levin_dim b)
{
    const levin_dim result = self->ops->dim(self->graph, function, a, b);
    if (self->ops->failed(self->graph))
        give_up(self);
    return result;
}

levin_dim size_add(lowering *self, levin_dim a, levin_dim b)
{
    return size_apply(self, LEVIN_FN_ADD, a, b);
}

levin_dim size_subtract(lowering *self, levin_dim a, levin_dim b)
{
    return size_apply(self, LEVIN_FN_SUBTRACT, a, b);
}

levin_dim size_multiply(lowering *self, levin_dim a, levin_dim b)
{
    return size_apply(self, LEVIN_FN_MULTIPLY, a, b);
}

levin_dim size_divide(lowering *self, levin_dim a, levin_dim b)
{
    return size_apply(self, LEVIN_FN_FLOOR_DIVIDE, a, b);
}

levin_dim size_product(lowering *self, const levin_shape *shape, int32_t first, int32_t end)
{
    levin_dim product = 1;
    for (int32_t axis = first; axis < end; axis++)
        product = size_multiply(self, product, shape->sizes[axis]);
    return product;
}

int is_symbolic(term value)
{
    return value.kind == TERM_INTEGER && levin_dim_is_symbolic(value.integer);
}

static term whole(double value)
{
    return fabs(value) <= (double)PROGRAM_MAX_ELEMENTS ? integer_term((int64_t)value) : UNKNOWN;
}

term parse_number(const char **text)
{
    json_error_t end;
    json_t *json = json_loadb(*text, strspn(*text, "0123456789+-.e"), JSON_DECODE_ANY, &end);
    term value = UNKNOWN;
    if (json_is_number(json)) {
        /* An open slice leaves 2^63 - 1 in a size, where any large number will do. */
        value = json_is_real(json) ? real_term(json_real_value(json))
                                   : whole(fmin(json_number_value(json), PROGRAM_MAX_ELEMENTS));
        *text += end.position;
    }
    json_decref(json);
    return value;
}

static term apply_to_numbers(const char *function, term a, term b)
{
    const double x = a.real, y = b.real;
    const struct {
        const char *name;
        double value;
        int is_real;
    } cases[] = {
        {"Add", x + y, 0},
        {"Mul", x * y, 0},
        {"Min", fmin(x, y), 0},
        {"Max", fmax(x, y), 0},
        {"Pow", pow(x, y), y < 0},
        {"PowByNatural", pow(x, y), 0},
        {"FloorDiv", floor(x / y), 0},
        {"CleanDiv", floor(x / y), 0},
        {"CeilDiv", ceil(x / y), 0},
        {"Mod", x - y * floor(x / y), 0},
        {"PythonMod", x - y * floor(x / y), 0},
        {"Rational", x / y, 1},
        {"IntTrueDiv", x / y, 1},
        {"FloatTrueDiv", x / y, 1},
        {"FloatPow", pow(x, y), 1},
    };
    const int has_real = a.kind == TERM_REAL || b.kind == TERM_REAL;
    for (size_t i = 0; i < LEVIN_COUNT(cases); i++)
        if (strcmp(function, cases[i].name) == 0)
            return has_real || cases[i].is_real ? real_term(cases[i].value) : whole(cases[i].value);
    return UNKNOWN;
}

static term apply_to_symbols(lowering *self, const char *function, term a, term b)
{
    if (a.kind != TERM_INTEGER || b.kind != TERM_INTEGER)
        return UNKNOWN;
    if (strcmp(function, "Add") == 0)
        return (term){TERM_INTEGER, 0, size_add(self, a.integer, b.integer), a.real + b.real,
                      a.real_at_largest + b.real_at_largest};
    if (strcmp(function, "Mul") == 0)
        return (term){TERM_INTEGER, 0, size_multiply(self, a.integer, b.integer), a.real * b.real,
                      a.real_at_largest * b.real_at_largest};
    if (strncmp(function, "Pow", 3) == 0 && b.integer > 0 && b.integer <= MAX_EXPONENT) {
        term power = a;
        for (int64_t i = 1; i < b.integer; i++)
            power = apply_to_symbols(self, "Mul", power, a);
        return power;
    }
    const int is_max = strcmp(function, "Max") == 0;
    if (!is_max && strcmp(function, "Min") != 0)
        return UNKNOWN;
    if (a.real <= b.real && a.real_at_largest <= b.real_at_largest)
        return is_max ? b : a;
    if (a.real >= b.real && a.real_at_largest >= b.real_at_largest)
        return is_max ? a : b;
    return UNKNOWN;
}

static term apply_to_one(const char *function, term a)
{
    if (strcmp(function, "Identity") == 0)
        return a;
    if (is_symbolic(a))
        return UNKNOWN;
    if (strcmp(function, "ToFloat") == 0)
        return real_term(a.real);
    if (strcmp(function, "TruncToInt") == 0)
        return whole(trunc(a.real));
    if (strcmp(function, "FloorToInt") == 0 || strcmp(function, "floor") == 0)
        return whole(floor(a.real));
    if (strcmp(function, "CeilToInt") == 0 || strcmp(function, "ceiling") == 0)
        return whole(ceil(a.real));
    return strcmp(function, "RoundToInt") == 0 ? whole(nearbyint(a.real)) : UNKNOWN;
}

static levin_bytes symbol_name(const char *symbol)
{
    const char *name = symbol + strlen(SYMBOL);
    const size_t length = strcspn(name, "'");
    return (levin_bytes){name, length < MAX_SYMBOL ? length : MAX_SYMBOL - 1};
}

/* Reads a symbol or a number, up to its closing parenthesis. */
static term parse_leaf(lowering *self, const char **text)
{
    const char *start = *text, *content = strchr(start, '(') + 1;
    *text += strcspn(start, ")");
    *text += **text == ')';
    if (start[0] != 'S') {
        content += *content == '\'';
        return parse_number(&content);
    }
    const levin_bytes *found = table_get(&self->symbols, symbol_name(start));
    term value = UNKNOWN;
    if (found)
        memcpy(&value, found->data, sizeof value);
    return value;
}

static int starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static term parse_expression(lowering *self, const char **text, int depth)
{
    *text += strspn(*text, " ");
    if (starts_with(*text, SYMBOL) || starts_with(*text, "Integer(") ||
        starts_with(*text, "Float("))
        return parse_leaf(self, text);
    if (**text == '-' || isdigit((unsigned char)**text))
        return parse_number(text);
    char function[24] = "";
    const size_t length = strcspn(*text, "(");
    if (length >= sizeof function || !(*text)[length] || depth > MAX_DEPTH)
        return UNKNOWN;
    memcpy(function, *text, length);
    *text += length + 1;
    term value = parse_expression(self, text, depth + 1);
    if (value.kind && **text == ')')
        value = apply_to_one(function, value);
    while (value.kind && **text == ',') {
        ++*text;
        const term next = parse_expression(self, text, depth + 1);
        value = !next.kind ? UNKNOWN
                : is_symbolic(value) || is_symbolic(next)
                    ? apply_to_symbols(self, function, value, next)
                    : apply_to_numbers(function, value, next);
    }
    if (**text != ')')
        return UNKNOWN;
    ++*text;
    return value;
}

term size_evaluate(lowering *self, const program_size *size)
{
    const char *text = size->expression;
    return text ? parse_expression(self, &text, 0) : whole((double)size->value);
}

int size_unbound_symbol(lowering *self, const program_size *size, char name[MAX_SYMBOL])
{
    for (const char *at = size->expression; at && (at = strstr(at, SYMBOL)); at++) {
        const levin_bytes key = symbol_name(at);
        if (!table_get(&self->symbols, key)) {
            (void)snprintf(name, MAX_SYMBOL, "%.*s", (int)key.size, (const char *)key.data);
            return 1;
        }
    }
    return 0;
}

void size_bind(lowering *self, const char *name, term value)
{
    const levin_bytes bytes = {&value, sizeof value};
    require_ok(self, table_set(&self->symbols, bytes_of_text(name), bytes, &self->error));
}

int32_t declared_type(lowering *self, const program_value *value)
{
    if (!value->type.kind)
        refuse(self, "has a sparse or quantized tensor, or another of a type that Levin lacks.");
    return element_is_real(value->type)          ? LEVIN_F32
           : value->type.kind == ELEMENT_BOOLEAN ? LEVIN_BOOL
                                                 : LEVIN_I64;
}

static __attribute__((noreturn)) void refuse_size(lowering *self, const program_size *size)
{
    char name[MAX_SYMBOL];
    if (!size_unbound_symbol(self, size, name))
        refuse(self, "has a size that is no polynomial in the batch size and the length, such as "
                     "half of one. Give the data a fixed length.");
    /* Any other unbound symbol is that of an input, which has been refused. */
    if (name[0] != 'u' && self->problems)
        give_up(self);
    refuse(self, "has a shape that depends on the data's values. Keep the shape, and mask with "
                 "torch.where or ignore_index.");
}

levin_shape declared_shape(lowering *self, const program_value *value)
{
    if (value->rank > LEVIN_MAX_AXES)
        refuse(self, "has a tensor of %d axes, and the limit is %d.", value->rank, LEVIN_MAX_AXES);
    levin_shape shape = {declared_type(self, value), value->rank, {0}};
    for (int32_t axis = 0; axis < value->rank; axis++) {
        const term size = size_evaluate(self, &value->sizes[axis]);
        if (size.kind != TERM_INTEGER)
            refuse_size(self, &value->sizes[axis]);
        if (size.real_at_largest < 0)
            refuse(self, "has a negative size: the data's samples are too small for it.");
        shape.sizes[axis] = size.integer;
    }
    return shape;
}

int declared_empty(const program_value *value)
{
    for (int32_t axis = 0; axis < value->rank; axis++)
        if (!value->sizes[axis].expression && value->sizes[axis].value == 0)
            return 1;
    return 0;
}

int same_sizes(const levin_shape *a, const levin_shape *b)
{
    return a->rank == b->rank && !memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes);
}

sizes_text format_sizes(int32_t rank, const levin_dim *sizes)
{
    sizes_text result = {"["};
    size_t length = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        char number[24];
        (void)snprintf(number, sizeof number, "%" PRId64, sizes[axis]);
        const char *text = sizes[axis] == LEVIN_DIM_BATCH       ? "batch"
                           : sizes[axis] == LEVIN_DIM_LENGTH    ? "length"
                           : levin_dim_is_symbolic(sizes[axis]) ? "dynamic"
                                                                : number;
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%s",
                                   axis ? "," : "", text);
    }
    result.text[length] = ']';
    return result;
}
