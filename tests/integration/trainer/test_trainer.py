"""The everyday trainer: evaluation, limits, metrics, options and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import tensors
from support.runs import QUIET, SMALL, STEPS_PER_EPOCH, meddle, ranks, state

FASHION = Path("/usr/share/datasets/fashion-mnist")


def steps_with(levin, report, metric):
    return [int(row["step"]) for row in levin.rows(report) if row.get(metric)]


def forward(weights, x):
    for layer in range(len(weights) // 2):
        x = np.maximum(x, 0) if layer else x
        x = x @ weights[f"layers.{layer}.weight"].T.astype(np.float64) + weights[f"layers.{layer}.bias"]
    return x


@pytest.fixture
def table(levin):
    """21 labelled samples in a file, and weights for them, with NumPy's loss and accuracy."""
    chance = np.random.default_rng(0)
    x, y = chance.normal(size=(21, 5)).astype(np.float32), np.arange(21) % 3
    shapes = {"layers.0.weight": (7, 5), "layers.0.bias": 7, "layers.1.weight": (3, 7), "layers.1.bias": 3}
    weights = {name: chance.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    tensors.save(levin.folder / "data.safetensors", {"x": x, "y": y})
    tensors.save(levin.folder / "weights.safetensors", weights)
    logits = forward(weights, x)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(21), y]
    options = ["--data=data.safetensors", "--init-weights=weights.safetensors", "--model.hidden=7", *QUIET]
    return options, losses, logits.argmax(1) == y


@pytest.mark.parametrize("count", [1, 2, 4])
def test_validation_counts_each_sample_once(levin, table, count):
    options, losses, right = table
    report = levin.json("validate", *options, *ranks(count), "--batch-size=5", "--model.dropout=0.5")
    assert report["samples"] == {"train": None, "val": 21, "test": None}
    assert report["metrics"]["val_loss"] == pytest.approx(losses.mean(), rel=1e-6)
    assert report["metrics"]["val_acc"] == right.mean()
    assert report["run_dir"] is None and not (levin.folder / "levin_logs").exists()


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module._orig_mod.", "model.layers."])
def test_a_wrappers_prefix_is_dropped_from_the_names_of_weights(levin, table, prefix):
    options, losses, _ = table
    path = levin.folder / "weights.safetensors"
    tensors.save(path, {prefix + name: values for name, values in tensors.load(path).items()})
    assert levin.json("validate", *options)["metrics"]["val_loss"] == pytest.approx(losses.mean(), rel=1e-6)
    assert f"every name starts with '{prefix}'" in levin.run("validate", *options).stderr
    assert "has the shape" in levin.refusal("validate", *options, "--model.hidden=8")


@pytest.mark.parametrize("count", [1, 3])
def test_a_batch_limit_means_the_same_samples_on_any_layout(levin, table, count):
    options, losses, _ = table
    report = levin.json("test", *options, *ranks(count), "--global-batch-size=4", "--limit-test-batches=2")
    assert report["metrics"]["test_loss"] == pytest.approx(losses[:8].mean(), rel=1e-6)


@pytest.mark.parametrize("shuffle", ["true", "false"])
def test_a_split_partitions_the_training_samples(levin, table, shuffle):
    options, losses, _ = table
    still = ["--optimizer=sgd", "--optimizer.lr=0", f"--shuffle={shuffle}", "--batch-size=4"]
    report = levin.json("fit", *options, *still, "--val-split=0.25", *ranks(2))
    metrics = report["metrics"]
    assert (report["samples"]["train"], report["samples"]["val"]) == (16, 5)
    assert 16 * metrics["train_loss_epoch"] + 5 * metrics["val_loss"] == pytest.approx(losses.sum(), rel=1e-6)
    assert (metrics["val_loss"] == pytest.approx(losses[16:].mean(), rel=1e-6)) == (shuffle == "false")
    again = levin.json("validate", "--ckpt-path=last")
    assert again["metrics"]["val_loss"] == pytest.approx(metrics["val_loss"], rel=1e-6)


def test_shuffling_and_dropout_give_one_result_whatever_the_layout(levin):
    options = [*SMALL, *QUIET, "--max-epochs=2", "--optimizer=sgd", "--optimizer.lr=0.1"]
    alone = state(levin, levin.json("fit", *options))
    for layout in (ranks(5), [*ranks(2, "ddp_spawn"), "--batch-size=3"], ranks(3, "dp")):
        tensors.assert_same(state(levin, levin.json("fit", *options, *layout)), alone, 1e-5)
    tensors.assert_same(state(levin, levin.json("fit", *options, "--num-workers=3")), alone)
    other = state(levin, levin.json("fit", *options, "--seed=6"))
    assert not np.allclose(other["layers.0.weight"], alone["layers.0.weight"], atol=1e-3)


def test_ranks_that_log_different_names_neither_hang_nor_mix_them(levin):
    report = levin.json("fit", *SMALL, *QUIET, *ranks(3), *meddle(log=True), "--log-every-n-steps=4")
    row = levin.rows(report)[0]
    assert [float(row[f"only_{rank}"]) for rank in range(3)] == [10, 11, 12]
    assert float(row["mean_step"]) == 2.5
    assert float(row["mean_rank"]) == pytest.approx(8 / 6)


@pytest.mark.parametrize("layout", [ranks(1), ranks(3), ranks(3, "ddp_spawn"), ranks(3, "dp")])
def test_rank_zero_alone_receives_every_ranks_bytes(levin, layout):
    report = levin.json("fit", *SMALL, *QUIET, *layout, *meddle(gather=True))
    assert report["metrics"]["receivers"] == 1
    for rank in range(report["world_size"]):
        assert report["metrics"][f"gathered_{rank}"] == 1000 * rank * rank


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_testing_with_loader_threads_always_ends(levin, strategy):
    expected = levin.json("fit", *SMALL, *QUIET, *ranks(2), "--num-workers=2")["metrics"]["test_loss"]
    for _ in range(25):
        report = levin.json("test", "--ckpt-path=last", *QUIET, *ranks(2, strategy), "--num-workers=2")
        assert report["metrics"]["test_loss"] == expected


@pytest.mark.parametrize(
    ("options", "steps", "validated"),
    [
        ([], 7, [7]),
        (["--max-epochs=2", "--val-check-interval=3"], 14, [3, 6, 10, 13, 14]),
        (["--max-epochs=1", "--val-check-interval=0.5"], 7, [3, 6, 7]),
        (["--max-epochs=3", "--val-check-interval=10"], 21, [10, 20, 21]),
        (["--max-epochs=4", "--check-val-every-n-epoch=2"], 28, [14, 28]),
        (["--max-steps=9"], 9, [7, 9]),
        (["--max-steps=9", "--max-epochs=1"], 7, [7]),
        (["--max-epochs=2", "--limit-train-batches=3"], 6, [3, 6]),
        (["--max-epochs=2", "--limit-train-batches=0.3", "--limit-val-batches=0"], 4, []),
    ],
)
def test_limits_and_intervals(levin, options, steps, validated):
    report = levin.json("fit", *SMALL, *QUIET, *options)
    assert report["global_step"] == steps
    assert steps_with(levin, report, "val_loss") == validated


def test_max_time_stops_and_saves(levin):
    report = levin.json("fit", *SMALL, *QUIET, *ranks(2), "--lr-scheduler=constant", "--max-time=0.3")
    assert levin.json("test", "--ckpt-path=last")["global_step"] == report["global_step"]


def test_a_fast_dev_run_touches_every_part_and_writes_nothing(levin):
    report = levin.json("fit", *SMALL, *QUIET, *ranks(2), "--fast-dev-run")
    assert report["global_step"] == 1 and report["samples"] == {"train": 16, "val": 16, "test": 13}
    assert levin.json("fit", *SMALL, *QUIET, "--fast-dev-run=3")["global_step"] == 3
    assert report["checkpoint"] is None and report["step_ms"] is None and not list(levin.folder.iterdir())


def test_frozen_and_undecayed_parameters(levin):
    start = state(levin, levin.json("fit", *SMALL, *QUIET, "--max-steps=0"))
    decay = ["--optimizer=sgd", "--optimizer.lr=0.1", "--optimizer.weight-decay=0.5", "--lr-scheduler=constant"]
    decay += ["--lr-scheduler.warmup-steps=0", "--max-steps=1", *SMALL[:-3], "--seed=5", *QUIET, *ranks(2)]
    plain = state(levin, levin.json("fit", *decay))
    marked = state(levin, levin.json("fit", *decay, "--freeze=layers.0", "--no-decay=*.bias"))
    for name in plain:
        exempt = plain[name] + 0.05 * start[name] * name.endswith("bias")
        np.testing.assert_allclose(marked[name], start[name] if "layers.0" in name else exempt, atol=1e-7)


def test_hparams_repeats_the_run_and_the_command_line_wins(levin):
    first = levin.json("fit", *SMALL, *QUIET, "--max-epochs=2")
    config = f"--config={first['run_dir']}/hparams.yaml"
    tensors.assert_same(state(levin, levin.json("fit", config)), state(levin, first))
    assert levin.json("fit", config, "--trainer.max_epochs", "1")["global_step"] == STEPS_PER_EPOCH


def test_the_report_has_its_keys_and_only_it_is_on_standard_output(levin):
    result = levin.run("fit", "--json", "--strategy=ddp", "--max-steps=6", "--model.hidden=8")
    report = json.loads(result.stdout)
    assert "synthetic" in result.stderr
    chosen = [report[key] for key in ("strategy", "environment", "accelerator", "collective", "world_size")]
    assert chosen == ["ddp", "local", "cpu", "shm", 2]
    assert report["step_ms"] > 0 and len(report["peak_rss_mib"]) == 2
    assert report["checkpoint"] == "levin_logs/version_0/checkpoints/last.safetensors"


def test_a_plan_counts_the_state_and_leaves_nothing(levin):
    plan = levin.json("plan")
    weights = 784 * 512 + 512 * 512 + 512 * 10 + 512 + 512 + 10
    assert plan["memory"]["state_bytes"] == pytest.approx(16 * weights, rel=1e-3)
    assert plan["reasons"] and not list(levin.folder.iterdir())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--max-epoch=3"], "--max-epochs"),
        (["--model.hiden=3"], "--model.hidden"),
        (["--batch-size=0"], "--batch-size"),
        (["--strategy=dpp"], "ddp"),
        (["--data=missing/folder"], "No such file"),
        (["--init-weights=missing.safetensors"], "missing.safetensors"),
        (["--ckpt-path=missing.safetensors"], "missing.safetensors"),
        (["--config=missing.yaml"], "missing.yaml"),
        (["--freeze=layer9"], "matches no parameter"),
        (["--freeze=*"], "nothing would train"),
        (["--val-split=9000"], "leaves none"),
        (["--limit-train-batches=2.5"], "whole number"),
        (["--fast-dev-run=often"], "--fast-dev-run"),
        (["--gpus=2", "--accelerator=cpu"], "contradicts"),
        (["--model.hidden=3000000,3000000"], "too large for memory"),
    ],
)
def test_wrong_input_gets_one_message_before_anything_is_written(levin, options, words):
    message = levin.refusal("fit", "--strategy=ddp", *options)
    assert words in message and message.count("\n") == 1
    assert not list(levin.folder.iterdir())


def test_weights_that_do_not_fit_are_refused_by_name(levin, table):
    options = table[0]
    assert "layers.0" in levin.refusal("fit", *options, "--model.hidden=8")
    assert "lacks layers.2" in levin.refusal("fit", *options, "--model.hidden=7,3")
    assert "--ckpt-path" in levin.refusal("test")


@pytest.mark.peers
def test_fashion_mnist_reaches_86_percent_on_two_ranks(levin, require):
    require(FASHION.exists(), "dataset-fashion-mnist is not installed")
    report = levin.json("fit", "--model=mlp", f"--data={FASHION}", *ranks(2), "--max-epochs=5", timeout=600)
    assert report["samples"] == {"train": 60000, "val": None, "test": 10000}
    assert report["metrics"]["test_acc"] >= 0.86
