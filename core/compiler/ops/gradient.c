#include "core/compiler/ops/gradient.h"

#include "core/compiler/ops/ops.h"

/* A root's gradient has the root's shape, but any layout until a view of it is needed. */
static ir_value **slot_of(const ir_value *x)
{
    return &x->root->original->gradient;
}

bool gradient_is_first(ir_graph *g, const ir_value *x)
{
    return !*slot_of(x) && !ir_is_parameter(x) && ir_covers_root(g, x);
}

ir_value *gradient_window(ir_graph *g, ir_value *x)
{
    const ir_value *root = x->root;
    const ir_order order = ir_order_of(g, &root->layout);
    ir_value **slot = slot_of(x);
    if (!*slot && ir_is_parameter(x))
        *slot = ir_external(g, (ir_storage){STORAGE_GRADIENTS, root->storage.index}, LEVIN_F32,
                            root->layout.rank, root->layout.shape);
    else if (!*slot)
        *slot = ir_copy(g, ir_expand_as(g, ir_real(g, 0), root), order);
    else if (ir_is_virtual(*slot) || !ir_same_strides(&(*slot)->layout, &root->layout) ||
             !ir_covers_root(g, *slot))
        *slot = ir_copy(g, *slot, order);
    return ir_restride(g, *slot, &x->layout);
}

void gradient_replace(ir_graph *g, ir_value *x, ir_value *tied_output)
{
    *slot_of(x) = ir_restride(g, tied_output, &x->root->layout);
}

ir_value *gradient_take(ir_graph *g, const ir_value *x)
{
    ir_value **slot = slot_of(x), *sum = *slot;
    if (!sum || !x->trains || ir_is_parameter(x) || !ir_covers_root(g, x) || ir_is_virtual(sum) ||
        !ir_same_strides(&sum->layout, &x->root->layout))
        return NULL;
    *slot = NULL;
    return ir_restride(g, sum, &x->layout);
}

void gradient_add(ir_graph *g, ir_value *x, ir_value *term)
{
    if (!x || !x->trains)
        return;
    ir_value compact = *x;
    const uint32_t repeated = ir_broadcast_axes(&x->layout);
    for (int32_t axis = 0; axis < x->layout.rank; axis++)
        compact.layout.shape[axis] = repeated & 1U << axis ? 1 : x->layout.shape[axis];
    term = ir_reduce(g, LEVIN_REDUCE_SUM, term, repeated);

    ir_value **slot = slot_of(x);
    if (ir_is_whole(&compact) && !ir_is_parameter(x)) {
        *slot = *slot ? ir_add(g, *slot, term) : term;
    } else if (gradient_is_first(g, &compact)) {
        term = ir_conform(g, term, ir_order_of(g, &compact.layout));
        *slot = ir_restride(g, term, &x->root->layout);
    } else {
        gradient_replace(g, x, ir_update(g, gradient_window(g, &compact), term, UPDATE_ADDS));
    }
}
