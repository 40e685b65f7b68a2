/* Pooling. A rule's variant is its number of spatial axes. */
#include "plugins/models/pt2/operators/operators.h"
#include "sdk/support/integers.h"

#include <math.h>

levin_node emit_batched(lowering *self, levin_node x, int32_t spatial)
{
    /* The first axis may be the batch, so the new one goes second. */
    x = rank_of(self, x) == spatial + 1 ? emit_unsqueeze(self, x, 1) : x;
    if (rank_of(self, x) != spatial + 2)
        refuse(self, "needs a tensor of %d or %d axes.", spatial + 1, spatial + 2);
    return x;
}

levin_window window_argument(lowering *self, int32_t spatial)
{
    if (spatial < 1 || spatial > 3)
        refuse(self, "needs one to three spatial axes.");
    const int is_named =
        text_argument_is(self, "padding", "same") || text_argument_is(self, "padding", "valid");
    levin_window window = {{1, 1, 1}, {0}, {1, 1, 1}};
    for (int32_t i = 0; i < spatial; i++) {
        window.stride[i] = spatial_item(self, "stride", i, spatial_item(self, "kernel_size", i, 1));
        window.padding[i] = is_named ? 0 : spatial_item(self, "padding", i, 0);
        window.dilation[i] = spatial_item(self, "dilation", i, 1);
        if (window.stride[i] < 1 || window.padding[i] < 0 || window.dilation[i] < 1)
            refuse(self, "has a stride or a dilation below 1, or a negative padding.");
    }
    return window;
}

typedef struct pooling {
    levin_node x;
    levin_window window;
    int64_t kernel[3], input[3], output[3];
} pooling;

/* Pads the input's far ends with `value`, for the windows that ceil_mode lets overhang. */
static pooling read_pooling(lowering *self, double value)
{
    const int32_t spatial = self->rule->variant;
    pooling p = {.x = emit_batched(self, input_argument(self), spatial)};
    p.window = window_argument(self, spatial);
    const levin_shape result = result_shape(self, 0);
    ignore_arguments(self, "ceil_mode");
    for (int32_t i = 0; i < spatial; i++) {
        p.kernel[i] = spatial_item(self, "kernel_size", i, 1);
        p.input[i] = fixed_size_of(self, p.x, 2 + i);
        p.output[i] = result.sizes[checked_axis(self, i - spatial, result.rank)];
        if (p.output[i] < 1 || p.output[i] > INT32_MAX)
            refuse(self, "has a result of the wrong shape.");
        const int64_t reach =
            (p.output[i] - 1) * p.window.stride[i] + (p.kernel[i] - 1) * p.window.dilation[i] + 1;
        const int64_t overhang = reach - p.input[i] - 2 * p.window.padding[i];
        p.x = emit_pad(self, p.x, 2 + i, 0, max_i64(overhang, 0), value);
    }
    return p;
}

/* x as [N,C,windows...,a window's elements]. */
static levin_node windows_of(lowering *self, levin_node x, const pooling *p, double padding)
{
    const int32_t spatial = self->rule->variant;
    for (int32_t i = 0; i < spatial; i++) {
        const int64_t overhang = size_of(self, p->x, 2 + i) - size_of(self, x, 2 + i);
        x = emit_pad(self, x, 2 + i, p->window.padding[i], p->window.padding[i] + overhang,
                     padding);
        x = emit_windows(self, x, 2 + i, p->output[i], p->window.stride[i], p->kernel[i],
                         p->window.dilation[i]);
    }
    return emit_merge(self, x, 2 + spatial, spatial);
}

/* The position of each window's maximum among its channel's elements. */
static levin_node positions_of_maxima(lowering *self, const pooling *p)
{
    const int32_t last = 2 + self->rule->variant;
    levin_shape image = {LEVIN_I64, last, {1, 1, p->input[0], p->input[1], p->input[2]}};
    const levin_node all = emit_arange(self, size_product(self, &image, 0, last));
    const levin_node places = windows_of(self, emit_reshape(self, all, &image), p, 0);
    const levin_node values = windows_of(self, p->x, p, -INFINITY);
    const levin_shape shape = shape_of(self, values);
    const levin_node best = emit_reduce_keeping(self, LEVIN_REDUCE_ARGMAX, values, 1U << last);
    return EMIT(self, gather, emit_expand(self, places, &shape), last, best);
}

static levin_node lower_max_pool(lowering *self)
{
    const pooling p = read_pooling(self, -INFINITY);
    if (self->node->result_count > 1)
        set_result(self, 1, as_result(self, positions_of_maxima(self, &p)));
    return as_result(self, EMIT(self, max_pool, p.x, p.kernel, &p.window));
}

static levin_node lower_max_unpool(lowering *self)
{
    const int32_t spatial = self->rule->variant;
    const levin_shape shape = result_shape(self, 0);
    const int32_t axis = checked_axis(self, -spatial, shape.rank);
    const levin_node zeros = emit_merge(self, emit_full(self, &shape, 0), axis, spatial);
    const levin_node values = emit_merge(self, input_argument(self), axis, spatial);
    const levin_node index = emit_merge(self, tensor_argument(self, "indices"), axis, spatial);
    return as_result(self, emit_overwrite(self, zeros, axis, index, values));
}

/* Levin's average is over the whole window. PyTorch's leaves out what overhangs the padding and,
 * unless `counts_padding`, the padding too. */
static levin_node correct_average(lowering *self, levin_node x, const pooling *p, int32_t i,
                                  int64_t counts_padding)
{
    const int64_t padding = p->window.padding[i];
    const int64_t low = counts_padding ? 0 : padding;
    const int64_t high = padding + p->input[i] + (counts_padding ? padding : 0);
    if (low == 0 && (p->output[i] - 1) * p->window.stride[i] + p->kernel[i] <= high)
        return x;
    const levin_node windows =
        emit_along(self, emit_arange(self, p->output[i]), 2 + i, rank_of(self, x));
    const term operands[] = {node_term(x),
                             node_term(windows),
                             integer_term(p->window.stride[i]),
                             integer_term(p->kernel[i]),
                             integer_term(low),
                             integer_term(high)};
    return formula_evaluate(self,
                            "start = $1 * $2; $0 * ($3 / (min(start + $3, $5) - max(start, $4)))",
                            operands, LEVIN_COUNT(operands))
        .node;
}

static levin_node lower_average_pool(lowering *self)
{
    const pooling p = read_pooling(self, 0);
    const int64_t counts_padding = integer_argument(self, "count_include_pad", 1);
    const int64_t divisor = integer_argument(self, "divisor_override", 0);
    levin_node x = EMIT(self, average_pool, p.x, p.kernel, &p.window);
    double elements = 1;
    for (int32_t i = 0; i < self->rule->variant; i++) {
        elements *= (double)p.kernel[i];
        x = divisor ? x : correct_average(self, x, &p, i, counts_padding);
    }
    if (divisor)
        x = FORMULA(self, "$0 * $1", x, emit_real(self, elements / (double)divisor));
    return as_result(self, x);
}

static levin_node adaptive_pool(lowering *self, int32_t reduction)
{
    const int32_t spatial = self->rule->variant;
    levin_node x = emit_batched(self, input_argument(self), spatial);
    const levin_shape result = result_shape(self, 0);
    const int32_t first = checked_axis(self, -spatial, result.rank);
    ignore_arguments(self, "output_size");
    if (reduction == REDUCE_MEAN && size_product(self, &result, first, result.rank) == 1)
        return as_result(self, emit_reduce(self, reduction, x, axes_between(2, 2 + spatial)));
    if (size_product(self, &result, first, result.rank) == 1) {
        x = emit_merge(self, x, 2, spatial);
        const levin_node best = emit_reduce_keeping(self, LEVIN_REDUCE_ARGMAX, x, 1U << 2);
        return as_result(self, EMIT(self, gather, x, 2, best));
    }

    levin_window window = {{1, 1, 1}, {0}, {1, 1, 1}};
    for (int32_t i = 0; i < spatial; i++) {
        const int64_t input = fixed_size_of(self, x, 2 + i), output = result.sizes[first + i];
        if (output > 0 && input % output == 0)
            window.stride[i] = input / output;
        else
            x = emit_adaptive(self, x, 2 + i, output, reduction);
    }
    if (window.stride[0] > 1 || window.stride[1] > 1 || window.stride[2] > 1)
        x = reduction == REDUCE_MEAN ? EMIT(self, average_pool, x, window.stride, &window)
                                     : EMIT(self, max_pool, x, window.stride, &window);
    return as_result(self, x);
}

static levin_node lower_adaptive_average_pool(lowering *self)
{
    return adaptive_pool(self, REDUCE_MEAN);
}

static levin_node lower_adaptive_max_pool(lowering *self)
{
    return adaptive_pool(self, LEVIN_REDUCE_MAX);
}

static const operator_rule RULES[] = {
    {"max_pool1d max_pool1d_with_indices", lower_max_pool, .variant = 1},
    {"max_pool2d max_pool2d_with_indices", lower_max_pool, .variant = 2},
    {"max_pool3d max_pool3d_with_indices", lower_max_pool, .variant = 3},
    {"max_unpool2d", lower_max_unpool, .variant = 2, .flags = RULE_BY_SHAPE},
    {"max_unpool3d", lower_max_unpool, .variant = 3, .flags = RULE_BY_SHAPE},
    {"avg_pool1d", lower_average_pool, .variant = 1},
    {"avg_pool2d", lower_average_pool, .variant = 2},
    {"avg_pool3d", lower_average_pool, .variant = 3},
    {"adaptive_avg_pool1d", lower_adaptive_average_pool, .variant = 1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", lower_adaptive_average_pool, .variant = 2},
    {"adaptive_avg_pool3d", lower_adaptive_average_pool, .variant = 3},
    {"adaptive_max_pool1d", lower_adaptive_max_pool, .variant = 1},
    {"adaptive_max_pool2d", lower_adaptive_max_pool, .variant = 2},
    {"adaptive_max_pool3d", lower_adaptive_max_pool, .variant = 3},
};

OPERATOR_FAMILY(POOLING, "Pooling", RULES);
