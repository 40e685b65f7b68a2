"""Runs a recorded graph in PyTorch, in double precision. As a script, it records the table's fixture:

PYTHONPATH=tests python tests/ops/torch_reference.py
"""

import math

import numpy as np
import torch
from ops import comparing
from ops.table import RECORDED, make_case
from support.graphs import BATCH, BOOL, F32, I64, Node
from torch.nn import functional as F


def axis_list(x, mask):
    return [axis for axis in range(x.dim()) if mask >> axis & 1]


def reduction(function):
    return lambda x, mask: function(x.long() if x.dtype == torch.bool else x, axis_list(x, mask))


def along_one_axis(function):
    return reduction(lambda x, axes: function(x, *axes))


def product(x, axes):
    for axis in reversed(axes):
        x = x.prod(axis)
    return x


def slice_of(x, axis, start, count, step):
    return x[(slice(None),) * (axis % x.dim()) + (slice(start, start + (count - 1) * step + 1, step),)]


def slice_scatter(x, values, *where):
    result = x.clone()
    slice_of(result, *where)[...] = values
    return result


def broadcast_except(axis, x, *others):
    """The others, with x's sizes on all axes but that one."""
    others = torch.broadcast_tensors(*others)
    return [other.expand([-1 if i == axis % x.dim() else size for i, size in enumerate(x.shape)]) for other in others]


def convolution(x, weight, bias, window, groups, output_padding=None):
    extra = output_padding or [0] * len(window.stride)
    return torch.convolution(x, weight, bias, *window, output_padding is not None, extra, groups)


def pool(kind, x, size, *window):
    return getattr(F, f"{kind}_pool{len(size)}d")(x, size, *window)


def attention(q, k, v, mask, causal, scale, dropout=0.0):
    if causal:
        seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril()
        mask = seen if mask is None else mask & seen if mask.dtype == torch.bool else mask.masked_fill(~seen, -math.inf)
    repeats = q.shape[1] // k.shape[1]
    k, v = (part.repeat_interleave(repeats, 1) for part in (k, v))
    scores = (scale or q.shape[-1] ** -0.5) * q @ k.mT
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return torch._safe_softmax(scores, -1) @ v


def packed_attention(qkv, heads):
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in qkv.chunk(3, -1))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


def cross_entropy(logits, labels, class_weights=None, kind=0, ignored=-100, smoothing=0.0):
    losses = F.cross_entropy(
        logits.reshape(-1, logits.shape[-1]), labels.flatten().long(), class_weights, ignore_index=ignored,
        reduction=["mean", "sum", "none"][kind], label_smoothing=smoothing,
    )  # fmt: skip
    return losses.reshape(labels.shape) if kind == 2 else losses


NAMESAKES = (
    "abs sign exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid erf floor round relu add multiply "
    "remainder maximum minimum atan2 not_equal less less_equal where matmul cumsum softmax detach"
)
OPERATIONS = (
    {name: getattr(torch, name) for name in NAMESAKES.split()}
    | {
        "real": lambda value: torch.tensor(float(np.float32(value)), dtype=torch.float64),
        "integer": torch.tensor,
        "arange": torch.arange,
        "constant": lambda shape, *values: torch.tensor(values).double().reshape(shape),
        "negate": torch.neg,
        "gelu": F.gelu,
        # Its derivative, y (1 - y), inherits the rounding of y. Near 1, that alone puts PyTorch's own
        # single precision 1.05e-5 from its double precision.
        "sigmoid": lambda x: x.float().sigmoid().double(),
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
        "silu": F.silu,
        "divide": lambda a, b: a.double() / b.double(),
        "floor_divide": lambda a, b: torch.floor_divide(a, b).detach(),
        "subtract": lambda a, b: (a + 0) - (b + 0),  # Booleans count as integers.
        "power": torch.pow,
        "equal": torch.eq,
        "and": torch.bitwise_and,
        "or": torch.bitwise_or,
        "xor": torch.bitwise_xor,
        "cast": lambda x, code: x.to({F32: torch.float64, I64: torch.int64, BOOL: torch.bool}[code]),
        "reshape": torch.reshape,
        "permute": lambda x, *order: x.permute(order),
        "slice": slice_of,
        "expand": lambda x, shape: x.expand(shape),
        "sum": reduction(torch.sum),
        "product": reduction(product),
        "max": reduction(torch.amax),
        "min": reduction(torch.amin),
        "logsumexp": reduction(torch.logsumexp),
        "argmax": along_one_axis(torch.argmax),
        "argmin": along_one_axis(torch.argmin),
        "mean": reduction(lambda x, axes: x.double().mean(axes)),
        "argsort": lambda x, axis: x.argsort(dim=axis, stable=True),
        "concatenate": lambda *parts: torch.cat(parts[:-1], parts[-1]),
        "slice_scatter": slice_scatter,
        "gather": lambda x, axis, index: x.gather(axis, *broadcast_except(axis, x, index)),
        "scatter_add": lambda x, axis, *rest: x.scatter_add(axis, *broadcast_except(axis, x, *rest)),
        "linear": F.linear,
        "embedding": F.embedding,
        "convolution": convolution,
        "convolution_transposed": convolution,
        "max_pool": lambda x, size, window: pool("max", x, size, *window),
        "average_pool": lambda x, size, window: pool("avg", x, size, *window[:2]),
        "layer_norm": lambda x, weight, bias, epsilon: F.layer_norm(x, x.shape[-1:], weight, bias, epsilon),
        "rms_norm": lambda x, weight, epsilon: F.rms_norm(x, x.shape[-1:], weight, epsilon),
        "attention": attention,
        "cross_entropy": cross_entropy,
    }
)


def linear_layer(x, weight, bias, transposed=0):
    return F.linear(x, weight.T if transposed else weight, bias)


# Their shapes and axes leave out the batch.
LAYERS = OPERATIONS | {
    "linear": linear_layer,
    "convolution": F.conv2d,
    "max_pool": F.max_pool2d,
    "average_pool": F.avg_pool2d,
    "attention": packed_attention,
    "gelu": OPERATIONS["gelu_tanh"],
    "product": torch.multiply,
    "detached_product": lambda a, b: (a * b).detach(),
    "concatenate": lambda a, b, axis: torch.cat([a, b], axis + (axis >= 0)),
    "first_rows": lambda x, rows: x[:rows],
    "mean_squared_error": lambda x, y: F.mse_loss(x.reshape(y.shape), y),
    "quartic_loss": lambda x, y: ((x.reshape(y.shape) - y) ** 4).mean(),
}


def widened(array):
    tensor = torch.tensor(array)
    return tensor if array.dtype == bool else tensor.double() if tensor.is_floating_point() else tensor.long()


def evaluate(graph, training):
    """The graph's last value, which is its loss or its prediction; and its parameters and buffers."""
    state = {name: widened(array) for name, array in (graph.fields | graph.weights | graph.buffers).items()}
    for name in graph.weights.keys() - graph.frozen:
        state[name].requires_grad_(training)

    def batch_norm(x, weight, bias, mean, variance, frozen, momentum, epsilon):
        return F.batch_norm(x, mean, variance, weight, bias, mean is None or training and not frozen, momentum, epsilon)

    def resolved(argument):
        if isinstance(argument, Node):
            return values[argument.number]
        return (
            tuple(map(resolved, argument))
            if type(argument) is tuple
            else graph.samples
            if argument == BATCH
            else argument
        )

    values, batched = [None], [False]
    for entry, arguments in zip(graph.entries, graph.arguments, strict=True):
        kind, name, inputs = entry["kind"], entry["name"], [resolved(argument) for argument in arguments]
        batched.append(kind == "field" or any(batched[number] for number in entry["inputs"]))
        if kind in ("unit", "field", "parameter", "buffer", "output"):
            values.append(inputs[0] if kind == "output" else state.get(name))
        elif kind == "layer" and name == "reshape":
            values.append(inputs[0].reshape((graph.samples,) * batched[-1] + inputs[1]))
        else:
            values.append(
                (batch_norm if name == "batch_norm" else (LAYERS if kind == "layer" else OPERATIONS)[name])(*inputs)
            )
    return values[-1], state


class Torch:
    """Answers as a support.runner.Runner does."""

    def run(self, graph, mode, **how):
        value, state = evaluate(graph, mode == comparing.TRAIN)
        if mode == comparing.PREDICT:
            return {"y": value.float().numpy()}
        if value.requires_grad:
            value.backward()
        results = {"loss": value.detach().numpy()}
        for name in graph.weights if mode == comparing.TRAIN else ():
            if name not in graph.frozen:
                results[name] = (
                    np.zeros(graph.weights[name].shape) if state[name].grad is None else state[name].grad.numpy()
                )
        return results | {name: state[name].numpy() for name in graph.buffers if mode == comparing.TRAIN}


torch.set_num_threads(1)

if __name__ == "__main__":
    with comparing.FIXTURE.open("w") as file:
        print(f"# Made by tests/ops/torch_reference.py with PyTorch {torch.__version__}; see comparing.py.", file=file)
        for case_name in RECORDED:
            case = make_case(case_name)
            print(case_name, *comparing.summarise(case, comparing.results_of(Torch(), case)), file=file)
