/* Checks a call of levin/graph.h. */
#ifndef LEVIN_CORE_LAYER_SHAPES_H
#define LEVIN_CORE_LAYER_SHAPES_H

#include "core/compiler/ir/context.h"

#include <levin/graph.h>
#include <stdbool.h>

/* A node as graph.h shows it. One that is absent has type 0. */
typedef struct layer_operand {
    levin_tensor sample; /* Without the batch axis. */
    bool batched, learned, is_parameter;
} layer_operand;

typedef struct layer_call {
    const char *name;
    levin_graph_op operation;
    layer_operand operands[LEVIN_OP_INPUTS], result;
} layer_call;

/* An operation's name, or NULL if a model cannot ask for it. */
const char *layer_name(int32_t code);
/* Sets the result's shape and `batched`, and counts a concatenation's axis from the front. */
void layer_check(ir_context *context, layer_call *call);

/* Whether every size is positive and their product is at most MOST_ELEMENTS. */
bool shape_is_sound(int32_t rank, const int64_t *shape);

#endif
