/* Parses a formula by recursive descent, and evaluates it on the way. */
#include "plugins/models/pt2/lowering/formula.h"

#include "plugins/models/pt2/lowering/arguments.h"

#include <ctype.h>
#include <math.h>

enum { MAX_LOCALS = 8, COALESCE = -1 };

typedef struct evaluator {
    lowering *lowering;
    const char *at;
    const term *operands;
    size_t operand_count, local_count;
    struct {
        levin_bytes name;
        term value;
    } locals[MAX_LOCALS];
} evaluator;

/* A sign that starts with another comes before it. */
static const struct infix {
    const char *sign;
    int precedence;
    int32_t function;
    int swaps;
} INFIXES[] = {
    {"??", 1, COALESCE, 0},           {"|", 2, LEVIN_FN_OR, 0},
    {"&", 3, LEVIN_FN_AND, 0},        {"==", 4, LEVIN_FN_EQUAL, 0},
    {"!=", 4, LEVIN_FN_NOT_EQUAL, 0}, {"<=", 4, LEVIN_FN_LESS_EQUAL, 0},
    {"<", 4, LEVIN_FN_LESS, 0},       {">=", 4, LEVIN_FN_LESS_EQUAL, 1},
    {">", 4, LEVIN_FN_LESS, 1},       {"+", 5, LEVIN_FN_ADD, 0},
    {"-", 5, LEVIN_FN_SUBTRACT, 0},   {"*", 6, LEVIN_FN_MULTIPLY, 0},
    {"/", 6, LEVIN_FN_DIVIDE, 0},
};

static term parse_expression(evaluator *self, int precedence);

static int looks_at(evaluator *self, const char *text)
{
    self->at += strspn(self->at, " ");
    return strncmp(self->at, text, strlen(text)) == 0;
}

static int consume(evaluator *self, const char *text)
{
    const int found = looks_at(self, text);
    self->at += found ? strlen(text) : 0;
    return found;
}

static void expect(evaluator *self, const char *text)
{
    if (!consume(self, text))
        refuse(self->lowering, "has a faulty formula in Levin, at \"%s\".", self->at);
}

static levin_bytes parse_name(evaluator *self)
{
    self->at += strspn(self->at, " ");
    const char *start = self->at;
    while (isalnum((unsigned char)*self->at) || *self->at == '_')
        self->at++;
    return (levin_bytes){start, (uint64_t)(self->at - start)};
}

static term look_up(evaluator *self, levin_bytes name)
{
    for (size_t i = self->local_count; i-- > 0;)
        if (self->locals[i].name.size == name.size &&
            memcmp(self->locals[i].name.data, name.data, name.size) == 0)
            return self->locals[i].value;
    char text[32];
    (void)snprintf(text, sizeof text, "%.*s", (int)name.size, (const char *)name.data);
    return strcmp(text, "pi") == 0    ? real_term(M_PI)
           : strcmp(text, "inf") == 0 ? real_term(INFINITY)
                                      : term_argument(self->lowering, text);
}

static term parse_call(evaluator *self, levin_bytes name)
{
    term operands[FORMULA_MAX_OPERANDS];
    size_t count = 0;
    do
        operands[count++] = parse_expression(self, 0);
    while (count < FORMULA_MAX_OPERANDS && consume(self, ","));
    expect(self, ")");
    return formula_call(self->lowering, name, operands, count);
}

static term parse_operand(evaluator *self)
{
    if (consume(self, "-")) {
        const term operand = parse_operand(self);
        return formula_call(self->lowering, bytes_of_text("negate"), &operand, 1);
    }
    if (consume(self, "(")) {
        const term value = parse_expression(self, 0);
        expect(self, ")");
        return value;
    }
    if (consume(self, "$")) {
        const size_t position = (size_t)(*self->at++ - '0');
        return position < self->operand_count ? self->operands[position] : node_term(0);
    }
    if (isdigit((unsigned char)*self->at))
        return parse_number(&self->at);
    const levin_bytes name = parse_name(self);
    return consume(self, "(") ? parse_call(self, name) : look_up(self, name);
}

static term parse_expression(evaluator *self, int precedence)
{
    term left = parse_operand(self);
    for (;;) {
        const struct infix *infix = INFIXES, *end = INFIXES + LEVIN_COUNT(INFIXES);
        while (infix < end && !looks_at(self, infix->sign))
            infix++;
        if (infix == end || infix->precedence <= precedence)
            return left;
        expect(self, infix->sign);
        const term right = parse_expression(self, infix->precedence);
        if (infix->function == COALESCE)
            left = left.kind ? left : right;
        else
            left = formula_binary(self->lowering, infix->function, infix->swaps ? right : left,
                                  infix->swaps ? left : right);
    }
}

term formula_evaluate(lowering *self, const char *formula, const term *operands, size_t count)
{
    evaluator state = {
        .lowering = self, .at = formula, .operands = operands, .operand_count = count};
    while (strchr(state.at, ';') && state.local_count < MAX_LOCALS) {
        const levin_bytes name = parse_name(&state);
        expect(&state, "=");
        const term value = parse_expression(&state, 0);
        expect(&state, ";");
        state.locals[state.local_count].name = name;
        state.locals[state.local_count++].value = value;
    }
    const term value = parse_expression(&state, 0);
    if (*state.at)
        expect(&state, ";");
    return value;
}

levin_node formula_node(lowering *self, const char *formula, const levin_node *nodes, size_t count)
{
    term operands[FORMULA_MAX_OPERANDS];
    for (size_t i = 0; i < count; i++)
        operands[i] = node_term(nodes[i]);
    const term value = formula_evaluate(self, formula, operands, count);
    if (!value.kind)
        refuse(self, "lacks an argument that Levin expects.");
    return emit_term(self, value);
}
