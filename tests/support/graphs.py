"""Records small graphs as scripts for tests/ops/script.c, together with their weights and a batch.

    g = Graph()
    y = g.softmax(g.source(3, 7) * 2.0, -1)           # The operations of tensor.h.
    y = g.layer.linear(y, g.parameter(5, 7), None)    # The layers of graph.h.

An operation takes nodes, integers and reals in the order of the C call, and a tuple for a shape.
"""

import copy
import functools
import json
import re
from typing import NamedTuple

import numpy as np

from support import tensors
from support.command import BUILD, SOURCE

BATCH = -(2**63)  # LEVIN_DIM_BATCH.
SAMPLES = 5
F32, F64, I32, U8, I64, BOOL = range(1, 7)
# The bits of a bfloat16 are a "u2".
TYPES = {np.dtype(name): code for code, name in enumerate(["f4", "f8", "i4", "u1", "i8", "?", "u2"], start=1)}
CUSTOM_LAYERS = ("product", "detached_product", "quartic_loss")


def constants(prefix, *headers):
    """The enumerators LEVIN_<prefix>_* of some public headers, by their lower-case names."""
    found = {}
    for header in headers:
        text = re.sub(r"/\*.*?\*/", "", (SOURCE / "sdk/include/levin" / header).read_text(), flags=re.DOTALL)
        for body in re.findall(rf"enum {{\s*(LEVIN_{prefix}_[^}}]*)}}", text):
            value = -1
            for name, given in re.findall(rf"LEVIN_{prefix}_(\w+)(?: = (\d+))?", body):
                value = found[name.lower()] = int(given) if given else value + 1
    return found


LAYERS = constants("OP", "operation.h", "graph.h")
FUNCTIONS = constants("FN", "instruction.h")
REDUCTIONS = constants("REDUCE", "instruction.h")
INSTRUCTIONS = constants("INSTRUCTION", "instruction.h")
OUTPUTS = constants("OUTPUT", "tensor.h")


def axes(*numbers):
    return sum(1 << number for number in numbers)


class Window(NamedTuple):
    stride: tuple
    padding: tuple
    dilation: tuple

    @classmethod
    def of(cls, rank, stride=1, padding=0, dilation=1):
        return cls(*(value if isinstance(value, tuple) else (value,) * rank for value in (stride, padding, dilation)))


def arithmetic(name):
    return lambda node, other: getattr(node.graph, name)(node, node.graph.operand(other))


class Node(NamedTuple):
    graph: "Graph"
    number: int

    __add__, __sub__, __mul__, __truediv__ = map(arithmetic, ["add", "subtract", "multiply", "divide"])
    __lt__ = arithmetic("less")


class Layers:
    def __init__(self, graph):
        self.graph = graph

    def __getattr__(self, name):
        code = LAYERS["custom" if name in CUSTOM_LAYERS else name]
        return functools.partial(self.graph.record, "layer", name, code)


class Graph:
    def __init__(self, seed=0, samples=SAMPLES):
        self.random = np.random.RandomState(seed)  # NumPy never changes this generator's numbers.
        self.samples = samples
        self.entries, self.arguments = [], []
        self.fields, self.weights, self.buffers = {}, {}, {}
        self.frozen = set()
        self.operands = []  # For each operand that has a gradient, the names of its parameters.
        self.has_loss = False
        self.smooth = True  # Whether finite differences can check its gradients.
        self.relative = False  # Whether even its tiniest results must be right to their own size.

    def copy(self):
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items() if name != "random"})
        return other

    @property
    def layer(self):
        return Layers(self)

    @property
    def is_layers(self):
        """Whether an accelerator of ABI 1.0 can run it."""
        return all(entry["kind"] in ("unit", "field", "parameter", "layer", "output") for entry in self.entries)

    def uses(self, *names):
        return any(entry["name"] in names for entry in self.entries)

    def record(self, kind, name, code, *arguments):
        entry = {"kind": kind, "name": name, "code": code, "inputs": [], "ints": [], "reals": []}
        for argument in arguments:
            if argument is None or isinstance(argument, Node):
                entry["inputs"].append(argument.number if argument else 0)
            elif isinstance(argument, Window):
                entry["ints"] += [value for values in argument for value in (*values, 0, 0)[:3]]
            elif isinstance(argument, tuple):
                entry["shape"] = argument
            else:
                entry["reals" if isinstance(argument, float) else "ints"].append(argument + 0)
        self.entries.append(entry)
        self.arguments.append(arguments)
        self.has_loss |= name == "loss" or kind == "layer" and name.endswith(("entropy", "error", "loss"))
        self.smooth &= name not in ("detach", "detached_product")
        return Node(self, len(self.entries))

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if name in REDUCTIONS:
            return functools.partial(self.record, "reduce", name, REDUCTIONS[name])
        if FUNCTIONS.get(name, 64) < FUNCTIONS["where"]:
            kind = "unary" if FUNCTIONS[name] < FUNCTIONS["add"] else "binary"
            return functools.partial(self.record, kind, name, FUNCTIONS[name])
        return functools.partial(self.record, name, name, 0)

    def operand(self, value):
        return (
            value if isinstance(value, Node) else self.real(value) if isinstance(value, float) else self.integer(value)
        )

    def unit(self):
        self.record("unit", "", 0)

    def output(self, role, node):
        self.record("output", role, OUTPUTS[role], node)

    def draw(self, shape, scale=1.0, coarse=False):
        """Normal numbers; or, if coarse, halves from -1 to 1, whose products are exact and whose maxima tie."""
        self.smooth &= not coarse
        values = self.random.randint(-2, 3, shape) / 2 if coarse else self.random.standard_normal(shape) * scale
        return np.asarray(values, np.float32)

    def field(self, values, name=None):
        """A part of the batch. Its first axis is the samples."""
        name = name or f"f{len(self.fields)}"
        self.fields[name] = np.ascontiguousarray(values)
        return self.record("field", name, 0)

    def indices(self, limit, *shape, dtype=np.int64, name=None):
        return self.field(self.random.randint(limit, size=(self.samples, *shape)).astype(dtype), name)

    # The input and the target as ABI 1.0 has them.
    tokens = functools.partialmethod(indices, dtype=np.int32, name="tokens")
    labels = functools.partialmethod(indices, dtype=np.int32, name="labels")

    def weight(self, values, frozen=False):
        name = f"p{len(self.weights)}"
        self.weights[name] = np.asarray(values, np.float32)
        self.frozen |= {name} if frozen else set()
        return self.record("parameter", name, 0, int(frozen), self.weights[name].shape)

    def parameter(self, *shape, scale=0.5, coarse=False, frozen=False):
        self.operands += [] if frozen else [[f"p{len(self.weights)}"]]
        return self.weight(self.draw(shape, scale, coarse), frozen)

    def source(self, *shape, scale=1.0, shift=0.0, coarse=False, values=None):
        """A batch that has a gradient: a field times ones, plus zeros if the field may hold zeros."""
        if values is None:
            values = self.draw((self.samples, *shape), scale, coarse) + np.float32(shift)
        first = len(self.weights)
        x = self.layer.multiply(self.field(values), self.weight(np.ones(values.shape[1:])))
        if not values.all():
            x = self.layer.add(x, self.weight(np.zeros(values.shape[1:])))
        self.operands.append(list(self.weights)[first:])
        return x

    def buffer(self, size, value):
        name = f"b{len(self.buffers)}"
        self.buffers[name] = np.full(size, value, np.float32)
        return self.record("buffer", name, 0, (size,), value)

    def predicting(self, node):
        other = self.copy()
        # An accelerator of ABI 1.0 changes a layout only for a layer.
        other.output("prediction", other.layer.reshape(node, (-1,)) if self.is_layers else node)
        return other

    def fitting(self, node, targets):
        """A copy whose loss is the mean squared error of `node`."""
        other = self.copy()
        if self.is_layers:
            other.layer.mean_squared_error(node, other.field(targets.reshape(len(targets), -1)))
        else:
            miss = other.subtract(node, other.field(targets))
            other.output("loss", other.mean(miss * miss, 2**32 - 1))
        return other

    def training_only(self, names):
        other = self.copy()
        other.frozen = set(self.weights) - set(names)
        other.entries = [
            entry | {"ints": [1]} if entry["kind"] == "parameter" and entry["name"] not in names else entry
            for entry in self.entries
        ]
        return other

    def options(self, folder):
        """Writes the graph, its weights and its data, and returns the options of `levin` that name them."""
        (folder / "script.json").write_text(json.dumps(self.entries))
        return [
            f"--plugin-dir={BUILD / 'tests' / 'ops' / '.libs'}",
            "--model=script",
            f"--model.script={folder / 'script.json'}",
            f"--init-weights={tensors.save(folder / 'weights.safetensors', self.weights)}",
            f"--data={tensors.save(folder / 'data.safetensors', self.fields)}",
        ]


def fit_gradients(levin, graph, *options):
    """The loss and its gradients, read from one step of `levin fit` with plain SGD over the whole batch."""
    rate = 1024  # So that the weights' own rounding does not blur a small gradient.
    report = levin.json(
        "fit", *graph.options(levin.folder), "--optimizer=sgd", f"--optimizer.lr={rate}", "--max-steps=1",
        "--shuffle=false", "--logger=false", *options,
    )  # fmt: skip
    after = tensors.weights(levin.folder / report["checkpoint"])
    gradients = {name: (before.astype(float) - after[name]) / rate for name, before in graph.weights.items()}
    return report["metrics"]["train_loss"], gradients
