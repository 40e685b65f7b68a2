/* Shape inference: what each operation accepts, and what it gives. */
#include "core/graph/nodes.h"

#include "sdk/support/buffer.h"

#include <inttypes.h>
#include <string.h>

/* One use of an operation. An absent input has type 0. */
typedef struct call {
    const node *x, *second, *third;
    const int64_t *ints;
    double real;
    levin_graph_op *operation;
    levin_tensor *result; /* Starts as the first input's shape. */
} call;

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

bool shapes_equal(const levin_tensor *a, const levin_tensor *b)
{
    return a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof a->shape[0]) == 0;
}

static bool is_real(const node *x)
{
    return x->sample.type == LEVIN_F32;
}

static bool is_image(const node *x)
{
    return is_real(x) && x->batched && x->sample.rank == 3;
}

static bool is_weight(const node *x, int32_t rank)
{
    return is_real(x) && !x->batched && x->sample.rank == rank;
}

static bool is_vector(const node *x, int64_t length)
{
    return is_weight(x, 1) && x->sample.shape[0] == length;
}

static bool is_bias(const node *x, int64_t length)
{
    return x->sample.type == 0 || is_vector(x, length);
}

/* The length of a real node's last axis, or 0. */
static int64_t width_of(const node *x)
{
    return is_real(x) && x->sample.rank > 0 ? x->sample.shape[x->sample.rank - 1] : 0;
}

static bool infer_linear(const call *use)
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

static bool infer_convolution(const call *use)
{
    const int64_t *weight = use->second->sample.shape;
    if (!is_image(use->x) || !is_weight(use->second, 4) || weight[1] != use->x->sample.shape[0])
        return false;
    use->result->shape[0] = weight[0];
    return is_bias(use->third, weight[0]) && use->ints[2] == 0 &&
           slide_window(use->result, weight + 2, use->ints[0], use->ints[1]);
}

static bool infer_pool(const call *use)
{
    const int64_t window[] = {use->ints[0], use->ints[0]};
    return is_image(use->x) && use->ints[2] <= use->ints[0] / 2 &&
           slide_window(use->result, window, use->ints[1], use->ints[2]);
}

static bool infer_embedding(const call *use)
{
    if (use->x->sample.type != LEVIN_I32 || !is_weight(use->second, 2))
        return false;
    /* Tokens are batched, so their rank leaves room for one more axis. */
    use->result->type = LEVIN_F32;
    use->result->shape[use->result->rank++] = use->second->sample.shape[1];
    return true;
}

static bool infer_norm(const call *use)
{
    return is_vector(use->second, width_of(use->x)) && is_bias(use->third, width_of(use->x)) &&
           use->real >= 0;
}

static bool infer_attention(const call *use)
{
    const int64_t width = width_of(use->x);
    use->result->shape[1] = width / 3;
    return is_real(use->x) && use->x->batched && use->x->sample.rank == 2 && width % 3 == 0 &&
           use->ints[0] > 0 && width / 3 % use->ints[0] == 0;
}

static bool infer_activation(const call *use)
{
    return is_real(use->x);
}

static bool infer_dropout(const call *use)
{
    return is_real(use->x) && use->real >= 0 && use->real < 1;
}

static bool infer_pair(const call *use)
{
    const levin_tensor *a = &use->x->sample, *b = &use->second->sample;
    if (!is_real(use->x) || !is_real(use->second) || b->rank > a->rank ||
        (use->second->batched && b->rank < a->rank))
        return false;
    return memcmp(a->shape + (a->rank - b->rank), b->shape, (size_t)b->rank * sizeof b->shape[0]) ==
           0;
}

static bool infer_concatenate(const call *use)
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
static bool infer_cross_entropy(const call *use)
{
    const int64_t classes = width_of(use->x);
    if (classes == 0 || !use->x->batched)
        return false;
    return use->second->sample.type == 0 ||
           (use->second->sample.type == LEVIN_I32 &&
            node_elements(use->second, 1) == node_elements(use->x, 1) / classes);
}

static bool infer_squared_error(const call *use)
{
    if (!is_real(use->x) || !use->x->batched)
        return false;
    return use->second->sample.type == 0 ||
           (is_real(use->second) && use->second->batched && !use->second->learned &&
            node_elements(use->second, 1) == node_elements(use->x, 1));
}

static bool take_shape(const call *use)
{
    if (use->operation->rank < 0 || use->operation->rank > LEVIN_MAX_RANK)
        return false;
    use->result->rank = use->operation->rank;
    memcpy(use->result->shape, use->operation->shape, sizeof use->result->shape);
    return true;
}

static bool infer_reshape(const call *use)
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
        *open = node_elements(use->x, 1) / levin_tensor_count(result);
    return levin_tensor_count(result) == node_elements(use->x, 1);
}

static bool infer_first_rows(const call *use)
{
    use->result->shape[0] = use->ints[0];
    return use->x->parameter >= 0 && use->x->sample.rank > 0 && use->ints[0] > 0 &&
           use->ints[0] <= use->x->sample.shape[0];
}

static bool infer_custom(const call *use)
{
    use->result->type = LEVIN_F32;
    return use->operation->rank == 0 || take_shape(use);
}

#define POOL_NEEDS "an image [C,H,W], a size that fits it, a stride, and padding of at most size/2"
#define PAIR_NEEDS "two real nodes of one shape, or one and a parameter shaped as its last axes"

static const struct rule {
    const char *name;
    bool (*infer)(const call *use);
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

const char *operation_name(int32_t code)
{
    const struct rule *rule = find_rule(code);
    return rule ? rule->name : NULL;
}

/* Says what the operation needs, beside everything that it was given. */
static levin_status refuse(const blueprint *graph, const node *made, const struct rule *rule,
                           levin_error *error)
{
    const levin_graph_op *operation = &made->operation;
    buffer given = {0};
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        const levin_tensor *input = &graph->nodes[operation->inputs[i]].sample;
        const shape_text shape = shape_format(input->rank, input->shape);
        if (input->type != 0 || i == 0)
            (void)buffer_printf(&given, error, ", %s%s", input->type == LEVIN_I32 ? "integers" : "",
                                input->type ? shape.text : "nothing");
    }
    for (int i = 0; i < rule->ints; i++)
        (void)buffer_printf(&given, error, ", %" PRId64, operation->ints[i]);
    if (operation->reals[0] != 0)
        (void)buffer_printf(&given, error, ", %g", operation->reals[0]);
    const shape_text wanted = shape_format(operation->rank, operation->shape);
    if (operation->rank != 0)
        (void)buffer_printf(&given, error, ", the shape %s", wanted.text);
    levin_error_set(error, "%s needs %s, but was given%s.", made->name, rule->needs,
                    given.data ? given.data + 1 : " something else");
    buffer_free(&given);
    return LEVIN_INVALID;
}

levin_status node_infer(const blueprint *graph, node *made, levin_error *error)
{
    levin_graph_op *operation = &made->operation;
    const struct rule *rule = find_rule(operation->code);
    const levin_node *inputs = operation->inputs;
    levin_tensor result = graph->nodes[inputs[0]].sample;
    const call use = {.x = &graph->nodes[inputs[0]],
                      .second = &graph->nodes[inputs[1]],
                      .third = &graph->nodes[inputs[2]],
                      .ints = operation->ints,
                      .real = operation->reals[0],
                      .operation = operation,
                      .result = &result};

    bool fits = inputs[0] != 0;
    for (int i = 0; i < LEVIN_OP_INPUTS; i++) {
        fits &= i < rule->inputs || inputs[i] == 0;
        made->batched |= graph->nodes[inputs[i]].batched;
    }
    if (!fits || !rule->infer(&use))
        return refuse(graph, made, rule, error);
    const shape_text shape = shape_format(result.rank, result.shape);
    if (result.rank + made->batched > LEVIN_MAX_RANK || !shape_is_sound(result.rank, result.shape))
        return levin_fail(error, LEVIN_INVALID,
                          "%s would give the shape %s, which is empty, too large or has too many "
                          "axes.",
                          made->name, shape.text);
    made->sample = levin_tensor_of(NULL, result.type, result.rank, result.shape);
    return LEVIN_OK;
}
