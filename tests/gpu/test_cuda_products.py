"""Products, convolutions and attention in the forms that the table of cases does not reach: other types, other
alignments, several tiles, and libraries that refuse."""

import os

import numpy as np
import pytest
from ops import comparing, tensor_cases
from ops.table import make_case
from ops.test_bfloat16 import assert_near, bits_of, linear, rounded
from support.graphs import Graph
from support.runner import PREDICT, TRAIN, Refusal

REAL_GPUS = int(os.environ.get("LEVIN_REAL_GPUS", "0"))
on_the_standin = pytest.mark.skipif(REAL_GPUS, reason="only the stand-in has quirks")


def assert_agrees(g, node, cpu, runner, tolerance=1e-4):
    case = comparing.Case(g, node, tolerance)
    comparing.assert_close(case, comparing.results_of(runner, case), comparing.results_of(cpu, case), runner)


@pytest.mark.parametrize("flipped", [0, 1])
@pytest.mark.parametrize("sizes", [(1, 531, 27), (8, 37, 19), (9, 20, 7)], ids=str)
def test_a_frozen_bf16_weight_is_widened_and_nothing_is_rounded(sizes, flipped, gpu):
    g, node, x, weight = linear(sizes, flipped, frozen=True)
    y, targets, stored = x.astype(float) @ weight, g.draw(sizes[::2]), {"p1": bits_of(g.weights["p1"])}
    assert_near(gpu().run(g.predicting(node), PREDICT, weights=stored)["y"], y)
    gradient = gpu().run(g.fitting(node, targets), TRAIN, weights=stored)["p0"]
    assert_near(gradient, (2 * (y - targets) @ weight.T * x).sum(0) / y.size)


def drawn_view(random, values, dtype, by_columns=False):
    """The values in a view of a larger array, at any alignment. A bfloat16 is its bits."""
    values = values.swapaxes(-1, -2) if by_columns else values
    before, after = random.choice([0, 0, 1, 4]), random.choice([0, 3])
    after += -(before + values.shape[-1] + after) % 8 * random.randint(2)
    whole = np.pad(
        bits_of(values) if dtype == "u2" else np.float32(values), [(0, 0)] * (values.ndim - 1) + [(before, after)]
    )
    view = whole[..., before : before + values.shape[-1]]
    return view.swapaxes(-1, -2) if by_columns else view


@pytest.mark.parametrize("seed", range(40))
def test_matmul_takes_every_type_layout_and_addend(seed, gpu):
    """Small integers make every sum exact, so the result is rounded at most once."""
    random = np.random.RandomState(seed)
    batch, (rows, depth, columns) = tuple(random.randint(1, 4, random.randint(4))), random.choice([1, 3, 8, 24], 3)
    types, operands, values = random.choice(["f4", "u2"], 4), [], []
    for dtype, shape in zip(types, [(rows, depth), (depth, columns)], strict=False):
        distinct = random.randint(-9, 10, (*(random.choice([1, size]) for size in batch), *shape))
        operands.append(np.broadcast_to(drawn_view(random, distinct, dtype, random.randint(2)), (*batch, *shape)))
        values.append(np.broadcast_to(distinct, (*batch, *shape)))
    y, expected = np.zeros((*batch, rows, columns), types[2]), values[0] @ values[1]
    if seed % 3:
        addend = random.randint(-9, 10, y.shape if seed % 3 == 1 else columns)
        stored = bits_of(addend) if types[2] == "u2" and (seed % 3 == 1 or types[3] == "u2") else np.float32(addend)
        operands.append(np.broadcast_to(stored, y.shape))
        expected = expected + addend
    (y,) = gpu("bf16-mixed" if seed % 4 else "32").execute("matmul", operands, [y])
    np.testing.assert_array_equal(y, bits_of(rounded(expected)) if types[2] == "u2" else expected)


@pytest.mark.parametrize("seed", range(16))
def test_matmul_also_sums_an_operand_over_the_depth(seed, gpu):
    random = np.random.RandomState(seed)
    a, b, c = (random.randint(-9, 10, shape) for shape in [(8, 11), (11, 16), (8, 16)])
    dtype, by_columns, adds = random.choice(["f4", "u2"]), seed % 4 != 0, seed // 8
    operands = [drawn_view(random, a, dtype, by_columns), drawn_view(random, b, dtype, not by_columns), np.float32(c)]
    expected = a.sum(1, keepdims=True) if seed // 4 % 2 else b.sum(0, keepdims=True)
    outputs = [np.zeros(c.shape, "f4"), np.zeros(expected.shape, "f4")]
    y, sums = gpu("bf16-mixed").execute("matmul", operands[: 2 + adds], outputs)
    np.testing.assert_array_equal(y, a @ b + adds * c)
    np.testing.assert_array_equal(sums, expected)


def test_a_products_bits_do_not_depend_on_where_its_operands_lie(gpu):
    random = np.random.RandomState(0)
    a, b = np.float32(random.randn(2, 16, 16))
    moved = np.pad(a, [(0, 0), (1, 3)])[:, 1:17]
    results = [gpu().execute("matmul", [left, b.copy()], [np.zeros_like(a)])[0] for left in (a.copy(), moved)]
    np.testing.assert_array_equal(*results)


def test_a_convolution_takes_misaligned_tensors(cpu, gpu):
    g = Graph()
    image, weight = g.slice(g.parameter(2, 1, 3, 3), 0, 1, 1, 1), g.slice(g.parameter(4, 1, 2, 1), 0, 1, 3, 1)
    y = g.convolution(image, weight, None, tensor_cases.Window.of(2, dilation=2), 1)
    assert_agrees(g, g.source(3, 1, 3) * y, cpu, gpu())


@on_the_standin
@pytest.mark.parametrize(
    ("quirk", "name"),
    [
        ("no_epilogue", "linear_relu_bias_residual"),
        ("late_refusal", "linear_odd"),
        ("no_heuristic", "convolution"),
        ("late_refusal", "convolution"),
    ],
)
def test_another_way_is_taken_where_a_library_refuses_the_first(quirk, name, cpu, gpu):
    case = make_case(f"layers.{name}")
    comparing.assert_runner_agrees(case, gpu("32", quirk), comparing.results_of(cpu, case))


@on_the_standin
def test_a_convolution_without_a_deterministic_engine_is_refused(gpu):
    with pytest.raises(Refusal, match=r"no deterministic engine for the convolution of \[2,3,7,6\] by \[5,3,3,3\]"):
        comparing.results_of(gpu("32", "no_engine"), make_case("layers.convolution"))


# In TF32 and bfloat16, eight times the rounding of one number; each result passes through three or so.
TOLERANCES = {"32": 1e-5, "tf32": 2**-8, "bf16-mixed": 2**-5}


class Attention:
    """One sample, whose queries, keys and values are parameters with bfloat16's digits. `skew` misaligns them."""

    def __init__(self, heads, groups, queries, keys, width, value_width=None, causal=True, mask=None, skew=0):
        g = self.graph = Graph(samples=1)
        shapes = (heads, queries, width), (groups, keys, width), (groups, keys, value_width or width)
        self.inputs = [rounded(g.random.uniform(-2, 2, shape)) for shape in shapes]
        self.gradient = rounded(g.draw((heads, queries, shapes[2][2])))
        self.mask = np.zeros((queries, keys)) if mask is None else mask(g, heads, queries, keys)
        self.causal, self.skew = causal, skew
        parts = []
        for values in self.inputs:
            padded = np.pad(values, [(0, 0), (0, 0), (skew, -skew % 8)])
            part = g.field(np.zeros((1, *padded.shape), np.float32)) + g.weight(padded)
            parts.append(g.slice(part, 3, skew, values.shape[2], 1))
        self.node = g.attention(*parts, mask and g.field(np.float32(self.mask[None])), int(causal), 0.0, 0.0)

    def run(self, runner):
        """y, and the gradients of q, k and v."""
        y = runner.run(self.graph.predicting(self.node), PREDICT)["y"][0]
        g = self.graph.copy()
        g.output("loss", g.sum(g.multiply(self.node, g.field(np.float32(self.gradient[None]))), tensor_cases.ALL))
        results = runner.run(g, TRAIN)
        return [y, *(results[f"p{i}"][..., self.skew :][..., : x.shape[2]] for i, x in enumerate(self.inputs))]

    def expected(self, ahead=0):
        """The same in double precision. `ahead` is how far each query sees past itself."""
        q, k, v = self.inputs
        groups, scale = len(k), q.shape[2] ** -0.5
        k, v = (x.repeat(len(q) // groups, 0) for x in (k, v))
        scores = scale * q @ k.swapaxes(1, 2) + self.mask
        if self.causal:
            scores[:, np.arange(k.shape[1]) > (np.arange(q.shape[1]) + ahead)[:, None]] = -np.inf
        weights = np.exp(scores - np.nan_to_num(scores.max(2, keepdims=True)))
        weights /= np.maximum(weights.sum(2, keepdims=True), 1)
        dweights = self.gradient @ v.swapaxes(1, 2)
        dscores = scale * weights * (dweights - (weights * dweights).sum(2, keepdims=True))
        dk, dv = dscores.swapaxes(1, 2) @ q, weights.swapaxes(1, 2) @ self.gradient
        return [weights @ v, dscores @ k, *(x.reshape(groups, -1, *x.shape[1:]).sum(1) for x in (dk, dv))]


def row_errors(actual, expected):
    """Each result's worst error in a row, over that row's RMS: early tokens' gradients are several times the others'.
    A row that cancels, as the first query's gradient does, is measured against the RMS of all."""

    def rms(x, axis=None):
        return np.sqrt(np.mean(x**2, axis))

    return np.array(
        [np.max(rms(a - b, 2) / np.maximum(rms(b, 2), rms(b))) for a, b in zip(actual, expected, strict=True)]
    )


def padding(g, heads, queries, keys):
    """As `transformers` masks it."""
    return (np.arange(keys) >= keys - 70)[None, None] * np.finfo(np.float32).min


def blind_queries(g, heads, queries, keys):
    """Some see nothing, and some only the last tile."""
    first_seen = g.random.choice([0, keys - 3, keys], (heads, queries, 1))
    return np.where(np.arange(keys) >= first_seen, g.draw((heads, queries, keys)), -np.inf)


ATTENTION = {
    "grouped": dict(heads=4, groups=2, queries=70, keys=70, width=16),
    "more_keys": dict(heads=1, groups=1, queries=20, keys=135, width=8),
    "more_queries": dict(heads=1, groups=1, queries=135, keys=20, width=8),
    "wide_and_odd": dict(heads=1, groups=1, queries=101, keys=101, width=65, value_width=7),
    "misaligned": dict(heads=1, groups=1, queries=128, keys=128, width=8, skew=3),
    "padded": dict(heads=2, groups=2, queries=33, keys=140, width=8, causal=False, mask=padding),
    "blind": dict(heads=2, groups=1, queries=66, keys=66, width=8, causal=False, mask=blind_queries),
    "one_query": dict(heads=2, groups=1, queries=1, keys=130, width=8, causal=False, mask=padding),
    "too_wide_for_bf16": dict(heads=1, groups=1, queries=9, keys=9, width=130),
    "for_cudnn": dict(heads=2, groups=2, queries=128, keys=128, width=8, causal=False),
    "for_cudnn_grouped": dict(heads=4, groups=2, queries=128, keys=128, width=8),
}


@pytest.mark.parametrize("precision", ["32", "bf16-mixed"])
@pytest.mark.parametrize("name", ATTENTION)
def test_attention_follows_its_formula(name, precision, gpu):
    case = Attention(**ATTENTION[name])
    assert row_errors(case.run(gpu(precision)), case.expected()).max() <= TOLERANCES[precision]


@on_the_standin
def test_attention_goes_to_cudnn_only_if_it_has_a_deterministic_engine(gpu):
    case = Attention(1, 1, 128, 128, 8)
    theirs, ours = case.run(gpu("bf16-mixed")), case.run(gpu("bf16-mixed", "no_engine"))
    assert row_errors(ours, case.expected()).max() <= TOLERANCES["bf16-mixed"]
    assert (row_errors(ours, theirs)[:2] > 0).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(("tokens", "width"), [(1024, 64), (1000, 64), (500, 128)])
def test_long_attention_stays_within_its_rounding_and_a_fault_does_not(tokens, width, precision, gpu):
    """In bfloat16, a multiple of 128 tokens goes to cuDNN, and another length to Levin's kernels."""
    case = Attention(*((12, 4) if REAL_GPUS else (1, 1)), tokens, tokens, width)
    actual = case.run(gpu(precision))
    assert row_errors(actual, case.expected()).max() <= TOLERANCES[precision]
    # The planted fault: the last tile of queries is not masked against its own keys.
    ahead = np.where(np.arange(tokens) >= (tokens - 1) // 64 * 64, 64, 0)
    assert row_errors(actual, case.expected(ahead)).min() > TOLERANCES[precision]
