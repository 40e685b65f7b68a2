"""Nothing that the user asked to keep is deleted by a default, a kill or another metric."""

import json
import signal

import pytest
from support.runs import QUIET, SMALL, meddle, ranks, saved_step

STEADY = [*SMALL, *QUIET, "--lr-scheduler=constant", "--ckpt-path=last"]
MONITOR = "--model-checkpoint.monitor=train_loss_epoch"


@pytest.fixture
def run(levin):
    return levin.folder / "levin_logs/version_0"


def listed(run):
    return [each["file"] for each in json.loads((run / "kept_checkpoints.json").read_text())["checkpoints"]]


def files(run):
    return {path.name for path in run.glob("checkpoints/epoch=*")}


@pytest.mark.parametrize("layout", [ranks(1), ranks(2)])
@pytest.mark.parametrize(("k", "expected"), [(3, 3), (4, 4), (-1, 7)])
def test_k_outlasts_a_resume_without_the_callback(levin, run, layout, k, expected):
    levin.run("fit", *STEADY, MONITOR, f"--model-checkpoint.save-top-k={k}", "--max-epochs=3")
    levin.run("fit", *STEADY, "--max-epochs=4")
    report = levin.json("fit", *STEADY, *layout, MONITOR, "--max-epochs=8")
    losses = {int(row["step"]): float(row["train_loss_epoch"]) for row in levin.rows(report) if row["train_loss_epoch"]}
    del losses[28]
    best = [f"epoch={step // 7 - 1}-step={step}.safetensors" for step in sorted(losses, key=losses.get)[:expected]]
    assert listed(run) == best
    assert files(run) == set(best)


def test_another_metric_removes_none_of_the_first_ones_files(levin, run):
    options = [*STEADY, "--optimizer.lr=0.02"]
    levin.run(
        "fit", *options, "--model-checkpoint.monitor=val_loss", "--model-checkpoint.save-top-k=2", "--max-steps=9"
    )
    first = listed(run)
    # The closing validation saves step 9 again, under the new metric, and better ones follow.
    for steps in (9, 70):
        levin.run("fit", *options, "--model-checkpoint.monitor=val_acc", f"--max-steps={steps}")
    assert files(run) == {*first, *listed(run)} and len(files(run)) == 3
    levin.run("fit", *options, "--model-checkpoint.monitor=val_loss", "--max-steps=71")
    assert len(listed(run)) == 2


def test_a_resume_at_the_last_step_names_the_epoch_that_ran(levin, run):
    options = [*STEADY, "--model-checkpoint.monitor=val_loss", "--check-val-every-n-epoch=2", "--max-epochs=1"]
    for _ in range(2):
        levin.run("fit", *options)
        assert files(run) == {"epoch=0-step=7.safetensors"}


@pytest.mark.parametrize(
    "lost", [[], ["kept_checkpoints.json"], ["kept_checkpoints.json", "checkpoints/last.safetensors"]]
)
def test_a_kill_in_the_first_epoch_keeps_the_best_file_listed(levin, run, lost):
    """`lost` is what a kill just after the best file was written would not have left."""
    options = [*STEADY, "--model-checkpoint.monitor=val_loss", "--val-check-interval=2", "--optimizer.lr=0.001"]
    levin.run("fit", *options, *meddle(step=4, signal=signal.SIGKILL), status=-signal.SIGKILL)
    assert saved_step(run / "checkpoints/last.safetensors") == 2
    for name in lost:
        (run / name).unlink()
    levin.run("fit", *options, "--optimizer.lr=3")
    assert listed(run) == ["epoch=0-step=2.safetensors"] == list(files(run))


def test_a_long_list_of_all_checkpoints_is_whole_after_a_kill(levin, run):
    options = [*STEADY, "--model-checkpoint.every-n-train-steps=1", "--model-checkpoint.save-top-k=-1"]
    levin.run("fit", *options, "--max-steps=200", *meddle(step=150, signal=signal.SIGKILL), status=-signal.SIGKILL)
    # Its checkpoints do not grow with the list.
    sizes = [path.stat().st_size for path in run.glob("checkpoints/epoch=*")]
    assert max(sizes) - min(sizes) < 1000
    levin.run("fit", *options[:-1], "--max-steps=151")
    assert set(listed(run)) == files(run) and len(files(run)) == 151
