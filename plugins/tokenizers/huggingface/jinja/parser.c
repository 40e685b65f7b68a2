/* A recursive-descent parser, with Jinja's precedence. */
#include "plugins/tokenizers/huggingface/jinja/syntax.h"

typedef struct parser {
    budget *budget;
    const token *next;
    int loops; /* Around the present statement. */
} parser;

static bool spells(const token *given, const char *word)
{
    return (given->kind == TOKEN_SYMBOL || given->kind == TOKEN_NAME) &&
           text_is(given->value.string, word);
}

static bool accept(parser *self, const char *word)
{
    const bool found = spells(self->next, word);
    self->budget->line = self->next->line;
    self->next += found;
    return found;
}

__attribute__((noreturn)) static void unexpected(parser *self, const char *wanted)
{
    self->budget->line = self->next->line;
    const text found = to_text(self->budget, self->next->value);
    refuse(self->budget, "expected %s, but found '%.*s'.", wanted, SHOWN(found));
}

static void expect(parser *self, const char *word)
{
    if (!accept(self, word))
        unexpected(self, word);
}

static text expect_name(parser *self)
{
    if (self->next->kind != TOKEN_NAME)
        unexpected(self, "a name");
    return self->next++->value.string;
}

static node *add_child(parser *self, node *parent, const node *child)
{
    parent->children = extend(self->budget, parent->children, parent->count, sizeof(const node *));
    parent->children[parent->count++] = child;
    return parent;
}

/* `first` may be NULL, for no child. */
static node *make(parser *self, int kind, text name, const node *first)
{
    node *made = allocate(self->budget, sizeof *made);
    *made = (node){kind, self->next->line, name};
    return first ? add_child(self, made, first) : made;
}

static const node *literal(parser *self, value given)
{
    node *made = make(self, NODE_LITERAL, TEXT(""), NULL);
    made->value = given;
    return made;
}

/* Expressions. */

static const node *parse_expression(parser *self);

/* Whether another item follows in a list that `closer` ends. A last comma is allowed. */
static bool more_items(parser *self, bool is_first, const char *closer)
{
    if (!is_first && !spells(self->next, closer))
        expect(self, ",");
    return !accept(self, closer);
}

static node *parse_arguments(parser *self, node *call)
{
    for (bool first = true; more_items(self, first, ")"); first = false) {
        const bool named = self->next->kind == TOKEN_NAME && spells(self->next + 1, "=");
        const text name = self->next->value.string;
        self->next += named ? 2 : 0;
        const node *argument = parse_expression(self);
        add_child(self, call, named ? make(self, NODE_KEYWORD, name, argument) : argument);
    }
    return call;
}

static const node *parse_collection(parser *self, int kind, const char *closer)
{
    node *made = make(self, kind, TEXT(""), NULL);
    while (more_items(self, made->count == 0, closer)) {
        add_child(self, made, parse_expression(self));
        if (kind == NODE_DICT) {
            expect(self, ":");
            add_child(self, made, parse_expression(self));
        }
    }
    const bool only_groups = kind == NODE_TUPLE && made->count == 1 && !spells(self->next - 2, ",");
    return only_groups ? made->children[0] : made;
}

static const node *parse_primary(parser *self)
{
    if (self->next->kind == TOKEN_LITERAL) {
        value given = self->next++->value;
        writer joined = {0};
        while (given.type == STRING && self->next->kind == TOKEN_LITERAL &&
               self->next->value.type == STRING) {
            write_text(self->budget, &joined, joined.size ? TEXT("") : given.string);
            write_text(self->budget, &joined, self->next++->value.string);
            given = written(&joined);
        }
        return literal(self, given);
    }
    if (accept(self, "true") || accept(self, "True"))
        return literal(self, boolean(true));
    if (accept(self, "false") || accept(self, "False"))
        return literal(self, boolean(false));
    if (accept(self, "none") || accept(self, "None"))
        return literal(self, (value){NONE});
    if (accept(self, "("))
        return parse_collection(self, NODE_TUPLE, ")");
    if (accept(self, "["))
        return parse_collection(self, NODE_LIST, "]");
    if (accept(self, "{"))
        return parse_collection(self, NODE_DICT, "}");
    if (self->next->kind != TOKEN_NAME)
        unexpected(self, "an expression");
    const text name = expect_name(self);
    if (accept(self, "("))
        return parse_arguments(self, make(self, NODE_CALL, name, NULL));
    return make(self, NODE_VARIABLE, name, NULL);
}

static const node *parse_subscript(parser *self, const node *container)
{
    node *made = make(self, NODE_ITEM, TEXT(""), container);
    do
        add_child(self, made,
                  spells(self->next, ":") || spells(self->next, "]") ? NULL
                                                                     : parse_expression(self));
    while (made->count < 4 && accept(self, ":"));
    if (made->count == 2 && !made->children[1])
        unexpected(self, "an index");
    made->kind = made->count > 2 ? NODE_SLICE : NODE_ITEM;
    while (made->kind == NODE_SLICE && made->count < 4)
        add_child(self, made, NULL);
    expect(self, "]");
    return made;
}

static const node *parse_postfix(parser *self)
{
    const node *subject = parse_primary(self);
    for (;;) {
        if (accept(self, "[")) {
            subject = parse_subscript(self, subject);
            continue;
        }
        if (!accept(self, "."))
            return subject;
        const bool is_index =
            self->next->kind == TOKEN_LITERAL && self->next->value.type == INTEGER;
        const value key = is_index ? self->next++->value : string(expect_name(self));
        subject =
            !is_index && accept(self, "(")
                ? parse_arguments(self, make(self, NODE_METHOD, key.string, subject))
                : add_child(self, make(self, NODE_ITEM, TEXT(""), subject), literal(self, key));
    }
}

static const node *negation(parser *self, const node *operand)
{
    return make(self, NODE_OPERATOR, TEXT("not"), operand);
}

/* A test's one argument needs no brackets: `x is divisibleby 3`. */
static const node *parse_test(parser *self, const node *subject)
{
    const bool negated = accept(self, "not");
    node *test = make(self, NODE_TEST, expect_name(self), subject);
    const token *next = self->next;
    if (accept(self, "("))
        parse_arguments(self, test);
    else if (next->kind == TOKEN_LITERAL || spells(next, "[") || spells(next, "{") ||
             (next->kind == TOKEN_NAME && !spells(next, "else") && !spells(next, "or") &&
              !spells(next, "and") && !spells(next, "if")))
        add_child(self, test, parse_postfix(self));
    return negated ? negation(self, test) : test;
}

static const node *parse_filtered(parser *self)
{
    const bool negative = accept(self, "-");
    const node *subject = parse_postfix(self);
    if (negative)
        subject = add_child(self, make(self, NODE_OPERATOR, TEXT("-"), literal(self, integer(0))),
                            subject);
    for (;;) {
        if (accept(self, "is")) {
            subject = parse_test(self, subject);
        } else if (accept(self, "|")) {
            node *filter = make(self, NODE_FILTER, expect_name(self), subject);
            subject = accept(self, "(") ? parse_arguments(self, filter) : filter;
        } else {
            return subject;
        }
    }
}

/* From the loosest to the tightest. */
enum { OR, AND, NOT, COMPARISON, SUM, CONCATENATION, PRODUCT, LEVELS };
static const char *const operators[LEVELS][8] = {
    [OR] = {"or"},
    [AND] = {"and"},
    [COMPARISON] = {"==", "!=", "<", "<=", ">", ">=", "in"},
    [SUM] = {"+", "-"},
    [CONCATENATION] = {"~"},
    [PRODUCT] = {"*", "/", "//", "%", "**"}};

static bool accept_operator(parser *self, int level)
{
    for (const char *const *word = operators[level]; *word; word++)
        if (accept(self, *word))
            return true;
    return false;
}

static const node *parse_level(parser *self, int level)
{
    if (level == LEVELS)
        return parse_filtered(self);
    if (level == NOT && accept(self, "not")) {
        descend(self->budget);
        const node *operand = parse_level(self, NOT);
        ascend(self->budget);
        return negation(self, operand);
    }
    const node *left = parse_level(self, level + 1), *compared = NULL;
    for (;;) {
        const bool negated =
            level == COMPARISON && spells(self->next, "not") && spells(self->next + 1, "in");
        self->next += negated;
        if (!accept_operator(self, level))
            return left;
        node *made =
            make(self, NODE_OPERATOR, self->next[-1].value.string, compared ? compared : left);
        add_child(self, made, parse_level(self, level + 1));
        const node *term = negated ? negation(self, made) : made;
        /* a < b < c is a < b and b < c. */
        left =
            compared ? add_child(self, make(self, NODE_OPERATOR, TEXT("and"), left), term) : term;
        compared = level == COMPARISON ? made->children[1] : NULL;
    }
}

static const node *parse_expression(parser *self)
{
    descend(self->budget);
    const node *result = parse_level(self, OR);
    while (accept(self, "if")) {
        node *choice =
            add_child(self, make(self, NODE_CHOICE, TEXT(""), parse_level(self, OR)), result);
        result = add_child(self, choice, accept(self, "else") ? parse_expression(self) : NULL);
    }
    ascend(self->budget);
    return result;
}

/* Statements. */

static const node *parse_block(parser *self);

static const node *parse_body(parser *self)
{
    expect(self, "%}");
    return parse_block(self);
}

/* Reads the start of a tag that continues or ends a statement, if it is this one. */
static bool accept_tag(parser *self, const char *word)
{
    const bool found = spells(self->next, "{%") && spells(self->next + 1, word);
    self->next += found ? 2 : 0;
    return found;
}

static void expect_end(parser *self, const char *word)
{
    (void)accept(self, "{%");
    expect(self, word);
}

static const node *parse_if(parser *self)
{
    descend(self->budget);
    node *choice = make(self, NODE_CHOICE, TEXT(""), parse_expression(self));
    add_child(self, choice, parse_body(self));
    if (accept_tag(self, "elif")) {
        add_child(self, choice, parse_if(self));
    } else {
        add_child(self, choice, accept_tag(self, "else") ? parse_body(self) : NULL);
        expect_end(self, "endif");
    }
    ascend(self->budget);
    return choice;
}

/* A name, several names, or a namespace's attribute. */
static const node *parse_target(parser *self)
{
    const bool bracketed = accept(self, "(");
    node *target = make(self, NODE_VARIABLE, expect_name(self), NULL);
    if (accept(self, "."))
        target = add_child(self, make(self, NODE_ITEM, TEXT(""), target),
                           literal(self, string(expect_name(self))));
    else if (spells(self->next, ","))
        target = make(self, NODE_TUPLE, TEXT(""), target);
    while (target->kind == NODE_TUPLE && accept(self, ","))
        add_child(self, target, make(self, NODE_VARIABLE, expect_name(self), NULL));
    if (bracketed)
        expect(self, ")");
    return target;
}

static const node *parse_for(parser *self)
{
    node *loop = make(self, NODE_FOR, TEXT(""), parse_target(self));
    expect(self, "in");
    add_child(self, loop, parse_level(self, OR));
    add_child(self, loop, accept(self, "if") ? parse_expression(self) : NULL);
    self->loops++;
    add_child(self, loop, parse_body(self));
    self->loops--;
    add_child(self, loop, accept_tag(self, "else") ? parse_body(self) : NULL);
    expect_end(self, "endfor");
    return loop;
}

/* A body whose output is a value, and which therefore cannot leave a loop. */
static const node *parse_captured(parser *self, const char *end)
{
    const int loops = self->loops;
    self->loops = 0;
    const node *body = parse_body(self);
    self->loops = loops;
    expect_end(self, end);
    return body;
}

static const node *parse_macro(parser *self)
{
    node *macro = make(self, NODE_MACRO, expect_name(self), NULL);
    expect(self, "(");
    while (more_items(self, macro->count == 0, ")")) {
        node *parameter = make(self, NODE_KEYWORD, expect_name(self), NULL);
        add_child(self, macro,
                  add_child(self, parameter, accept(self, "=") ? parse_expression(self) : NULL));
    }
    return add_child(self, macro, parse_captured(self, "endmacro"));
}

static const node *parse_statement(parser *self)
{
    if (accept(self, "if"))
        return parse_if(self);
    if (accept(self, "for"))
        return parse_for(self);
    if (accept(self, "macro"))
        return parse_macro(self);
    if (accept(self, "set")) {
        node *set = make(self, NODE_SET, TEXT(""), parse_target(self));
        return add_child(
            self, set, accept(self, "=") ? parse_expression(self) : parse_captured(self, "endset"));
    }
    /* It only marks the assistant's text, which Levin finds by other means. */
    if (accept(self, "generation"))
        return parse_captured(self, "endgeneration");
    if (self->loops > 0 && (accept(self, "break") || accept(self, "continue")))
        return make(self, spells(self->next - 1, "break") ? NODE_BREAK : NODE_CONTINUE, TEXT(""),
                    NULL);
    const text name = expect_name(self);
    refuse(self->budget, "Levin has no tag '%.*s' that can stand here.", SHOWN(name));
}

static bool ends_block(const token *next)
{
    static const char *const words[] = {"elif",     "else",   "endif",        "endfor",
                                        "endmacro", "endset", "endgeneration"};
    for (size_t i = 0; i < LEVIN_COUNT(words) && spells(next, "{%"); i++)
        if (spells(next + 1, words[i]))
            return true;
    return next->kind == TOKEN_END;
}

static const node *parse_block(parser *self)
{
    descend(self->budget);
    node *block = make(self, NODE_BLOCK, TEXT(""), NULL);
    while (!ends_block(self->next)) {
        if (self->next->kind == TOKEN_TEXT) {
            add_child(self, block, literal(self, self->next++->value));
            continue;
        }
        const bool prints = spells(self->next++, "{{");
        add_child(self, block, prints ? parse_expression(self) : parse_statement(self));
        expect(self, prints ? "}}" : "%}");
    }
    ascend(self->budget);
    return block;
}

const node *parse(budget *b, const token *tokens)
{
    parser self = {b, tokens};
    const node *block = parse_block(&self);
    if (accept(&self, "{%"))
        unexpected(&self, "the end");
    return block;
}
