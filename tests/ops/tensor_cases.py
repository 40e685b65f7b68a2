"""Cases of the operations in tensor.h, and through them of every instruction. Shapes and axes include the
batch, but `g.source` takes one sample's shape. A case called "threaded" is enough for three threads."""

import itertools
from math import inf, nan

import numpy as np
from support.graphs import BATCH, BOOL, F32, FUNCTIONS, I64, REDUCTIONS, Window, axes

CASES = {}
ALL = 2**32 - 1
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 3, inf, -inf, nan, 88.5, 89, -80, 9e3, 3e9, -1e15, 1e-15])


def case(build):
    CASES[build.__name__] = build


def add(name, build, *arguments, **keywords):
    CASES[name] = lambda g: build(g, *arguments, **keywords)


def swapped(g, x, rank, first=-2, second=-1):
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return g.permute(x, *order)


def transposed(g, *shape, **values):
    """A source whose last two axes are swapped in memory."""
    return swapped(g, g.source(*shape[:-2], shape[-1], shape[-2], **values), len(shape) + 1)


def integers(g, *shape):
    return g.field(g.random.randint(-9, 10, (g.samples, *shape)).astype(np.int64))


def for_each_sample(g, x, *shape):
    """Gives a value that has no batch axis one, so that it can be a prediction."""
    return g.expand(x, (BATCH, *shape)) + g.field(np.zeros((g.samples, *shape), np.float32))


# Element-wise functions.


def unary(g, name):
    values = g.draw((g.samples, 3, 37))
    return getattr(g, name)(
        g.source(values=np.abs(values) + 0.25 if name.startswith(("log", "sqrt", "rsq")) else values)
    )


def unary_everywhere(g, name):
    """Special values, and magnitudes from 1e-12 to 1e4."""
    g.samples, g.relative = 1, not name.startswith("gelu")
    spread = g.random.standard_normal(2000) * 10 ** g.random.uniform(-12, 4, 2000)
    values = np.float32(np.concatenate([SPECIAL, spread, g.random.uniform(-10, 10, 1000)]))
    return getattr(g, name)(g.field((values if g.relative else values[~(np.abs(values) > 20)])[None]))


def binary(g, name, first, second):
    a, b = g.source(*first), g.parameter(*second)
    a = g.exp(a) if name == "power" else a
    return getattr(g, name)(a, g.abs(b) + 0.5 if name in ("divide", "floor_divide", "remainder") else b)


def binary_everywhere(g, name):
    g.samples, g.relative = 1, True
    # A quotient's floor and remainder depend on the precision where the quotient is large.
    values = SPECIAL[:12] if name in ("floor_divide", "remainder") else SPECIAL
    return getattr(g, name)(g.field(values.reshape(1, -1, 1)), g.field(values.reshape(1, 1, -1)))


def of_integers(g, name):
    a, b = integers(g, 41), integers(g, 41)
    if FUNCTIONS[name] < FUNCTIONS["add"]:
        return getattr(g, name)(a)
    return getattr(g, name)(a, b * 2 + 1 if name in ("floor_divide", "remainder", "divide") else b)


for name, code in FUNCTIONS.items():
    if code < FUNCTIONS["add"]:
        add(name, unary, name)
        add(f"{name}_everywhere", unary_everywhere, name)
    elif code <= FUNCTIONS["less_equal"]:
        add(name, binary, name, (3, 1, 7), (5, 7))
        add(f"{name}_everywhere", binary_everywhere, name)
    elif code <= FUNCTIONS["xor"]:
        add(
            f"{name}_of_booleans",
            lambda g, name: getattr(g, name)(g.indices(2, 37, dtype=bool), g.source(37) < 0.0),
            name,
        )
    if code <= FUNCTIONS["sign"] or FUNCTIONS["add"] <= code <= FUNCTIONS["xor"] and name not in ("power", "atan2"):
        add(f"{name}_of_integers", of_integers, name)
for name in ("maximum", "minimum"):
    add(
        f"{name}_with_ties",
        lambda g, name: getattr(g, name)(g.source(37, coarse=True), g.source(37, coarse=True)),
        name,
    )
for name in ("relu", "abs"):
    add(f"{name}_at_zero", lambda g, name: getattr(g, name)(g.source(37, coarse=True)), name)
for exponent in (0.0, 1.0, 2.0, 3.0, 4.0, 0.5, -0.5, -1.0, -2.0):
    add(f"power_{exponent:g}", lambda g, exponent: g.power(g.abs(g.source(37)) + 0.5, g.real(exponent)), exponent)


def cast(g, dtype, to):
    values = g.random.uniform(0 if dtype in (np.uint8, bool) else -3, 3, (g.samples, 2, 19))
    return g.cast(swapped(g, g.field(values.round().astype(bool) if dtype is bool else values.astype(dtype)), 3), to)


for dtype, (suffix, to) in itertools.product(
    (np.float32, np.int64, np.int32, np.uint8, bool), {"real": F32, "integer": I64, "boolean": BOOL}.items()
):
    add(f"cast_{np.dtype(dtype).name}_to_{suffix}", cast, dtype, to)


@case
def integers_wrap(g):
    largest = g.field(np.full((g.samples, 3), 2**63 - 1))
    return g.concatenate(largest + 1 < 0, g.equal(largest * 2, g.integer(-2)), g.abs(largest + 1) < 0, 1)


@case
def where(g):
    return g.where(g.source(3, 1) < 0.0, g.source(3, 7), g.parameter(7))


@case
def where_of_integers_and_booleans(g):
    chosen = g.indices(2, 19, dtype=bool)
    return g.where(chosen, integers(g, 19), g.integer(7)) + g.where(chosen, integers(g, 19) < 0, integers(g, 19) < 3)


@case
def mixed_types(g):
    return g.source(19) * integers(g, 19) + g.indices(2, 19, dtype=bool)


@case
def constants(g):
    return g.source(2, 3) * g.constant((2, 3), 1.0, -2.0, 0.5, 3.0, 0.25, 8.0) + g.arange(3) + g.integer(BATCH)


@case
def chain_longer_than_a_program(g):
    x = y = g.source(23)
    for step in range(70):
        y = g.sin(y * 0.75 + x * (step / 100))
    return y


@case
def chain_with_more_inputs_than_a_program(g):
    y = g.source(9)
    for _ in range(30):
        y = y * 0.5 + g.field(g.draw((g.samples, 9)))
    return y


@case
def chain_threaded(g):
    x = g.source(7, 1103)
    return g.tanh(x * g.parameter(1103) + g.parameter(7, 1)) * x


# Views.

for order in [(0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1), (0, 3, 2, 1)]:
    add("permute_{}{}{}{}".format(*order), lambda g, order: g.permute(g.source(3, 41, 35), *order), order)
CASES |= {
    "reshape_of_a_transpose": lambda g: g.reshape(transposed(g, 6, 4), (BATCH, 3, -1)),
    "reshape_across_the_batch": lambda g: g.reshape(g.tanh(g.reshape(g.source(3, 4), (-1, 4))), (BATCH, 2, 6)),
    "slice": lambda g: g.slice(g.source(9, 5), 1, 2, 4, 1),
    "slice_with_a_step": lambda g: g.slice(g.slice(g.source(9, 41), -1, 1, 13, 3), 1, 8, 1, 1),
    "expand": lambda g: g.expand(g.source(1, 4, 1), (BATCH, 3, 4, 19)),
    "detach": lambda g: (x := g.source(7)) * g.detach(x),
    "overlapping_slices": lambda g: g.slice(x := g.source(19), 1, 0, 17, 1) * g.slice(x, 1, 2, 17, 1),
    "transpose_times_itself": lambda g: (x := g.source(17, 17)) * swapped(g, x, 3),
    "concatenate": lambda g: g.concatenate(g.source(3, 2), transposed(g, 3, 19), g.exp(g.source(3, 1)), -1),
    "concatenate_itself": lambda g: g.concatenate(x := g.source(3, 5), x, x * 2.0, 1),
    "concatenate_many": lambda g: g.concatenate(
        *(g.slice(x, 1, i, 1, 1) for x in [g.source(13)] for i in range(12, -1, -1)), 1
    ),
    "slice_scatter": lambda g: g.slice_scatter(g.source(9, 5), g.source(3, 5), 1, 1, 3, 2),
    "slice_scatter_broadcast": lambda g: g.slice_scatter(g.source(9, 5), g.parameter(2), -1, 3, 2, 1),
    "slice_scatter_keeps_its_input": lambda g: g.slice_scatter(x := g.exp(g.source(9)), g.real(0.0), 1, 0, 4, 1) * x,
}


# Along axes.


def reduced(g, name, shape, over, layout=None):
    values = {"scale": 0.02, "shift": 1.0} if name == "product" else {"coarse": layout == "ties"}
    x = transposed(g, *shape, **values) if layout == "transposed" else g.source(*shape, **values)
    return getattr(g, name)(x, axes(*over))


def reduced_specials(g, name, axis):
    g.samples, g.relative = 1, True
    rows = [
        [1, nan, 2],
        [-inf, -inf, -inf],
        [inf, 1, inf],
        [inf, -inf, 0],
        [nan, nan, inf],
        [-inf, 3, 3],
        [80, 90, 100],
    ]
    values = np.repeat(np.float32(rows), 3, 1)
    return getattr(g, name)(g.field((values if axis == 2 else values.T)[None]), axes(axis))


for name in [*REDUCTIONS, "mean"]:
    add(f"{name}_of_rows", reduced, name, (3, 131), [2])
    add(f"{name}_of_short_rows", reduced, name, (37, 3), [2])
    add(f"{name}_of_columns", reduced, name, (70, 19), [1])
    add(f"{name}_of_a_transpose", reduced, name, (2, 9, 21), [2], "transposed")
    add(f"{name}_of_one", reduced, name, (1, 4), [1])
    add(f"{name}_of_special_rows", reduced_specials, name, 2)
    add(f"{name}_of_special_columns", reduced_specials, name, 1)
    if not name.startswith("arg"):
        add(f"{name}_of_two_axes", reduced, name, (4, 5, 18), [1, 3])
    if name not in ("logsumexp", "mean"):
        add(f"{name}_of_integer_rows", lambda g, name: getattr(g, name)(integers(g, 3, 6), axes(2)), name)
    if name.endswith(("max", "min")):
        add(f"{name}_with_ties", reduced, name, (9, 20), [1], "ties")
    if name in ("sum", "max", "logsumexp", "argmin"):
        add(f"{name}_of_rows_threaded", reduced, name, (33001,), [1])
        add(f"{name}_of_columns_threaded", reduced, name, (1701, 19), [1])
        add(f"{name}_of_many_threaded", reduced, name, (800, 41), [2])
CASES |= {
    "product_with_zeros": lambda g: g.product(g.source(9, 3, coarse=True), axes(2)),
    "sum_of_booleans": lambda g: g.sum(g.indices(2, 3, 40, dtype=bool), axes(2)),
    "sum_of_a_broadcast": lambda g: g.sum(g.expand(g.source(1, 9), (BATCH, 11, 9)), axes(1)),
    "sum_over_the_batch": lambda g: for_each_sample(g, g.sum(g.source(7), axes(0)), 7),
    "max_of_everything": lambda g: g.source(3, 7) / g.max(g.exp(g.source(3, 7)), ALL),
    "centred_on_the_batch": lambda g: (x := g.source(7)) - g.mean(x, axes(0)),
    "cumsum_of_rows": lambda g: g.cumsum(g.source(6, 131), -1),
    "cumsum_of_columns_threaded": lambda g: g.cumsum(g.source(59, 70), 1),
    "cumsum_of_integers": lambda g: g.cumsum(integers(g, 3, 9), 1),
    "cumsum_over_the_batch": lambda g: g.cumsum(g.source(7), 0),
    "argsort_with_ties_threaded": lambda g: g.argsort(g.field(g.draw((g.samples, 3, 131), coarse=True)), -1),
    "argsort_of_columns": lambda g: g.argsort(integers(g, 17, 3), 1),
    "argsort_of_specials": lambda g: g.argsort(g.field(np.tile(SPECIAL, (g.samples, 2))), 1),
    "sorted": lambda g: g.gather(x := g.source(19), 1, g.argsort(x, 1)),
    "softmax": lambda g: g.softmax(g.source(3, 37), -1),
    "softmax_of_long_rows": lambda g: g.softmax(g.source(4203), -1),
    "softmax_of_columns": lambda g: g.softmax(g.source(9, 5), 1),
    "softmax_of_a_transpose": lambda g: g.softmax(transposed(g, 9, 5), -1),
    "softmax_past_overflow_threaded": lambda g: g.softmax(g.source(3, 3001, scale=3, shift=100), -1),
    "softmax_masked": lambda g: g.softmax(g.where(g.arange(9) < 4, g.source(9), g.real(-1e30) * 1e30), -1),
    "gather": lambda g: g.gather(g.source(3, 7), 2, g.indices(7, 3, 11)),
    "gather_columns": lambda g: g.gather(transposed(g, 7, 19), 1, g.indices(7, 4, 19)),
    "gather_rows_threaded": lambda g: g.gather(g.source(7, 259), 1, g.indices(7, 61, 1)),
    "gather_integers": lambda g: g.gather(integers(g, 7), 1, g.indices(7, 9)),
    "gather_booleans": lambda g: g.gather(g.indices(2, 7, dtype=bool), 1, g.indices(7, 9)),
    "gather_across_the_batch": lambda g: g.gather(g.source(7), 0, g.indices(g.samples, 1)),
    "scatter_add": lambda g: g.scatter_add(g.source(3, 7), 2, g.indices(7, 3, 11), g.source(3, 11)),
    "scatter_add_threaded": lambda g: g.scatter_add(g.source(5, 200), 1, g.indices(5, 23, 200), g.source(23, 200)),
    "scatter_add_rows": lambda g: g.scatter_add(g.source(4, 19), 1, g.indices(4, 9, 1), g.source(9, 19)),
    "scatter_add_counts": lambda g: g.scatter_add(integers(g, 7), 1, g.indices(7, 20), g.integer(1)),
}

# Products.

CASES |= {
    "matmul": lambda g: g.matmul(g.source(2, 9, 7), g.source(2, 7, 19)),
    "matmul_of_transposes": lambda g: g.matmul(transposed(g, 9, 17), transposed(g, 17, 35)),
    "matmul_broadcast": lambda g: g.matmul(g.source(1, 3, 4, 7), g.parameter(2, 1, 7, 5)),
    "matmul_by_a_matrix": lambda g: g.matmul(g.source(3, 7), g.parameter(7, 5)),
    "matmul_of_a_matrix": lambda g: g.matmul(g.parameter(5, 7), g.source(7, 3)),
    "matmul_of_slices": lambda g: g.matmul(g.slice(g.source(6, 15), 2, 1, 7, 2), g.slice(g.source(7, 9), 2, 2, 5, 1)),
    "matmul_inner": lambda g: g.matmul(g.source(1, 37), g.source(37, 1)),
    "matmul_outer": lambda g: g.matmul(g.source(9, 1), g.source(1, 19)),
    "matmul_across_the_batch": lambda g: g.matmul(g.matmul(x := g.source(7), g.permute(x, 1, 0)), x),
    "matmul_threaded": lambda g: g.matmul(g.source(3, 53, 37), g.source(3, 37, 61)),
    "matmul_deep_threaded": lambda g: g.matmul(g.source(61, 301), transposed(g, 301, 270)),
    "linear": lambda g: g.linear(g.source(3, 7), g.parameter(5, 7), g.parameter(5)),
    "linear_of_views": lambda g: g.linear(transposed(g, 3, 7), g.permute(g.parameter(7, 5), 1, 0), None),
    "linear_of_a_sliced_weight": lambda g: g.linear(g.source(7), g.slice(g.parameter(15, 7), 0, 5, 5, 1), None),
    "linear_gelu_residual": lambda g: (x := g.source(3, 7)) + g.gelu(g.linear(x, g.parameter(7, 7), g.parameter(7))),
    "embedding": lambda g: g.embedding(g.indices(9, 2, 6), g.parameter(11, 19)),
    "embedding_threaded": lambda g: g.embedding(g.indices(9, 61), g.parameter(11, 259)),
    "embedding_of_positions": lambda g: g.source(6, 4) + g.embedding(g.arange(6), g.parameter(9, 4)),
}


@case
def recurrence(g):
    x, weight, state = g.source(4, 3), g.parameter(12, 9), g.field(np.zeros((g.samples, 6), np.float32))
    for step in range(4):
        gates = g.linear(g.concatenate(g.reshape(g.slice(x, 1, step, 1, 1), (BATCH, 3)), state, 1), weight, None)
        state = g.sigmoid(g.slice(gates, 1, 0, 6, 1)) * g.tanh(g.slice(gates, 1, 6, 6, 1) + state)
    return state


def convolution(g, image, outputs, kernel, groups=1, samples=3, output_padding=None, **window):
    g.samples = samples
    x, window, scale = g.source(*image), Window.of(len(kernel), **window), (np.prod(kernel) * image[0] / groups) ** -0.5
    if output_padding:
        weight = g.parameter(image[0], outputs // groups, *kernel, scale=scale)
        return g.convolution_transposed(x, weight, g.parameter(outputs), window, groups, output_padding)
    return g.convolution(
        x, g.parameter(outputs, image[0] // groups, *kernel, scale=scale), g.parameter(outputs), window, groups
    )


add("convolution", convolution, (3, 7, 6), 5, (3, 3), padding=1)
add("convolution_uneven", convolution, (3, 9, 10), 5, (2, 3), stride=(2, 3), padding=(0, 2), dilation=(2, 1))
add("convolution_1d", convolution, (5, 23), 19, (4,), stride=2, padding=3)
add("convolution_1d_pointwise", convolution, (5, 9), 7, (1,))
add("convolution_3d", convolution, (2, 4, 5, 6), 3, (2, 3, 3), padding=(0, 1, 1))
add("convolution_grouped", convolution, (6, 5, 6), 9, (3, 3), 3, padding=1)
add("convolution_grouped_threaded", convolution, (96, 9, 8), 120, (3, 3), 6, samples=1, padding=1)
add("convolution_narrow_groups", convolution, (57, 6, 5), 38, (3, 2), 19, stride=(2, 1), padding=2, dilation=(1, 2))
add("convolution_narrow_groups_1d_threaded", convolution, (64, 21), 80, (3,), 16, samples=19, padding=1)
add("convolution_threaded", convolution, (9, 15, 14), 21, (3, 3), samples=5, dilation=2)
add("convolution_threaded_by_channels", convolution, (70, 9, 8), 100, (3, 3), samples=1, dilation=2)
add("convolution_im2col_uneven", convolution, (65, 5, 4), 67, (2, 3), padding=(0, 3), dilation=(2, 1))
add("convolution_im2col_1d", convolution, (87, 11), 65, (3,), padding=1)
add("convolution_transposed_winograd", convolution, (33, 4, 5), 35, (3, 3), output_padding=(0, 0))
add("depthwise", convolution, (19, 7, 6), 19, (3, 3), 19, padding=1)
add("depthwise_strided", convolution, (24, 10, 9), 24, (5, 5), 24, stride=2, padding=2)
add("depthwise_dilated", convolution, (3, 9, 8), 3, (3, 2), 3, padding=(3, 0), dilation=2)
add("depthwise_1d_threaded", convolution, (35, 50), 35, (15,), 35, samples=19, padding=7)
add("depthwise_3d", convolution, (5, 4, 5, 6), 5, (2, 3, 3), 5, stride=(1, 2, 4), padding=1)
add("depthwise_with_multiplier", convolution, (5, 6, 6), 10, (3, 3), 5)
add("convolution_transposed", convolution, (3, 4, 5), 5, (3, 4), stride=2, padding=1, output_padding=(1, 0))
add("convolution_transposed_1d_grouped", convolution, (4, 7), 6, (3,), 2, stride=3, output_padding=(2,))
add("convolution_transposed_depthwise", convolution, (5, 7), 5, (3,), 5, stride=2, dilation=3, output_padding=(2,))
add("convolution_transposed_past_a_stride", convolution, (3, 4, 5), 2, (2, 2), dilation=3, output_padding=(2, 1))


def pool(g, name, image, size, coarse=False, **window):
    return getattr(g, name)(g.source(*image, coarse=coarse), size, Window.of(len(size), **window))


for name in ("max_pool", "average_pool"):
    add(name, pool, name, (3, 7, 6), (3, 3), stride=2, padding=1)
    add(f"{name}_uneven", pool, name, (19, 7, 9), (2, 3), stride=(1, 2), padding=(1, 0))
    add(f"{name}_1d", pool, name, (3, 17), (4,), stride=3, padding=2)
    add(f"{name}_3d", pool, name, (2, 4, 5, 6), (2, 2, 3), stride=2)
    add(f"{name}_wide", pool, name, (2, 9, 8), (7, 6), stride=2)
add("max_pool_dilated_with_ties", pool, "max_pool", (3, 9, 8), (2, 3), coarse=True, dilation=2, padding=1)

# Norms.


def batch_norm(g, shape, samples=5, layout=None, affine=True, running=False, frozen=0, **values):
    g.samples, channels = samples, shape[0]
    if layout == "channels_last":
        x = g.permute(g.source(*shape[1:], channels, **values), 0, len(shape), *range(1, len(shape)))
    else:
        x = g.source(*shape, **values)
    vectors = [g.parameter(channels) if affine else None for _ in range(2)]
    vectors += [g.buffer(channels, value) if running else None for value in (0.25, 1.5)]
    g.smooth &= not running or bool(frozen)  # Otherwise training and evaluation differ.
    return g.batch_norm(x, *vectors, frozen, 0.1, 1e-3)


add("batch_norm_of_vectors", batch_norm, (19,), running=True)
add("batch_norm_of_sequences", batch_norm, (3, 21))
add("batch_norm_of_images", batch_norm, (3, 4, 5), layout="channels_last", running=True)
add("batch_norm_of_one_channel", batch_norm, (1, 4, 5), affine=False)
add("batch_norm_frozen", batch_norm, (3, 4, 5), running=True, frozen=1)
add("batch_norm_far_from_zero", batch_norm, (3, 9, 8), shift=8.0)
add("batch_norm_threaded", batch_norm, (7, 37, 35), 9)
add("batch_norm_channels_last_threaded", batch_norm, (70, 15, 14), 6, "channels_last")


def rectified_batch_norm(g, shape, residual=None, **how):
    """The residual is a plain tensor or a second batch norm. The result is read twice, as a block's is."""
    is_plain = residual == "plain"
    other = residual and batch_norm(g, shape, layout="channels_last", running=is_plain, frozen=int(is_plain))
    y = batch_norm(g, shape, layout="channels_last", **how)
    y = g.relu(y + other if residual else y)
    return g.tanh(y) + g.sin(y)


def pre_norm_block(g, name, samples, *shape):
    g.samples = samples
    x = g.tanh(g.source(*shape))
    return x + getattr(g, name)(x, *(g.parameter(shape[-1]) for _ in range(1 + (name == "layer_norm"))), 1e-5)


add("batch_norm_relu", rectified_batch_norm, (24, 3, 4), running=True)
add("batch_norm_residual_relu", rectified_batch_norm, (11, 3, 4), "plain")
add("batch_norm_twice_relu", rectified_batch_norm, (264, 2, 2), "normalised")
add("layer_norm_with_a_residual", pre_norm_block, "layer_norm", 5, 3, 48)
add("layer_norm_of_long_rows", pre_norm_block, "layer_norm", 3, 4099)
add("rms_norm_with_a_residual", pre_norm_block, "rms_norm", 7, 576)
CASES |= {
    "layer_norm": lambda g: g.layer_norm(g.source(3, 19), g.parameter(19), g.parameter(19), 1e-5),
    "layer_norm_of_a_transpose_without_weights": lambda g: g.layer_norm(transposed(g, 3, 19), None, None, 0.1),
    "rms_norm": lambda g: g.rms_norm(g.source(3, 19), g.parameter(19), 0.1),
    "rms_norm_without_a_weight": lambda g: g.rms_norm(g.source(3, 19), None, 1e-6),
}

# Attention.


def attention(g, heads, groups, queries, keys, size=5, value_size=5, mask=None, causal=0, scale=0.0):
    g.samples = 3
    q = swapped(g, g.source(queries, heads, size), 4, 1, 2)
    k, v = g.source(groups, keys, size), g.source(groups, keys, value_size)
    return g.attention(q, k, v, mask and mask(g, heads, queries, keys), causal, scale, 0.0)


def padding_mask(g, heads, queries, keys):
    return g.field(np.arange(keys) < g.random.randint(1, keys + 1, (g.samples, 1, 1, 1)))


def blind_queries(g, heads, queries, keys):
    return g.field(g.random.rand(g.samples, 1, queries, keys) < g.random.randint(2, size=(queries, 1)) / 2)


def transposed_bias(g, heads, queries, keys):
    return swapped(g, g.field(g.draw((g.samples, heads, keys, queries))), 4)


def lowest_float_mask(g, heads, queries, keys):
    """As `transformers` masks padding. The first key is always seen."""
    hidden = g.random.rand(g.samples, 1, queries, keys) * (np.arange(keys) > 0) > 0.5
    return g.field(hidden * np.finfo(np.float32).min)


add("attention", attention, 2, 2, 7, 9)
add("attention_of_one", attention, 1, 1, 1, 1, 1, 1)
add("attention_causal_grouped", attention, 6, 2, 13, 13, causal=1)
add("attention_causal_with_more_keys", attention, 2, 1, 9, 51, causal=1)
add("attention_causal_with_more_queries", attention, 2, 1, 59, 11, causal=1)
add("attention_with_other_sizes", attention, 2, 1, 5, 35, 37, 3, scale=0.3)
add("attention_with_a_negative_scale", attention, 1, 1, 5, 7, scale=-2.0)
add("attention_padded_threaded", attention, 4, 2, 53, 101, 17, 33, mask=padding_mask)
add("attention_padded_causal", attention, 2, 2, 19, 19, mask=padding_mask, causal=1)
add("attention_with_blind_queries", attention, 2, 2, 9, 19, mask=blind_queries)
add("attention_with_a_bias", attention, 2, 2, 9, 19, mask=transposed_bias)
add("attention_with_a_learnt_bias", attention, 2, 2, 9, 19, mask=lambda g, *shape: g.parameter(*shape))
add("attention_with_the_lowest_float", attention, 2, 2, 9, 19, mask=lowest_float_mask)


@case
def attention_of_one_tensor(g):
    packed = g.permute(g.reshape(g.source(11, 24), (BATCH, 11, 6, 4)), 0, 2, 1, 3)
    y = g.attention(*(g.slice(packed, 1, 2 * part, 2, 1) for part in range(3)), None, 1, 0.0, 0.0)
    return g.reshape(g.permute(y, 0, 2, 1, 3), (BATCH, 11, 8))


@case
def attention_to_itself(g):
    x = g.source(2, 7, 4)
    return g.attention(x, x, x, None, 0, 0.0, 0.0)


# Losses.


def cross_entropy(g, shape, weighted=False, reduction=0, ignored=-100, smoothing=0.0):
    labels = g.random.randint(shape[-1], size=(g.samples, *shape[:-1]))
    labels.flat[1::3] = ignored
    weights = g.exp(g.parameter(shape[-1], frozen=True))
    loss = g.cross_entropy(
        g.source(*shape, scale=2), g.field(labels), weights if weighted else None, reduction, ignored, smoothing
    )
    return loss if reduction == 2 else g.output("loss", loss)


add("cross_entropy", cross_entropy, (19,))
add("cross_entropy_ignoring_a_class", cross_entropy, (3, 7), ignored=2)
add("cross_entropy_weighted_and_smoothed", cross_entropy, (3, 7), weighted=True, smoothing=0.1)
add("cross_entropy_summed", cross_entropy, (3, 7), reduction=1)
add("cross_entropy_of_each", cross_entropy, (3, 7), weighted=True, reduction=2, smoothing=0.2)
add("cross_entropy_threaded", cross_entropy, (3, 3001))

CLASSES = 1031  # Enough for the cpu accelerator to fuse a linear layer with its cross-entropy.


def classifier(g, rows=3, reduction=0, ignored=-100, arrange=lambda g, logits: logits, kept=None):
    labels = g.random.randint(CLASSES, size=(g.samples, kept or rows))
    labels.flat[1::3] = ignored
    logits = g.linear(g.source(rows, 9), g.parameter(CLASSES, 9), g.parameter(CLASSES))
    loss = g.cross_entropy(arrange(g, logits), g.field(labels), None, reduction, ignored, 0.0)
    return loss if reduction == 2 else g.output("loss", loss)


def without_last_position(g, logits):
    """As a model would that has its classes on axis 1, and then flattens its positions."""
    logits = g.permute(g.slice(g.permute(logits, 0, 2, 1), 2, 0, 3, 1), 0, 2, 1)
    return g.reshape(g.reshape(logits, (-1, CLASSES)), (BATCH, 3, CLASSES))


add("classifier", classifier)
add("classifier_summed_ignoring_a_class", classifier, reduction=1, ignored=2)
add("classifier_of_each", classifier, reduction=2)
add("classifier_of_shifted_logits", classifier, rows=4, kept=3, arrange=without_last_position)
add("classifier_threaded", classifier, rows=83)


@case
def classifier_with_a_tied_table(g):
    g.unit()
    x = g.layer.embedding(g.tokens(CLASSES, 4), table := g.parameter(CLASSES, 6))
    g.unit()
    g.layer.cross_entropy(g.layer.linear(x, table, None), g.labels(CLASSES, 4))


def token_of_a_block(g, position, spelled_out=False, causal=0):
    """The compiler computes only that position, wherever that is possible."""
    x = g.source(5, 8)
    q, k, v = (g.permute(g.reshape(g.linear(x, g.parameter(8, 8), None), (BATCH, 5, 2, 4)), 0, 2, 1, 3) for _ in "qkv")
    mask = g.field(g.draw((g.samples, 1, 5, 5)))
    if spelled_out:
        y = g.matmul(g.softmax(g.matmul(q, g.permute(k, 0, 1, 3, 2)) + mask, 3), v)
    else:
        y = g.attention(q, k, v, mask, causal, 0.0, 0.0)
    x = g.layer_norm(x + g.reshape(g.permute(y, 0, 2, 1, 3), (BATCH, 5, 8)), g.parameter(8), None, 1e-5)
    return g.slice(x + g.gelu(g.linear(x, g.parameter(8, 8), g.parameter(8))), 1, position, 1, 1)


add("first_token_of_a_block", token_of_a_block, 0)
add("one_token_of_a_block_spelled_out", token_of_a_block, 3, spelled_out=True)
add("one_token_of_a_causal_block", token_of_a_block, 2, causal=1)


@case
def one_query_with_masked_last_keys(g):
    seen = np.arange(21) < np.reshape([21, 1, 9, 0, 16], (-1, 1, 1, 1))
    return g.attention(g.source(4, 1, 11), g.source(2, 21, 11), g.source(2, 21, 19), g.field(seen), 0, 0.0, 0.0)


@case
def loss_of_two_terms(g):
    y = g.linear(g.source(7), weight := g.parameter(3, 7), None)
    g.output("loss", g.mean(g.sqrt(y * y + 1.0), ALL) + g.sum(weight * weight, ALL) * 0.125)


@case
def loss_over_a_mask(g):
    mask = g.cast(g.field(np.arange(7) <= g.random.randint(7, size=(g.samples, 1))), F32)
    g.output("loss", g.sum(g.exp(g.source(7)) * mask, ALL) / g.sum(mask, ALL))
