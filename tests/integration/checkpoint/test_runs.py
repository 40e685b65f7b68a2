"""Naming runs, listing them, and finding their checkpoints by `best` or by a folder."""

import json
import random
import signal

import pytest
from support import small
from support.command import wait_until
from support.runs import contents, meddle, ranks, saved_step

RUN = [*small.RUN, "--enable-progress-bar=false"]
# The rate is so high that the metrics go up and down.
ERRATIC = [*RUN, "--optimizer=sgd", "--optimizer.lr=2", "--max-epochs=6"]


@pytest.mark.parametrize("seed", range(2))
def test_best_is_the_checkpoint_with_the_best_logged_value(levin, seed):
    draw = random.Random(seed)
    cases = [("val_loss", None, min), ("val_acc", None, max), ("val_loss", "max", max), ("val_acc", "min", min)]
    for name, mode, better in cases:
        options = [f"--model-checkpoint.monitor={name}", f"--model-checkpoint.save-top-k={draw.choice([1, 3, -1])}"]
        options += [f"--model-checkpoint.mode={mode}"] if mode else []
        report = levin.json("fit", *ERRATIC, *options, f"--seed={draw.randrange(1000)}")
        values = small.column(levin, report, name)
        step = better(values, key=values.get)
        best = levin.json("validate", "--ckpt-path=best")
        assert (best["global_step"], best["metrics"][name]) == (step, pytest.approx(values[step], rel=1e-6))


def test_the_closing_test_says_which_weights_it_used(levin):
    worst = ["--model-checkpoint.monitor=train_loss_epoch", "--model-checkpoint.mode=max"]
    message = levin.run("fit", *RUN, "--max-epochs=3", *worst).stderr
    assert "testing the weights of the last step, 12" in message and "--ckpt-path=best" in message
    assert "testing" not in levin.run("fit", *RUN, "--data.test-samples=0").stderr


def test_best_is_never_an_older_runs_or_merely_the_newest(levin):
    assert "no run under levin_logs" in levin.refusal("test", "--ckpt-path=best")
    levin.run("fit", *ERRATIC, "--model-checkpoint.monitor=val_loss")
    levin.run("fit", *RUN, "--model-checkpoint.save-top-k=2")
    assert "levin_logs/version_1, has no best checkpoint" in levin.refusal("test", "--ckpt-path=best")


def test_a_removed_best_gives_way_to_the_next_with_a_warning(levin):
    report = levin.json("fit", *ERRATIC, "--model-checkpoint.monitor=val_loss", "--model-checkpoint.save-top-k=2")
    values = small.column(levin, report, "val_loss")
    (levin.folder / levin.json("test", "--ckpt-path=best")["checkpoint"]).unlink()
    done = levin.run("test", "--ckpt-path=best", "--json")
    assert json.loads(done.stdout)["global_step"] == sorted(values, key=values.get)[1] and "warning" in done.stderr


def test_best_is_current_in_a_long_list_after_a_kill(levin):
    options = ["--model-checkpoint.monitor=train_loss_epoch", "--model-checkpoint.save-top-k=-1", "--max-epochs=99"]
    options += ["--global-batch-size=32", *meddle(step=66, signal=signal.SIGKILL)]
    levin.run("fit", *RUN, *options, status=-signal.SIGKILL)
    (run,) = levin.json("runs")
    losses = small.column(levin, run, "train_loss_epoch")
    assert run["best"]["step"] == min(losses, key=losses.get) > 60


def test_a_folder_resumes_that_run_in_place(levin):
    unbroken = levin.json("fit", *RUN, "--max-epochs=2", "--default-root-dir=unbroken")
    first = levin.json("fit", *RUN)
    other = levin.json("fit", *RUN, "--seed=9")
    before = contents(levin.folder / other["run_dir"])
    resume = ["fit", *RUN, "--max-epochs=2", f"--ckpt-path={first['run_dir']}/"]
    assert "the same command again" in levin.run(*resume, *meddle(step=6, signal=signal.SIGTERM), status=143).stderr
    resumed = levin.json(*resume)
    assert resumed["run_dir"] == first["run_dir"] and levin.losses(resumed) == levin.losses(unbroken)
    assert contents(levin.folder / other["run_dir"]) == before
    tested = levin.json("test", f"--ckpt-path={first['run_dir']}")
    assert tested["metrics"]["test_loss"] == unbroken["metrics"]["test_loss"]


def test_a_folder_that_is_no_run_is_refused_and_left_alone(levin):
    (levin.folder / "notes").mkdir()
    message = levin.refusal("fit", *RUN, "--ckpt-path=notes")
    assert "has no checkpoint in checkpoints/" in message and "--model" in message
    assert [path.name for path in levin.folder.rglob("*")] == ["notes"]


def test_each_name_has_versions_and_a_newest_run_of_its_own(levin):
    names = ["a %s", "größe", "a %s"]
    folders = [
        levin.json("fit", *RUN, f"--name={name}", f"--max-steps={i + 1}")["run_dir"] for i, name in enumerate(names)
    ]
    assert folders == ["levin_logs/a %s/version_0", "levin_logs/größe/version_0", "levin_logs/a %s/version_1"]
    assert "give its --name" in levin.refusal("test", "--ckpt-path=last")
    resumed = levin.json("fit", *RUN, "--name=größe", "--ckpt-path=last", "--max-steps=4", "--strategy=ddp")
    assert resumed["run_dir"] == folders[1] and saved_step(levin.folder / resumed["checkpoint"]) == 4
    assert [run["run_dir"] for run in levin.json("runs", "--name=a %s")] == folders[::2]


@pytest.mark.parametrize("name", ["", "..", "a/b", "/tmp", "version_3", "a\nb", "x" * 256])
def test_a_name_that_is_no_folders_is_refused(levin, name):
    assert "cannot name a folder" in levin.refusal("fit", *RUN, f"--name={name}")
    assert not (levin.folder / "levin_logs").exists()


def test_runs_tells_each_runs_state_and_where_it_stands(levin):
    assert levin.json("runs") == []
    finished = levin.json("fit", *RUN, "--max-epochs=2", "--enable-checkpointing=false")
    levin.run("fit", *RUN, "--max-epochs=2", *meddle(step=6, signal=signal.SIGTERM), status=143)
    levin.run("fit", *RUN, "--max-epochs=2", *meddle(step=6, signal=signal.SIGKILL), status=-signal.SIGKILL)
    levin.start("fit", *RUN, "--max-epochs=2", "--name=live", *meddle(step=6, signal=signal.SIGSTOP))
    wait_until(lambda: (levin.folder / "levin_logs/live/version_0/checkpoints/last.safetensors").exists())
    runs = levin.json("runs")
    assert [(run["name"], run["state"], run["step"]) for run in runs] == [
        (None, "finished", 8),
        (None, "stopped", 6),
        (None, "failed", 4),
        ("live", "running", 4),
    ]
    assert runs[0]["metrics"] == finished["metrics"]
    assert runs[2]["metrics"]["val_loss"] == pytest.approx(small.column(levin, finished, "val_loss")[4], rel=1e-8)


def test_runs_shows_the_best_and_only_the_options_that_differ(levin):
    common = [*RUN, "--max-epochs=2", "--model-checkpoint.monitor=val_loss", "--default-root-dir=out"]
    report = levin.json("fit", *common, "--optimizer.lr=0.01", "--seed=0")
    levin.run("fit", *common, "--optimizer.lr=1e-2", "--model.dropout=0.5", "--name=b", "--prompt=\x1b[2J")
    first, second = levin.json("runs", "--default-root-dir=out")
    assert first["differences"] == {"model.dropout": "0"}
    assert second["differences"] == {"model.dropout": "0.5", "prompt": "\x1b[2J"}
    losses = small.column(levin, report, "val_loss")
    step = min(losses, key=losses.get)
    assert first["best"]["checkpoint"] == levin.json("test", "--ckpt-path=best", "--default-root-dir=out")["checkpoint"]
    table = levin.run("runs", "--default-root-dir=out").stdout
    headings, row, _ = (line.split() for line in table.splitlines())
    assert dict(zip(headings, row, strict=True)).items() >= {
        ("RUN", report["run_dir"]),
        ("STEP", "8"),
        ("BEST", f"val_loss={losses[step]:.4g}@{step}"),
        ("test_loss", f"{report['metrics']['test_loss']:.4g}"),
        ("OPTIONS", "--model.dropout=0"),
    }
    assert "\x1b" not in table


def test_a_damaged_run_hides_no_other_and_listing_changes_nothing(levin):
    for _ in range(2):
        levin.run("fit", *RUN, "--model-checkpoint.monitor=val_loss")
    logs = levin.folder / "levin_logs"
    (logs / "notes.txt").touch()
    draw = random.Random(0)
    for path in (logs / "version_0").rglob("*"):
        if path.is_file():
            path.write_bytes(draw.randbytes(64))
    before = contents(logs)
    damaged, whole = levin.json("runs")
    assert [damaged[key] for key in ("state", "step", "best", "options")] == ["unknown", None, None, None]
    assert (whole["state"], whole["differences"]) == ("finished", {})
    assert len(levin.run("runs").stdout.splitlines()) == 3 and contents(logs) == before
    assert "no option --seed" in levin.refusal("runs", "--seed=1")


def test_another_stratify_than_the_checkpoints_is_another_split(levin):
    levin.run("fit", *RUN, "--data.val-samples=0", "--val-split=6")
    assert "another --stratify" in levin.refusal("validate", "--ckpt-path=last", "--stratify")


@pytest.mark.parametrize("path", ["last", "best"])
def test_an_evaluation_says_when_it_passes_over_the_newest_run(levin, path):
    levin.run("fit", *RUN, "--model-checkpoint.monitor=val_loss")
    assert "warning" not in levin.run("validate", f"--ckpt-path={path}").stderr
    levin.run("fit", *RUN, "--optimizer=sgd", "--optimizer.lr=1e30", status=1)
    message = levin.run("export", f"--ckpt-path={path}", "--output=w.safetensors").stderr
    assert "levin_logs/version_1, has no checkpoint, so this takes the older levin_logs/version_0" in message


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("top_k", "steps"), [(-1, [4, 12, 16]), (2, [12, 16]), (0, [])])
def test_top_k_without_a_metric_outlasts_a_resume_without_the_callback(levin, count, top_k, steps):
    levin.run("fit", *RUN, f"--model-checkpoint.save-top-k={top_k}")
    levin.run("fit", *RUN, "--ckpt-path=last", "--max-epochs=2")
    levin.run("fit", *RUN, "--ckpt-path=last", "--max-epochs=4", "--callbacks=model_checkpoint", *ranks(count))
    assert sorted(map(saved_step, levin.folder.glob("levin_logs/version_0/checkpoints/epoch=*"))) == steps


@pytest.mark.parametrize("trained", [[], ["--lora.alpha=4"]], ids=["default", "given"])
def test_another_lora_alpha_than_the_checkpoints_gets_a_warning(levin, trained):
    levin.run("fit", *RUN, "--lora.rank=2", *trained)
    export = ["export", "--ckpt-path=last", "--output=w.safetensors"]
    assert "warning" not in levin.run(*export, "--lora.alpha=4").stderr
    assert "--lora.alpha=64 replaces the 4 that" in levin.run(*export, "--lora.alpha=64").stderr
