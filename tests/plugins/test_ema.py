"""The moving average of the weights: its values, who uses it, and how it resumes."""

import signal

import pytest
from support import by_numpy, small, tensors
from support.by_numpy import RATE, Problem
from support.command import SOURCE
from support.installed import build_plugin
from support.runs import QUIET, SMALL, meddle, ranks, state

EMA = "--ema.decay=0.7"
CURRENT = "optimizer.current."


def train(problem, start=1, frozen=""):
    """The weights and their average."""
    weights = dict(problem.initial)
    for step, (x, y) in enumerate(problem.batches(), 1):
        gradients = by_numpy.gradients(weights, x, y)
        weights = {name: weights[name] - RATE * (name != frozen) * gradients[name] for name in weights}
        if step <= start:
            average = weights
        average = {name: 0.7 * average[name] + 0.3 * weights[name] for name in weights}
    return weights, average


def loss(problem, weights):
    return by_numpy.cross_entropy(by_numpy.forward(weights, problem.x)[1], problem.y)


@pytest.mark.parametrize("layout", [[], ranks(2), ranks(2, "ddp_sharded"), ranks(3, "fsdp")], ids=str)
def test_evaluation_and_checkpoints_have_the_average_and_training_does_not(levin, layout):
    problem = Problem(levin.folder)
    held_out = tensors.save(levin.folder / "val.safetensors", {"x": problem.x, "y": problem.y})
    options = [f"--val-data={held_out}", "--val-check-interval=1", "--freeze=layers.0.bias"]
    report = levin.json("fit", *problem.options, EMA, *options, *layout)
    weights, average = train(problem, frozen="layers.0.bias")
    current = {CURRENT + name: weight for name, weight in weights.items() if name != "layers.0.bias"}
    tensors.assert_same(state(levin, report), average | current, 1e-5)
    assert abs(loss(problem, average) - loss(problem, weights)) > 1e-3
    for metric in ("val_loss", "test_loss"):
        assert report["metrics"][metric] == pytest.approx(loss(problem, average), rel=1e-5)


def test_a_strategy_that_cannot_revise_swaps_through_two_planned_buffers(levin):
    source = levin.folder / "mine.c"
    source.write_text((SOURCE / "sdk/templates/strategy.c").read_text().replace("@NAME@", "mine"))
    build_plugin(source, levin.folder / "strategy_mine.so")
    problem = Problem(levin.folder)
    held_out = tensors.save(levin.folder / "val.safetensors", {"x": problem.x, "y": problem.y})
    options = [*problem.options, f"--val-data={held_out}", "--val-check-interval=1", "--plugin-dir=."]
    report = levin.json("fit", *options, EMA, "--strategy=mine")
    assert report["metrics"]["val_loss"] == pytest.approx(loss(problem, train(problem)[1]), rel=1e-5)

    def buffer_bytes(*more):
        memory = levin.json("plan", *options, *more)["memory"]
        return memory["total_bytes"] - memory["state_bytes"] - memory["activation_bytes"]

    assert buffer_bytes(EMA, "--strategy=mine") == 2 * buffer_bytes("--strategy=mine") == 2 * buffer_bytes(EMA) > 0


def test_later_commands_use_the_average_without_the_callback(levin):
    problem = Problem(levin.folder)
    levin.run("fit", *problem.options, EMA, "--ema.start-step=3")
    average = train(problem, start=3)[1]
    levin.run("export", "--ckpt-path=last", "--output=out.safetensors")
    tensors.assert_same(tensors.load(levin.folder / "out.safetensors"), average, 1e-5)
    tested = levin.json("test", "--ckpt-path=last", EMA)
    assert tested["metrics"]["test_loss"] == pytest.approx(loss(problem, average), rel=1e-5)


@pytest.mark.parametrize("stop", [["--max-steps=4"], meddle(step=9, signal=signal.SIGTERM)], ids=["limit", "signal"])
def test_a_resume_is_exact(levin, stop):
    options = [*SMALL, *QUIET, EMA, *ranks(2, "fsdp"), "--max-epochs=2", "--lr-scheduler.total-steps=14"]
    whole = levin.json("fit", *options)
    levin.run("fit", *options, *stop, status=None)
    resumed = levin.run("fit", *options, "--ckpt-path=last")
    assert "resuming from" in resumed.stderr and "at step 14" not in resumed.stderr
    checkpoint = levin.folder / "levin_logs/version_1/checkpoints/last.safetensors"
    tensors.assert_same(tensors.load(checkpoint), state(levin, whole))


def test_a_resume_takes_another_layout(levin):
    problem = Problem(levin.folder)
    levin.run("fit", *problem.options, EMA, "--max-steps=4", *ranks(3, "fsdp"))
    problem.check(levin.json("fit", *problem.options, EMA, "--ckpt-path=last"), train(problem)[1])


def test_a_resume_without_it_goes_on_from_the_trained_weights(levin):
    problem = Problem(levin.folder)
    levin.run("fit", *problem.options, EMA, "--max-steps=4")
    report = levin.json("fit", *problem.options, "--ckpt-path=last")
    tensors.assert_same(state(levin, report), problem.train()[0], 1e-5)


def test_a_resume_that_adds_it_starts_the_average_there(levin):
    problem = Problem(levin.folder)
    levin.run("fit", *problem.options, "--max-steps=4")
    problem.check(levin.json("fit", *problem.options, EMA, "--ckpt-path=last"), train(problem, start=4)[1])


def test_init_weights_takes_the_average(levin):
    first = levin.json("fit", *small.RUN, EMA)
    second = levin.json("fit", *small.RUN, f"--init-weights={first['checkpoint']}", "--optimizer.lr=0")
    assert second["metrics"]["test_loss"] == first["metrics"]["test_loss"]


def test_loras_adapters_are_averaged_and_merged(levin):
    report = levin.json("fit", *small.RUN, EMA, "--lora.rank=2", "--optimizer.lr=0.1")
    saved = state(levin, report)
    averaged = [name for name in saved if CURRENT + name in saved]
    assert len(averaged) == 2 and all((saved[name] != saved[CURRENT + name]).any() for name in averaged)
    levin.run("export", "--ckpt-path=last", "--output=merged.safetensors")
    merged = levin.json("test", *small.MODEL, "--init-weights=merged.safetensors")
    assert merged["metrics"]["test_loss"] == pytest.approx(report["metrics"]["test_loss"], rel=1e-5)
