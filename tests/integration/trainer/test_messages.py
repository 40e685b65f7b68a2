"""What a run says of itself."""

import re

import pytest
from support import small
from support.runs import QUIET, ranks


def test_a_run_opens_with_one_line_and_an_export_with_none(levin):
    def lines(*words):
        return levin.run(*words, *QUIET).stderr.splitlines()

    fit = ["fit", *small.RUN, "--data=synthetic", "--accelerator=cpu"]
    # What an evaluation finds may be worth a line at the end.
    fit += ["--limit-val-batches=0", "--limit-test-batches=0"]
    assert lines(*fit, "--global-batch-size=1") == ["levin: 1 rank of 1 thread on cpu, 1 sample a step"]
    assert lines(*fit, *ranks(2)) == ["levin: 2 ranks of 1 thread on cpu (ddp over shm), 8 samples a step"]
    assert lines("export", "--ckpt-path=last", "--output=w.safetensors") == [
        "levin: wrote the weights to w.safetensors"
    ]


def test_an_epochs_line_shows_its_mean_loss(levin):
    shown = levin.run("fit", *small.RUN, "--max-steps=7", "--progress-bar.interval=1000").stderr
    losses = levin.losses({"run_dir": "levin_logs/version_0"})
    means = [float(loss) for loss in re.findall(r"Epoch .* loss (\S+)", shown)]
    assert means == pytest.approx([sum(losses[:4]) / 4, sum(losses[4:]) / 3], abs=1e-4)


def test_a_plan_warns_when_this_machine_lacks_the_memory(levin):
    huge = levin.run("plan", "--accelerator=cpu", "--model.hidden=1000000,1000000")
    assert "warning: on this machine, the model is too large for memory" in huge.stderr
    assert "warning" not in levin.run("plan", "--accelerator=cpu").stderr


def test_a_resume_without_a_limit_says_that_the_checkpoint_has_none(levin):
    levin.run("fit", *small.RUN, "--max-steps=2")
    assert "reached its limit" in levin.run("fit", "--ckpt-path=last", "--max-steps=2").stderr
    for _ in ("within the first epoch", "after it"):
        said = levin.run("fit", "--ckpt-path=last").stderr
        assert "a checkpoint holds no limit" in said and "reached its limit" not in said
