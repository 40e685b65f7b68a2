/* What a template can do with values: operators, methods, tests, filters and functions. */
#ifndef LEVIN_JINJA_BUILTINS_H
#define LEVIN_JINJA_BUILTINS_H

#include "plugins/tokenizers/huggingface/jinja/value.h"

/* A call of any of them. The subject of a method, a test or a filter is its first argument. */
typedef struct call {
    budget *budget;
    text name;
    list arguments;
    dict keywords;
} call;

/* operators.c */

/* The argument at that position or, unless that is NULL, of that name; undefined if it is absent.
 */
value argument(const call *self, size_t position, const char *name);
/* Fails if there are more arguments, or keywords other than those in `names`, each of which is
 * followed by a space. */
void limit_arguments(const call *self, size_t most, const char *names);

value apply_operator(budget *b, text name, value left, value right);
value get_item(budget *b, value container, value key);
/* The bounds are the start, the stop and the step, each an integer or none. */
value get_slice(budget *b, value container, const value bounds[3]);
bool apply_test(const call *self);

/* methods.c */

enum { STRIP_LEFT = 1, STRIP_RIGHT = 2 };

/* Removes those characters or, if that is NULL, whitespace. */
text strip(budget *b, text given, const text *characters, int sides);
value apply_method(const call *self);

/* filters.c */

value apply_filter(const call *self);
value apply_function(const call *self);

#endif
