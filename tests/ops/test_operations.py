"""Every operation and fusion, and the backward pass that is derived from them."""

import numpy as np
import pytest
from support import graphs
from support.graphs import CASES, CUSTOM_CASES, INPUT, TARGET, Graph


@pytest.mark.parametrize("name", CASES | CUSTOM_CASES)
def test_gradients_match_finite_differences(levin, name):
    graphs.check_finite_differences(levin, graphs.make_case(name))


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_match_finite_differences(levin, seed):
    graphs.check_finite_differences(levin, graphs.make_random(seed), entries=1)


@pytest.mark.peers
@pytest.mark.parametrize("name", CASES | CUSTOM_CASES)
def test_gradients_match_pytorch(levin, name):
    graphs.check_against_torch(levin, graphs.make_case(name))


@pytest.mark.peers
@pytest.mark.parametrize("seed", range(100, 160))
def test_random_graphs_match_pytorch(levin, seed):
    recompute = "true" if seed % 2 else "false"
    graphs.check_against_torch(levin, graphs.make_random(seed, 24), f"--activation-checkpointing={recompute}")


def test_no_gradient_passes_an_operation_without_a_backward_pass(levin):
    g = Graph()
    blocked, direct = g.source(7), g.source(7)
    g.finish(g("add", g("detached_product", blocked, blocked), direct))
    _, gradients = graphs.levin_gradients(levin, g)
    assert not gradients["p0"].any()
    assert gradients["p1"].all()


def dropped_ones(samples, width, rates, on_input=False):
    """Drops from a row of ones, so that the gradient counts how often each column was kept."""
    g = Graph()
    g.x, g.y = np.ones((samples, width), np.float32), np.zeros((samples, width), np.float32)
    g.unit()
    weight = g.parameter(width)
    g.weights["p0"][:] = 1
    x = INPUT if on_input else g("multiply", INPUT, weight)
    for rate in rates:
        x = g("dropout", x, real=rate)
        g.unit()
    g("mean_squared_error", g("multiply", x, weight) if on_input else x, TARGET)
    return g


@pytest.mark.parametrize(("rates", "on_input"), [([0.25], False), ([0.25], True), ([0.5, 0.5], False)])
def test_dropout_keeps_a_share_and_scales_it_up_in_both_directions(levin, rates, on_input):
    samples, width, keep = 8, 2000, np.prod(1 - np.array(rates))
    loss, gradients = graphs.levin_gradients(levin, dropped_ones(samples, width, rates, on_input))
    kept = gradients["p0"] * samples * width * keep**2 / 2
    np.testing.assert_allclose(kept, kept.round(), atol=1e-3)
    assert loss == pytest.approx(kept.sum() / (samples * width * keep**2), rel=1e-5)
    # Binomial only if samples, columns and the two operations all draw independently.
    assert kept.mean() == pytest.approx(samples * keep, abs=0.12)
    assert kept.var() == pytest.approx(samples * keep * (1 - keep), rel=0.15)


@pytest.mark.parametrize(
    "layout",
    [
        ["--batch-size=3", "--accumulate-grad-batches=3"],
        ["--strategy=ddp", "--devices=3", "--global-batch-size=8"],
        ["--activation-checkpointing"],
    ],
)
def test_dropout_does_not_depend_on_the_layout(levin, layout):
    graph = dropped_ones(8, 50, [0.3, 0.3])
    expected = graphs.levin_gradients(levin, graph)[1]["p0"]
    graphs.assert_close(graphs.levin_gradients(levin, graph, *layout)[1]["p0"], expected, "p0")


def test_dropout_is_drawn_anew_each_step_and_absent_in_evaluation(levin):
    arguments = dropped_ones(8, 2000, [0.5]).arguments(levin.folder)
    report = levin.json("fit", *arguments, "--optimizer.lr=0", "--max-steps=3", "--log-every-n-steps=1")
    assert len(set(levin.losses(report))) == 3
    assert levin.json("test", *arguments)["metrics"]["test_loss"] == pytest.approx(1)


def test_a_weight_that_passes_through_dropout_is_still_there_for_a_later_unit(levin):
    g = Graph()
    g.x, g.y = g.normal(5, 7), g.normal(5, 3)
    g.unit()
    weight = g("reshape", g("dropout", g.parameter(21), real=0.5), shape=(3, 7))
    g.unit()
    g("mean_squared_error", g("linear", INPUT, weight, 0), TARGET)
    expected = ((g.x @ g.weights["p0"].reshape(3, 7).T - g.y) ** 2).mean()
    assert levin.json("test", *g.arguments(levin.folder))["metrics"]["test_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(16, 20))
def test_random_graphs_survive_full_sharding(levin, seed):
    """That strategy lends a few buffers to all units, so a weight read after its visit would be another's."""
    graph = graphs.make_random(seed, 24)
    expected = graphs.levin_gradients(levin, graph)[1]
    layout = ["--strategy=ddp_fully_sharded", "--devices=2", "--batch-size=2", "--accumulate-grad-batches=2"]
    actual = graphs.levin_gradients(levin, graph, *layout, "--activation-checkpointing")[1]
    for name, gradient in expected.items():
        graphs.assert_close(actual[name], gradient, name)
