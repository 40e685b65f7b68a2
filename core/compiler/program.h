/* A program is a graph compiled for one mode and accelerator: instructions in the order in which
 * they run, on blocks of one arena. It serves every batch up to the sizes that it was planned for.
 */
#ifndef LEVIN_CORE_PROGRAM_H
#define LEVIN_CORE_PROGRAM_H

#include "core/compiler/ir/graph.h"
#include "core/compiler/passes/arena.h"

typedef struct instruction {
    int32_t code;        /* A LEVIN_INSTRUCTION_*, or 0 for a layer or its gradient. */
    const ir_node *node; /* Has the attributes. NULL for an element-wise program. */
    const char *name;
    uint32_t stage;
    uint32_t kernel; /* Its index. A layer shares one with its gradient and its recomputation. */

    /* Either may have gaps. A tied output is the window that is written. */
    const ir_value **inputs, **outputs;
    uint32_t input_count, output_count;
    levin_step *steps;
    uint32_t step_count;
    /* Bit i for output i: it is the first to add to a parameter's gradient, and to all of it. While
     * that holds no sum yet, a layer overwrites it, and any other instruction gives way to `store`,
     * or if that is NULL has nothing left to do. */
    uint32_t overwrites;
    const struct instruction *store;
} instruction;

/* How a program reads a parameter, as bits. */
enum { WEIGHTS_ROUNDED = 1, WEIGHTS_AS_STORED = 2 };

typedef struct program {
    ir_graph graph; /* Its pool has everything else too. */
    dim_values largest;

    instruction *instructions;
    arena_block *blocks;
    uint32_t instruction_count, block_count, kernel_count;
    uint64_t bytes;
    /* By parameter: a kernel writes all of its gradient, which therefore needs no clearing. */
    bool *overwritten;
    /* By parameter, under autocast: WEIGHTS_*. */
    uint8_t *weight_reads;
    bool counts_accuracy; /* It adds to the totals' `correct` and `judged`. */
    ir_layout prediction; /* Its shape, with the batch axis first. */
    int64_t cache_floats; /* Of its key and value cache, or 0 if it has none. */
} program;

/* An instruction for a node that is one by itself. */
instruction instruction_of(ir_graph *g, const ir_node *node);

/* These fill in what an accelerator is shown, but for the data. `views` has room for
 * LEVIN_MAX_VIEWS, and `computed` has a bit for each input whose gradient is wanted. */
void instruction_describe(const ir_graph *g, const instruction *self, dim_values at,
                          levin_view *views, levin_instruction *described);
void layer_describe(const ir_graph *g, const ir_node *layer, uint32_t computed, dim_values at,
                    bool on_device, levin_op *described);

#endif
