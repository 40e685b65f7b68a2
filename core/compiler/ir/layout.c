#include "core/compiler/ir/layout.h"

#include <string.h>

/* Symbolic strides are compared at these sizes. */
static const dim_values LARGE = {1 << 12, 1 << 12};

ir_order ir_channels_last(int32_t rank)
{
    ir_order order = ROW_MAJOR;
    for (int32_t place = 1; place < rank; place++)
        order.axes[place] = (int8_t)(place + 1 < rank ? place + 1 : 1);
    return order;
}

ir_order ir_order_of(const ir_graph *g, const ir_layout *layout)
{
    ir_order order = ROW_MAJOR;
    double strides[LEVIN_MAX_AXES];
    for (int32_t axis = 0; axis < layout->rank; axis++)
        strides[axis] =
            layout->shape[axis] == 1 ? 0 : dim_estimate(g->context, layout->strides[axis], LARGE);
    for (int32_t outer = 0; outer < layout->rank; outer++)
        for (int32_t inner = outer + 1; inner < layout->rank; inner++) {
            const int8_t a = order.axes[outer], b = order.axes[inner];
            if (strides[a] != 0 && strides[a] < strides[b]) {
                order.axes[outer] = b;
                order.axes[inner] = a;
            }
        }
    return order;
}

ir_layout ir_dense(ir_graph *g, int32_t rank, const levin_dim *shape, ir_order order)
{
    ir_layout layout = {.rank = rank};
    levin_dim stride = 1;
    for (int32_t place = rank - 1; place >= 0; place--) {
        const int8_t axis = order.axes[place];
        layout.shape[axis] = shape[axis];
        layout.strides[axis] = stride;
        stride = dim_multiply(g->context, stride, shape[axis]);
    }
    return layout;
}

bool ir_same_shape(const ir_layout *a, const ir_layout *b)
{
    return a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof a->shape[0]) == 0;
}

bool ir_same_strides(const ir_layout *a, const ir_layout *b)
{
    bool same = ir_same_shape(a, b);
    for (int32_t axis = 0; axis < a->rank && same; axis++)
        same = a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    return same;
}

bool ir_same_view(const ir_value *a, const ir_value *b)
{
    return a->root == b->root && a->layout.offset == b->layout.offset &&
           ir_same_strides(&a->layout, &b->layout);
}

bool ir_has_order(ir_graph *g, const ir_layout *layout, ir_order order)
{
    const ir_layout dense = ir_dense(g, layout->rank, layout->shape, order);
    return ir_same_strides(layout, &dense);
}

uint32_t ir_broadcast_axes(const ir_layout *layout)
{
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < layout->rank; axis++)
        axes |= (uint32_t)(layout->strides[axis] == 0 && layout->shape[axis] != 1) << axis;
    return axes;
}

ir_value ir_without_broadcast(const ir_value *x)
{
    ir_value compact = *x;
    const uint32_t repeated = ir_broadcast_axes(&x->layout);
    for (int32_t axis = 0; axis < x->layout.rank; axis++)
        compact.layout.shape[axis] = repeated & 1U << axis ? 1 : x->layout.shape[axis];
    return compact;
}

/* Views repeat elements only by broadcasting, so it is enough to count them. */
bool ir_covers_root(ir_graph *g, const ir_value *x)
{
    return x->layout.offset == 0 && !ir_broadcast_axes(&x->layout) &&
           ir_count(g, &x->layout) == ir_count(g, &x->root->layout);
}

bool ir_is_whole(const ir_value *x)
{
    return x->layout.offset == 0 && ir_same_strides(&x->layout, &x->root->layout);
}

levin_dim ir_count(ir_graph *g, const ir_layout *layout)
{
    return dim_product(g->context, layout->rank, layout->shape);
}

dim_text ir_describe(const ir_graph *g, const ir_value *x)
{
    static const char *const types[] = {
        [LEVIN_F32] = "f32", [LEVIN_F64] = "f64",   [LEVIN_I32] = "i32",  [LEVIN_U8] = "u8",
        [LEVIN_I64] = "i64", [LEVIN_BOOL] = "bool", [LEVIN_BF16] = "bf16"};
    const dim_text shape = dim_format_list(g->context, x->layout.rank, x->layout.shape);
    dim_text result;
    (void)snprintf(result.text, sizeof result.text, "%s%.200s", types[x->type], shape.text);
    return result;
}
