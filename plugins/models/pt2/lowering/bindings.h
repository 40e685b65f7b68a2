/* What each value of the program is in the graph, which never changes anything in place.
 *
 * A view's binding keeps its base and the one step that leads from there. A write to a view is
 * undone step by step into a new node for the base, whose version rises; any other view of that
 * base takes its steps again when it is next read. */
#ifndef LEVIN_PT2_BINDINGS_H
#define LEVIN_PT2_BINDINGS_H

#include "plugins/models/pt2/lowering/lowering.h"

typedef struct view_step {
    enum { VIEW_RESHAPE, VIEW_PERMUTE, VIEW_SLICE, VIEW_EXPAND, VIEW_DETACH } kind;
    levin_shape shape; /* Of a reshape or an expansion. */
    int32_t axes[LEVIN_MAX_AXES];
    int32_t axis;
    levin_dim start, count;
    int64_t stride;
} view_step;

typedef struct binding {
    term value;           /* Absent for a result that its rule does not compute. */
    struct binding *base; /* NULL unless it is a view. */
    struct binding *root; /* The last of its bases, or itself. */
    struct binding *next; /* The previous view that the same node emitted. */
    view_step *step;
    int32_t depth;
    uint32_t version;            /* Of the root, when `value` was computed. */
    const stored_tensor *stored; /* What a root is, if it is stored. */
    levin_node state;            /* A parameter's or a buffer's own node. */
} binding;

binding *binding_new(lowering *self, term value);
/* Declares a stored tensor at its first use. Gives up on a value that could not be lowered. */
binding *binding_of(lowering *self, const program_value *value);
term binding_read(lowering *self, binding *bound);
/* `value` has the binding's type and shape. */
void binding_write(lowering *self, binding *bound, levin_node value);
/* Like a write under no_grad: gradients flow back as if the values had not changed. */
void binding_write_detached(lowering *self, binding *bound, levin_node value);
/* Follows a buffer that an operation of the graph has updated by itself. */
void binding_follow_update(lowering *self, binding *bound);

/* Emits a step. While a view operator is lowered, the result also gets a binding. */
levin_node view_emit(lowering *self, levin_node x, const view_step *step);
/* The binding of the viewed argument, or of a view of it, that has this node; or NULL. */
binding *view_find(const lowering *self, levin_node node);

#endif
