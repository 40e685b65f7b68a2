"""Runs a case of the table, and compares its results with others or with PyTorch's recorded ones.

A case gives its prediction `y`, and the loss and gradients of fitting `y` to noise; or, if it has a loss
of its own, just those. The fixture is kept small by holding three numbers for each result: its typical
size, and two sums of all its elements with random signs. Rounding errors cancel in such a sum, while one
wrong element stands out.
"""

import functools
import json
import zlib
from typing import NamedTuple

import numpy as np
from support.command import SOURCE
from support.graphs import Graph, Node
from support.runner import EVALUATE, PREDICT, TRAIN

FIXTURE = SOURCE / "tests/reference/fixtures/operations.txt"


class Case(NamedTuple):
    graph: Graph
    node: Node
    tolerance: float

    @property
    def trains(self):
        return bool(self.graph.operands)

    def fitted(self, shape=None):
        """The graph with a loss. `shape` is the prediction's."""
        if self.graph.has_loss:
            return self.graph
        return self.graph.fitting(self.node, np.random.RandomState(1).standard_normal(shape).astype(np.float32))


def results_of(runner, case):
    graph = case.graph
    if graph.has_loss:
        results = {f"evaluated {name}": value for name, value in runner.run(graph, EVALUATE).items()}
    else:
        results = runner.run(graph.predicting(case.node), PREDICT)
    if case.trains:
        results |= runner.run(case.fitted(np.shape(results.get("y"))), TRAIN)
    return results


def typical_sizes(case, results):
    """The size below which a result's errors count as absolute. A gradient that is truly zero keeps the
    rounding errors of the others."""
    sizes = {}
    for name, values in results.items():
        finite = np.asarray(values, float)[np.isfinite(values)]
        sizes[name] = np.sqrt(np.mean(finite**2)) if finite.any() else 1e-3
    floor = 0.05 * max((size for name, size in sizes.items() if name in case.graph.weights), default=0)
    sizes = {name: size + floor * (name in case.graph.weights) for name, size in sizes.items()}
    return sizes | ({"y": 1e-30} if case.graph.relative else {})


def compressed(values, size):
    """Maps values so that differences are relative above `size` and absolute below it."""
    return np.nan_to_num(np.arcsinh(np.asarray(values, float) / size), nan=300, posinf=400, neginf=-500)


def errors(case, actual, expected):
    """The worst error of each result that both have, and the position of that error."""
    found = {}
    for name, size in typical_sizes(case, expected).items():
        if name in actual:
            assert actual[name].shape == expected[name].shape, name
            misses = np.abs(compressed(actual[name], size) - compressed(expected[name], size))
            found[name] = misses.max(), np.unravel_index(misses.argmax(), misses.shape)
    return found


def assert_close(case, actual, expected, label, tolerance=None):
    for name, (error, at) in errors(case, actual, expected).items():
        message = f"{label}: {name}{list(map(int, at))} is {actual[name][at]}, not {expected[name][at]}"
        assert error <= (tolerance or case.tolerance), message


def assert_runner_agrees(case, runner, expected, tolerance=None):
    """Checks the whole batch; two micro-batches, which accumulate and recompute; and each operand's gradient
    alone. Returns the first results."""
    actual = results_of(runner, case)
    assert actual.keys() >= recordable(expected).keys()
    assert_close(case, actual, expected, runner, tolerance)
    if case.trains:
        graph = case.fitted(np.shape(expected.get("y")))
        split = runner.run(graph, TRAIN, split=not graph.buffers, recompute=True, checks=False)
        assert_close(case, split, expected, f"{runner}, split", tolerance)
        for names in graph.operands if 1 < len(graph.operands) <= 4 else ():
            alone = runner.run(graph.training_only(names), TRAIN, checks=False)
            assert_close(case, alone, expected, f"{runner}, training only {names}", tolerance)
    return actual


def signed_sums(values, size):
    signs = np.random.RandomState(zlib.crc32(repr(values.shape).encode())).randint(2, size=(2, values.size)) * 2 - 1
    return (signs * compressed(values, size).ravel()).sum(1) / np.sqrt(values.size)


def digest(case):
    return f"{zlib.crc32(json.dumps(case.graph.entries).encode()):08x}"


def recordable(results):
    return {name: values for name, values in results.items() if not name.endswith("accuracy")}


def summarise(case, results):
    """The words of a case's line in the fixture."""
    yield digest(case)
    for name, size in typical_sizes(case, results).items():
        yield f"{size:.2g}"
        yield from (f"{value:.6f}" for value in signed_sums(results[name], float(f"{size:.2g}")))


@functools.cache
def fixture():
    return {name: words for name, *words in map(str.split, FIXTURE.read_text().splitlines()[1:])}


def assert_matches_fixture(name, case, results):
    recorded, *numbers = fixture().get(name, [None])
    assert recorded == digest(case), "the case has changed; see tests/ops/torch_reference.py to record it"
    rows = np.array(numbers, float).reshape(-1, 3)
    for (key, values), (size, *sums) in zip(recordable(results).items(), rows, strict=True):
        np.testing.assert_allclose(signed_sums(values, size), sums, rtol=0, atol=case.tolerance, err_msg=key)


def assert_matches_finite_differences(case, runner, step=2e-3):
    """Moves each parameter along a random direction, and compares the change of the forward pass with the
    gradient. Results that cross a kink on the way are left out of the loss."""
    graph, random, checked = case.graph, np.random.RandomState(2), 0
    forward, mode, key = (graph, EVALUATE, "loss") if graph.has_loss else (graph.predicting(case.node), PREDICT, "y")
    middle = runner.run(forward, mode, checks=False)[key].astype(float)
    noise = 1e-6 * (np.abs(middle) + np.sqrt(np.mean(middle**2)))
    for name in (name for names in graph.operands for name in names):
        direction = step * random.standard_normal(graph.weights[name].shape)
        moved = [np.float32(graph.weights[name] + sign * direction) for sign in (1, -1)]
        high, low = (runner.run(forward, mode, checks=False, weights={name: each})[key].astype(float) for each in moved)
        straight = graph.has_loss or np.abs(high - 2 * middle + low) <= 0.02 * np.abs(high - low) + noise
        if graph.has_loss:
            fitted, factors = graph, 1
        else:
            targets = np.float32(middle - straight * random.choice([-1, 1], middle.shape) * 1e6 * noise)
            fitted, factors = graph.fitting(case.node, targets), 2 * (middle - targets) / middle.size
        if np.any(straight):
            slope = (runner.run(fitted, TRAIN, checks=False)[name] * (moved[0] - moved[1].astype(float))).sum()
            terms = factors * (high - low)
            bound = 0.02 * np.linalg.norm(terms) + np.linalg.norm(factors * noise)
            assert abs(slope - terms.sum()) <= bound, f"{name}: the gradient gives {slope}, not {terms.sum()}"
            checked += 1
    assert checked, "every result crossed a kink"
