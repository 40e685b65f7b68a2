/* Sliding windows: convolutions and pools over one to three spatial axes. The plain two-dimensional
 * ones are layers, which have tuned kernels. */
#include "core/compiler/ir/batch.h"
#include "core/compiler/ops/gradient.h"
#include "core/compiler/ops/ops.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_WINDOW = 1 << 20 };

static const ir_op op_convolution, op_input_gradient, op_weight_gradient;

ir_value *ir_per_channel(ir_graph *g, ir_value *vector, int32_t rank)
{
    const levin_dim shape[LEVIN_MAX_AXES] = {-1, 1, 1, 1, 1, 1, 1, 1};
    return ir_reshape(g, vector, rank - 1, shape);
}

static void check_window(ir_graph *g, const char *name, const ir_value *x, const int64_t *size,
                         const levin_window *window)
{
    if (x->type != LEVIN_F32 || x->layout.rank < 3 || x->layout.rank > 5)
        ir_refuse(g, "%s needs real x[N,C,...] with one to three spatial axes, but was given %s.",
                  name, ir_describe(g, x).text);
    for (int32_t axis = 0; axis < x->layout.rank - 2; axis++) {
        const int64_t numbers[] = {size[axis], window->stride[axis], window->dilation[axis],
                                   window->padding[axis] < 0 ? 0 : window->padding[axis] | 1};
        for (size_t i = 0; i < LEVIN_COUNT(numbers); i++)
            if (numbers[i] < 1 || numbers[i] > MOST_WINDOW)
                ir_refuse(g,
                          "%s needs a size, stride and dilation from 1 to %d, and no more padding.",
                          name, MOST_WINDOW);
    }
}

/* The number of windows along a spatial axis. */
static levin_dim window_count(ir_graph *g, const ir_value *x, int32_t axis, int64_t size,
                              const levin_window *window)
{
    const int64_t span = window->dilation[axis] * (size - 1) + 1, stride = window->stride[axis];
    const levin_dim room =
        dim_add(g->context, ir_size(x, 2 + axis), 2 * window->padding[axis] - span);
    if (levin_dim_is_symbolic(room) && stride > 1)
        ir_refuse(g,
                  "a stride of %" PRId64 " over %s needs a fixed length. Pad all samples to one.",
                  stride, ir_describe(g, x).text);
    if (!levin_dim_is_symbolic(room) && room < 0)
        ir_refuse(g, "a window of %" PRId64 " does not fit in %s.", span, ir_describe(g, x).text);
    return dim_add(g->context, stride > 1 ? room / stride : room, 1);
}

/* Whether a layer's single stride and padding can describe the window. */
static bool is_plain(const ir_value *x, const levin_window *window)
{
    return x->layout.rank == 4 && !levin_dim_is_symbolic(ir_size(x, 2)) &&
           !levin_dim_is_symbolic(ir_size(x, 3)) && window->stride[0] == window->stride[1] &&
           window->padding[0] == window->padding[1] && window->dilation[0] == 1 &&
           window->dilation[1] == 1;
}

/* window, the groups as `integer`, and the result's shape in `result`. The first two operations
 * take an image and the weight, and the third two images. */
static void infer_convolution(ir_graph *g, ir_node *node)
{
    const ir_layout *result = &node->attributes.layout;
    const ir_order image = ir_channels_last(result->rank);
    const bool gives_weight = node->op == &op_weight_gradient;
    node->inputs[0] = ir_conform(g, node->inputs[0], image);
    node->inputs[1] = ir_conform(g, node->inputs[1], gives_weight ? image : ROW_MAJOR);
    const ir_layout layout =
        ir_dense(g, result->rank, result->shape, gives_weight ? ROW_MAJOR : image);
    ir_result(g, node, 0, LEVIN_F32, &layout);
    batch_follow(g, node, 1, 0);
}

/* Applies one of the three with the window of `node`, for a result in the shape of `like`. */
static ir_value *related(ir_graph *g, const ir_op *op, const ir_node *node, ir_value *a,
                         ir_value *b, const ir_value *like)
{
    ir_attributes attributes = node->attributes;
    attributes.layout = like->layout;
    return ir_apply(g, op, .inputs = {a, b}, .attributes = attributes);
}

static void differentiate_convolution(ir_graph *g, const ir_node *node, ir_value *dy)
{
    ir_value *x = node->inputs[0], *weight = node->inputs[1];
    const bool transposed = node->op == &op_input_gradient;
    dy = ir_conform(g, dy, ir_channels_last(dy->layout.rank));
    gradient_add(
        g, x, related(g, transposed ? &op_convolution : &op_input_gradient, node, dy, weight, x));
    gradient_add(
        g, weight,
        related(g, &op_weight_gradient, node, transposed ? x : dy, transposed ? dy : x, weight));
}

static const ir_op op_convolution = {"convolution", 0, LEVIN_INSTRUCTION_CONVOLUTION,
                                     infer_convolution, differentiate_convolution};
static const ir_op op_input_gradient = {"convolution_input_gradient", 0,
                                        LEVIN_INSTRUCTION_CONVOLUTION_INPUT_GRADIENT,
                                        infer_convolution, differentiate_convolution};
static const ir_op op_weight_gradient = {"convolution_weight_gradient", 0,
                                         LEVIN_INSTRUCTION_CONVOLUTION_WEIGHT_GRADIENT,
                                         infer_convolution};

/* Checks a convolution, and returns its result's shape. `output_padding` is set if it is
 * transposed. */
static ir_layout result_shape(ir_graph *g, const ir_convolution *given,
                              const int64_t *output_padding)
{
    const ir_value *x = given->x, *weight = given->weight;
    const levin_window *window = &given->window;
    const int64_t *size = weight->layout.shape + 2;
    bool fits = weight->type == LEVIN_F32 && weight->layout.rank == x->layout.rank &&
                x->layout.rank > 2 && given->groups > 0 &&
                !levin_dim_is_symbolic(ir_count(g, &weight->layout)) &&
                ir_size(weight, 0) % given->groups == 0;
    const int64_t grouped = fits ? ir_size(weight, 1) * given->groups : 0;
    if (!fits || ir_size(x, 1) != (output_padding ? ir_size(weight, 0) : grouped))
        ir_refuse(g, "a convolution of %s in %d group(s) cannot take the weight %s.",
                  ir_describe(g, x).text, given->groups, ir_describe(g, weight).text);
    check_window(g, "a convolution", x, size, window);

    ir_layout result = x->layout;
    result.shape[1] = output_padding ? grouped : ir_size(weight, 0);
    for (int32_t axis = 0; axis < result.rank - 2; axis++) {
        levin_dim *length = &result.shape[2 + axis];
        if (!output_padding) {
            *length = window_count(g, x, axis, size[axis], window);
            continue;
        }
        const int64_t extra = output_padding[axis], stride = window->stride[axis];
        if (extra < 0 || (extra >= stride && extra >= window->dilation[axis]))
            ir_refuse(g, "an output padding must be below the stride or the dilation.");
        *length = dim_add(g->context, dim_multiply(g->context, *length, stride),
                          window->dilation[axis] * (size[axis] - 1) + 1 + extra - stride -
                              2 * window->padding[axis]);
    }
    return result;
}

/* Appends a pixel of zeros for each whole stride of output padding, so that x has the shape that
 * convolving the result would give. */
static ir_value *absorb_output_padding(ir_graph *g, const ir_convolution *given,
                                       const int64_t *output_padding)
{
    ir_value *x = given->x;
    for (int32_t axis = 0; output_padding && axis < x->layout.rank - 2; axis++) {
        ir_layout zeros = x->layout;
        zeros.shape[2 + axis] = output_padding[axis] / given->window.stride[axis];
        if (zeros.shape[2 + axis] == 0)
            continue;
        ir_value *const parts[] = {x, ir_expand(g, ir_real(g, 0), zeros.rank, zeros.shape)};
        x = ir_concatenate(g, 2, parts, 2 + axis);
    }
    return x;
}

static ir_value *convolve(ir_graph *g, const ir_convolution *given, const int64_t *output_padding)
{
    const ir_attributes attributes = {.integer = given->groups,
                                      .layout = result_shape(g, given, output_padding),
                                      .window = given->window};
    ir_value *y =
        ir_apply(g, output_padding ? &op_input_gradient : &op_convolution,
                 .inputs = {absorb_output_padding(g, given, output_padding), given->weight},
                 .attributes = attributes);
    if (!given->bias)
        return y;
    return ir_add(g, y, ir_expand_as(g, ir_per_channel(g, given->bias, y->layout.rank), y));
}

ir_value *ir_convolve_general(ir_graph *g, const ir_convolution *given)
{
    return convolve(g, given, NULL);
}

ir_value *ir_convolve_transposed(ir_graph *g, const ir_convolution *given,
                                 const int64_t *output_padding)
{
    return convolve(g, given, output_padding ? output_padding : (int64_t[3]){0});
}

ir_value *ir_convolve(ir_graph *g, const ir_convolution *given)
{
    const ir_layout result = result_shape(g, given, NULL);
    if (given->groups != 1 || !is_plain(given->x, &given->window))
        return convolve(g, given, NULL);
    ir_layer layer = ir_layer_of(LEVIN_OP_CONVOLUTION);
    layer.ints[0] = given->window.stride[0];
    layer.ints[1] = given->window.padding[0];
    ir_value *inputs[LEVIN_OP_INPUTS] = {given->x, given->weight};
    if (given->bias)
        inputs[2] = ir_expand(g, ir_cast(g, given->bias, LEVIN_F32), 1, &result.shape[1]);
    return ir_apply_layer(g, &layer, inputs, NULL);
}

static ir_value *pad(ir_graph *g, ir_value *x, int32_t axis, int64_t padding, double value)
{
    if (padding == 0)
        return x;
    ir_layout edge = x->layout;
    edge.shape[axis] = padding;
    ir_value *side = ir_expand(g, ir_real(g, value), edge.rank, edge.shape);
    return ir_concatenate(g, 3, (ir_value *[]){side, x, side}, axis);
}

/* The later of two wins only if it is greater or NaN. */
static ir_value *first_maximum(ir_graph *g, ir_value *earlier, ir_value *later)
{
    ir_value *wins = ir_binary(g, LEVIN_FN_OR, ir_binary(g, LEVIN_FN_LESS, earlier, later),
                               ir_binary(g, LEVIN_FN_NOT_EQUAL, later, later));
    return ir_where(g, wins, later, earlier);
}

/* Pools one axis at a time, from the last, by combining a strided slice for each place in the
 * window. In that order, the first maximum in row-major order is the one that remains. */
ir_value *ir_pool_general(ir_graph *g, int32_t code, ir_value *x, const int64_t *size,
                          const levin_window *window)
{
    const bool averages = code == LEVIN_OP_AVERAGE_POOL;
    double area = 1;
    for (int32_t axis = x->layout.rank - 3; axis >= 0; axis--) {
        const levin_dim count = window_count(g, x, axis, size[axis], window);
        ir_value *padded = pad(g, x, 2 + axis, window->padding[axis], averages ? 0 : -INFINITY);
        for (int64_t place = 0; place < size[axis]; place++) {
            ir_value *next = ir_slice(g, padded, 2 + axis, place * window->dilation[axis], count,
                                      window->stride[axis]);
            x = place == 0 ? next : averages ? ir_add(g, x, next) : first_maximum(g, x, next);
        }
        area *= (double)size[axis];
    }
    return averages ? ir_divide(g, x, ir_real(g, area)) : x;
}

ir_value *ir_pool_windows(ir_graph *g, int32_t code, ir_value *x, const int64_t *size,
                          const levin_window *window)
{
    check_window(g, "a pool", x, size, window);
    if (!is_plain(x, window) || size[0] != size[1] || window->padding[0] > size[0] / 2)
        return ir_pool_general(g, code, x, size, window);
    for (int32_t axis = 0; axis < 2; axis++)
        (void)window_count(g, x, axis, size[axis], window);
    ir_layer layer = ir_layer_of(code);
    layer.ints[0] = size[0];
    layer.ints[1] = window->stride[0];
    layer.ints[2] = window->padding[0];
    return ir_apply_layer(g, &layer, (ir_value *[LEVIN_OP_INPUTS]){x}, NULL);
}
