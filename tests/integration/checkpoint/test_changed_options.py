"""Where a checkpoint meets other options or data, nothing changes in silence."""

import json
import os
import signal

import numpy as np
import pytest
from support import tensors
from support.command import SOURCE
from support.runs import QUIET, SMALL, meddle, ranks, state

STEADY = [*SMALL, *QUIET, "--lr-scheduler=constant"]
RUN = "levin_logs/version_0"


@pytest.fixture
def table(levin):
    rows = [f"{x / 60},{'abc'[x % 3]}" for x in range(60)]
    (levin.folder / "table.csv").write_text("\n".join(["x,y", *rows]))
    (levin.folder / "other.csv").write_text("\n".join(["x,y", *rows[:9]]))
    np.savez(levin.folder / "raw.npz", x=np.float32([[0.1], [0.9]]), y=np.int32([0, 1]))
    return ["--data=table.csv", "--model.hidden=4", *QUIET]


def test_a_model_of_a_table_takes_no_data_that_cannot_be_encoded(levin, table):
    assert "cannot encode" in levin.refusal("fit", *table, "--val-data=raw.npz")
    levin.run("fit", *table)
    for words in ("predict --data=raw.npz --output=out.csv", "test --test-data=raw.npz", "fit --data=raw.npz"):
        assert "cannot encode" in levin.refusal(*words.split(), "--ckpt-path=last")


def test_a_resume_can_move_between_a_split_and_a_file(levin, table):
    def resume(epochs, *options):
        return levin.json("fit", "--ckpt-path=last", f"--max-epochs={epochs}", *options)["samples"]["val"]

    levin.run("fit", *table, "--val-split=12")
    assert "--val-split=0" in levin.refusal("fit", "--ckpt-path=last", "--val-data=other.csv")
    assert resume(2, "--val-data=other.csv", "--val-split=0") == 9
    assert resume(3, "--val-split=5") == 5
    assert resume(4) == 5


@pytest.mark.parametrize("option", ["--shuffle=false", "--seed=1"])
def test_validation_never_draws_its_split_again(levin, table, option):
    levin.run("fit", *table, "--val-split=12")
    assert "samples that were trained on" in levin.refusal("validate", "--ckpt-path=last", option)
    assert levin.json("validate", "--ckpt-path=last", "--data=other.csv", option)["samples"]["val"] == 9


def test_evaluating_the_training_data_gets_a_warning(levin, table):
    levin.run("fit", *table, "--val-split=12")
    assert "was trained on" in levin.run("test", "--ckpt-path=last").stderr
    assert "warning" not in levin.run("test", "--ckpt-path=last", "--data=other.csv").stderr
    assert "warning" not in levin.run("validate", "--ckpt-path=last").stderr


def test_an_option_of_another_command_gets_a_warning(levin, table):
    assert "--output has no effect" in levin.run("fit", *table, "--output=weights.safetensors").stderr
    result = levin.run("predict", "--ckpt-path=last", "--test-data=other.csv", "--output=out.csv")
    assert "--test-data has no effect" in result.stderr


def test_evaluating_another_model_on_the_same_weights_gets_a_warning(levin):
    levin.run("fit", "--model=gpt", "--model.layers=1", "--model.width=8", "--model.context=4", "--max-steps=1")
    assert "--model.heads=1 replaces" in levin.run("test", "--ckpt-path=last", "--model.heads=1").stderr


def test_the_options_file_still_repeats_the_run_after_resumes(levin):
    options = [word for word in STEADY if "global-batch" not in word]
    levin.run("fit", *options, "--seed=9", "--default-root-dir=first")
    start = f"--init-weights=first/{RUN}/checkpoints/last.safetensors"
    levin.run("fit", *options, start, *ranks(2), "--batch-size=8", "--max-steps=2")
    levin.run("fit", "--ckpt-path=last", "--max-steps=4", *QUIET)
    resumed = levin.json("fit", "--ckpt-path=last", "--max-steps=6", *QUIET)
    repeated = levin.json("fit", f"--config={RUN}/hparams.yaml")
    assert repeated["metrics"] == pytest.approx(resumed["metrics"], rel=1e-4)


def test_training_past_the_schedules_end_gets_a_warning(levin):
    assert "warning" not in levin.run("fit", *SMALL, "--max-steps=9").stderr
    longer = ["fit", "--ckpt-path=last", "--max-steps=10"]
    assert "the learning rate is 0 after step 9" in levin.run(*longer).stderr


def test_a_forgotten_limit_on_the_epoch_gets_a_warning(levin):
    levin.run("fit", *STEADY, "--limit-train-batches=2")
    assert "warning" not in levin.run("fit", "--ckpt-path=last", "--max-epochs=2", "--limit-train-batches=2").stderr
    assert "had 32 samples and now has 103" in levin.run("fit", "--ckpt-path=last", "--max-epochs=3").stderr


def test_last_says_when_it_passes_over_older_runs(levin):
    levin.run("fit", *STEADY)
    levin.run("fit", *STEADY, *meddle(step=1, signal=signal.SIGKILL), status=-signal.SIGKILL)
    assert "levin_logs/version_1, has no checkpoint" in levin.run("fit", *STEADY, "--ckpt-path=last").stderr
    assert "kept_checkpoints.json" in levin.refusal("test", "--ckpt-path=best")


def test_leaving_out_top_k_removes_no_kept_checkpoint(levin):
    monitor = "--model-checkpoint.monitor=train_loss_epoch"
    levin.run("fit", *STEADY, monitor, "--model-checkpoint.save-top-k=3", "--max-epochs=3")
    levin.run("fit", monitor, "--ckpt-path=last", "--max-epochs=20")
    kept = json.loads((levin.folder / RUN / "kept_checkpoints.json").read_text())["checkpoints"]
    assert len(kept) == 3
    assert kept[0]["epoch"] >= 3


@pytest.mark.parametrize("layout", [ranks(1), ranks(2, "fsdp")])
def test_a_callback_can_save_at_the_very_end(levin, layout):
    report = levin.json("fit", *STEADY, *layout, *meddle(save=True))
    tensors.assert_same(tensors.load(levin.folder / RUN / "checkpoints/final.safetensors"), state(levin, report))


def test_a_resume_names_the_callbacks_and_loggers_that_it_lacks(levin):
    observers = ["--logger=csv,tensorboard", "--callbacks=lr_monitor", "--model-checkpoint.monitor=val_loss"]
    levin.run("fit", *SMALL, "--lr-scheduler=constant", *observers)
    assert "warning" not in levin.run("fit", "--ckpt-path=last", "--max-epochs=2", *observers, *QUIET).stderr
    message = levin.run("fit", "--ckpt-path=last", "--max-epochs=3").stderr
    assert "lacks the logger tensorboard, which" in message
    assert "lacks the callbacks lr_monitor, model_checkpoint, which" in message


@pytest.mark.parametrize("layout", [ranks(1), ranks(2, "dp")])
def test_a_plugin_cannot_change_an_option_that_has_taken_effect(levin, layout):
    def fit(option, **when):
        return ["fit", *STEADY, *layout, "--callbacks=lr_monitor", *meddle(**when), f"--meddler.set={option}"]

    assert "--optimizer.lr=0.5, but that option has already taken effect" in levin.refusal(
        *fit("optimizer.lr,0.5", step=2)
    )
    for option in ("optimizer.weight-decay,0.5", "optimizer,sgd"):
        assert "already taken effect" in levin.refusal(*fit(option))
    levin.run(*fit("optimizer.lr,1e-3", step=2))
    report = levin.json(*fit("optimizer.lr,0.5"))
    assert report["metrics"]["lr"] == 0.5


@pytest.fixture
def large_arrays(levin):
    """Two files over 4 MiB that differ in one value, which a sampled fingerprint misses."""
    x, y = np.random.default_rng(0).random((6000, 250), np.float32), np.arange(6000, dtype=np.int32) % 2
    tensors.save(levin.folder / "data.safetensors", {"x": x, "y": y})
    x[10, 10] += 1
    tensors.save(levin.folder / "edited.safetensors", {"x": x, "y": y})
    return ["--model.hidden=2", *QUIET]


def test_one_edited_value_in_a_large_file_is_other_data(levin, large_arrays):
    levin.run("fit", "--data=data.safetensors", *large_arrays, "--max-steps=3")
    assert "as many samples, but other values" in levin.refusal("fit", "--ckpt-path=last", "--data=edited.safetensors")
    assert "fingerprint" not in levin.run("fit", "--ckpt-path=last", "--max-steps=4").stderr


def test_ranks_whose_files_differ_in_one_value_refuse_to_start(levin, large_arrays):
    by_hand = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 20000 + os.getpid() % 9000}
    tasks = [
        levin.start("fit", f"--data={name}.safetensors", *large_arrays, "--timeout=20", env=by_hand | {"RANK": rank})
        for rank, name in enumerate(["data", "edited"])
    ]
    assert all("the training data" in levin.finish(task, status=2).stderr for task in tasks)


def test_a_checkpoint_without_a_checksum_of_its_data_says_so(levin):
    old = SOURCE / "tests/compat/format-1/format-1-step-10.safetensors"
    assert "holds only a fingerprint" in levin.run("fit", f"--ckpt-path={old}", "--max-steps=11").stderr
