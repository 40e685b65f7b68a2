#include "plugins/models/pt2/lowering/bindings.h"

#include "plugins/models/pt2/lowering/emit.h"
#include "plugins/models/pt2/lowering/formula.h"
#include "plugins/models/pt2/lowering/state.h"

enum { MAX_VIEW_DEPTH = 1024 };

binding *binding_new(lowering *self, term value)
{
    binding *bound = allocate(self, 1, sizeof *bound);
    bound->value = value;
    bound->root = bound;
    return bound;
}

binding *binding_of(lowering *self, const program_value *value)
{
    const stored_tensor *stored = self->facts[value->index].stored;
    if (stored)
        return state_binding(self, stored);
    if (!self->bindings[value->index])
        give_up(self);
    return self->bindings[value->index];
}

static levin_node take_step(lowering *self, levin_node x, const view_step *step)
{
    switch (step->kind) {
    case VIEW_RESHAPE:
        return EMIT(self, reshape, x, step->shape.rank, step->shape.sizes);
    case VIEW_PERMUTE:
        return EMIT(self, permute, x, step->axes);
    case VIEW_SLICE:
        return EMIT(self, slice, x, step->axis, step->start, step->count, step->stride);
    case VIEW_EXPAND:
        return EMIT(self, expand, x, step->shape.rank, step->shape.sizes);
    default:
        return EMIT(self, detach, x);
    }
}

binding *view_find(const lowering *self, levin_node node)
{
    if (!self->viewed || self->viewed->value.node == node)
        return self->viewed;
    binding *view = self->views;
    while (view && view->value.node != node)
        view = view->next;
    return view;
}

levin_node view_emit(lowering *self, levin_node x, const view_step *step)
{
    const levin_node result = take_step(self, x, step);
    binding *base = view_find(self, x);
    if (base) {
        if (base->depth == MAX_VIEW_DEPTH)
            refuse(self, "is a view of a view, over %d deep.", MAX_VIEW_DEPTH);
        binding *view = binding_new(self, node_term(result));
        view->base = base;
        view->root = base->root;
        view->depth = base->depth + 1;
        view->version = base->root->version;
        view->step = allocate(self, 1, sizeof *step);
        *view->step = *step;
        view->next = self->views;
        self->views = view;
    }
    return result;
}

term binding_read(lowering *self, binding *bound)
{
    if (bound->base && bound->version != bound->root->version) {
        const levin_node base = binding_read(self, bound->base).node;
        bound->value = node_term(take_step(self, base, bound->step));
        bound->version = bound->root->version;
    }
    return bound->value;
}

/* The values of `after` with the gradient of `before`. */
static levin_node keep_gradient(lowering *self, const binding *bound, levin_node before,
                                levin_node after)
{
    if (bound->root->stored || shape_of(self, after).type != LEVIN_F32)
        return emit_detach(self, after);
    return FORMULA(self, "zero = $0 - detach($0); detach($1) + where(zero == 0, zero, 0)", before,
                   after);
}

/* The base of a view that has been overwritten with `value`. */
static levin_node undo_step(lowering *self, const binding *view, levin_node base, levin_node value)
{
    const view_step *step = view->step;
    const levin_shape shape = shape_of(self, base);
    if (step->kind == VIEW_SLICE)
        return EMIT(self, slice_scatter, base, value, step->axis, step->start, step->count,
                    step->stride);
    if (step->kind == VIEW_DETACH)
        return keep_gradient(self, view, base, value);
    if (step->kind == VIEW_PERMUTE) {
        int32_t inverse[LEVIN_MAX_AXES] = {0};
        for (int32_t axis = 0; axis < shape.rank; axis++)
            inverse[step->axes[axis]] = axis;
        return emit_permute(self, value, inverse);
    }
    if (size_product(self, &shape, 0, shape.rank) !=
        size_product(self, &step->shape, 0, step->shape.rank))
        refuse(self, "writes to an expanded tensor. Clone it first.");
    return emit_reshape(self, value, &shape);
}

void binding_follow_update(lowering *self, binding *bound)
{
    bound->value = node_term(EMIT(self, updated, bound->state));
    bound->version++;
}

void binding_write(lowering *self, binding *bound, levin_node value)
{
    for (; bound->base; bound = bound->base)
        value = undo_step(self, bound, binding_read(self, bound->base).node, value);
    if (bound->stored && bound->stored->role != STORED_BUFFER)
        refuse(self, "changes %.100s, which is not a buffer. Only buffers may change in `forward`.",
               bound->stored->name);
    if (bound->stored && !self->is_evaluation) {
        self->ops->update(self->graph, bound->state, value);
        binding_follow_update(self, bound);
    } else {
        bound->value = node_term(value);
        bound->version++;
    }
}

void binding_write_detached(lowering *self, binding *bound, levin_node value)
{
    binding_write(self, bound, keep_gradient(self, bound, binding_read(self, bound).node, value));
}
