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

/* Slices such as queries, keys and values often divide a tensor's columns among them. Their terms
 * are held back, since the gradient is then their concatenation, and needs no zeros to add to. */
typedef struct gradient_part {
    struct gradient_part *next;
    ir_layout layout;
    int64_t columns,
        row; /* It has `columns` of each `row` elements, from the layout's offset on. */
    ir_value *sum;
} gradient_part;

enum { MOST_PARTS = 4 };

/* Returns false unless `x` is such a range of columns. */
static bool find_columns(ir_graph *g, const ir_value *x, gradient_part *part)
{
    const ir_layout *layout = &x->layout;
    const ir_order order = ir_order_of(g, layout);
    levin_dim extent = 1;
    *part = (gradient_part){.layout = *layout};
    for (int32_t place = layout->rank - 1; place >= 0; place--) {
        const levin_dim size = layout->shape[order.axes[place]];
        const levin_dim stride = layout->strides[order.axes[place]];
        if (size == 1)
            continue;
        if (stride != extent && part->row)
            return false;
        if (stride != extent) {
            part->columns = extent;
            part->row = stride;
        }
        extent = dim_multiply(g->context, stride, size);
    }
    return part->row && extent == ir_count(g, &x->root->layout) &&
           !levin_dim_is_symbolic(part->columns) && !levin_dim_is_symbolic(part->row) &&
           !levin_dim_is_symbolic(layout->offset) && layout->offset + part->columns <= part->row;
}

/* Holds a term back if its columns are those of an earlier one, or are clear of all of them. */
static bool add_part(ir_graph *g, const ir_value *x, ir_value *term)
{
    gradient_part part, **link = &x->root->original->parts;
    if (ir_is_parameter(x) || !find_columns(g, x, &part))
        return false;
    const int64_t first = part.layout.offset;
    for (int count = 1; *link; link = &(*link)->next, count++) {
        gradient_part *other = *link;
        if (other->layout.offset == first && ir_same_strides(&other->layout, &part.layout)) {
            other->sum = ir_add(g, other->sum, term);
            return true;
        }
        if (count == MOST_PARTS || other->row != part.row ||
            (first < other->layout.offset + other->columns &&
             other->layout.offset < first + part.columns))
            return false;
    }
    part.sum = term;
    *(*link = IR_NEW(g, gradient_part, 1)) = part;
    return true;
}

ir_value *gradient_of(ir_graph *g, ir_value *root)
{
    int64_t columns = 0;
    for (const gradient_part *part = root->parts; part; part = part->next)
        columns += part->columns;
    const bool divided = root->parts && !root->gradient && columns == root->parts->row;
    if (divided)
        root->gradient = ir_empty(g, LEVIN_F32, root->layout.rank, root->layout.shape,
                                  ir_order_of(g, &root->layout));
    for (; root->parts; root->parts = root->parts->next) {
        ir_value view = *root;
        view.layout = root->parts->layout;
        gradient_replace(g, root,
                         ir_update(g, gradient_window(g, &view), root->parts->sum,
                                   divided ? UPDATE_FIRST : UPDATE_ADDS));
    }
    return root->gradient;
}

void gradient_add(ir_graph *g, ir_value *x, ir_value *term)
{
    if (!x || !x->trains)
        return;
    ir_value compact = ir_without_broadcast(x);
    term = ir_reduce(g, LEVIN_REDUCE_SUM, term, ir_broadcast_axes(&x->layout));

    ir_value **slot = slot_of(x);
    if (ir_is_whole(&compact) && !ir_is_parameter(x)) {
        *slot = *slot ? ir_add(g, *slot, term) : term;
    } else if (gradient_is_first(g, &compact)) {
        term = ir_conform(g, term, ir_order_of(g, &compact.layout));
        *slot = ir_restride(g, term, &x->root->layout);
    } else if (!add_part(g, &compact, term)) {
        gradient_replace(g, x, ir_update(g, gradient_window(g, &compact), term, UPDATE_ADDS));
    }
}
