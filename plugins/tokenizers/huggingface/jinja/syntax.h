/* A template's tokens, and its syntax tree. */
#ifndef LEVIN_JINJA_SYNTAX_H
#define LEVIN_JINJA_SYNTAX_H

#include "plugins/tokenizers/huggingface/jinja/value.h"

typedef struct token {
    /* The marks {{ }} {% %} are symbols. */
    enum { TOKEN_END, TOKEN_TEXT, TOKEN_SYMBOL, TOKEN_NAME, TOKEN_LITERAL } kind;
    int line;
    value value; /* A string, unless it is a literal. */
} token;

/* The last token is TOKEN_END. */
const token *tokenize(budget *b, text source);

typedef struct node node;
struct node {
    enum {
        /* Expressions. */
        NODE_LITERAL,  /* `value`. As a statement, it is text. */
        NODE_VARIABLE, /* `name`. */
        NODE_LIST,     /* Its items. */
        NODE_TUPLE,    /* Its items. */
        NODE_DICT,     /* Keys and values in turn. */
        NODE_OPERATOR, /* `name`: one or two operands. */
        NODE_CHOICE,   /* The condition, the result if it holds, and else another or NULL. */
        NODE_ITEM,     /* The container and the key, for both a[b] and a.b. */
        NODE_SLICE,    /* The container, and the start, stop and step or NULL. */
        NODE_CALL,     /* `name`: the arguments. */
        NODE_METHOD,   /* `name`: the subject and the arguments; */
        NODE_FILTER,   /* likewise; */
        NODE_TEST,     /* likewise. */
        NODE_KEYWORD,  /* `name`: an argument; or a macro's parameter and its default or NULL. */
        /* Statements. An expression is printed, and NODE_CHOICE is also `if`. */
        NODE_BLOCK, /* The statements. As an expression, it is what they print. */
        NODE_SET,   /* The target and the value. */
        NODE_FOR,   /* The target, the items, the condition or NULL, the body, `else` or NULL. */
        NODE_MACRO, /* `name`: the parameters, and last the body. */
        NODE_BREAK,
        NODE_CONTINUE
    } kind;
    int line;
    text name;
    value value;
    const node **children;
    size_t count;
};

/* Returns a NODE_BLOCK. */
const node *parse(budget *b, const token *tokens);

#endif
