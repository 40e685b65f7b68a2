/* Views: other arrangements of a root's elements. They cost nothing, and need no gradient rules. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/ops.h"

#include <inttypes.h>
#include <string.h>

static ir_layout checked_shape(ir_graph *g, int32_t rank, const levin_dim *shape)
{
    if (rank < 0 || rank > LEVIN_MAX_AXES)
        ir_refuse(g, "a tensor would have %d axes, but the most is %d.", rank, LEVIN_MAX_AXES);
    ir_layout layout = {.rank = rank};
    for (int32_t axis = 0; axis < rank; axis++) {
        layout.shape[axis] = shape[axis];
        if (!levin_dim_is_symbolic(shape[axis]) && shape[axis] < 1)
            ir_refuse(g, "a tensor would have the shape %s, which is empty.",
                      dim_format_list(g->context, rank, shape).text);
    }
    return layout;
}

/* Finds strides with which `to` has the elements of `from` in the same row-major order. Each run
 * of axes that step evenly through memory can be split anew; nothing else can. */
static bool find_strides(ir_graph *g, const ir_layout *from, ir_layout *to)
{
    int32_t next = to->rank - 1;
    for (int32_t axis = from->rank - 1; axis >= 0;) {
        const levin_dim stride = from->strides[axis];
        levin_dim left = from->shape[axis--];
        while (left != 1 && axis >= 0 &&
               (from->shape[axis] == 1 ||
                from->strides[axis] == dim_multiply(g->context, stride, left)))
            left = dim_multiply(g->context, left, from->shape[axis--]);
        for (levin_dim step = stride; left != 1; next--) {
            if (next < 0 || !dim_divide(g->context, left, to->shape[next], &left))
                return false;
            to->strides[next] = step;
            step = dim_multiply(g->context, step, to->shape[next]);
        }
    }
    to->offset = from->offset;
    return true;
}

/* layout.shape. */
static void infer_reshape(ir_graph *g, ir_node *node)
{
    ir_layout layout = node->attributes.layout;
    if (!find_strides(g, &node->inputs[0]->layout, &layout)) {
        node->inputs[0] = ir_copy(g, node->inputs[0], ROW_MAJOR);
        layout = ir_dense(g, layout.rank, layout.shape, ROW_MAJOR);
    }
    ir_view_result(g, node, &layout);
    batch_reshape(g, node);
}

const ir_op op_reshape = {"reshape", OP_VIEW, .infer = infer_reshape};

ir_value *ir_reshape(ir_graph *g, ir_value *x, int32_t rank, const levin_dim *shape)
{
    levin_dim sizes[LEVIN_MAX_AXES], *open = NULL;
    for (int32_t axis = 0; axis < rank && axis < LEVIN_MAX_AXES; axis++) {
        open = !open && shape[axis] == -1 ? &sizes[axis] : open;
        sizes[axis] = open == &sizes[axis] ? 1 : shape[axis];
    }
    const levin_dim count = ir_count(g, &x->layout);
    ir_layout layout = checked_shape(g, rank, sizes);
    if (open ? !dim_divide(g->context, count, ir_count(g, &layout), &layout.shape[open - sizes])
             : count != ir_count(g, &layout))
        ir_refuse(g, "%s cannot be reshaped to %s for every batch.", ir_describe(g, x).text,
                  dim_format_list(g->context, rank, shape).text);
    if (ir_same_shape(&layout, &x->layout))
        return x;
    return ir_apply(g, &op_reshape, .inputs = {x}, .attributes.layout = layout);
}

ir_value *ir_reshape_as(ir_graph *g, ir_value *x, const ir_value *like)
{
    return ir_reshape(g, x, like->layout.rank, like->layout.shape);
}

ir_value *ir_unsqueeze(ir_graph *g, ir_value *x, int32_t axis)
{
    levin_dim shape[LEVIN_MAX_AXES + 1];
    for (int32_t at = 0; at <= x->layout.rank; at++)
        shape[at] = at == axis ? 1 : x->layout.shape[at - (at > axis)];
    return ir_reshape(g, x, x->layout.rank + 1, shape);
}

ir_value *ir_squeeze(ir_graph *g, ir_value *x, uint32_t axes)
{
    levin_dim shape[LEVIN_MAX_AXES];
    int32_t rank = 0;
    for (int32_t axis = 0; axis < x->layout.rank; axis++)
        if (!(axes & 1U << axis))
            shape[rank++] = x->layout.shape[axis];
    return ir_reshape(g, x, rank, shape);
}

/* order: the input's axis for each of the result's. */
static void infer_permute(ir_graph *g, ir_node *node)
{
    const ir_value *x = node->inputs[0];
    ir_value *result = ir_view_result(g, node, &x->layout);
    for (int32_t axis = 0; axis < x->layout.rank; axis++) {
        const int8_t from = node->attributes.order.axes[axis];
        result->layout.shape[axis] = x->layout.shape[from];
        result->layout.strides[axis] = x->layout.strides[from];
        if (from == x->batching.axis)
            result->batching.axis = axis;
    }
}

static const ir_op op_permute = {"permute", OP_VIEW, .infer = infer_permute};

ir_value *ir_permute(ir_graph *g, ir_value *x, ir_order axes)
{
    if (memcmp(axes.axes, ROW_MAJOR.axes, (size_t)x->layout.rank) == 0)
        return x;
    return ir_apply(g, &op_permute, .inputs = {x}, .attributes.order = axes);
}

ir_value *ir_swap_axes(ir_graph *g, ir_value *x, int32_t a, int32_t b)
{
    ir_order axes = ROW_MAJOR;
    axes.axes[a] = (int8_t)b;
    axes.axes[b] = (int8_t)a;
    return ir_permute(g, x, axes);
}

/* axis, slice. Bounds that are symbolic are checked for each batch, by `ir_check_sizes`. */
static void infer_slice(ir_graph *g, ir_node *node)
{
    const ir_attributes *given = &node->attributes;
    const ir_value *x = node->inputs[0];
    const levin_dim stride = x->layout.strides[given->axis];
    ir_layout layout = x->layout;
    layout.shape[given->axis] = given->slice.count;
    layout.strides[given->axis] = dim_multiply(g->context, stride, given->slice.step);
    layout.offset =
        dim_add(g->context, layout.offset, dim_multiply(g->context, stride, given->slice.start));
    ir_view_result(g, node, &layout);
    if (dim_has_batch(g->context, given->slice.start) ||
        dim_has_batch(g->context, given->slice.count) ||
        dim_has_batch(g->context, ir_size(x, given->axis)))
        batch_couple(node, "a slice along the batch axis");
}

const ir_op op_slice = {"slice", OP_VIEW, .infer = infer_slice};

static bool is_negative(levin_dim size)
{
    return !levin_dim_is_symbolic(size) && size < 0;
}

ir_value *ir_slice(ir_graph *g, ir_value *x, int32_t axis, levin_dim start, levin_dim count,
                   int64_t step)
{
    ir_context *context = g->context;
    if (start == 0 && count == ir_size(x, axis) && step == 1)
        return x;
    const levin_dim further = dim_subtract(context, count, 1);
    const levin_dim last =
        dim_add(context, start, dim_multiply(context, further, step > 0 ? step : 0));
    const levin_dim after = dim_subtract(context, dim_subtract(context, ir_size(x, axis), 1), last);
    if (step < 1 || is_negative(start) || is_negative(further) || is_negative(after))
        ir_refuse(g, "axis %d of %s has no slice of %s elements from %s on, %" PRId64 " apart.",
                  axis, ir_describe(g, x).text, dim_format(context, count).text,
                  dim_format(context, start).text, step);
    return ir_apply(g, &op_slice, .inputs = {x},
                    .attributes = {.axis = axis, .slice = {start, count, step}});
}

/* layout.shape. */
static void infer_expand(ir_graph *g, ir_node *node)
{
    const ir_layout *from = &node->inputs[0]->layout;
    ir_layout layout = node->attributes.layout;
    const int32_t added = layout.rank - from->rank;
    layout.offset = from->offset;
    for (int32_t axis = 0; axis < from->rank; axis++)
        layout.strides[added + axis] = from->shape[axis] == 1 ? 0 : from->strides[axis];
    ir_view_result(g, node, &layout);
    batch_broadcast(g, node);
}

const ir_op op_expand = {"expand", OP_VIEW, .infer = infer_expand};

ir_value *ir_expand(ir_graph *g, ir_value *x, int32_t rank, const levin_dim *shape)
{
    const ir_layout layout = checked_shape(g, rank, shape);
    bool fits = x->layout.rank <= rank;
    for (int32_t axis = 1; axis <= x->layout.rank && fits; axis++)
        fits = ir_size(x, -axis) == 1 || ir_size(x, -axis) == shape[rank - axis];
    if (!fits)
        ir_refuse(g, "%s does not broadcast to %s.", ir_describe(g, x).text,
                  dim_format_list(g->context, rank, shape).text);
    if (ir_same_shape(&layout, &x->layout))
        return x;
    return ir_apply(g, &op_expand, .inputs = {x}, .attributes.layout = layout);
}

ir_value *ir_expand_as(ir_graph *g, ir_value *x, const ir_value *like)
{
    return ir_expand(g, x, like->layout.rank, like->layout.shape);
}

static void infer_detach(ir_graph *g, ir_node *node)
{
    ir_value *result = ir_view_result(g, node, &node->inputs[0]->layout);
    result->learned = result->trains = false;
}

static const ir_op op_detach = {"detach", OP_VIEW, .infer = infer_detach};

ir_value *ir_detach(ir_graph *g, ir_value *x)
{
    return x->type == LEVIN_F32 ? ir_apply(g, &op_detach, .inputs = {x}) : x;
}

/* layout. */
static void infer_restride(ir_graph *g, ir_node *node)
{
    ir_layout layout = node->attributes.layout;
    layout.offset = dim_add(g->context, layout.offset, node->inputs[0]->layout.offset);
    ir_view_result(g, node, &layout)->batching = (ir_batching){BATCH_INVARIANT};
    batch_broadcast(g, node);
}

static const ir_op op_restride = {"restride", OP_VIEW, .infer = infer_restride};

ir_value *ir_restride(ir_graph *g, ir_value *x, const ir_layout *layout)
{
    if (layout->offset == 0 && ir_same_strides(layout, &x->layout))
        return x;
    return ir_apply(g, &op_restride, .inputs = {x}, .attributes.layout = *layout);
}

static levin_dim elements_after(ir_graph *g, const ir_value *x, int32_t axis)
{
    return dim_product(g->context, x->layout.rank - axis - 1, x->layout.shape + axis + 1);
}

int32_t ir_viewed_axis(ir_graph *g, const ir_node *view, int32_t axis)
{
    const ir_value *x = view->inputs[0], *y = view->outputs[0];
    if (view->op == &op_permute)
        return view->attributes.order.axes[axis];
    if (view->op == &op_slice)
        return axis == view->attributes.axis ? -1 : axis;
    if (view->op == &op_expand) {
        const int32_t own = axis - (y->layout.rank - x->layout.rank);
        return own >= 0 && ir_size(x, own) != 1 ? own : -1;
    }
    for (int32_t own = 0; view->op == &op_reshape && own < x->layout.rank; own++)
        if (ir_size(x, own) == ir_size(y, axis) &&
            elements_after(g, x, own) == elements_after(g, y, axis))
            return own;
    return -1;
}

ir_value *ir_view_like(ir_graph *g, const ir_node *view, ir_value *x, int32_t axis, levin_dim size)
{
    ir_attributes attributes = view->attributes;
    if (view->op == &op_reshape || view->op == &op_expand)
        attributes.layout.shape[axis] = size;
    return ir_apply(g, view->op, .inputs = {x}, .attributes = attributes);
}
