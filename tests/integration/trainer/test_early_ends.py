"""A run that cannot succeed ends before its first step, and one that is told to end does not linger."""

import signal

import numpy as np
import pytest
from support import small
from support.command import SOURCE, wait_until
from support.installed import build_plugin
from support.runs import MEDDLER, QUIET, ranks, saved_step

ENDLESS_VALIDATION = ["--data.val-samples=1000000000000"]


def build_template(levin, kind, edit=("", "")):
    source = levin.folder / "mine" / f"{kind}.c"
    source.parent.mkdir(exist_ok=True)
    text = (SOURCE / "sdk/templates" / source.name).read_text().replace("@NAME@", "mine").replace("@UPPER@", "MINE")
    source.write_text("#include <stdio.h>\n#include <unistd.h>\n" + text.replace(*edit))
    build_plugin(source, source.with_suffix(".so"), "-lm", include=SOURCE / "sdk/include")
    return f"--plugin-dir={source.parent}"


@pytest.mark.parametrize("callback", ["early-stopping", "model-checkpoint"])
@pytest.mark.parametrize("name", ["val_los", "loss", "val-loss", "test_loss"])
def test_a_metric_that_will_never_come_is_refused_before_the_first_step(levin, callback, name):
    message = levin.refusal("fit", *small.RUN, f"--{callback}.monitor={name}")
    assert f"--{callback}.monitor={name}," in message and "val_loss,val_acc" in message
    assert not list(levin.folder.iterdir())


def test_a_regression_has_no_accuracy_to_monitor(levin):
    (levin.folder / "table.csv").write_text("\n".join(["x,y", *(f"{x},{x / 7}" for x in range(50))]))
    assert "no such metric" in levin.refusal(
        "fit", "--data=table.csv", "--val-split=5", "--early-stopping.monitor=val_acc"
    )


GPT = ["--model=gpt", "--model.layers=1", "--model.heads=1", "--model.width=4", "--model.context=3"]


@pytest.mark.parametrize(
    ("options", "x", "y", "logged"),
    [
        ([], np.ones((8, 3), np.float32), np.arange(8) % 3, {"train_acc", "val_acc"}),
        (["--label-smoothing=0.1"], np.ones((8, 3), np.float32), np.arange(8) % 3, {"train_acc", "val_acc"}),
        (["--loss=bce"], np.ones((8, 3), np.float32), np.arange(8.0) % 2, {"val_acc"}),
        (["--loss=bce"], np.ones((8, 3), np.float32), np.ones((8, 2)), set()),
        ([*GPT, "--label-smoothing=0.1"], np.ones((8, 3), int), np.ones((8, 3), int), {"val_acc"}),
    ],
    ids=["classes", "smoothed", "one logit", "several labels", "smoothed tokens"],
)
def test_an_accuracy_can_be_monitored_exactly_where_it_is_logged(levin, options, x, y, logged):
    np.savez(levin.folder / "data.npz", x=x, y=y)
    fit = ["fit", "--data=data.npz", "--val-split=2", "--max-epochs=1", "--threads=1", *options]
    metrics = levin.json(*fit)["metrics"]
    assert {name for name in ("train_acc", "val_acc") if metrics.get(name) is not None} == logged
    offered = levin.refusal(*fit, "--early-stopping.monitor=none").split("It has ")[1].strip(".\n").split(",")
    assert {"train_acc", "val_acc"} & set(offered) == logged


def test_a_metric_that_a_plugin_might_have_logged_fails_only_after_saving(levin):
    options = [*small.RUN, "--max-epochs=3", MEDDLER, "--meddler.log"]
    levin.run("fit", *options, "--model-checkpoint.monitor=mean_step")
    levin.run("fit", *small.RUN, "--callbacks=lr_monitor", "--model-checkpoint.monitor=lr")
    assert "has saved and stopped" in levin.refusal("fit", *options, "--model-checkpoint.monitor=mean_stop")
    assert saved_step(levin.folder / "levin_logs/version_2/checkpoints/last.safetensors") == small.STEPS_PER_EPOCH


def test_max_time_interrupts_a_validation_which_the_resumed_run_makes_up_for(levin):
    options = [*small.RUN, *ranks(2), "--max-epochs=2"]
    result = levin.run("fit", *options, *ENDLESS_VALIDATION, "--max-time=0.5")
    assert "--max-time ended the validation of step" in result.stderr
    resumed = levin.json("fit", *options, "--ckpt-path=last")
    assert levin.rows(resumed) == levin.rows(levin.json("fit", *options, "--default-root-dir=whole"))


def test_a_signal_ends_a_load_that_never_would(levin):
    wait = 'dataset->count = (fclose(fopen("loading", "w")), sleep(600), sleep(600), 0) + '
    plugin = build_template(levin, "data", ("dataset->count = ", wait))
    process = levin.start("fit", plugin, "--data=mine", *ranks(2), *QUIET)
    wait_until((levin.folder / "loading").exists)
    process.terminate()
    assert "stopped by SIGTERM while loading" in levin.finish(process, status=128 + signal.SIGTERM).stderr


@pytest.mark.parametrize("kind", ["model", "optimizer", "data"])
def test_a_checkpoints_missing_plugin_is_named_with_its_folder(levin, kind):
    plugin = build_template(levin, kind)
    levin.run("fit", plugin, f"--{kind}=mine", "--max-steps=1", *QUIET)
    message = levin.refusal("fit", "--ckpt-path=last")
    assert f"needs the {kind} plugin 'mine'" in message and plugin in message and "configure" not in message
