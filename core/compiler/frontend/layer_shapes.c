/* What each call of levin/graph.h accepts, in that header's terms: one sample's shapes. */
#include "core/compiler/frontend/layer_shapes.h"

#include "core/compiler/ir/dim.h"
#include "sdk/support/shape.h"

#include <inttypes.h>
#include <string.h>

/* One use of an operation. An absent input has type 0. */
typedef struct layer_use {
    const layer_operand *x, *second, *third;
    const int64_t *ints;
    double real;
    levin_graph_op *operation;
    levin_tensor *result; /* Starts as the first input's shape. */
} layer_use;

bool shape_is_sound(int32_t rank, const int64_t *shape)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 1 || shape[axis] > MOST_ELEMENTS / count)
            return false;
        count *= shape[axis];
    }
    return true;
}

static bool shapes_equal(const levin_tensor *a, const levin_tensor *b)
{
    return a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof a->shape[0]) == 0;
}

static bool is_real(const layer_operand *x)
{
    return x->sample.type == LEVIN_F32;
}

static bool is_image(const layer_operand *x)
{
    return is_real(x) && x->batched && x->sample.rank == 3;
}

static bool is_weight(const layer_operand *x, int32_t rank)
{
    return is_real(x) && !x->batched && x->sample.rank == rank;
}

static bool is_vector(const layer_operand *x, int64_t length)
{
    return is_weight(x, 1) && x->sample.shape[0] == length;
}

static bool is_bias(const layer_operand *x, int64_t length)
{
    return x->sample.type == 0 || is_vector(x, length);
}

/* The length of a real node's last axis, or 0. */
static int64_t width_of(const layer_operand *x)
{
    return is_real(x) && x->sample.rank > 0 ? x->sample.shape[x->sample.rank - 1] : 0;
}

static bool infer_linear(const layer_use *use)
{
    const int64_t *weight = use->second->sample.shape;
    const int transposed = use->ints[0] != 0;
    if (!is_weight(use->second, 2) || width_of(use->x) != weight[!transposed])
        return false;
    use->result->shape[use->result->rank - 1] = weight[transposed];
    return is_bias(use->third, weight[transposed]);
}

static bool slide_window(levin_tensor *image, const int64_t window[2], int64_t stride,
                         int64_t padding)
{
    if (stride < 1 || padding < 0 || padding > INT32_MAX)
        return false;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t padded = image->shape[1 + axis] + 2 * padding;
        if (window[axis] < 1 || window[axis] > padded)
            return false;
        image->shape[1 + axis] = (padded - window[axis]) / stride + 1;
    }
    return true;
}

static bool infer_convolution(const layer_use *use)
{
    const int64_t *weight = use->second->sample.shape;
    if (!is_image(use->x) || !is_weight(use->second, 4) || weight[1] != use->x->sample.shape[0])
        return false;
    use->result->shape[0] = weight[0];
    return is_bias(use->third, weight[0]) && use->ints[2] == 0 &&
           slide_window(use->result, weight + 2, use->ints[0], use->ints[1]);
}

static bool infer_pool(const layer_use *use)
{
    const int64_t window[] = {use->ints[0], use->ints[0]};
    return is_image(use->x) && use->ints[2] <= use->ints[0] / 2 &&
           slide_window(use->result, window, use->ints[1], use->ints[2]);
}

static bool infer_embedding(const layer_use *use)
{
    if (use->x->sample.type != LEVIN_I32 || !is_weight(use->second, 2))
        return false;
    /* Tokens are batched, so their rank leaves room for one more axis. */
    use->result->type = LEVIN_F32;
    use->result->shape[use->result->rank++] = use->second->sample.shape[1];
    return true;
}

static bool infer_norm(const layer_use *use)
{
    return is_vector(use->second, width_of(use->x)) && is_bias(use->third, width_of(use->x)) &&
           use->real >= 0;
}

static bool infer_attention(const layer_use *use)
{
    const int64_t width = width_of(use->x);
    use->result->shape[1] = width / 3;
    return is_real(use->x) && use->x->batched && use->x->sample.rank == 2 && width % 3 == 0 &&
           use->ints[0] > 0 && width / 3 % use->ints[0] == 0;
}

static bool infer_activation(const layer_use *use)
{
    return is_real(use->x);
}

static bool infer_dropout(const layer_use *use)
{
    return is_real(use->x) && use->real >= 0 && use->real < 1;
}

static bool infer_pair(const layer_use *use)
{
    const levin_tensor *a = &use->x->sample, *b = &use->second->sample;
    if (!is_real(use->x) || !is_real(use->second) || b->rank > a->rank ||
        (use->second->batched && b->rank < a->rank))
        return false;
    return memcmp(a->shape + (a->rank - b->rank), b->shape, (size_t)b->rank * sizeof b->shape[0]) ==
           0;
}

static bool infer_concatenate(const layer_use *use)
{
    levin_tensor other = use->second->sample;
    const int64_t axis = use->ints[0] + (use->ints[0] < 0 ? other.rank : 0);
    if (!is_real(use->x) || !is_real(use->second) || use->x->batched != use->second->batched ||
        axis < 0 || axis >= other.rank)
        return false;
    use->operation->ints[0] = axis;
    use->result->shape[axis] += other.shape[axis];
    other.shape[axis] += use->x->sample.shape[axis];
    return shapes_equal(use->result, &other);
}

/* Data without targets leaves the second input out, and the model can then only predict. */
static bool infer_cross_entropy(const layer_use *use)
{
    const int64_t classes = width_of(use->x);
    if (classes == 0 || !use->x->batched)
        return false;
    return use->second->sample.type == 0 || (use->second->sample.type == LEVIN_I32 &&
                                             levin_tensor_count(&use->second->sample) ==
                                                 levin_tensor_count(&use->x->sample) / classes);
}

static bool infer_squared_error(const layer_use *use)
{
    if (!is_real(use->x) || !use->x->batched)
        return false;
    return use->second->sample.type == 0 ||
           (is_real(use->second) && use->second->batched && !use->second->learned &&
            levin_tensor_count(&use->second->sample) == levin_tensor_count(&use->x->sample));
}

static bool take_shape(const layer_use *use)
{
    if (use->operation->rank < 0 || use->operation->rank > LEVIN_MAX_RANK)
        return false;
    use->result->rank = use->operation->rank;
    memcpy(use->result->shape, use->operation->shape, sizeof use->result->shape);
    return true;
}

static bool infer_reshape(const layer_use *use)
{
    if (!take_shape(use))
        return false;
    levin_tensor *result = use->result;
    int64_t *open = NULL;
    for (int32_t axis = 0; axis < result->rank && !open; axis++)
        if (result->shape[axis] == -1) {
            open = &result->shape[axis];
            *open = 1;
        }
    if (!shape_is_sound(result->rank, result->shape))
        return false;
    if (open)
        *open = levin_tensor_count(&use->x->sample) / levin_tensor_count(result);
    return levin_tensor_count(result) == levin_tensor_count(&use->x->sample);
}

static bool infer_first_rows(const layer_use *use)
{
    use->result->shape[0] = use->ints[0];
    return use->x->is_parameter && use->x->sample.rank > 0 && use->ints[0] > 0 &&
           use->ints[0] <= use->x->sample.shape[0];
}

static bool infer_custom(const layer_use *use)
{
    use->result->type = LEVIN_F32;
    return use->operation->rank == 0 || take_shape(use);
}

#define POOL_NEEDS "an image [C,H,W], a size that fits it, a stride, and padding of at most size/2"
#define PAIR_NEEDS "two real nodes of one shape, or one and a parameter shaped as its last axes"

static const struct rule {
    const char *name;
    bool (*infer)(const layer_use *use);
    const char *needs;
    int32_t code;
    int inputs, ints; /* The most that it takes. */
} rules[] = {
    {"linear", infer_linear, "real x[...,I], weight[O,I] or, if transposed, [I,O], and bias[O]",
     LEVIN_OP_LINEAR, 3, 0},
    {"convolution", infer_convolution,
     "an image [C,H,W], weight[O,C,KH,KW] that fits it, bias[O], a stride and padding",
     LEVIN_OP_CONVOLUTION, 3, 2},
    {"max pool", infer_pool, POOL_NEEDS, LEVIN_OP_MAX_POOL, 1, 3},
    {"average pool", infer_pool, POOL_NEEDS, LEVIN_OP_AVERAGE_POOL, 1, 3},
    {"embedding", infer_embedding, "tokens and a table[V,C]", LEVIN_OP_EMBEDDING, 2, 0},
    {"layer norm", infer_norm, "real x[...,C], weight[C], bias[C] and an epsilon of 0 or more",
     LEVIN_OP_LAYER_NORM, 3, 0},
    {"rms norm", infer_norm, "real x[...,C], weight[C] and an epsilon of 0 or more",
     LEVIN_OP_RMS_NORM, 2, 0},
    {"attention", infer_attention, "real qkv[T,3C] and a number of heads that divides C",
     LEVIN_OP_ATTENTION, 1, 1},
    {"relu", infer_activation, "real numbers", LEVIN_OP_RELU, 1, 0},
    {"gelu", infer_activation, "real numbers", LEVIN_OP_GELU, 1, 0},
    {"silu", infer_activation, "real numbers", LEVIN_OP_SILU, 1, 0},
    {"tanh", infer_activation, "real numbers", LEVIN_OP_TANH, 1, 0},
    {"sigmoid", infer_activation, "real numbers", LEVIN_OP_SIGMOID, 1, 0},
    {"dropout", infer_dropout, "real numbers and a probability in [0,1)", LEVIN_OP_DROPOUT, 1, 0},
    {"add", infer_pair, PAIR_NEEDS, LEVIN_OP_ADD, 2, 0},
    {"multiply", infer_pair, PAIR_NEEDS, LEVIN_OP_MULTIPLY, 2, 0},
    {"concatenate", infer_concatenate, "two real nodes that differ only along the axis",
     LEVIN_OP_CONCATENATE, 2, 1},
    {"cross-entropy", infer_cross_entropy, "real logits[...,K] and an integer label for each row",
     LEVIN_OP_CROSS_ENTROPY, 2, 0},
    {"mean squared error", infer_squared_error,
     "real numbers, and as many real targets that depend on no parameter",
     LEVIN_OP_MEAN_SQUARED_ERROR, 2, 0},
    {"reshape", infer_reshape, "a shape with as many elements as its input", LEVIN_OP_RESHAPE, 1,
     0},
    {"first rows", infer_first_rows, "a parameter with at least that many rows",
     LEVIN_OP_FIRST_ROWS, 1, 1},
    {"custom operation", infer_custom, "an input and a valid rank", LEVIN_OP_CUSTOM,
     LEVIN_OP_INPUTS, 0},
};

static const struct rule *find_rule(int32_t code)
{
    for (size_t i = 0; i < LEVIN_COUNT(rules); i++)
        if (rules[i].code == code)
            return &rules[i];
    return NULL;
}

const char *layer_name(int32_t code)
{
    const struct rule *rule = find_rule(code);
    return rule ? rule->name : NULL;
}

/* Says what the operation needs, beside everything that it was given. */
__attribute__((noreturn)) static void refuse(ir_context *context, const layer_call *call,
                                             const struct rule *rule)
{
    const levin_graph_op *operation = &call->operation;
    ir_pool *pool = &context->pool;
    const char *given = "";
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        const levin_tensor *input = &call->operands[i].sample;
        const shape_text shape = shape_format(input->rank, input->shape);
        if (input->type != 0 || i == 0)
            given = ir_format(context, pool, "%s, %s%s", given,
                              input->type == LEVIN_I32 ? "integers" : "",
                              input->type ? shape.text : "nothing");
    }
    for (int i = 0; i < rule->ints; i++)
        given = ir_format(context, pool, "%s, %" PRId64, given, operation->ints[i]);
    if (operation->reals[0] != 0)
        given = ir_format(context, pool, "%s, %g", given, operation->reals[0]);
    const shape_text wanted = shape_format(operation->rank, operation->shape);
    if (operation->rank != 0)
        given = ir_format(context, pool, "%s, the shape %s", given, wanted.text);
    ir_throw(context, LEVIN_INVALID, "%s needs %s, but was given%s.", call->name, rule->needs,
             given + 1);
}

void layer_check(ir_context *context, layer_call *call)
{
    const struct rule *rule = find_rule(call->operation.code);
    const layer_operand *operands = call->operands;
    levin_tensor *result = &call->result.sample;
    *result = operands[0].sample;
    const layer_use use = {.x = &operands[0],
                           .second = &operands[1],
                           .third = &operands[2],
                           .ints = call->operation.ints,
                           .real = call->operation.reals[0],
                           .operation = &call->operation,
                           .result = result};

    bool fits = result->type != 0;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        fits &= i < rule->inputs || operands[i].sample.type == 0;
        call->result.batched |= operands[i].batched;
    }
    if (!fits || !rule->infer(&use))
        refuse(context, call, rule);
    const shape_text shape = shape_format(result->rank, result->shape);
    if (result->rank + call->result.batched > LEVIN_MAX_RANK ||
        !shape_is_sound(result->rank, result->shape))
        ir_throw(context, LEVIN_INVALID,
                 "%s would give the shape %s, which is empty, too large or has too many axes.",
                 call->name, shape.text);
}
