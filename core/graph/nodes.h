/* What a model declared: units, parameters, and nodes in the order in which they can be computed.
 */
#ifndef LEVIN_CORE_NODES_H
#define LEVIN_CORE_NODES_H

#include "core/runtime/network.h"
#include "sdk/support/shape.h"

#include <levin/graph.h>
#include <stdbool.h>

/* Far beyond any machine, yet low enough that no sum or product of sizes overflows. */
#define MOST_ELEMENTS (INT64_C(1) << 46)
#define MOST_NODES 65536

typedef struct node {
    levin_graph_op operation; /* Code 0 for the input, the target and parameters. */
    levin_custom_op custom;
    char name[48];
    levin_tensor sample; /* Row-major, without the batch axis. */
    levin_node source;   /* The node whose memory this one views; itself if it is no view. */
    uint32_t unit;
    int32_t parameter; /* Its index, or -1. */
    bool batched;      /* It has a value for each sample. */
    bool image;        /* Its memory is channels-last. */
    bool learned;      /* It depends on a parameter. */
} node;

typedef struct blueprint {
    levin_schema schema;
    node *nodes; /* Node 0 is all zero. */
    levin_node node_count;
    levin_node input, target, loss;
    model_parameter *parameters;
    uint32_t parameter_count;
    levin_unit *units;
    uint32_t unit_count;
} blueprint;

/* Runs the model's `build`. `self` starts zeroed, and needs `blueprint_free` even on failure. */
levin_status blueprint_build(blueprint *self, const instance *model, const levin_schema *schema,
                             levin_error *error);
void blueprint_free(blueprint *self);

/* An operation's name, or NULL if a model cannot ask for it. */
const char *operation_name(int32_t code);
/* Checks the inputs and attributes of `made->operation`, and sets `sample` and `batched`. */
levin_status node_infer(const blueprint *graph, node *made, levin_error *error);

/* Whether every size is positive and their product is at most MOST_ELEMENTS. */
bool shape_is_sound(int32_t rank, const int64_t *shape);
bool shapes_equal(const levin_tensor *a, const levin_tensor *b);

static inline bool node_is_view(const node *self)
{
    return self->operation.code == LEVIN_OP_RESHAPE || self->operation.code == LEVIN_OP_FIRST_ROWS;
}

static inline bool node_is_loss(const node *self)
{
    return self->operation.code == LEVIN_OP_CROSS_ENTROPY ||
           self->operation.code == LEVIN_OP_MEAN_SQUARED_ERROR ||
           (self->custom.flags & LEVIN_CUSTOM_LOSS) != 0;
}

static inline int64_t node_elements(const node *self, int64_t samples)
{
    return levin_tensor_count(&self->sample) * (self->batched ? samples : 1);
}

#endif
