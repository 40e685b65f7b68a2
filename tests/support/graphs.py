"""Small graphs that Levin, NumPy and PyTorch can each run, so that their gradients can be compared.

Levin runs them through the model in tests/ops/script.c, on any accelerator:

    check_finite_differences(levin, make_case("attention"), "--accelerator=cuda")
"""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from support import tensors
from support.command import BUILD

SAMPLES = 5
ACTIVATIONS = ["relu", "gelu", "silu", "tanh", "sigmoid"]
CODES = {
    name: code
    for code, name in enumerate(
        ["linear", "convolution", "max_pool", "average_pool", "embedding", "layer_norm", "rms_norm", "attention",
         *ACTIVATIONS, "dropout", "add", "multiply", "copy", "concatenate", "cross_entropy", "mean_squared_error"],
        start=1,
    )
} | {"reshape": 200, "first_rows": 201, "product": 202, "detached_product": 202, "quartic_loss": 202}  # fmt: skip
INPUT, TARGET = 1, 2


class Graph:
    """Records a graph, its weights and a batch. An operation is a call: g("add", a, b)."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.entries, self.weights, self.frozen = [], {}, set()
        self.x = self.y = None

    def append(self, **entry):
        self.entries.append(entry)
        return len(self.entries) + TARGET

    def __call__(self, kind, *inputs, ints=(), real=0.0, shape=()):
        return self.append(kind=kind, code=CODES[kind], inputs=inputs, ints=ints, real=real, shape=shape)

    def unit(self):
        self.append(kind="unit", name="")

    def parameter(self, *shape, scale=0.5, frozen=False):
        name = f"p{len(self.weights)}"
        self.weights[name] = self.normal(*shape) * np.float32(scale)
        if frozen:
            self.frozen.add(name)
        return self.append(kind="parameter", name=name, shape=shape, frozen=frozen)

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def source(self, *shape):
        """A batch that has a gradient, so that each operation's input gradient is checked too."""
        if self.x is None:
            self.x = self.normal(SAMPLES, int(np.prod(shape)))
        return self("multiply", self("reshape", INPUT, shape=shape), self.parameter(*shape, scale=1))

    def tokens(self, length, vocabulary):
        """Makes the input a run of tokens, and the target the token after each."""
        stream = self.random.integers(vocabulary, size=SAMPLES * length + 1, dtype=np.int32)
        self.x, self.y = stream[:-1].reshape(SAMPLES, length), stream[1:].reshape(SAMPLES, length)
        return INPUT

    def labels(self, classes, *shape):
        self.y = self.random.integers(classes, size=(SAMPLES, *shape), dtype=np.int32)
        self.y.flat[0] = classes - 1
        return TARGET

    def finish(self, node, loss="mean_squared_error"):
        self.y = self.normal(SAMPLES, self.numpy_values()[node][0].size)
        self(loss, node, TARGET)

    def evaluate(self, operations, values, weights):
        """Every node's value, given those of none, the input and the target."""
        for position, entry in enumerate(self.entries):
            if "code" not in entry:
                values.append(weights.get(entry["name"]))
                continue
            inputs = [values[node] for node in entry["inputs"]]
            attributes = [*entry["ints"], *([entry["real"]] if entry["real"] else [])]
            if entry["kind"] == "reshape":
                attributes = [(len(inputs[0]), *entry["shape"]) if self.batched(position + 3) else entry["shape"]]
            values.append(operations[entry["kind"]](*inputs, *attributes))
        return values

    def batched(self, node):
        if node <= TARGET:
            return node > 0
        return any(self.batched(source) for source in self.entries[node - 3].get("inputs", ()))

    def numpy_values(self, weights=None):
        weights = weights or {name: value.astype(float) for name, value in self.weights.items()}
        x = self.x.astype(float) if self.x.dtype == np.float32 else self.x
        return self.evaluate(NUMPY, [None, x, self.y], weights)

    def arguments(self, folder):
        """Writes the graph, its weights and its data, and returns the options that name them."""
        (folder / "script.json").write_text(json.dumps(self.entries))
        if self.x.dtype == np.int32:
            data = folder / "data.bin"
            np.append(self.x, self.y[-1, -1]).astype("<u2").tofile(data)
        else:
            data = tensors.save(folder / "data.safetensors", {"x": self.x, "y": self.y})
        return [
            f"--plugin-dir={BUILD / 'tests' / 'ops' / '.libs'}",
            "--model=script",
            f"--model.script={folder / 'script.json'}",
            f"--init-weights={tensors.save(folder / 'weights.safetensors', self.weights)}",
            f"--data={data}",
            f"--model.context={self.x.shape[1]}",
        ]


def windows(x, size, stride, padding, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(padded, size, axis=(2, 3))[:, :, ::stride, ::stride]


def convolution(x, weight, bias, stride, padding):
    y = np.einsum("nchwij,ocij->nohw", windows(x, weight.shape[2:], stride, padding, 0), weight)
    return y if bias is None else y + bias[:, None, None]


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def attention(qkv, heads):
    samples, length, _ = qkv.shape
    q, k, v = qkv.reshape(samples, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = np.where(np.tri(length), q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]), -np.inf)
    return (np.exp(log_softmax(scores)) @ v).swapaxes(1, 2).reshape(samples, length, -1)


def rms_norm(x, weight, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight


def plus(x, bias):
    return x if bias is None else x + bias


# What NumPy and PyTorch spell alike.
COMMON = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "product": lambda a, b: a * b,
    "reshape": lambda x, shape: x.reshape(shape),
    "first_rows": lambda x, rows: x[:rows],
    "quartic_loss": lambda x, y: ((x.reshape(y.shape) - y) ** 4).mean(),
}

NUMPY = COMMON | {
    "linear": lambda x, weight, bias, transposed=0: plus(x @ (weight if transposed else weight.T), bias),
    "convolution": convolution,
    "max_pool": lambda x, size, stride, padding: windows(x, (size, size), stride, padding, -np.inf).max((4, 5)),
    "average_pool": lambda x, size, stride, padding: windows(x, (size, size), stride, padding, 0).mean((4, 5)),
    "embedding": lambda tokens, table: table[tokens],
    "layer_norm": lambda x, weight, bias, eps: plus(rms_norm(x - x.mean(-1, keepdims=True), weight, eps), bias),
    "rms_norm": rms_norm,
    "attention": attention,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "detached_product": lambda a, b: a * b,
    "concatenate": lambda a, b, axis: np.concatenate([a, b], axis + (axis >= 0)),
    "cross_entropy": lambda x, y: -np.take_along_axis(log_softmax(x), y[..., None], -1).mean(),
    "mean_squared_error": lambda x, y: ((x.reshape(y.shape) - y) ** 2).mean(),
}


def torch_operations():
    import torch
    from torch.nn import functional as F

    def causal(qkv, heads):
        q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in qkv.chunk(3, -1))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)

    return COMMON | {
        "linear": lambda x, weight, bias, transposed=0: F.linear(x, weight.T if transposed else weight, bias),
        "convolution": F.conv2d,
        "max_pool": F.max_pool2d,
        "average_pool": F.avg_pool2d,
        "embedding": F.embedding,
        "layer_norm": lambda x, weight, bias, epsilon: F.layer_norm(x, weight.shape, weight, bias, epsilon),
        "rms_norm": lambda x, weight, epsilon: F.rms_norm(x, weight.shape, weight, epsilon),
        "attention": causal,
        "relu": F.relu,
        "gelu": lambda x: F.gelu(x, approximate="tanh"),
        "silu": F.silu,
        "tanh": torch.tanh,
        "sigmoid": torch.sigmoid,
        "detached_product": lambda a, b: (a * b).detach(),
        "concatenate": lambda a, b, axis: torch.cat([a, b], axis + (axis >= 0)),
        "cross_entropy": lambda x, y: F.cross_entropy(x.flatten(0, -2), y.flatten().long()),
        "mean_squared_error": lambda x, y: F.mse_loss(x.reshape(y.shape), y),
    }


def levin_gradients(levin, graph, *options):
    """The loss and its gradients, read from one step of plain SGD over the whole batch."""
    rate = 1024  # So that the weights' own rounding does not blur a small gradient.
    report = levin.json(
        "fit", *graph.arguments(levin.folder), "--optimizer=sgd", f"--optimizer.lr={rate}", "--max-steps=1",
        "--shuffle=false", "--logger=false", *options,
    )  # fmt: skip
    after = tensors.weights(levin.folder / report["checkpoint"])
    gradients = {name: (before.astype(float) - after[name]) / rate for name, before in graph.weights.items()}
    return report["metrics"]["train_loss"], gradients


def assert_close(actual, expected, name):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * max(1, np.abs(expected).max()), err_msg=name)


def finite_differences(graph, entries=8, step=1e-6):
    """Central differences in double precision: along some single weights, and along all at once."""
    weights = {name: value.astype(float) for name, value in graph.weights.items()}
    for name, value in weights.items():
        directions = [graph.random.standard_normal(value.shape) / np.sqrt(value.size)]
        for position in graph.random.permutation(value.size)[:entries]:
            directions.append((np.arange(value.size) == position).reshape(value.shape))
        slopes = [
            np.subtract(*(graph.numpy_values(weights | {name: value + h * direction})[-1] for h in (step, -step)))
            for direction in directions
        ]
        yield name, directions, np.array(slopes) / (2 * step) * (name not in graph.frozen)


# One whole pass; and two uneven ones, which add to the gradients and recompute the activations.
PASSES = [["--batch-size=5"], ["--batch-size=3", "--accumulate-grad-batches=2", "--activation-checkpointing"]]


def check_finite_differences(levin, graph, *options, entries=8):
    expected = list(finite_differences(graph, entries))
    for passes in PASSES:
        loss, gradients = levin_gradients(levin, graph, *passes, *options)
        assert_close(loss, graph.numpy_values()[-1], "loss")
        for name, directions, slopes in expected:
            assert_close([(gradients[name] * direction).sum() for direction in directions], slopes, name)


def check_against_torch(levin, graph, *options):
    import torch

    def double(array):
        return torch.tensor(array.astype(float) if array.dtype == np.float32 else array)

    weights = {name: double(value).requires_grad_(name not in graph.frozen) for name, value in graph.weights.items()}
    expected = graph.evaluate(torch_operations(), [None, double(graph.x), double(graph.y)], weights)[-1]
    expected.backward()
    loss, gradients = levin_gradients(levin, graph, *PASSES[0], *options)
    assert_close(loss, expected.item(), "loss")
    for name, value in weights.items():
        assert_close(gradients[name], 0 if value.grad is None else value.grad.numpy(), name)


def linear(g, x, inputs=7, outputs=5):
    return g("linear", x, g.parameter(outputs, inputs), g.parameter(outputs))


def convolve(g, x, inputs=3, outputs=4, kernel=(3, 3), stride=1, padding=1):
    weight = g.parameter(outputs, inputs, *kernel, scale=0.25)
    return g("convolution", x, weight, g.parameter(outputs), ints=(stride, padding))


def residual(g, activation=None):
    x = g.source(3, 7)
    y = linear(g, x, 7, 7)
    return g("add", x, g(activation, y) if activation else y)


def twice(g, kind):
    x = g.source(3, 7)
    return g(kind, x, x)


def joined_images(g, axis):
    x = g.source(3, 5, 6)
    return convolve(g, g("concatenate", convolve(g, x, 3, 3), x, ints=(axis,)), 6 if axis == 0 else 3)


def tied_table(g):
    g.unit()
    table = g.parameter(11, 6)
    x = g("embedding", g.tokens(4, 11), table)
    g.unit()
    x = g("tanh", g("add", x, g("first_rows", g.parameter(9, 6), ints=(4,))))
    g.unit()
    g("cross_entropy", g("linear", x, table, 0), TARGET)


def unused_and_frozen(g):
    g.unit()
    g.parameter(3)
    x = g("linear", g.source(7), g.parameter(5, 7, frozen=True), g.parameter(5))
    g("tanh", linear(g, x, 5, 2))
    g.unit()
    return g("linear", x, g.parameter(3, 5), g.parameter(3, frozen=True))


# Each builds a graph, and returns the node to put a loss on unless it has its own.
CASES = {
    "linear": lambda g: linear(g, g.source(7)),
    "linear_over_rows": lambda g: linear(g, g.source(2, 3, 37), 37, 19),
    "linear_transposed_without_bias": lambda g: g("linear", g.source(3, 7), g.parameter(7, 5), 0, ints=(1,)),
    "linear_residual": residual,
    "convolution": lambda g: convolve(g, g.source(3, 6, 7)),
    "convolution_of_one_channel": lambda g: convolve(g, g.source(1, 6, 7), 1, 17),
    "convolution_strided": lambda g: convolve(g, g.source(3, 8, 7), kernel=(2, 3), stride=2, padding=0),
    "convolution_widely_padded": lambda g: convolve(g, g.source(3, 4, 5), kernel=(5, 3), stride=3, padding=2),
    "convolution_without_bias": lambda g: g("convolution", g.source(3, 4, 5), g.parameter(2, 3, 1, 1), 0, ints=(1, 0)),
    "convolution_pool": lambda g: g("max_pool", convolve(g, g.source(3, 7, 8)), ints=(3, 3, 0)),
    "max_pool": lambda g: g("max_pool", g.source(3, 7, 5), ints=(2, 2, 0)),
    "max_pool_overlapping": lambda g: g("max_pool", g.source(3, 7, 6), ints=(3, 2, 1)),
    "average_pool": lambda g: g("average_pool", g.source(3, 7, 5), ints=(2, 2, 0)),
    "average_pool_overlapping": lambda g: g("average_pool", g.source(3, 7, 6), ints=(3, 2, 1)),
    "embedding": lambda g: g("cross_entropy", g("embedding", g.tokens(6, 7), g.parameter(9, 8)), TARGET),
    "layer_norm": lambda g: g("layer_norm", g.source(3, 19), g.parameter(19), g.parameter(19), real=1e-5),
    "layer_norm_without_bias": lambda g: g("layer_norm", g.source(7), g.parameter(7), 0, real=0.1),
    "rms_norm": lambda g: g("rms_norm", g.source(3, 19), g.parameter(19), real=0.1),
    "attention": lambda g: g("attention", g.source(7, 3 * 15), ints=(3,)),
    "attention_over_one_token": lambda g: g("attention", g.source(1, 6), ints=(1,)),
    "attention_over_many_tokens": lambda g: g("attention", g.source(133, 3 * 4), ints=(2,)),
    "add": lambda g: g("add", g.source(3, 7), g.source(3, 7)),
    "add_repeated": lambda g: g("add", g.parameter(7), g.source(3, 7)),
    "add_to_itself": lambda g: twice(g, "add"),
    "multiply": lambda g: g("multiply", g.source(3, 7), g.source(3, 7)),
    "multiply_repeated": lambda g: g("multiply", g.source(3, 7), g.parameter(7)),
    "multiply_by_itself": lambda g: twice(g, "multiply"),
    "computed_weight": lambda g: g(
        "linear", g.source(7), g("tanh", g("add", g("reshape", g.parameter(35), shape=(5, -1)), g.parameter(5, 7))), 0
    ),
    "concatenate_first": lambda g: g("concatenate", g.source(3, 4), g("tanh", g.source(3, 4)), ints=(0,)),
    "concatenate_last": lambda g: g("concatenate", g.source(3, 7), linear(g, g.source(3, 7)), ints=(-1,)),
    "concatenate_channels": lambda g: joined_images(g, 0),
    "concatenate_rows_of_images": lambda g: joined_images(g, 1),
    "flatten_image": lambda g: linear(g, g("reshape", convolve(g, g.source(3, 2, 3)), shape=(-1,)), 24),
    "cross_entropy": lambda g: g("cross_entropy", g.source(19), g.labels(19)),
    "cross_entropy_over_rows": lambda g: g("cross_entropy", g.source(3, 7), g.labels(7, 3)),
    "tied_table": tied_table,
    "unused_and_frozen": unused_and_frozen,
}
for name in ACTIVATIONS:
    CASES |= {
        name: lambda g, name=name: g(name, g.source(3, 7)),
        f"linear_{name}": lambda g, name=name: g(name, linear(g, g.source(3, 7))),
        f"linear_{name}_residual": lambda g, name=name: residual(g, name),
        f"convolution_{name}": lambda g, name=name: g(name, convolve(g, g.source(3, 4, 5))),
        f"convolution_{name}_pool": lambda g, name=name: g(
            "max_pool", g(name, convolve(g, g.source(3, 7, 6))), ints=(2, 2, 0)
        ),
    }

# A plugin's own operations, which run only on the host.
CUSTOM_CASES = {
    "custom_operation": lambda g: g("product", g.source(3, 4, 5), convolve(g, g.source(3, 4, 5), 3, 3)),
    "custom_operation_on_one_node": lambda g: twice(g, "product"),
    "custom_loss": lambda g: g.finish(linear(g, g.source(7)), "quartic_loss"),
}


def make_case(name):
    graph = Graph()
    node = (CASES | CUSTOM_CASES)[name](graph)
    if graph.y is None:
        graph.finish(node)
    return graph


def make_random(seed, length=14):
    """A tangle of shared values, ties, frozen weights and units. Every node is both an image and rows."""
    g = Graph(seed)
    g.unit()
    shape = (3, 4, 4)
    nodes, known = [g.source(*shape)], {}

    def pick():
        return nodes[-min(g.random.geometric(0.5), len(nodes))]

    def weight(*size):
        if size not in known or g.random.random() < 0.6:
            known[size] = g.parameter(*size, scale=0.3, frozen=bool(g.random.random() < 0.2))
        return known[size]

    moves = [
        lambda: g("linear", pick(), weight(4, 4), weight(4), ints=(int(g.random.integers(2)),)),
        lambda: g("convolution", pick(), weight(3, 3, 3, 3), weight(3), ints=(1, 1)),
        lambda: g("convolution", g("concatenate", pick(), pick(), ints=(0,)), weight(3, 6, 1, 1), 0, ints=(1, 0)),
        lambda: g("average_pool", pick(), ints=(3, 1, 1)),
        lambda: g("layer_norm", pick(), weight(4), weight(4), real=0.1),
        lambda: g(ACTIVATIONS[g.random.integers(1, len(ACTIVATIONS))], pick()),
        lambda: g("reshape", g("reshape", pick(), shape=(-1,)), shape=shape),
        lambda: g("add", pick(), weight(4, 4)),
        # Squashed, since a chain of products would outgrow single precision, in PyTorch too.
        lambda: g("tanh", g("multiply", pick(), pick())),
        *[lambda: g("add", pick(), pick())] * 4,
    ]
    for _ in range(length):
        if g.random.random() < 0.3:
            g.unit()
        nodes.append(moves[g.random.integers(len(moves))]())
    g.finish(g("add", nodes[-1], nodes[g.random.integers(len(nodes))]))
    return g
