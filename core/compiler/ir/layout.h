/* Questions about shapes and strides. The stride of an axis of size 1 never matters. */
#ifndef LEVIN_CORE_IR_LAYOUT_H
#define LEVIN_CORE_IR_LAYOUT_H

#include "core/compiler/ir/graph.h"

#define ROW_MAJOR ((ir_order){{0, 1, 2, 3, 4, 5, 6, 7}})

/* For [N,C,...]. */
ir_order ir_channels_last(int32_t rank);
/* The axes by falling stride. Those of size 1 or stride 0 keep their places. */
ir_order ir_order_of(const ir_graph *g, const ir_layout *layout);
ir_layout ir_dense(ir_graph *g, int32_t rank, const levin_dim *shape, ir_order order);

bool ir_same_shape(const ir_layout *a, const ir_layout *b);
/* The same shape and strides; the offsets may differ. */
bool ir_same_strides(const ir_layout *a, const ir_layout *b);
bool ir_same_view(const ir_value *a, const ir_value *b);
/* Whether it is dense in that order. */
bool ir_has_order(ir_graph *g, const ir_layout *layout, ir_order order);
/* The axes along which it repeats one element, as bits. */
uint32_t ir_broadcast_axes(const ir_layout *layout);
/* `x` with size 1 along those axes. It is only for asking about, and has no node of its own. */
ir_value ir_without_broadcast(const ir_value *x);
/* Whether a value has each element of its root exactly once. */
bool ir_covers_root(ir_graph *g, const ir_value *x);
/* Whether a value is its root in all but name. */
bool ir_is_whole(const ir_value *x);

levin_dim ir_count(ir_graph *g, const ir_layout *layout);

/* Returns "f32[B,8]". */
dim_text ir_describe(const ir_graph *g, const ir_value *x);

static inline uint32_t ir_all_axes(int32_t rank)
{
    return (1U << rank) - 1;
}

/* A negative axis counts from the end. */
static inline levin_dim ir_size(const ir_value *x, int32_t axis)
{
    return x->layout.shape[axis < 0 ? axis + x->layout.rank : axis];
}

#endif
