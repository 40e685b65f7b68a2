/* Compiles a template, and renders it by walking its syntax tree. */
#include "plugins/tokenizers/huggingface/jinja/builtins.h"
#include "plugins/tokenizers/huggingface/jinja/jinja.h"
#include "plugins/tokenizers/huggingface/jinja/syntax.h"

#include <stdlib.h>

/* A rendering's budget grows from these with the size of its variables. */
enum { MOST_SOURCE_BYTES = 1 << 20, BASE_BYTES = 64 << 20, BASE_STEPS = 4 << 20 };

struct jinja_template {
    budget budget;
    text source;
    const node *root;
};

/* The template has a scope, and so has each turn of a loop and each call of a macro. */
typedef struct scope {
    budget *budget;
    struct scope *parent;
    dict variables;
} scope;

static value evaluate(scope *self, const node *expression);
/* Returns NODE_BREAK or NODE_CONTINUE if one of them ran, and otherwise 0. */
static int execute(scope *self, const node *statement, writer *out);

static value look_up(const scope *self, text name)
{
    for (const scope *each = self; each; each = each->parent) {
        const value *found = dict_find(self->budget, &each->variables, name);
        if (found)
            return *found;
    }
    /* Templates ask whether this function is defined. */
    return text_is(name, "strftime_now") ? (value){MACRO} : (value){UNDEFINED, .string = name};
}

static value capture(scope *self, const node *body)
{
    writer out = {0};
    (void)execute(self, body, &out);
    return written(&out);
}

/* A macro sees its arguments and the template's own variables, but not its caller's. */
static value call_macro(scope *caller, const node *macro, const call *given)
{
    budget *b = caller->budget;
    scope inner = {b, caller};
    while (inner.parent->parent)
        inner.parent = inner.parent->parent;
    size_t used = 0;
    for (size_t i = 0; i + 1 < macro->count; i++) {
        const node *parameter = macro->children[i];
        const value *found = i < given->arguments.count
                                 ? &given->arguments.items[i]
                                 : dict_find(b, &given->keywords, parameter->name);
        used += found != NULL;
        dict_set(b, &inner.variables, parameter->name,
                 found                    ? *found
                 : parameter->children[0] ? evaluate(&inner, parameter->children[0])
                                          : (value){UNDEFINED, .string = parameter->name});
    }
    if (used < given->arguments.count + given->keywords.keys.count)
        refuse(b, "the macro '%.*s' does not take these arguments.", SHOWN(macro->name));
    return capture(&inner, macro->children[macro->count - 1]);
}

static value evaluate_call(scope *self, const node *expression)
{
    budget *b = self->budget;
    call given = {b, expression->name};
    for (size_t i = 0; i < expression->count; i++) {
        const node *child = expression->children[i];
        if (child->kind == NODE_KEYWORD)
            dict_set(b, &given.keywords, child->name, evaluate(self, child->children[0]));
        else
            list_add(b, &given.arguments, evaluate(self, child));
    }
    b->line = expression->line;
    if (expression->kind == NODE_TEST)
        return boolean(apply_test(&given));
    if (expression->kind != NODE_CALL)
        return expression->kind == NODE_FILTER ? apply_filter(&given) : apply_method(&given);
    const value callee = look_up(self, expression->name);
    return callee.type == MACRO && callee.macro ? call_macro(self, callee.macro, &given)
                                                : apply_function(&given);
}

static value evaluate_operator(scope *self, const node *expression)
{
    const value left = evaluate(self, expression->children[0]);
    const bool is_or = text_is(expression->name, "or");
    if (expression->count == 1)
        return boolean(!is_true(left));
    if (is_or || text_is(expression->name, "and"))
        return is_true(left) == is_or ? left : evaluate(self, expression->children[1]);
    return apply_operator(self->budget, expression->name, left,
                          evaluate(self, expression->children[1]));
}

/* A missing child counts as none. */
static value evaluate_children(scope *self, const node *expression)
{
    budget *b = self->budget;
    const value all = new_list(b);
    for (size_t i = 0; i < expression->count; i++)
        list_add(b, all.list,
                 expression->children[i] ? evaluate(self, expression->children[i]) : (value){NONE});
    all.list->is_tuple = expression->kind == NODE_TUPLE;
    const value *items = all.list->items;
    if (expression->kind == NODE_SLICE)
        return get_slice(b, items[0], items + 1);
    if (expression->kind != NODE_DICT)
        return all;
    const value mapping = new_dict(b);
    for (size_t i = 0; i < expression->count; i += 2)
        dict_set(b, mapping.dict, need_string(b, items[i], TEXT("{")), items[i + 1]);
    return mapping;
}

static const node *chosen(scope *self, const node *choice)
{
    return choice->children[is_true(evaluate(self, choice->children[0])) ? 1 : 2];
}

static value evaluate_kind(scope *self, const node *expression)
{
    switch (expression->kind) {
    case NODE_LITERAL:
        return expression->value;
    case NODE_VARIABLE:
        return look_up(self, expression->name);
    case NODE_OPERATOR:
        return evaluate_operator(self, expression);
    case NODE_CHOICE:
        return evaluate(self, chosen(self, expression));
    case NODE_ITEM: {
        const value container = evaluate(self, expression->children[0]);
        return get_item(self->budget, container, evaluate(self, expression->children[1]));
    }
    case NODE_CALL:
    case NODE_METHOD:
    case NODE_FILTER:
    case NODE_TEST:
        return evaluate_call(self, expression);
    case NODE_BLOCK:
        return capture(&(scope){self->budget, self}, expression);
    default:
        return evaluate_children(self, expression);
    }
}

static value evaluate(scope *self, const node *expression)
{
    if (!expression)
        return (value){UNDEFINED, .string = TEXT("a choice without else")};
    self->budget->line = expression->line;
    descend(self->budget);
    const value result = evaluate_kind(self, expression);
    ascend(self->budget);
    return result;
}

static void assign(scope *self, const node *target, value given)
{
    budget *b = self->budget;
    if (target->kind == NODE_VARIABLE) {
        dict_set(b, &self->variables, target->name, given);
    } else if (target->kind == NODE_ITEM) {
        const value holder = evaluate(self, target->children[0]);
        if (holder.type != DICT || !holder.dict->is_namespace)
            refuse(b, "only a namespace's attribute can be set.");
        dict_set(b, holder.dict, target->children[1]->value.string, given);
    } else {
        const list *parts = items_of(b, given);
        if (parts->count != target->count)
            refuse(b, "%zu values cannot be given to %zu names.", parts->count, target->count);
        for (size_t i = 0; i < parts->count; i++)
            assign(self, target->children[i], parts->items[i]);
    }
}

static void describe_turn(budget *b, dict *loop, const list *items, size_t turn)
{
    const int64_t index = (int64_t)turn, count = (int64_t)items->count;
    const value none = {UNDEFINED, .string = TEXT("an item")};
    dict_set(b, loop, TEXT("index0"), integer(index));
    dict_set(b, loop, TEXT("index"), integer(index + 1));
    dict_set(b, loop, TEXT("first"), boolean(index == 0));
    dict_set(b, loop, TEXT("last"), boolean(index + 1 == count));
    dict_set(b, loop, TEXT("length"), integer(count));
    dict_set(b, loop, TEXT("revindex0"), integer(count - index - 1));
    dict_set(b, loop, TEXT("revindex"), integer(count - index));
    dict_set(b, loop, TEXT("previtem"), index > 0 ? items->items[turn - 1] : none);
    dict_set(b, loop, TEXT("nextitem"), index + 1 < count ? items->items[turn + 1] : none);
}

/* Forgets the scope's variables, and keeps their memory for the next turn. */
static void begin_turn(scope *inner, const node *target, value item)
{
    inner->variables.keys.count = inner->variables.values.count = 0;
    assign(inner, target, item);
}

static int execute_loop(scope *self, const node *statement, writer *out)
{
    budget *b = self->budget;
    const node *target = statement->children[0], *condition = statement->children[2];
    const list *all = items_of(b, evaluate(self, statement->children[1]));
    scope inner = {b, self};
    list kept = {0};
    for (size_t i = 0; condition && i < all->count; i++) {
        begin_turn(&inner, target, all->items[i]);
        if (is_true(evaluate(&inner, condition)))
            list_add(b, &kept, all->items[i]);
    }
    const list *items = condition ? &kept : all;
    const value loop = new_dict(b);
    for (size_t i = 0; i < items->count; i++) {
        begin_turn(&inner, target, items->items[i]);
        describe_turn(b, loop.dict, items, i);
        dict_set(b, &inner.variables, TEXT("loop"), loop);
        if (execute(&inner, statement->children[3], out) == NODE_BREAK)
            break;
    }
    return items->count == 0 ? execute(&(scope){b, self}, statement->children[4], out) : 0;
}

static int execute(scope *self, const node *statement, writer *out)
{
    budget *b = self->budget;
    int jump = 0;
    if (!statement)
        return 0;
    descend(b);
    switch (statement->kind) {
    case NODE_BLOCK:
        for (size_t i = 0; i < statement->count && !jump; i++)
            jump = execute(self, statement->children[i], out);
        break;
    case NODE_CHOICE:
        jump = execute(self, chosen(self, statement), out);
        break;
    case NODE_FOR:
        jump = execute_loop(self, statement, out);
        break;
    case NODE_SET:
        assign(self, statement->children[0], evaluate(self, statement->children[1]));
        break;
    case NODE_MACRO:
        dict_set(b, &self->variables, statement->name, (value){MACRO, .macro = statement});
        break;
    case NODE_BREAK:
    case NODE_CONTINUE:
        jump = (int)statement->kind;
        break;
    default:
        write_text(b, out, to_text(b, evaluate(self, statement)));
    }
    ascend(b);
    return jump;
}

static void compile(void *argument)
{
    jinja_template *self = argument;
    self->root = parse(&self->budget, tokenize(&self->budget, self->source));
}

levin_status jinja_compile(levin_bytes source, jinja_template **compiled, levin_error *error)
{
    if (source.size > MOST_SOURCE_BYTES)
        return levin_fail(error, LEVIN_INVALID, "the chat template is longer than %d bytes.",
                          MOST_SOURCE_BYTES);
    jinja_template *self = calloc(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    *self = (jinja_template){{4 * (int64_t)BASE_BYTES, BASE_STEPS, .line = 1},
                             {source.data, source.size}};
    const levin_status status = budget_try(&self->budget, compile, self, error);
    if (status == LEVIN_OK)
        *compiled = self;
    else
        jinja_free(self);
    return status;
}

void jinja_free(jinja_template *self)
{
    if (self)
        budget_free(&self->budget);
    free(self);
}

typedef struct rendering {
    budget budget;
    const node *root;
    json_t *variables;
    text result;
} rendering;

static void render(void *argument)
{
    rendering *self = argument;
    const value given = value_from_json(&self->budget, self->variables);
    if (given.type != DICT)
        refuse(&self->budget, "its variables are no JSON object.");
    self->result = capture(&(scope){&self->budget, NULL, *given.dict}, self->root).string;
}

levin_status jinja_render(const jinja_template *self, json_t *variables, buffer *out,
                          levin_error *error)
{
    rendering work = {{BASE_BYTES, BASE_STEPS, .line = 1}, self->root, variables};
    levin_status status = budget_try(&work.budget, render, &work, error);
    if (status == LEVIN_OK)
        status = buffer_append(out, work.result.data, work.result.size, error);
    budget_free(&work.budget);
    return status;
}
