/* Reading and adding at positions that are data: gather and scatter-add, each the other's gradient.
 */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

/* Broadcasts an index to the shape of `x`, except along the axis, where it has `count` or keeps its
 * own size. */
static ir_value *expand_index(ir_graph *g, const ir_value *x, int32_t axis, ir_value *index,
                              levin_dim count)
{
    if (ir_wide_type(index->type) != LEVIN_I64)
        ir_refuse(g, "an index must be an integer, but is %s.", ir_describe(g, index).text);
    ir_layout layout = x->layout;
    const int32_t own = axis - (layout.rank - index->layout.rank);
    layout.shape[axis] = count == 1 && own >= 0 ? ir_size(index, own) : count;
    return ir_expand(g, ir_cast(g, index, LEVIN_I64), layout.rank, layout.shape);
}

/* axis. Inputs: x, index. */
static void infer_gather(ir_graph *g, ir_node *node)
{
    const ir_layout *index = &node->inputs[1]->layout;
    const ir_layout layout =
        ir_dense(g, index->rank, index->shape, ir_order_of(g, &node->inputs[0]->layout));
    ir_result(g, node, 0, node->inputs[0]->type, &layout);
    batch_follow(g, node, ~(1U << node->attributes.axis), LEVIN_ALL_AXES);
}

static void differentiate_gather(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_value *x = node->inputs[0], *index = node->inputs[1];
    const int32_t axis = node->attributes.axis;
    if (ir_broadcast_axes(&x->layout))
        gradient_add(g, x, ir_scatter_add(g, ir_expand_as(g, ir_real(g, 0), x), axis, index, dy));
    else
        gradient_replace(g, x, ir_scatter_into(g, gradient_window(g, x), axis, index, dy));
}

static const ir_op op_gather = {"gather", 0, LEVIN_INSTRUCTION_GATHER, infer_gather,
                                differentiate_gather};

ir_value *ir_gather(ir_graph *g, ir_value *x, int32_t axis, ir_value *index)
{
    return ir_apply(g, &op_gather, .inputs = {x, expand_index(g, x, axis, index, 1)},
                    .attributes.axis = axis);
}

/* axis. Inputs: values, index, and the window that they are added to. */
static void infer_scatter_add(ir_graph *g, ir_node *node)
{
    const uint32_t others = ~(1U << node->attributes.axis);
    ir_tied_result(g, node, 0, node->inputs[2]);
    batch_follow(g, node, others, others);
}

static void differentiate_scatter_add(ir_graph *g, const ir_node *node, ir_value *dy)
{
    gradient_add(g, node->inputs[0], ir_gather(g, dy, node->attributes.axis, node->inputs[1]));
    gradient_add(g, node->inputs[2], dy);
}

static const ir_op op_scatter_add = {"scatter_add", 0, LEVIN_INSTRUCTION_SCATTER_ADD,
                                     infer_scatter_add, differentiate_scatter_add};

ir_value *ir_scatter_into(ir_graph *g, ir_value *window, int32_t axis, ir_value *index,
                          ir_value *values)
{
    return ir_apply(g, &op_scatter_add, .inputs = {values, index, window}, .attributes.axis = axis);
}

ir_value *ir_scatter_add(ir_graph *g, ir_value *x, int32_t axis, ir_value *index, ir_value *values)
{
    if (x->type == LEVIN_BOOL)
        ir_refuse(g, "scatter_add needs numbers, but was given %s.", ir_describe(g, x).text);
    const int32_t own = axis - (x->layout.rank - values->layout.rank);
    index = expand_index(g, x, axis, index, 1);
    if (ir_size(index, axis) == 1 && own >= 0)
        index = expand_index(g, x, axis, index, ir_size(values, own));
    values = ir_expand_as(g, ir_cast(g, values, x->type), index);
    return ir_scatter_into(g, ir_copy(g, x, ir_order_of(g, &x->layout)), axis, index, values);
}

ir_value *ir_embedding(ir_graph *g, ir_value *indices, ir_value *table)
{
    if (table->layout.rank != 2 || indices->layout.rank == LEVIN_MAX_AXES)
        ir_refuse(g, "embedding needs indices and a table[V,C], but was given %s and %s.",
                  ir_describe(g, indices).text, ir_describe(g, table).text);
    ir_layout result = indices->layout;
    result.shape[result.rank++] = ir_size(table, 1);
    ir_value *rows = ir_gather(g, table, 0, ir_reshape(g, indices, 2, (levin_dim[]){-1, 1}));
    return ir_reshape(g, rows, result.rank, result.shape);
}
