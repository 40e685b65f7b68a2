/* Square, two-dimensional pools as composites. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

/* Both operations have the reduction as `function`, the window, and its size as `integer`. */
static void infer_pool(ir_graph *g, ir_node *node)
{
    const ir_attributes *given = &node->attributes;
    const ir_value *x = node->inputs[0] = ir_conform(g, node->inputs[0], ir_channels_last(4));
    ir_layout layout = x->layout;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t room =
            ir_size(x, 2 + axis) + 2 * given->window.padding[axis] - given->integer;
        layout.shape[2 + axis] = room / given->window.stride[axis] + 1;
    }
    layout = ir_dense(g, 4, layout.shape, ir_channels_last(4));
    ir_result(g, node, 0, LEVIN_F32, &layout);
    if (given->function == LEVIN_REDUCE_MAX && x->trains && g->mode == LEVIN_PASS_TRAIN) {
        ir_value *positions = ir_result(g, node, 1, LEVIN_F32, &layout);
        positions->learned = positions->trains = false;
    }
    batch_follow(g, node, 1, 0);
}

/* layout.shape is the image's. */
static void infer_pool_gradient(ir_graph *g, ir_node *node)
{
    node->inputs[0] = ir_conform(g, node->inputs[0], ir_channels_last(4));
    const ir_layout layout = ir_dense(g, 4, node->attributes.layout.shape, ir_channels_last(4));
    ir_result(g, node, 0, LEVIN_F32, &layout);
}

static const ir_op op_pool_gradient = {"pool_gradient", 0, LEVIN_INSTRUCTION_POOL_GRADIENT,
                                       infer_pool_gradient};

static void differentiate_pool(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_attributes attributes = node->attributes;
    attributes.layout = node->inputs[0]->layout;
    gradient_add(
        g, node->inputs[0],
        ir_apply(g, &op_pool_gradient, .inputs = {dy, node->outputs[1]}, .attributes = attributes));
}

static void decompose_pool(ir_graph *g, const ir_node *node, ir_value **results)
{
    const ir_attributes *given = &node->attributes;
    const bool averages = given->function == LEVIN_REDUCE_SUM;
    results[0] =
        ir_pool_general(g, averages ? LEVIN_OP_AVERAGE_POOL : LEVIN_OP_MAX_POOL, node->inputs[0],
                        (int64_t[3]){given->integer, given->integer}, &given->window);
}

const ir_op op_pool = {"pool",        0, LEVIN_INSTRUCTION_POOL, infer_pool, differentiate_pool,
                       decompose_pool};

ir_value *ir_pool_composite(ir_graph *g, int32_t code, ir_value *x, const int64_t *size,
                            const levin_window *window)
{
    const int32_t reduction = code == LEVIN_OP_MAX_POOL ? LEVIN_REDUCE_MAX : LEVIN_REDUCE_SUM;
    return ir_apply(g, &op_pool, .inputs = {x},
                    .attributes = {.function = reduction, .integer = size[0], .window = *window});
}
