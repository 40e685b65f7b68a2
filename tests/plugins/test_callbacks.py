"""The built-in callbacks, on several ranks and across a resume."""

import contextlib
import json
import os
import pty
import re
import subprocess
import time

import pytest
from support import small, tensors
from support.command import PLUGINS, PROGRAM, wait_until
from support.runs import meddle

# At this rate the validation loss goes up and down.
UNSTEADY = [*small.RUN, "--optimizer.lr=0.5"]


def kept_steps(levin, report):
    names = [path.name for path in (levin.folder / report["run_dir"] / "checkpoints").glob("epoch=*")]
    places = [map(int, re.fullmatch(r"epoch=(\d+)-step=(\d+)\.safetensors", name).groups()) for name in names]
    steps = []
    for epoch, step in places:
        assert epoch == (step - 1) // small.STEPS_PER_EPOCH
        steps.append(step)
    return sorted(steps)


def test_last_is_written_every_n_steps(levin):
    options = [*small.RUN, "--data.samples=100000000", "--shuffle=false", "--model-checkpoint.every-n-train-steps=7"]
    process = levin.start("fit", *options)
    wait_until((levin.folder / "levin_logs/version_0/checkpoints/previous.safetensors").exists)
    process.kill()
    levin.finish(process, status=-9)
    report = levin.json("fit", "--ckpt-path=last", "--max-steps=1")
    assert report["global_step"] >= 7 and report["global_step"] % 7 == 0
    assert kept_steps(levin, report) == []


@pytest.mark.parametrize(
    ("metric", "options", "sign"),
    [
        ("val_loss", [], 1),
        ("val_loss", ["--model-checkpoint.mode=max"], -1),
        ("val_acc", [], -1),
        ("train_loss_epoch", [], 1),
    ],
)
def test_the_best_k_are_kept_across_a_resume(levin, metric, options, sign):
    options = [*UNSTEADY, *options, f"--model-checkpoint.monitor={metric}", "--model-checkpoint.save-top-k=2"]
    levin.run("fit", *options, "--max-epochs=5", "--strategy=fsdp")
    report = levin.json("fit", *options, "--max-epochs=8", "--ckpt-path=last", "--strategy=ddp")
    values = small.column(levin, report, metric)
    assert len(values) == 8
    assert kept_steps(levin, report) == sorted(sorted(values, key=lambda step: sign * values[step])[:2])


@pytest.mark.parametrize("name", ["f1", "precision", "recall", "auroc", "top5", "r2", "acc", "mae", "perplexity"])
def test_the_direction_follows_from_the_name(levin, name):
    """The saved state starts with the direction. Without validation data, the metric is never missed."""
    options = [*small.RUN, *meddle(log=False), "--data.val-samples=0", f"--early-stopping.monitor=val_{name}"]
    saved = tensors.metadata(levin.folder / levin.json("fit", *options)["checkpoint"])
    direction = bytes.fromhex(saved["levin.state.callback.early_stopping"])[:1]
    assert direction == (b"-" if name in ("mae", "perplexity") else b"+")


def test_a_checkpoint_from_the_closing_validation_stays_in_the_ranking(levin):
    options = [
        *small.RUN,
        "--optimizer.lr=0.01",
        "--model-checkpoint.monitor=val_loss",
        "--model-checkpoint.save-top-k=2",
    ]
    assert kept_steps(levin, levin.json("fit", *options, "--max-steps=10")) == [8, 10]
    report = levin.json("fit", *options, "--max-steps=12", "--ckpt-path=last")
    assert kept_steps(levin, report) == [10, 12]
    listed = json.loads((levin.folder / report["run_dir"] / "kept_checkpoints.json").read_text())["checkpoints"]
    assert [each["step"] for each in listed] == [12, 10]
    assert listed[0]["value"] == pytest.approx(report["metrics"]["val_loss"])


def test_train_loss_can_be_watched_between_logged_steps(levin):
    options = [*UNSTEADY, "--max-epochs=5"]
    losses = levin.losses(levin.json("fit", *options))
    report = levin.json("fit", *options, "--log-every-n-steps=50", "--model-checkpoint.monitor=train_loss")
    assert kept_steps(levin, report) == [min(range(4, 21, 4), key=lambda step: losses[step - 1])]


def test_the_best_checkpoint_is_named_and_has_that_loss(levin):
    result = levin.run("fit", *UNSTEADY, "--max-epochs=5", "--model-checkpoint.monitor=val_loss", "--json")
    path = re.search(r"the best val_loss .*: (.*)", result.stderr)[1]
    best = min(small.column(levin, json.loads(result.stdout), "val_loss").values())
    assert levin.json("validate", f"--ckpt-path={path}")["metrics"]["val_loss"] == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("save-top-k=2", [8, 12]),
        ("save-top-k=-1 every-n-train-steps=5", [5, 10]),
        ("save-top-k=0 monitor=val_loss", []),
    ],
)
def test_without_a_ranking_the_newest_are_kept(levin, options, steps):
    words = [f"--model-checkpoint.{word}" for word in options.split()]
    assert kept_steps(levin, levin.json("fit", *small.RUN, "--max-epochs=3", *words)) == steps


def stopping_step(losses, patience, least_gain):
    best, misses = float("inf"), 0
    for step, loss in losses.items():
        best, misses = (loss, 0) if loss < best - least_gain else (best, misses + 1)
        if misses == patience:
            return step
    pytest.fail("the loss never stalls")


@pytest.mark.parametrize(("patience", "least_gain"), [(1, 0), (3, 0), (2, 0.2)])
def test_early_stopping_remembers_its_patience_across_a_resume(levin, patience, least_gain):
    options = [*UNSTEADY, "--strategy=ddp"]
    whole = levin.json("fit", *options, "--max-epochs=20", "--enable-checkpointing=false", "--default-root-dir=whole")
    expected = stopping_step(small.column(levin, whole, "val_loss"), patience, least_gain)
    options += [f"--early-stopping.patience={patience}", f"--early-stopping.min-delta={least_gain}"]
    levin.run("fit", *options, f"--max-steps={expected - 2}")
    stopped = levin.json("fit", *options, "--max-epochs=20", "--ckpt-path=last")
    assert stopped["global_step"] == expected
    weights = tensors.weights(levin.folder / stopped["checkpoint"])
    again = levin.json("fit", *options, "--max-epochs=20", "--ckpt-path=last")
    assert again["global_step"] == expected
    tensors.assert_same(tensors.weights(levin.folder / again["checkpoint"]), weights)


def test_early_stopping_forgets_its_best_when_the_metric_changes(levin):
    options = [*small.RUN, "--early-stopping.patience=2", "--early-stopping.min-delta=100", "--max-epochs=20"]
    assert levin.json("fit", *options)["global_step"] == 12
    assert levin.json("fit", *options, "--early-stopping.monitor=val_acc", "--ckpt-path=last")["global_step"] == 24


@pytest.mark.parametrize("callback", ["early-stopping", "model-checkpoint"])
def test_a_metric_that_never_comes_is_reported(levin, callback):
    result = levin.run("fit", *small.RUN, f"--{callback}.monitor=val_los", status=None)
    assert result.returncode in (1, 2) and f"--{callback}.monitor=val_los," in result.stderr
    assert (
        "no validation ran"
        in levin.run("fit", *small.RUN, f"--{callback}.monitor=val_loss", "--data.val-samples=0").stderr
    )


def test_callbacks_refuse_a_run_that_they_cannot_serve(levin):
    assert "no logger" in levin.refusal("fit", "--callbacks=lr_monitor", "--logger=false")
    assert "--enable-checkpointing" in levin.refusal(
        "fit", "--callbacks=model_checkpoint", "--enable-checkpointing=false"
    )


def test_every_callback_gets_through_a_run_that_writes_nothing(levin):
    callbacks = "model_checkpoint,early_stopping,lr_monitor,throughput,model_summary,profiler"
    levin.run(
        "fit", *small.MODEL, f"--callbacks={callbacks}", "--logger=csv,tensorboard", "--fast-dev-run", "--devices=2"
    )
    assert not list(levin.folder.iterdir())


def test_throughput_counts_all_ranks_samples(levin):
    began = time.monotonic()
    report = levin.json("fit", *small.RUN, "--callbacks=throughput", "--log-every-n-steps=2", "--strategy=ddp")
    elapsed = time.monotonic() - began
    rates, times = small.column(levin, report, "samples_per_s"), small.column(levin, report, "step_ms")
    assert list(rates) == [2, 4]
    assert [rates[step] * times[step] / 1000 for step in rates] == pytest.approx([8, 8])
    assert 0 < 2 * sum(times.values()) / 1000 < elapsed


def test_the_summary_lists_each_parameter_once(levin):
    options = ["--model.hidden=200", "--callbacks=model_summary", "--freeze=layers.1.bias", "--strategy=ddp"]
    lines = [" ".join(line.split()) for line in levin.run("fit", *small.RUN, *options).stderr.splitlines()]
    for line in (
        "layers.0.weight 200 x 6 1,200",
        "layers.1.bias 3 3 frozen",
        "2,003 weights (0.0 MiB): 2,000 trainable, 3 frozen",
    ):
        assert lines.count(line) == 1


@pytest.mark.parametrize("strategy", ["ddp", "dp"])
def test_the_profile_adds_up_the_trace_of_every_rank(levin, strategy):
    report = levin.json("fit", *small.RUN, "--callbacks=profiler", f"--strategy={strategy}")
    folder = levin.folder / report["run_dir"]
    spans = [event for event in json.loads((folder / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    kinds = {(span["pid"], span["cat"]) for span in spans}
    assert kinds == {(rank, category) for rank in (0, 1) for category in ("phase", "operation", "exchange")}
    sums = [span["dur"] for span in spans if (span["pid"], span["name"]) == (0, "reduce_scatter")]
    calls, total = re.search(r"reduce_scatter +(\d+) +([\d.]+)", (folder / "profile.txt").read_text()).groups()
    assert int(calls) == len(sums) == report["global_step"]
    assert float(total) == pytest.approx(sum(sums) / 1000, abs=1e-3)


def test_the_profile_says_how_much_of_the_exchanges_was_hidden(levin, require):
    require((PLUGINS / "collective_gloo.so").exists(), "the gloo collective was not built")
    options = ["--profiler.trace=mine.json", "--strategy=ddp", "--strategy.bucket-cap-mb=0", "--collective=gloo"]
    text = levin.run("fit", *small.RUN, "--model.hidden=300,300,300", *options).stderr
    hidden = float(re.search(r"of which ([\d.]+) ms", text)[1])
    events = json.loads((levin.folder / "mine.json").read_text())["traceEvents"]
    spans = [event for event in events if event["pid"] == 0 and event.get("cat") == "exchange"]
    beside = sum(span["dur"] for span in spans if span["tid"] == 1)
    waiting = sum(span["dur"] for span in spans if span["name"] == "wait")
    assert hidden == pytest.approx(max(0, beside - waiting) / 1000, abs=1e-3)


def test_the_trace_is_bounded(levin):
    result = levin.run("fit", *small.RUN, "--profiler.max-spans=5", "--profiler.trace=mine.json")
    assert "--profiler.max-spans" in result.stderr
    assert (levin.folder / "mine.json").read_text().count('"ph":"X"') == 5


def test_progress_is_plain_lines_from_one_rank_off_a_terminal(levin):
    result = levin.run("fit", *small.RUN, "--max-epochs=2", "--strategy=ddp", "--progress-bar.interval=1000")
    lines = [line for line in result.stderr.splitlines() if "samples/s" in line]
    assert [line.split("  ")[0] for line in lines] == ["Epoch 0 4/4", "Epoch 1 4/4", "Test 1/1"]
    assert re.fullmatch(r"Epoch 0 4/4  loss \S+  \S+ samples/s  val_loss \S+  val_acc \S+  \d+:\d\d left", lines[0])
    assert "\033" not in result.stderr
    assert "samples/s" not in levin.run("fit", *small.RUN, "--enable-progress-bar=false").stderr


def test_progress_gives_each_position_once_and_in_order(levin):
    shown = levin.run("fit", *small.RUN, "--max-steps=6", "--progress-bar.interval=0").stderr
    assert re.findall(r"Epoch \d \d|Test \d|testing", shown) == [
        "Epoch 0 1", "Epoch 0 2", "Epoch 0 3", "Epoch 0 4", "Epoch 1 1", "Epoch 1 2", "testing", "Test 1"
    ]  # fmt: skip


def test_progress_is_a_bar_on_a_terminal(levin):
    ours, theirs = pty.openpty()
    command = [PROGRAM, "fit", *small.RUN, "--progress-bar.interval=0"]
    environment = levin.env | {"TERM": "xterm"}
    subprocess.run(
        command, cwd=levin.folder, env=environment, stdout=subprocess.DEVNULL, stderr=theirs, check=True, timeout=120
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert re.search(rb"\rEpoch 0 \[={10} {10}\] 2/4  loss [^\n\r]* left\033\[K\r", shown)
