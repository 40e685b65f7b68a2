/* Lowers an exported program to Levin's graph, one node at a time.
 *
 * A table gives each ATen operator a rule: a formula, or a function that reads the node's arguments
 * and emits graph operations. The archive declares the type and shape of every result, so each
 * rule's results are checked against those, and an argument that a rule did not read is refused.
 *
 * Rules do not check for failure. `refuse` records a problem and leaves the rule by longjmp, as
 * does a failed graph call; all their memory is the pool's. Lowering goes on with the next node, so
 * that the user sees every problem at once. */
#ifndef LEVIN_PT2_LOWERING_H
#define LEVIN_PT2_LOWERING_H

#include "plugins/models/pt2/reader/program.h"

#include <levin/tensor.h>
#include <setjmp.h>

typedef struct lowering lowering;

/* A tensor, a Python number, or nothing, as for an argument that was left out. */
typedef struct term {
    enum { TERM_ABSENT, TERM_NODE, TERM_INTEGER, TERM_REAL } kind;
    levin_node node;
    levin_dim integer;
    /* A number's value. For a symbolic integer, its values in the smallest and the largest batch.
     */
    double real, real_at_largest;
} term;

enum {
    RULE_VIEW = 1,     /* The results share memory with the first argument. */
    RULE_BY_SHAPE = 2, /* Arguments that the rule leaves unread only decide the result's shape. */
    RULE_NO_GRADIENT = 4,   /* No gradient passes to the arguments. */
    RULE_RUNNING_STATS = 8, /* It may write to `running_mean` and `running_var`. */
    RULE_COMPLEX = 16       /* It also takes or gives complex tensors. */
};

typedef struct operator_rule {
    const char *names; /* With spaces between, and without overloads or in-place forms. */
    /* Returns the first result, and gives others to `set_result`. NULL if the formula is the rule.
     */
    levin_node (*lower)(lowering *self);
    const char *formula; /* See formula.h. */
    int32_t variant;     /* For a function that serves several rules. */
    uint32_t flags;
} operator_rule;

/* A node with what the analysis found for it. */
typedef struct planned_node {
    const program_node *node;
    const operator_rule *rule;    /* NULL for an unknown operator. */
    const program_value *written; /* What an in-place operator or `out=` overwrites. */
    const char *unit;             /* Not NULL where a unit starts. */
    const stored_tensor *opener;  /* The parameter for which it starts. */
} planned_node;

/* What the analysis found for a value. */
typedef struct value_facts {
    const stored_tensor *stored; /* Under its first name, if the value is a stored tensor. */
    const program_node *source;  /* The node whose result it is, or NULL. */
    int32_t base;                /* The index of the value whose memory it may share. */
    uint8_t is_written, is_used, reaches_loss, base_reaches_loss;
    uint8_t lacks_data; /* Of a base: it is computed from an input that the data lacks. */
} value_facts;

/* Starts zeroed but for the first three members. */
struct lowering {
    const levin_host *host;
    levin_graph *graph;
    const levin_tensor_ops *ops;
    pool pool;
    jmp_buf escape;
    levin_status failure; /* Of memory or of reading, as opposed to a problem of the program. */
    levin_error error;
    struct problem *problems, *last_problem;
    byte_table problem_texts;
    byte_table rules;   /* From an operator's name to its rule. */
    byte_table states;  /* From a parameter's or a buffer's name to its declaration. */
    byte_table aranges; /* The nodes whose elements are 0, 1, 2, ... in row-major order. */
    byte_table unit_names;
    uint32_t unit_count, unit;

    /* The program at hand. */
    const program *program;
    int is_evaluation;       /* It is --model.eval, which runs as it was exported. */
    byte_table symbols;      /* From a size symbol's name to its term. */
    byte_table module_sizes; /* From a module's path to the elements of its parameters. */
    planned_node *plan;
    int32_t plan_count;
    value_facts *facts;                     /* By value index, as are the bindings. */
    struct binding **bindings;              /* NULL for a value that could not be lowered. */
    int training_layers, evaluating_layers; /* Dropouts and batch norms, by their exported mode. */
    const program_node *first_random;       /* That stays random in evaluation. */

    /* The node at hand; NULL between nodes. */
    const program_node *node;
    const operator_rule *rule;
    uint64_t arguments_read; /* Bit i for argument i. */
    levin_node *results;
    struct binding *viewed, *views; /* Its first argument, and the views of that emitted so far. */
};

/* problems.c */

/* Records a problem, with the node at hand and its source line, and leaves by longjmp. */
__attribute__((noreturn, format(printf, 2, 3))) void refuse(lowering *self, const char *format,
                                                            ...);
/* Leaves by longjmp without a word, because of a problem that is already known. */
__attribute__((noreturn)) void give_up(lowering *self);
/* Gives up unless the status, of a call that was given `&self->error`, is LEVIN_OK. */
void require_ok(lowering *self, levin_status status);
/* Zeroed memory that lasts as long as the lowering. */
void *allocate(lowering *self, size_t count, size_t item_size);
/* Runs `step`, and returns whether it came to its end. */
int attempt(lowering *self, void (*step)(lowering *self, void *context), void *context);
/* Fails with all the problems, if there are any. */
levin_status report_problems(const lowering *self, const char *path, levin_error *error);

/* import.c */

/* Describes `training` in the graph, with `evaluation`, which may be NULL, as its other mode. */
levin_status import_programs(const levin_host *host, levin_graph *graph, const program *training,
                             const program *evaluation, levin_error *error);

#endif
