/* The state behind a `levin_graph`, and what the front end's files share. */
#ifndef LEVIN_CORE_BUILDER_H
#define LEVIN_CORE_BUILDER_H

#include "core/compiler/ops/ops.h"

/* What a `levin_node` stands for. */
typedef struct builder_node {
    ir_value *value;
    bool image;    /* To the layers of graph.h, its memory is channels-last. */
    bool one_mode; /* It exists only in training or only outside it, so it can only be a metric. */
    uint32_t buffer; /* Its index, plus one. */
} builder_node;

typedef struct builder {
    levin_graph table; /* First, so that the table leads back here. */
    ir_graph *graph;
    model_spec *spec;
    const levin_model *model;

    builder_node *nodes; /* Node 0 is all zero. */
    levin_node node_count;
    uint32_t declared;     /* Parameters and calls of graph.h, which are limited. */
    uint64_t random_calls; /* Those of tensor.h. */
    bool unit_started;     /* Until then, unit 0 has no name. */
    int64_t floats;
    int64_t most_tokens, most_classes; /* The smallest table that each one indexes, or 0. */

    ir_value **updates; /* By buffer: its latest new value, or NULL. */
    ir_value *loss;
    ir_value *loss_input;    /* The first input of a loss of graph.h, which is its prediction. */
    ir_value *logits;        /* Of the last loss that losses.c made or saw, and */
    uint32_t losses;         /* how many there were since the last `revisit`. */
    ir_value *scores;        /* That loss's, as the spec's `scores` describes them. */
    ir_value *likelihood;    /* That loss, if it is a plain mean cross-entropy. */
    ir_value *class_weights; /* Of --class-weights. */
    bool loss_was_chosen, has_cross_entropy;

    levin_status status; /* The first failure. */
    levin_error error;
    bool given_nothing; /* That failure was only a node 0, which may follow from the model's own. */
} builder;

/* Starts each function of the tables. It defines `self` and `g`, and returns `failed` if an earlier
 * call has failed or this one does. No variable is read after the jump, so none can be stale. */
#define BUILDER_ENTER(table, failed)                                                               \
    builder *const self = (builder *)(table);                                                      \
    ir_graph *const g = self->graph;                                                               \
    if (self->status != LEVIN_OK)                                                                  \
        return failed;                                                                             \
    if (setjmp(g->context->handler) != 0) {                                                        \
        builder_keep_failure(self);                                                                \
        return failed;                                                                             \
    }
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wclobbered"
#endif

/* Makes room for one more item, and gives it. */
#define BUILDER_APPEND(g, items, count)                                                            \
    ((items) = ir_extend((g)->context, &(g)->context->pool, items, (size_t)(count),                \
                         sizeof(__typeof__(*(items)))),                                            \
     &(items)[(count)++])

/* builder.c */

void builder_keep_failure(builder *self);
levin_node builder_add(builder *self, ir_value *value);
/* Checks a node, which may be 0. The pointer lasts until the next node is added. */
builder_node *builder_find(builder *self, levin_node node);
/* A node's value, in a type that arithmetic takes. Only the second accepts node 0, as NULL. */
ir_value *builder_operand(builder *self, levin_node node);
ir_value *builder_optional(builder *self, levin_node node);
void builder_set_loss(builder *self, ir_value *loss, const char *name);
/* Counts a parameter or a call of graph.h. */
void builder_count(builder *self);
const char *builder_copy_text(builder *self, const char *text);
/* Copies a struct that starts with its size, and may be shorter or longer than this core's. */
void builder_copy_sized(void *to, size_t size, const void *from);

/* declarations.c: the slots for units, parameters, buffers and outputs. */

void declare_unit(levin_graph *table, const char *name);
levin_node declare_parameter(levin_graph *table, const levin_parameter *given);
void declare_tie(levin_graph *table, levin_node parameter);
void declare_revisit(levin_graph *table, uint32_t unit);
levin_node declare_constant(levin_graph *table, const levin_shape *shape, const void *values);
levin_node declare_buffer(levin_graph *table, const char *name, const levin_shape *shape,
                          double value, uint32_t flags);
void declare_update(levin_graph *table, levin_node buffer, levin_node value);
void declare_alias(levin_graph *table, levin_node state, const char *name);
void declare_output(levin_graph *table, int32_t role, const char *name, levin_node value);
/* A constant whose values the caller fills in, through `*values`. */
ir_value *builder_constant(builder *self, const levin_shape *shape, void **values);
/* Where a buffer's latest new value is kept. */
ir_value **builder_update_of(builder *self, levin_node buffer);

/* layers.c: the slots of graph.h that remain. */

levin_node layers_apply(levin_graph *table, const levin_graph_op *given);
levin_tensor layers_shape(levin_graph *table, levin_node node);

/* losses.c */

/* With --label-smoothing and --class-weights. */
ir_value *losses_cross_entropy(builder *self, ir_classification given);
/* The loss that --loss chooses. */
ir_value *losses_chosen(builder *self, ir_value *prediction, ir_value *target);
/* A loss of graph.h: the layer's own kernel if `fits` and the options allow, or else the same. */
ir_value *losses_layer(builder *self, const ir_layer *layer, ir_value *const *inputs, bool fits);
/* Refuses options that no loss took, and adds the scores to the outputs if they are wanted. */
void losses_end(builder *self);

/* tensor_ops.c */

extern const levin_tensor_ops tensor_ops;

#endif
