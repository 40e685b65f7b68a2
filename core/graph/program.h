/* A graph compiled for one mode and accelerator, in three stages: `program_lower` turns nodes into
 * steps, one per kernel; `program_schedule` turns steps into actions, forward and backward, on
 * numbered blocks of memory; and `arena_place` gives the blocks addresses. */
#ifndef LEVIN_CORE_PROGRAM_H
#define LEVIN_CORE_PROGRAM_H

#include "core/graph/arena.h"
#include "core/graph/nodes.h"

/* An operation, with any that were fused into it. Bit i of a mask stands for input i. */
typedef struct step {
    levin_node node; /* Supplies the code and attributes. */
    levin_node inputs[LEVIN_OP_INPUTS], output;
    int32_t activation;
    int64_t pool;
    uint32_t computed;  /* The gradients that its kernel computes. */
    uint32_t forwarded; /* The gradients that equal the output's, and so need no kernel. */
    levin_op_needs needs;
    char name[64], backward_name[80];
} step;

/* Where a tensor is. `index` is a block's or a parameter's. */
typedef struct place {
    enum { NOWHERE, IN_BLOCK, IN_WEIGHTS, IN_GRADIENTS, IN_INPUTS, IN_TARGETS, IN_TOTALS } kind;
    uint32_t index;
} place;

typedef struct action {
    enum {
        ACTION_FORWARD,
        ACTION_BACKWARD,
        ACTION_MOVE,   /* output = inputs[0] or 0, plus the output itself if `accumulate`. */
        ACTION_PREDICT /* Copies inputs[0] to the pass's outputs. */
    } kind;
    /* With U units, unit u runs forward in stage u, and backward in stage 2U - 1 - u. */
    uint32_t stage;
    uint32_t step;
    levin_node size; /* A move or prediction has as many elements as this node. */
    place inputs[LEVIN_OP_INPUTS], output, saved;
    place output_gradient, input_gradients[LEVIN_OP_INPUTS];
    uint32_t accumulate;
} action;

/* A kernel for each step, at one batch size. */
typedef struct kernel_set {
    struct kernel_set *next;
    int64_t samples;
    void *kernels[];
} kernel_set;

typedef struct program {
    const blueprint *graph;
    const instance *accelerator;
    network_use use;

    /* By node: the node that owns its memory and gradient. Views, fusions and, outside training,
     * dropout make that another node. */
    levin_node *homes;
    step *steps;
    uint32_t step_count;

    action *actions;
    uint32_t action_count;
    arena_block *blocks;
    uint32_t block_count;
    /* By parameter: the first kernel to write its gradient writes all of it. */
    bool *overwritten;

    uint64_t bytes;
    kernel_set *kernel_sets;
} program;

/* These expect `graph`, `accelerator` and `use` to be set, and the rest zeroed. */
levin_status program_lower(program *self, levin_error *error);
levin_status program_schedule(program *self, levin_error *error);

/* A step as an accelerator sees it, without data. */
void program_describe(const program *self, const step *described, int64_t samples, levin_op *op);

#endif
