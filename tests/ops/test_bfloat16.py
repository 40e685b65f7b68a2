"""Products with bfloat16 operands on the cpu accelerator: frozen weights, and --precision=bf16-mixed."""

import contextlib
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops import comparing
from ops.table import make_case
from ops.tensor_cases import transposed
from support.graphs import Graph
from support.runner import INSTRUCTION_SETS, PREDICT, TRAIN, Runner

# Samples, inputs and outputs: for the kernels of few rows, across blocks, and for three threads.
SIZES = [(1, 1, 1), (1, 531, 277), (3, 37, 19), (4, 300, 131), (5, 7, 3), (59, 261, 270), (270, 37, 100)]


@pytest.fixture(scope="module")
def runners():
    with contextlib.ExitStack() as stack:
        yield {
            precision: [stack.enter_context(Runner("cpu", name, 3, precision)) for name in INSTRUCTION_SETS]
            for precision in ("32", "bf16-mixed")
        }


def rounded(values):
    """To 8 significant bits, and halves to even."""
    fraction, exponent = np.frexp(values.astype(float))
    return np.ldexp(np.round(fraction * 256) / 256, exponent)


def bits_of(values):
    return (np.float32(values).view(np.uint32) >> 16).astype(np.uint16)


def assert_near(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * np.sqrt(np.mean(expected**2)))


def linear(sizes, flipped, frozen):
    """A graph, its output, and the layer's input and [I,O] weight. The input's gradient goes to p0."""
    g = Graph(samples=sizes[0])
    x, weight = g.draw(sizes[:2]), g.draw(sizes[1:])
    weight = np.float32(rounded(weight)) if frozen else weight
    g.unit()
    source = g.source(values=x)
    g.unit()  # A small weight is stored as bfloat16 only if its whole unit is frozen.
    y = g.layer.linear(source, g.weight(weight if flipped else weight.T.copy(), frozen), None, flipped)
    return g, y, x, weight


@pytest.mark.parametrize(("sizes", "flipped"), list(itertools.product(SIZES, (0, 1))), ids=str)
def test_a_frozen_bf16_weight_is_widened_and_nothing_is_rounded(sizes, flipped, runners):
    g, node, x, weight = linear(sizes, flipped, frozen=True)
    y, targets, stored = x.astype(float) @ weight, g.draw(sizes[::2]), {"p1": bits_of(g.weights["p1"])}
    for runner in runners["32"]:
        assert_near(runner.run(g.predicting(node), PREDICT, weights=stored)["y"], y)
        gradient = runner.run(g.fitting(node, targets), TRAIN, weights=stored)["p0"]
        assert_near(gradient, (2 * (y - targets) @ weight.T * x).sum(0) / y.size)


@pytest.mark.parametrize(("sizes", "flipped"), list(itertools.product(SIZES, (0, 1))), ids=str)
def test_autocast_rounds_the_operands_and_sums_in_floats(sizes, flipped, runners):
    g, node, x, weight = linear(sizes, flipped, frozen=False)
    # So far from any boundary between bfloat16s that the order of the sums cannot change their rounding.
    misses = g.random.choice([-24, -8, 16, 40], sizes[::2])
    y = rounded(x) @ rounded(weight)
    for runner in runners["bf16-mixed"]:
        assert_near(runner.run(g.predicting(node), PREDICT)["y"], y)
        results = runner.run(g.fitting(node, np.float32(y - misses)), TRAIN)
        dweight = rounded(x).T @ (2 * misses) / y.size
        assert_near(results["p1"], dweight if flipped else dweight.T)
        assert_near(results["p0"], (2 * misses @ rounded(weight).T * x).sum(0) / y.size)


@pytest.mark.parametrize("sizes", [(3, 5, 7), (93, 67, 101)], ids=str)
def test_autocast_rounds_batches_of_matrices(sizes, runners):
    g = Graph()
    node = g.matmul(g.source(2, *sizes[:2]), transposed(g, 2, *sizes[1:]))
    a, b = g.fields.values()
    for runner in runners["bf16-mixed"]:
        assert_near(runner.run(g.predicting(node), PREDICT)["y"], rounded(a) @ rounded(b).swapaxes(-1, -2))


@pytest.mark.parametrize("seed", [26, 28, 33, 38, 61, 64, 83, 85, 88, 94, 97, 109, 113, 119, 130, 137])
def test_autocast_stays_near_floats_and_recomputing_changes_no_bit(seed, runners):
    """These graphs have element-wise results that recomputation keeps in registers."""
    case, runner = make_case(f"random_tensors.{seed}"), runners["bf16-mixed"][0]
    expected, actual = (comparing.results_of(each, case) for each in (runners["32"][0], runner))
    comparing.assert_close(case, actual, expected, "mixed", 2**-4)
    for name, values in runner.run(case.fitted(expected["y"].shape), TRAIN, recompute=True).items():
        assert_array_equal(values, actual[name], name)


def test_rounding_takes_halves_to_even_and_keeps_what_is_not_finite(runners):
    nan_in_its_low_bits = np.uint32(0x7F800001).view(np.float32)
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8 - 2**-20, 3.4e38, -np.inf, nan_in_its_low_bits])
    g = Graph(samples=len(x))
    node = g.layer.linear(g.field(x[:, None]), g.weight([[1]]), None)
    for runner in runners["bf16-mixed"]:
        y = runner.run(g.predicting(node), PREDICT)["y"]
        assert_array_equal(y[:, 0], [1, 1 + 2**-6, -1 - 2**-7, np.inf, -np.inf, np.nan])
