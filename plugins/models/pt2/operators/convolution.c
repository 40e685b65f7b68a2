/* Convolutions, and sliding windows as tensors. */
#include "plugins/models/pt2/operators/operators.h"

/* Pads for padding="same". Where that takes an odd amount, PyTorch puts the odd one at the end. */
static levin_node pad_to_same(lowering *self, levin_node x, levin_node weight, levin_window *window)
{
    for (int32_t i = 0; i < rank_of(self, weight) - 2; i++) {
        const int64_t total =
            size_multiply(self, window->dilation[i], fixed_size_of(self, weight, 2 + i) - 1);
        window->padding[i] = total / 2;
        x = emit_pad(self, x, 2 + i, 0, total % 2, 0);
    }
    return x;
}

static levin_node lower_convolution(lowering *self)
{
    const levin_node weight = tensor_argument(self, "weight"), bias = optional_tensor(self, "bias");
    const int32_t spatial = rank_of(self, weight) - 2;
    const int32_t groups = (int32_t)integer_argument(self, "groups", 1);
    levin_window window = window_argument(self, spatial);
    levin_node x = input_argument(self);
    if (rank_of(self, x) == spatial + 1)
        x = emit_unsqueeze(self, x, 0);
    if (text_argument_is(self, "padding", "same"))
        x = pad_to_same(self, x, weight, &window);

    int64_t output_padding[3] = {0};
    for (int32_t i = 0; i < spatial; i++)
        output_padding[i] = spatial_item(self, "output_padding", i, 0);
    if (integer_argument(self, "transposed", self->rule->variant))
        x = EMIT(self, convolution_transposed, x, weight, bias, &window, groups, output_padding);
    else
        x = EMIT(self, convolution, x, weight, bias, &window, groups);
    return as_result(self, x);
}

/* [a, b] with the element at (i, j) being i * a_step + j * b_step. */
static levin_node grid(lowering *self, levin_dim a, int64_t a_step, levin_dim b, int64_t b_step)
{
    const levin_node parts[] = {emit_along(self, emit_arange(self, a), 0, 2),
                                emit_integer(self, a_step), emit_arange(self, b),
                                emit_integer(self, b_step)};
    return formula_node(self, "$0 * $1 + $2 * $3", parts, 4);
}

levin_node emit_windows(lowering *self, levin_node x, int32_t axis, levin_dim count, int64_t stride,
                        levin_dim size, int64_t dilation)
{
    x = emit_take(self, x, axis, grid(self, count, stride, size, dilation));
    return emit_move(self, emit_regroup(self, x, axis, 1, SIZES(count, size)), axis + 1, -1);
}

static levin_node lower_unfold(lowering *self)
{
    const levin_node x = input_argument(self);
    const int32_t axis = axis_argument(self, "dimension", 0, x);
    return emit_windows(self, x, axis, result_shape(self, 0).sizes[axis],
                        integer_argument(self, "step", 1), size_argument(self, "size", 1), 1);
}

/* Where each element of each window lies in a padded image, whose rows follow one another:
 * [kernel rows, kernel columns, window rows, window columns]. */
static levin_node window_places(lowering *self, const levin_window *window, const int64_t *padded)
{
    levin_node places[2];
    for (int32_t i = 0; i < 2; i++) {
        const int64_t size = spatial_item(self, "kernel_size", i, 1);
        const int64_t reach = window->dilation[i] * (size - 1) + 1;
        const int64_t count = (padded[i] - reach) / window->stride[i] + 1;
        places[i] =
            emit_reshape(self, grid(self, size, window->dilation[i], count, window->stride[i]),
                         i ? SIZES(1, size, 1, count) : SIZES(size, 1, count, 1));
    }
    return FORMULA(self, "$0 * $1 + $2", places[0], emit_integer(self, padded[1]), places[1]);
}

static levin_node lower_im2col(lowering *self)
{
    const levin_window window = window_argument(self, 2);
    levin_node x = emit_batched(self, input_argument(self), 2);
    int64_t padded[2];
    for (int32_t i = 0; i < 2; i++) {
        x = emit_pad(self, x, 2 + i, window.padding[i], window.padding[i], 0);
        padded[i] = fixed_size_of(self, x, 2 + i);
    }
    const levin_node places = window_places(self, &window, padded);
    return as_result(self, emit_take(self, emit_merge(self, x, 2, 2), 2, places));
}

static levin_node lower_col2im(lowering *self)
{
    const levin_window window = window_argument(self, 2);
    int64_t padded[2];
    for (int32_t i = 0; i < 2; i++)
        padded[i] = spatial_item(self, "output_size", i, 1) + 2 * window.padding[i];
    levin_shape shape = result_shape(self, 0);
    const int32_t axis = checked_axis(self, -2, shape.rank);
    const levin_node places =
        emit_along(self, window_places(self, &window, padded), axis, axis + 1);
    shape.rank = axis + 1;
    shape.sizes[axis] = size_of(self, places, axis);
    const levin_node values = emit_reshape(self, input_argument(self), &shape);
    shape.sizes[axis] = size_multiply(self, padded[0], padded[1]);
    levin_node x = EMIT(self, scatter_add, emit_full(self, &shape, 0), axis, places, values);
    x = emit_regroup(self, x, axis, 1, SIZES(padded[0], padded[1]));
    for (int32_t i = 0; i < 2; i++)
        x = emit_pad(self, x, axis + i, -window.padding[i], -window.padding[i], 0);
    return x;
}

static const operator_rule RULES[] = {
    {"conv1d conv2d conv3d convolution", .lower = lower_convolution},
    {"conv_transpose1d conv_transpose2d conv_transpose3d", lower_convolution, .variant = 1},
    {"unfold", .lower = lower_unfold},
    {"im2col", .lower = lower_im2col},
    {"col2im", .lower = lower_col2im},
};

OPERATOR_FAMILY(CONVOLUTION, "Convolution and windows", RULES);
