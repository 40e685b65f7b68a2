#include "plugins/models/pt2/lowering/arguments.h"

#include "plugins/models/pt2/lowering/bindings.h"
#include "sdk/support/integers.h"

enum { MAX_ARGUMENTS = 64 };

static const argument *argument_at(lowering *self, uint32_t position)
{
    const program_node *node = self->node;
    if (!node || position >= node->argument_count || position >= MAX_ARGUMENTS)
        return NULL;
    self->arguments_read |= UINT64_C(1) << position;
    return node->arguments[position].kind == ARGUMENT_NONE ? NULL : &node->arguments[position];
}

const argument *find_argument(lowering *self, const char *name)
{
    for (uint32_t i = 0; self->node && i < self->node->argument_count; i++)
        if (strcmp(self->node->arguments[i].name, name) == 0)
            return argument_at(self, i);
    return NULL;
}

void ignore_arguments(lowering *self, const char *names)
{
    for (size_t length = 0; *names; names += length + (names[length] == ' ')) {
        char name[32];
        length = strcspn(names, " ");
        (void)snprintf(name, sizeof name, "%.*s", (int)length, names);
        find_argument(self, name);
    }
}

void require_all_read(lowering *self)
{
    /* The declared type of the result stands for `dtype`. */
    ignore_arguments(self, "dtype out pin_memory non_blocking cudnn_enable cudnn_enabled");
    for (uint32_t i = 0; i < self->node->argument_count; i++) {
        const argument *given = &self->node->arguments[i];
        if (given->kind != ARGUMENT_NONE &&
            (i >= MAX_ARGUMENTS || !(self->arguments_read >> i & 1)))
            refuse(self, "is not supported with the argument `%.60s`.", given->name);
    }
}

void check_complex(lowering *self, const program_value *value)
{
    if (value->is_complex && !(self->rule->flags & RULE_COMPLEX))
        refuse(self, "is not supported for complex numbers.");
}

static term term_of(lowering *self, const argument *given)
{
    if (!given || given->kind == ARGUMENT_NONE)
        return node_term(0);
    if (given->kind == ARGUMENT_REAL)
        return real_term(given->real);
    if (given->kind == ARGUMENT_INTEGER || given->kind == ARGUMENT_BOOLEAN) {
        /* The lowest integers, such as torch.iinfo's minimum, would read as symbols. */
        const levin_shape scalar = {LEVIN_I64, 0, {0}};
        return levin_dim_is_symbolic(given->integer)
                   ? node_term(EMIT(self, constant, &scalar, &given->integer))
                   : integer_term(given->integer);
    }
    if (given->kind != ARGUMENT_VALUE)
        refuse(self, "is not supported with this kind of `%.60s`.", given->name ? given->name : "");
    if (declared_empty(given->value))
        refuse(self, "is not supported for an empty tensor.");
    check_complex(self, given->value);
    const term value = binding_read(self, binding_of(self, given->value));
    if (!value.kind)
        refuse(self, "uses %.60s, a result that Levin does not compute.", given->value->name);
    return value;
}

term term_argument(lowering *self, const char *name)
{
    return term_of(self, find_argument(self, name));
}

levin_node optional_tensor(lowering *self, const char *name)
{
    return emit_term(self, term_argument(self, name));
}

levin_node tensor_argument(lowering *self, const char *name)
{
    const levin_node x = optional_tensor(self, name);
    if (!x)
        refuse(self, "is not supported without the argument `%s`.", name);
    return x;
}

levin_node input_argument(lowering *self)
{
    return tensor_argument(self, self->node->argument_count ? self->node->arguments->name : "self");
}

binding *written_argument(lowering *self, const char *name)
{
    const argument *given = find_argument(self, name);
    return term_of(self, given).kind == TERM_NODE && given->kind == ARGUMENT_VALUE
               ? binding_of(self, given->value)
               : NULL;
}

static __attribute__((noreturn)) void refuse_variable(lowering *self, const char *name)
{
    refuse(self, "needs a `%s` that is the same for every batch.", name);
}

static levin_dim size_in(lowering *self, term value, const char *name)
{
    if (value.kind != TERM_INTEGER)
        refuse(self, "needs a `%s` that does not depend on the data's values.", name);
    if (is_symbolic(value))
        return value.integer;
    return max_i64(-PROGRAM_MAX_ELEMENTS, min_i64(value.integer, PROGRAM_MAX_ELEMENTS));
}

static int64_t integer_in(lowering *self, term value, const char *name)
{
    if (value.kind != TERM_INTEGER || is_symbolic(value))
        refuse_variable(self, name);
    if (value.integer < -INT32_MAX || value.integer > INT32_MAX)
        refuse(self, "has a `%s` of over 32 bits.", name);
    return value.integer;
}

static double real_in(lowering *self, term value, const char *name)
{
    if (value.kind < TERM_INTEGER || is_symbolic(value))
        refuse_variable(self, name);
    return value.real;
}

int64_t integer_argument(lowering *self, const char *name, int64_t fallback)
{
    const term value = term_argument(self, name);
    return value.kind ? integer_in(self, value, name) : fallback;
}

levin_dim size_argument(lowering *self, const char *name, levin_dim fallback)
{
    const term value = term_argument(self, name);
    return value.kind ? size_in(self, value, name) : fallback;
}

levin_dim position_argument(lowering *self, const char *name, levin_dim size)
{
    const levin_dim position = size_argument(self, name, 0);
    return term_argument(self, name).real_at_largest < 0 ? size_add(self, size, position)
                                                         : position;
}

double real_argument(lowering *self, const char *name, double fallback)
{
    const term value = term_argument(self, name);
    return value.kind ? real_in(self, value, name) : fallback;
}

int text_argument_is(lowering *self, const char *name, const char *text)
{
    const argument *given = find_argument(self, name);
    return given && given->kind == ARGUMENT_TEXT && strcmp(given->text, text) == 0;
}

int32_t axis_argument(lowering *self, const char *name, int64_t fallback, levin_node x)
{
    /* The program does not count the axis of a complex tensor's two parts. */
    const argument *first = argument_at(self, 0);
    const int is_complex = first && first->kind == ARGUMENT_VALUE && first->value->is_complex;
    return checked_axis(self, integer_argument(self, name, fallback),
                        rank_of(self, x) - is_complex);
}

uint32_t axes_argument(lowering *self, const char *name, levin_node x)
{
    const int32_t rank = rank_of(self, x);
    uint32_t axes = 0;
    for (uint32_t i = 0; i < list_length(self, name) && rank > 0; i++)
        axes |= 1U << checked_axis(self, integer_item(self, name, i), rank);
    return axes ? axes : axes_between(0, rank);
}

uint32_t list_length(lowering *self, const char *name)
{
    const argument *given = find_argument(self, name);
    return !given ? 0 : given->kind == ARGUMENT_LIST ? given->count : 1;
}

static const argument *item_at(lowering *self, const char *name, uint32_t position)
{
    if (position >= list_length(self, name))
        refuse(self, "has too few items in `%s`.", name);
    const argument *given = find_argument(self, name);
    return given && given->kind == ARGUMENT_LIST ? &given->items[position] : given;
}

levin_node tensor_item(lowering *self, const char *name, uint32_t position)
{
    const argument *item = item_at(self, name, position);
    if (item && item->kind == ARGUMENT_VALUE && declared_empty(item->value))
        return 0;
    return emit_term(self, term_of(self, item));
}

levin_dim size_item(lowering *self, const char *name, uint32_t position)
{
    return size_in(self, term_of(self, item_at(self, name, position)), name);
}

int64_t integer_item(lowering *self, const char *name, uint32_t position)
{
    return integer_in(self, term_of(self, item_at(self, name, position)), name);
}

double real_item(lowering *self, const char *name, uint32_t position)
{
    return real_in(self, term_of(self, item_at(self, name, position)), name);
}

int64_t spatial_item(lowering *self, const char *name, int32_t axis, int64_t fallback)
{
    const uint32_t length = list_length(self, name);
    return length ? integer_item(self, name, length == 1 ? 0 : (uint32_t)axis) : fallback;
}

const program_value *result_value(lowering *self, uint32_t position)
{
    if (position >= self->node->result_count || !self->node->results[position])
        refuse(self, "lacks a result.");
    return self->node->results[position];
}

levin_shape result_shape(lowering *self, uint32_t position)
{
    return declared_shape(self, result_value(self, position));
}

levin_node as_result(lowering *self, levin_node x)
{
    const levin_shape shape = result_shape(self, 0);
    return emit_reshape(self, x, &shape);
}

void set_result(lowering *self, uint32_t position, levin_node x)
{
    if (position < self->node->result_count)
        self->results[position] = x;
}
