"""What only whole runs of `levin` can show of a graph: dropout across steps and layouts, and sharding."""

import re

import numpy as np
import pytest
from ops import comparing
from ops.table import make_case, random_names
from ops.tensor_cases import CASES, CLASSES
from support.graphs import Graph, fit_gradients
from support.runner import Runner

both_interfaces = pytest.mark.parametrize("layers", [True, False], ids=["layers", "tensors"])


def dropped_ones(layers, samples, width, rates, on_input=False):
    """Drops from a row of ones, so that the gradient counts how often each column was kept."""
    g = Graph(samples=samples)
    g.unit()
    weight, x = g.weight(np.ones(width)), g.field(np.ones((samples, width), np.float32))
    x = x if on_input else g.layer.multiply(x, weight)
    for rate in rates:
        x = (g.layer if layers else g).dropout(x, rate)
        g.unit()
    return g.fitting(g.layer.multiply(x, weight) if on_input else x, np.zeros((samples, width), np.float32))


@both_interfaces
@pytest.mark.parametrize(("rates", "on_input"), [([0.25], False), ([0.25], True), ([0.5, 0.5], False)])
def test_dropout_keeps_a_share_and_scales_it_up_in_both_directions(levin, layers, rates, on_input):
    samples, width, keep = 8, 2000, np.prod(1 - np.array(rates))
    loss, gradients = fit_gradients(levin, dropped_ones(layers, samples, width, rates, on_input))
    kept = gradients["p0"] * samples * width * keep**2 / 2
    np.testing.assert_allclose(kept, kept.round(), atol=1e-3)
    assert loss == pytest.approx(kept.sum() / (samples * width * keep**2), rel=1e-5)
    # Binomial only if samples, columns and the two operations all draw independently.
    assert kept.mean() == pytest.approx(samples * keep, abs=0.12)
    assert kept.var() == pytest.approx(samples * keep * (1 - keep), rel=0.15)


@both_interfaces
@pytest.mark.parametrize(
    "layout",
    [
        ["--batch-size=3", "--accumulate-grad-batches=3"],
        ["--strategy=ddp", "--devices=3", "--global-batch-size=8"],
        ["--activation-checkpointing"],
    ],
)
def test_dropout_does_not_depend_on_the_layout(levin, layers, layout):
    graph = dropped_ones(layers, 8, 50, [0.3, 0.3])
    expected = fit_gradients(levin, graph)[1]["p0"]
    np.testing.assert_allclose(fit_gradients(levin, graph, *layout)[1]["p0"], expected, rtol=1e-4, atol=1e-5)


@both_interfaces
def test_dropout_is_drawn_anew_each_step_and_absent_in_evaluation(levin, layers):
    options = dropped_ones(layers, 8, 2000, [0.5]).options(levin.folder)
    report = levin.json("fit", *options, "--optimizer.lr=0", "--max-steps=3", "--log-every-n-steps=1")
    assert len(set(levin.losses(report))) == 3
    assert levin.json("test", *options)["metrics"]["test_loss"] == pytest.approx(1)


def test_a_weight_that_passes_through_dropout_is_still_there_for_a_later_unit(levin):
    g = Graph()
    x, y = g.draw((5, 7)), g.draw((5, 3))
    g.unit()
    weight = g.layer.reshape(g.layer.dropout(g.parameter(21), 0.5), (3, 7))
    g.unit()
    options = g.fitting(g.layer.linear(g.field(x), weight, None), y).options(levin.folder)
    expected = ((x @ g.weights["p0"].reshape(3, 7).T - y) ** 2).mean()
    assert levin.json("test", *options)["metrics"]["test_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", random_names(range(16, 20)))
def test_random_graphs_survive_full_sharding(levin, name):
    """That strategy lends a few buffers to all units, so a weight read after its visit would be another's."""
    case = make_case(name)
    with Runner() as cpu:
        expected = comparing.results_of(cpu, case)
        graph = case.fitted(expected["y"].shape)
    # Micro-batches would change what a batch norm computes.
    sizes = [5, 1] if graph.uses("batch_norm") else [2, 2]
    layout = [
        "--strategy=ddp_fully_sharded",
        "--devices=2",
        "--batch-size={}".format(*sizes),
        f"--accumulate-grad-batches={sizes[1]}",
    ]
    loss, gradients = fit_gradients(levin, graph, *layout, "--activation-checkpointing")
    comparing.assert_close(case, gradients | {"loss": np.array(loss)}, expected, "sharded")


def test_declining_the_composites_changes_the_instructions_and_not_the_result(levin):
    case = make_case("attention_causal_grouped")
    graph = case.fitted((3, 6, 13, 5))
    choices = [f"--accelerator.composites={choice}" for choice in ("true", "false")]
    plans = [levin.run("plan", *graph.options(levin.folder), "--dump-graph=legalise", each).stdout for each in choices]
    assert ["matmul" in plan for plan in plans] == [False, True]
    comparing.assert_close(case, *(fit_gradients(levin, graph, each)[1] for each in choices), "decomposed")


@pytest.mark.parametrize("name", ["classifier", "classifier_of_shifted_logits", "gpt", "llama"])
def test_a_step_runs_one_classifier_and_stores_no_logits(levin, name):
    built_in = [f"--model={name}", "--model.layers=1", f"--model.vocab={CLASSES}"]
    options = make_case(name).graph.options(levin.folder) if name in CASES else built_in
    program = levin.run("plan", *options, "--dump-graph").stdout
    assert re.findall(r"classifier\w*", program) == ["classifier_gradient"]
    assert f",{CLASSES}]" not in program
