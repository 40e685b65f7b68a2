"""Cases of the layers in graph.h, which every accelerator runs, with each fusion.

Sizes divide by nothing, and straddle the cpu kernels' vectors and blocks, and the CUDA kernels' warps and
tiles. A case called "threaded" is enough for three threads. Values are coarse where a kink would make
rounding matter.
"""

import numpy as np

ACTIVATIONS = ["relu", "gelu", "silu", "tanh", "sigmoid"]


def linear(g, x, inputs=7, outputs=5, bias=True, transposed=0, coarse=False):
    shape = (inputs, outputs) if transposed else (outputs, inputs)
    weight = g.parameter(*shape, scale=inputs**-0.5, coarse=coarse)
    return g.layer.linear(x, weight, g.parameter(outputs, coarse=coarse) if bias else None, transposed)


def activated(g, name, x):
    return getattr(g.layer, name)(x) if name else x


def dense(samples, *shape, activation=None, residual=False, **how):
    """A linear layer from shape[:-1] to the last size."""

    def build(g):
        g.samples, coarse = samples, how.get("coarse", activation == "relu")
        y = linear(g, g.source(*shape[:-1], coarse=coarse), *shape[-2:], **how | {"coarse": coarse})
        y = activated(g, activation, y)
        return g.layer.add(g.source(*shape[:-2], shape[-1]), y) if residual else y

    return build


def convolve(g, x, inputs=3, outputs=4, kernel=(3, 3), stride=1, padding=1, bias=True, coarse=False):
    weight = g.parameter(outputs, inputs, *kernel, scale=(inputs * np.prod(kernel)) ** -0.5, coarse=coarse)
    return g.layer.convolution(x, weight, g.parameter(outputs, coarse=coarse) if bias else None, stride, padding)


def convolution(samples, image, *arguments, activation=None, pool=0, **how):
    def build(g):
        g.samples, coarse = samples, activation == "relu" or bool(pool and not activation)
        y = convolve(g, g.source(*image, coarse=coarse), image[0], *arguments, coarse=coarse, **how)
        y = activated(g, activation, y)
        return g.layer.max_pool(y, pool, pool, 0) if pool else y

    return build


def single(name, samples, shape, *arguments, **values):
    """A layer of one input."""

    def build(g):
        g.samples = samples
        return getattr(g.layer, name)(g.source(*shape, **values), *arguments)

    return build


def attention(samples, tokens, heads, size):
    def build(g):
        g.samples = samples
        values = g.random.uniform(-2, 2, (samples, tokens, 3 * heads * size)).astype(np.float32)
        return g.layer.attention(g.source(values=values), heads)

    return build


def norm(name, samples, shape, epsilon=1e-5, bias=False, **values):
    def build(g):
        g.samples = samples
        x, weight = g.source(*shape, **values), g.parameter(shape[-1])
        if name == "rms_norm":
            return g.layer.rms_norm(x, weight, epsilon)
        return g.layer.layer_norm(x, weight, g.parameter(shape[-1]) if bias else None, epsilon)

    return build


def pair(name, samples, shape, other=None, swapped=False):
    """Of two batches, or of a batch and a parameter of the shape `other`, which repeats."""

    def build(g):
        g.samples = samples
        operands = [g.source(*shape), g.parameter(*other) if other else g.source(*shape)]
        return getattr(g.layer, name)(*operands[:: -1 if swapped else 1])

    return build


def twice(g, name):
    x = g.source(3, 7)
    return getattr(g.layer, name)(x, x)


def embedding(samples, shape, rows, width):
    def build(g):
        g.samples = samples
        return g.layer.embedding(g.tokens(rows, *shape), g.parameter(rows, width))

    return build


def cross_entropy(samples, *shape, **values):
    def build(g):
        g.samples = samples
        g.layer.cross_entropy(g.source(*shape, **values), g.labels(shape[-1], *shape[:-1]))

    return build


def squared_error(samples, width):
    def build(g):
        g.samples = samples
        g.layer.mean_squared_error(g.source(width, scale=3), g.field(g.draw((samples, width))))

    return build


def as_image(g, *shape):
    """A batch with channels last in memory."""
    return g.layer.average_pool(g.source(*shape), 1, 1, 0)


def joined_images(g, axis):
    shapes = [(3, 4, 5), tuple(size + (i == axis) for i, size in enumerate((3, 4, 5)))]
    joined = g.layer.concatenate(*(as_image(g, *shape) for shape in shapes), axis)
    return convolve(g, joined, 7 if axis == 0 else 3)


def self_residual(g, activation):
    x = g.source(3, 7)
    return g.layer.add(x, activated(g, activation, linear(g, x, 7, 7)))


def tied_table(g):
    g.unit()
    table = g.parameter(11, 6)
    x = g.layer.embedding(g.tokens(11, 4), table)
    g.unit()
    x = g.layer.tanh(g.layer.add(x, g.layer.first_rows(g.parameter(9, 6), 4)))
    g.unit()
    g.layer.cross_entropy(g.layer.linear(x, table, None), g.labels(11, 4))


def unused_and_frozen(g):
    g.unit()
    g.parameter(3)
    x = g.layer.linear(g.source(7), g.parameter(5, 7, frozen=True), g.parameter(5))
    g.layer.tanh(linear(g, x, 5, 2))
    g.unit()
    return g.layer.linear(x, g.parameter(3, 5), g.parameter(3, frozen=True))


def computed_weight(g):
    weight = g.layer.add(g.layer.reshape(g.parameter(35), (5, -1)), g.parameter(5, 7))
    return g.layer.linear(g.source(7), g.layer.tanh(weight), None)


def blocked_gradient(g):
    blocked = g.source(7)
    return g.layer.add(g.layer.detached_product(blocked, blocked), g.source(7))


CASES = {
    "linear": dense(5, 7, 5),
    "linear_of_one": dense(1, 1, 1),
    "linear_over_rows": dense(2, 5, 7, 16, 24),
    "linear_of_one_token": dense(3, 1, 37, 19, activation="gelu", residual=True),
    "linear_of_one_token_transposed": dense(2, 1, 37, 19, transposed=1),
    "linear_odd": dense(5, 13, 131, residual=True),
    "linear_odd_outputs_alone": dense(9, 16, 37, bias=False),
    "linear_transposed_residual": dense(7, 11, 16, transposed=1, residual=True),
    "linear_transposed_without_bias": dense(5, 3, 7, 5, transposed=1, bias=False),
    "linear_transposed_gelu": dense(130, 8, 35, transposed=1, activation="gelu", coarse=True),
    "linear_of_computed_weight": computed_weight,
    "convolution": convolution(2, (3, 7, 6), 5),
    "convolution_of_one_channel": convolution(5, (1, 6, 7), 17),
    "convolution_strided": convolution(1, (4, 9, 8), 8, (3, 2), 2, 0, bias=False),
    "convolution_widely_padded": convolution(5, (3, 4, 5), 4, (5, 3), 3, 2),
    "convolution_pointwise": convolution(5, (3, 4, 5), 2, (1, 1), 1, 0, bias=False),
    "convolution_pointwise_biased": convolution(3, (33, 3, 2), 35, (1, 1), 1, 0, activation="relu"),
    "convolution_pointwise_threaded": convolution(5, (97, 5, 4), 99, (1, 1), 1, 0, bias=False),
    "convolution_5x5_relu": convolution(3, (1, 6, 6), 3, (5, 5), 1, 2, activation="relu"),
    "convolution_threaded": convolution(4, (2, 17, 19), 83, activation="relu"),
    "convolution_threaded_by_channels": convolution(1, (70, 5, 4), 100),
    "convolution_winograd": convolution(3, (35, 13, 11), 33, activation="relu"),
    "convolution_winograd_widely_padded": convolution(2, (32, 2, 3), 37, (3, 3), 1, 3, bias=False),
    "convolution_winograd_threaded": convolution(2, (133, 5, 4), 263, (3, 3), 1, 0),
    "convolution_im2col_strided": convolution(2, (31, 7, 6), 67, (3, 3), 2, 1, activation="relu"),
    "convolution_im2col_threaded": convolution(4, (3, 41, 37), 65, (7, 7), 2, 3),
    "convolution_pool_threaded": convolution(4, (2, 17, 19), 83, activation="relu", pool=2),
    "convolution_pool": convolution(5, (3, 7, 8), pool=3),
    "embedding_of_one": embedding(1, (1,), 11, 3),
    "embedding_with_repeats": embedding(3, (45,), 7, 133),
    "embedding_with_unused_rows": embedding(9, (1,), 40, 8),
    "embedding_threaded": embedding(283, (1,), 11, 259),
    "layer_norm_far_from_zero": norm("layer_norm", 2, (35, 133), bias=True, shift=4.0),
    "layer_norm_with_large_epsilon": norm("layer_norm", 3, (8,), 0.1),
    "rms_norm_with_large_epsilon": norm("rms_norm", 9, (131,), 0.1),
    "sigmoid_of_an_image": lambda g: g.layer.sigmoid(as_image(g, 3, 4, 5)),
    "concatenate_first": lambda g: g.layer.concatenate(g.source(3, 5), g.layer.tanh(g.source(4, 5)), 0),
    "concatenate_last": lambda g: g.layer.concatenate(g.source(1), g.source(19), -1),
    "concatenate_rows": lambda g: g.layer.concatenate(g.source(3, 7), linear(g, g.source(3, 7)), -1),
    "flatten_image": lambda g: linear(g, g.layer.reshape(convolve(g, g.source(3, 2, 3)), (-1,)), 24),
    "cross_entropy_over_rows": cross_entropy(2, 5, 301),
    "cross_entropy_with_ties": cross_entropy(270, 6, coarse=True),
    "tied_table": tied_table,
    "unused_and_frozen": unused_and_frozen,
    "custom_operation": lambda g: g.layer.product(g.source(3, 4, 5), convolve(g, g.source(3, 4, 5), 3, 3)),
    "custom_operation_on_one_node": lambda g: twice(g, "product"),
    "custom_operation_without_backward": blocked_gradient,
    "custom_loss": lambda g: g.layer.quartic_loss(linear(g, g.source(7)), g.field(g.draw((g.samples, 5)))),
}

sizes = np.random.RandomState(0)


def up_to(*limits):
    return [1 + int(sizes.randint(limit)) for limit in limits]


for name in ["", *ACTIVATIONS]:
    for extras, suffix in enumerate(["", "_bias", "_residual", "_bias_residual"]):
        how = {"bias": bool(extras & 1), "residual": extras > 1, "transposed": int(sizes.randint(2))}
        CASES[f"linear_{name or 'plain'}{suffix}"] = dense(*up_to(20, 40, 70), activation=name, **how)
    CASES[f"linear_{name or 'plain'}_onto_its_input"] = lambda g, name=name: self_residual(g, name)
for name in ACTIVATIONS:
    CASES |= {
        name: single(name, 3, (345,), coarse=name == "relu"),
        f"{name}_near_zero": single(name, 7, (143,), scale=1e-4),
        f"{name}_far_from_zero": single(name, 7, (143,), scale=np.geomspace(1, 150, 143)),
        f"{name}_threaded": single(name, 19, (3881,), scale=3),
        f"convolution_{name}": convolution(5, (3, 4, 5), activation=name),
        f"convolution_{name}_pool": convolution(5, (3, 7, 6), activation=name, pool=2),
    }
for shape in [(263, 19, 291), (5, 531, 277), (269, 261, 7)]:
    CASES["linear_threaded_{}x{}x{}".format(*shape)] = dense(*shape, activation="relu")
    CASES["linear_threaded_{}x{}x{}_transposed".format(*shape)] = dense(*shape, activation="gelu", transposed=1)
for number in range(20):
    pool = number % 5
    samples, stride, padding, channels, outputs, *kernel = up_to(2, 2, 3, 13 if number % 2 else 2, 37, 5, 5)
    image = (channels, *(4 + stride * pool + more for more in up_to(3, 5)))
    how = {"activation": "relu" if number % 3 else None, "pool": pool, "bias": bool(number % 4)}
    CASES[f"convolution_drawn_{number}"] = convolution(
        samples, image, outputs, tuple(kernel), stride, padding - 1, **how
    )
for channels, *window in [(1, 2, 2, 0), (19, 3, 2, 1), (5, 2, 3, 1), (2, 2, 3, 0), (181, 3, 3, 0)]:
    suffix = "{}_channels_{}_{}_{}".format(channels, *window)
    CASES[f"max_pool_{suffix}"] = single("max_pool", 4, (channels, 9, 13), *window, coarse=True)
    CASES[f"average_pool_{suffix}"] = single("average_pool", 4, (channels, 9, 13), *window)
CASES["max_pool"] = single("max_pool", 5, (3, 7, 6), 3, 2, 1)
for samples, tokens, heads, size in [
    (1, 1, 1, 1), (1, 1, 1, 4), (2, 7, 3, 5), (1, 49, 1, 37), (2, 101, 2, 17), (1, 32, 2, 32), (1, 133, 1, 64),
    (1, 66, 1, 72), (2, 5, 1, 132),
]:  # fmt: skip
    CASES[f"attention_{tokens}_tokens_{heads}x{size}"] = attention(samples, tokens, heads, size)
for suffix, samples, width in [("tiny", 1, 3), ("small", 5, 17), ("threaded", 283, 259)]:
    CASES |= {
        f"layer_norm_{suffix}": norm("layer_norm", samples, (width,), bias=True, scale=2),
        f"layer_norm_without_bias_{suffix}": norm("layer_norm", samples, (width,), scale=2),
        f"rms_norm_{suffix}": norm("rms_norm", samples, (width,), scale=2),
    }
    for name in ("add", "multiply"):
        CASES[f"{name}_{suffix}"] = pair(name, samples, (width,))
        CASES[f"{name}_repeated_{suffix}"] = pair(name, samples, (width,), (width,))
for name in ("add", "multiply"):
    CASES |= {
        f"{name}_one_number": pair(name, 5, (17, 1), (1,)),
        f"{name}_repeated_matrix": pair(name, 70, (3, 5), (3, 5)),
        f"{name}_repeated_first": pair(name, 5, (3, 7), (7,), swapped=True),
        f"{name}_itself": lambda g, name=name: twice(g, name),
    }
for shape in [(1, 1, 1), (1, 5, 2), (5, 3, 1), (7, 1, 5), (43, 17, 19)]:
    CASES["layouts_{}x{}x{}".format(*shape)] = lambda g, shape=shape: g.layer.reshape(as_image(g, *shape), (-1,))
for axis in range(3):
    CASES[f"concatenate_images_{axis}"] = lambda g, axis=axis: joined_images(g, axis)
for samples, width in [(1, 1), (5, 17), (2, 3001), (283, 131)]:
    CASES |= {
        f"cross_entropy_{width}": cross_entropy(samples, width, scale=2),
        f"cross_entropy_{width}_past_overflow": cross_entropy(samples, width, scale=100),
        f"squared_error_{width}": squared_error(samples, width),
    }

# GPT-2's and the cnn's sizes, at which NVIDIA's libraries choose their real kernels. Only a real GPU runs them.
LARGE = {
    "linear": dense(2048, 3072, 768, transposed=1, residual=True),
    "linear_gelu": dense(2048, 768, 3072, transposed=1, activation="gelu", coarse=True),
    "vocabulary": dense(256, 768, 50257, bias=False),
    "convolution": convolution(64, (32, 14, 14), 64),
    "embedding": embedding(16, (1024,), 50257, 768),
    "layer_norm": norm("layer_norm", 16384, (768,), bias=True),
    "cross_entropy": cross_entropy(256, 50257),
}
