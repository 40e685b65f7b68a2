/* Matrix products. A product with one matrix on the right is a linear layer, which has tuned
 * kernels with a fused bias, activation and residual. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

static ir_value *multiply_batches(ir_graph *g, ir_value *a, ir_value *b);

static ir_value *transpose(ir_graph *g, ir_value *x)
{
    return ir_swap_axes(g, x, x->layout.rank - 2, x->layout.rank - 1);
}

/* Whether a library's GEMM takes each matrix as it lies, by rows or by columns. */
static bool has_unit_stride(const ir_value *x)
{
    const int32_t rows = x->layout.rank - 2, columns = rows + 1;
    const levin_dim *shape = x->layout.shape, *strides = x->layout.strides;
    return ir_broadcast_axes(&x->layout) >> rows == 0 &&
           ((strides[columns] == 1 && shape[columns] != 1) ||
            (strides[rows] == 1 && shape[rows] != 1));
}

static void infer_matmul(ir_graph *g, ir_node *node)
{
    for (int i = 0; i < 2; i++)
        if (!has_unit_stride(node->inputs[i]))
            node->inputs[i] = ir_conform(g, node->inputs[i], ROW_MAJOR);
    ir_layout layout = node->inputs[0]->layout;
    const int32_t last = layout.rank - 1;
    layout.shape[last] = ir_size(node->inputs[1], last);
    layout = ir_dense(g, layout.rank, layout.shape, ROW_MAJOR);
    ir_result(g, node, 0, LEVIN_F32, &layout);
    batch_follow(g, node, ~(1U << last), ~(1U << (last - 1)));
}

/* Adds left @ right to the gradient of `x`, computed in the order in which `x` is stored. */
static void add_product(ir_graph *g, ir_value *x, ir_value *left, ir_value *right)
{
    if (!x->trains)
        return;
    if (ir_size(x, -1) == 1 || x->layout.strides[x->layout.rank - 1] == 1)
        gradient_add(g, x, multiply_batches(g, left, right));
    else
        gradient_add(g, x,
                     transpose(g, multiply_batches(g, transpose(g, right), transpose(g, left))));
}

static void differentiate_matmul(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_value *a = node->inputs[0], *b = node->inputs[1];
    add_product(g, a, dy, transpose(g, b));
    add_product(g, b, transpose(g, a), dy);
}

static const ir_op op_matmul = {"matmul", 0, LEVIN_INSTRUCTION_MATMUL, infer_matmul,
                                differentiate_matmul};

static ir_value *multiply_batches(ir_graph *g, ir_value *a, ir_value *b)
{
    const int32_t rank = a->layout.rank > b->layout.rank ? a->layout.rank : b->layout.rank;
    ir_value *operands[] = {a, b};
    levin_dim shape[LEVIN_MAX_AXES];
    for (int32_t axis = 3; axis <= rank; axis++) {
        const levin_dim size = axis <= a->layout.rank ? ir_size(a, -axis) : 1;
        shape[rank - axis] = size == 1 && axis <= b->layout.rank ? ir_size(b, -axis) : size;
    }
    for (int i = 0; i < 2; i++) {
        shape[rank - 2] = ir_size(operands[i], -2);
        shape[rank - 1] = ir_size(operands[i], -1);
        operands[i] = ir_expand(g, operands[i], rank, shape);
    }
    return ir_apply(g, &op_matmul, .inputs = {operands[0], operands[1]});
}

ir_value *ir_matmul(ir_graph *g, ir_value *a, ir_value *b)
{
    if (a->type != LEVIN_F32 || b->type != LEVIN_F32 || a->layout.rank < 2 || b->layout.rank < 2 ||
        ir_size(a, -1) != ir_size(b, -2))
        ir_refuse(g, "matmul needs real a[...,M,K] and b[...,K,N], but was given %s and %s.",
                  ir_describe(g, a).text, ir_describe(g, b).text);
    return b->layout.rank == 2 ? ir_linear(g, a, transpose(g, b), NULL) : multiply_batches(g, a, b);
}

ir_value *ir_linear_general(ir_graph *g, ir_value *x, ir_value *weight, ir_value *bias)
{
    ir_layout result = x->layout;
    result.shape[result.rank - 1] = ir_size(weight, 0);
    ir_value *rows = ir_reshape(g, x, 2, (levin_dim[]){-1, ir_size(x, -1)});
    ir_value *y = multiply_batches(g, rows, transpose(g, weight));
    y = ir_reshape(g, y, result.rank, result.shape);
    return bias ? ir_add(g, y, bias) : y;
}

ir_value *ir_linear(ir_graph *g, ir_value *x, ir_value *weight, ir_value *bias)
{
    if (x->type != LEVIN_F32 || weight->type != LEVIN_F32 || x->layout.rank < 1 ||
        weight->layout.rank != 2 || ir_size(x, -1) != ir_size(weight, 1))
        ir_refuse(g, "linear needs real x[...,I] and weight[O,I], but was given %s and %s.",
                  ir_describe(g, x).text, ir_describe(g, weight).text);
    if (bias)
        bias = ir_expand(g, ir_cast(g, bias, LEVIN_F32), 1, weight->layout.shape);
    if (x->layout.rank > LEVIN_MAX_RANK)
        return ir_linear_general(g, x, weight, bias);
    ir_layer layer = ir_layer_of(LEVIN_OP_LINEAR);
    layer.ints[0] = !ir_has_order(g, &weight->layout, ROW_MAJOR) && weight->layout.strides[0] == 1;
    weight = layer.ints[0] ? transpose(g, weight) : weight;
    return ir_apply_layer(g, &layer, (ir_value *[LEVIN_OP_INPUTS]){x, weight, bias}, NULL);
}
