/* The passes, each of which has a file. */
#ifndef LEVIN_CORE_PASSES_H
#define LEVIN_CORE_PASSES_H

#include "core/compiler/compiler.h"
#include "core/compiler/ops/ops.h"

typedef struct compilation {
    const ir_graph *source;
    const compile_options *options;
    program *program;     /* Its graph is the one being compiled. */
    ir_graph previous;    /* While a pass rewrites it. */
    const void *analysis; /* For the rewriter: what its pass found out beforehand. */
    ir_node **table;      /* For the rewriter, in which it starts as NULL. */
} compilation;

#define ALL_PREDICTIONS UINT32_MAX

void pass_lora(compilation *self);
void pass_specialise(compilation *self);
void pass_classifier(compilation *self);
void pass_share(compilation *self);
void pass_patterns(compilation *self);
void pass_narrow(compilation *self);
void pass_cache(compilation *self);
void pass_legalise(compilation *self);
void pass_totals(compilation *self);
void pass_epilogues(compilation *self);
void pass_differentiate(compilation *self);
void pass_sink(compilation *self);
void pass_precision(compilation *self);
void pass_destinations(compilation *self);
void pass_residuals(compilation *self);
void pass_schedule(compilation *self);
/* Instead of all that precede `pass_schedule`, for `compile_commit`. */
void build_commit(compilation *self);

/* rewrite.c */

/* Gives a node's results in the new graph `g`, or returns false to have the node copied. `node`
 * already has its inputs in `g`, while its outputs, and so `outputs[0]->node`, are the old ones. */
typedef bool (*rewriter)(compilation *self, ir_graph *g, const ir_node *node, ir_value **results);
/* Replaces the graph by what `rewrite` makes of each node. The first time, it reads the source. */
void rewrite_graph(compilation *self, rewriter rewrite);
/* Sets each root's `readers`: the nodes, other than views, and the outputs that use it. */
void count_readers(ir_graph *g);

/* legalise.c */

/* Asks the accelerator whether it can run a layer, with the gradients that it would need. */
levin_status offer_layer(const compilation *self, const ir_node *node, levin_op_needs *needs,
                         levin_error *error);
/* Whether it accepts a node that is an instruction by itself. */
bool offer_node(const compilation *self, const ir_node *node);

/* bf16_forms.c. A *slot* is one of a node's inputs or outputs, as a bit. */

#define SLOT_IN(i) (1U << (i))
#define SLOT_OUT(i) (1U << (IR_INPUTS + (i)))

/* The slots that instruction.h allows to be bf16. */
typedef struct bf16_rule {
    uint32_t together, each;
    /* Autocast rounds the `together` slots of a product always, and those of any other instruction
     * if its input `leader` is bf16; or input 0, where it lacks that one. */
    bool is_product;
    int leader;
    int copy; /* The output that is a bf16 copy of the first, or 0. */
} bf16_rule;

/* The slots that are bf16 for an accelerator, and those that it takes in either type. */
typedef struct bf16_form {
    uint32_t rounded, optional;
} bf16_form;

const bf16_rule *bf16_rule_of(const ir_node *node);
/* `rounds` asks for the rule's `together` slots. */
bf16_form offer_bf16(const compilation *self, const ir_node *node, bool rounds);

/* fuse.c */

/* Groups element-wise nodes. Sets each node's `number` to the index of its group's last node, and
 * each root's `readers` to the last such index that reads it from memory, or to 0 if none does. */
void fuse_elementwise(ir_graph *g, bool enabled);
/* The instruction for a group. Its outputs are the members' own, and have no storage yet. */
instruction fused_instruction(ir_graph *g, ir_node *const *members, uint32_t count);

/* verify.c */

/* Checks the graph's structure. A failure is a fault in the pass of that name. */
void verify_graph(ir_graph *g, const char *pass);
void verify_sizes(ir_graph *g, dim_values at, dim_values largest);

/* print.c */

void print_graph(ir_graph *g, buffer *text);
void print_program(program *self, buffer *text);

#endif
