/* What the parts of the reader share while they parse a program's JSON. */
#ifndef LEVIN_PT2_PARSE_H
#define LEVIN_PT2_PARSE_H

#include "plugins/models/pt2/reader/program.h"
#include "sdk/support/buffer.h"
#include "sdk/support/table.h"

typedef struct parser {
    program *program;
    program_node **last_link;
    levin_error *error;
} parser;

/* One graph's names. An inlined graph has a scope of its own. */
typedef struct scope {
    const json_t *graph;
    byte_table values; /* From a name to its program_value pointer. */
    int depth;
    int without_gradient;
} scope;

#define parse_damaged(self, ...)                                                                   \
    archive_damaged(&(self)->program->archive, (self)->error, __VA_ARGS__)

/* A member that is a string, or "". */
static inline const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* A union is an object with one member. Returns its key, or "", and sets `*content`. */
static inline const char *union_case(const json_t *object, const json_t **content)
{
    void *member = json_object_size(object) == 1 ? json_object_iter((json_t *)object) : NULL;
    *content = member ? json_object_iter_value(member) : NULL;
    return member ? json_object_iter_key(member) : "";
}

/* values.c */

levin_status parse_tensor_meta(parser *self, const json_t *meta, program_value *value);
/* Makes the value that an Argument names, or sets NULL for a None. */
levin_status parse_definition(parser *self, scope *names, const json_t *json,
                              const program_value **value);
levin_status parse_tensor_definition(parser *self, scope *names, const json_t *json,
                                     const program_value **value);
/* Gives an existing value the name that an Argument holds. */
levin_status parse_alias(parser *self, scope *names, const json_t *json, const argument *meaning);
levin_status parse_argument(parser *self, const scope *names, const json_t *json, argument *parsed);

/* nodes.c */

levin_status parse_nodes(parser *self, scope *names);

/* stored.c */

/* Finds the storage of every stored tensor, and the ties among them. */
levin_status parse_storage(parser *self);

/* signature.c */

levin_status parse_inputs(parser *self, scope *names, const json_t *module);
levin_status parse_outputs(parser *self, const scope *names, const json_t *module);

#endif
