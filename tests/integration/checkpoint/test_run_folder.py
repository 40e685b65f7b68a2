"""A run's folder is locked before it is read, is written only by its own run, and knows its origin."""

import fcntl
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from support import tensors
from support.command import wait_until
from support.runs import QUIET, SMALL, contents, meddle, ranks, saved_step, state

STEADY = [*SMALL, *QUIET, "--lr-scheduler=constant", "--log-every-n-steps=1"]
EVERY_STEP = "--model-checkpoint.every-n-train-steps=1"
RESUME = ["fit", "--ckpt-path=last", "--log-every-n-steps=1", *QUIET]


@pytest.fixture
def run(levin):
    return levin.folder / "levin_logs/version_0"


def suspended(levin, step, *options):
    """A fit that waits for SIGCONT at the beginning of `step`."""
    process = levin.start("fit", *STEADY, *options, *meddle(step=step, signal=signal.SIGSTOP))
    os.waitpid(process.pid, os.WUNTRACED)
    return process


def has_open(process, name):
    return any(os.path.realpath(link).endswith(name) for link in Path(f"/proc/{process.pid}/fd").iterdir())


@pytest.fixture
def unprivileged(require):
    """A prefix that makes permissions hold for root too."""
    if os.geteuid() != 0:
        return []
    require(shutil.which("setpriv"), "root ignores permissions without setpriv")
    return ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


def test_a_resume_that_waits_for_the_lock_starts_where_the_holder_ended(levin, run):
    first = suspended(levin, 9, "--max-steps=20")
    second = levin.start(*RESUME, "--max-steps=25")
    wait_until(lambda: has_open(second, ".lock"))
    first.send_signal(signal.SIGCONT)
    levin.finish(first)
    assert "last.safetensors at step 20" in levin.finish(second).stderr
    assert saved_step(run / "checkpoints/previous.safetensors") == 21
    assert len(levin.losses({"run_dir": run})) == 25


def test_the_lock_of_another_machine_is_waited_for(levin, run):
    levin.run("fit", *STEADY, "--max-steps=2")
    with open(run / ".lock", "w") as lock:
        print("node07 pid 4121", file=lock, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = levin.start(*RESUME, "--max-steps=3")
        assert "is locked by node07 pid 4121" in waiting.stderr.readline()
    assert "at step 2" in levin.finish(waiting).stderr


def test_where_the_lock_excludes_nobody_the_overtaken_run_stops(levin, run):
    first = suspended(levin, 9, "--max-steps=20")
    (run / ".lock").unlink()
    levin.run(*RESUME, "--max-steps=30")
    before = contents(run)
    first.send_signal(signal.SIGCONT)
    assert "has taken over levin_logs/version_0" in levin.finish(first, status=1).stderr
    assert contents(run) == before


@pytest.mark.parametrize("moved", [False, True])
def test_a_run_never_writes_into_the_folder_that_took_its_path(levin, run, moved):
    callbacks = ["--model-checkpoint.monitor=val_loss", "--callbacks=profiler"]
    first = suspended(levin, 3, "--max-steps=20", *callbacks)
    if moved:
        (levin.folder / "levin_logs").rename(levin.folder / "old")
    else:
        shutil.rmtree(levin.folder / "levin_logs")
    levin.run("fit", *STEADY, "--seed=1", *callbacks)
    before = contents(run)
    first.send_signal(signal.SIGCONT)
    message = levin.finish(first, status=0 if moved else 1).stderr
    assert contents(run) == before
    if moved:
        assert saved_step(levin.folder / "old/version_0/checkpoints/last.safetensors") == 20
        assert len(levin.losses({"run_dir": "old/version_0"})) == 20
    else:
        assert "levin_logs/version_0, was removed" in message


def test_last_exists_at_every_moment(levin, run):
    last = run / "checkpoints/last.safetensors"
    process = levin.start("fit", *STEADY, EVERY_STEP, "--max-steps=200")
    wait_until(last.exists)
    while process.poll() is None:
        assert last.exists()
    levin.finish(process)


def test_a_resume_from_a_file_that_is_killed_at_once_is_still_that_run(levin, run):
    levin.run("fit", *STEADY, "--max-steps=9", "--logger=csv,tensorboard")
    (run / "notes.txt").write_text("not a log")
    source = run / "checkpoints/last.safetensors"
    killed = [f"--ckpt-path={source}", "--max-steps=20", *meddle(step=11, signal=signal.SIGKILL)]
    levin.run(*RESUME, *killed, status=-signal.SIGKILL)
    shutil.rmtree(run)
    resumed = levin.json(*RESUME, "--max-steps=20")
    whole = levin.json("fit", *STEADY, "--max-steps=20", "--default-root-dir=whole")
    tensors.assert_same(state(levin, resumed), state(levin, whole))
    assert levin.rows(resumed) == levin.rows(whole)
    folder = levin.folder / resumed["run_dir"]
    assert json.loads((folder / ".run").read_text())["resumed_from"] == str(source)
    assert list(folder.glob("events.*"))
    assert not (folder / "notes.txt").exists()


def test_a_run_without_a_checkpoint_is_started_again_only_by_the_same_training(levin, run):
    levin.run("fit", *STEADY, *meddle(step=3, signal=signal.SIGKILL), status=-signal.SIGKILL)
    before = contents(run)
    assert "--config=levin_logs/version_0/hparams.yaml" in levin.refusal(*RESUME)
    other = levin.json(*RESUME, *STEADY, "--optimizer.lr=0.1")
    assert other["run_dir"] == "levin_logs/version_1"
    assert contents(run) == before
    shutil.rmtree(levin.folder / other["run_dir"])
    assert levin.json(*RESUME, *STEADY)["run_dir"] == "levin_logs/version_0"


@pytest.mark.parametrize("source", ["last", "levin_logs/version_0/checkpoints/last.safetensors"])
def test_the_options_file_states_only_what_has_trained(levin, source):
    def options_after(steps):
        report = levin.json("fit", f"--ckpt-path={source}", "--optimizer.lr=0.5", f"--max-steps={steps}")
        return (levin.folder / report["run_dir"] / "hparams.yaml").read_text().splitlines()

    levin.run("fit", *STEADY, "--optimizer.lr=0.25", "--max-steps=4")
    assert "optimizer.lr: 0.25" in options_after(4)
    assert "optimizer.lr: 0.5" in options_after(5)


@pytest.mark.parametrize("name", ["checkpoints/last.safetensors", "checkpoints", "."])
def test_what_cannot_be_read_is_neither_damaged_nor_absent(levin, run, unprivileged, name):
    levin.run("fit", *STEADY, "--max-epochs=2")
    before, mode = contents(levin.folder), (run / name).stat().st_mode
    (run / name).chmod(0)
    for command in ("fit", "test"):
        result = levin.run(command, "--ckpt-path=last", "--max-epochs=3", prefix=unprivileged, status=None)
        assert result.returncode in (1, 2) and "Permission denied" in result.stderr
    (run / name).chmod(mode)
    assert contents(levin.folder) == before


def test_a_read_only_checkpoints_folder_is_found_before_the_first_step(levin, run, unprivileged):
    levin.run("fit", *STEADY)
    before = (run / "metrics.csv").read_text()
    (run / "checkpoints").chmod(0o555)
    message = levin.run(*RESUME, "--max-epochs=2", prefix=unprivileged, status=1).stderr
    assert "checkpoints/last.safetensors: Permission denied" in message
    assert (run / "metrics.csv").read_text() == before


def test_ranks_evaluate_one_checkpoint_beside_a_running_fit(levin, run):
    fit = levin.start("fit", *STEADY, EVERY_STEP, "--max-epochs=-1")
    wait_until((run / "checkpoints/last.safetensors").exists)
    reports = [levin.json("validate", "--ckpt-path=last", *ranks(3), *QUIET) for _ in range(5)]
    fit.terminate()
    logged = {row["step"] for row in levin.rows({"run_dir": run})}
    levin.finish(fit, status=143)
    report = reports[0]
    assert str(report["global_step"]) in logged
    alone = levin.json("fit", *STEADY, f"--max-steps={report['global_step']}", "--default-root-dir=alone")
    assert report["metrics"]["val_loss"] == pytest.approx(alone["metrics"]["val_loss"], rel=1e-5)


def test_two_predictions_to_one_output_each_write_a_whole_file(levin):
    levin.run("fit", *STEADY)
    predict = ["predict", "--ckpt-path=last", "--output=out.csv", *QUIET]
    first = levin.start(*predict, *meddle(step=7, in_pass=True, signal=signal.SIGSTOP))
    os.waitpid(first.pid, os.WUNTRACED)
    levin.run(*predict, "--probabilities")
    assert "probability" in (levin.folder / "out.csv").read_text()
    first.send_signal(signal.SIGCONT)
    levin.finish(first)
    assert len((levin.folder / "out.csv").read_text().splitlines()) == 14
    assert "probability" not in (levin.folder / "out.csv").read_text()
    assert not list(levin.folder.glob(".*.tmp"))


class Job:
    """The fits of one Slurm job's script. The first attempt is stopped where `stop` says."""

    def __init__(self, levin):
        self.levin, self.restarts = levin, 0

    def fit(self, *options, stop=None):
        env = {"SLURM_JOB_ID": 77, "SLURM_RESTART_COUNT": self.restarts}
        process = self.levin.start("fit", *STEADY, *options, "--json", env=env)
        if stop:
            wait_until((self.levin.folder / stop / "checkpoints/last.safetensors").exists)
            time.sleep(0.01)
            process.terminate()
        return json.loads(self.levin.finish(process, status=143 if stop else 0).stdout)


def test_each_fit_of_a_requeued_script_resumes_its_own_run(levin, run):
    job = Job(levin)
    short, long = ["--max-steps=9", "--optimizer.lr=0.1"], ["--optimizer.lr=0.01"]
    first = job.fit(*short)
    weights = state(levin, first)
    step = job.fit(*long, "--max-epochs=-1", stop="levin_logs/version_1")["global_step"]
    for job.restarts in (1, 2):
        assert job.fit(*short)["run_dir"] == first["run_dir"]
        # The user has set a limit while the job was queued.
        second = job.fit(*long, f"--max-steps={step + 3}")
        assert second["run_dir"] == "levin_logs/version_1"
        assert job.fit(*short, "--seed=6")["run_dir"] == "levin_logs/version_2"
    tensors.assert_same(state(levin, first), weights)
    whole = levin.json("fit", *STEADY, *long, f"--max-steps={step + 3}", "--default-root-dir=whole")
    tensors.assert_same(state(levin, second), state(levin, whole))


def test_a_requeued_fit_that_had_finished_leaves_alone_the_run_that_the_next_one_continued(levin, run):
    job = Job(levin)
    first = ["--max-epochs=9", "--early-stopping.patience=1", "--early-stopping.min-delta=100"]
    assert job.fit(*first)["global_step"] == 14
    job.fit("--ckpt-path=last", "--optimizer.lr=0.1", "--max-epochs=-1", "--max-time=0.05")
    before = contents(run / "checkpoints"), (run / "hparams.yaml").read_text()
    job.restarts = 1
    job.fit(*first)
    assert before == (contents(run / "checkpoints"), (run / "hparams.yaml").read_text())


def test_a_requeued_script_meets_the_runs_of_one_repeated_command_in_order(levin):
    job = Job(levin)
    assert [job.fit()["run_dir"][-1] for _ in range(2)] == ["0", "1"]
    job.restarts = 1
    assert [job.fit()["run_dir"][-1] for _ in range(3)] == ["0", "1", "2"]


def test_a_requeued_job_tells_data_that_has_moved_from_other_data(levin):
    def table(name, scale):
        (levin.folder / name).write_text("\n".join(["x,y", *(f"{x * scale},{'ab'[x % 2]}" for x in range(40))]))
        return f"--data={name}"

    def fit(restarts, data, *options, status=0):
        env = {"SLURM_JOB_ID": 77, "SLURM_RESTART_COUNT": restarts}
        return levin.json("fit", data, "--batch-size=8", *QUIET, *options, env=env, status=status)["run_dir"]

    assert fit(0, table("a.csv", 1), *meddle(step=2, signal=signal.SIGTERM), status=143).endswith("_0")
    assert fit(1, table("b.csv", 2)).endswith("_1")
    (levin.folder / "a.csv").rename(levin.folder / "c.csv")
    assert fit(1, "--data=c.csv").endswith("_0")


def test_a_job_that_release_1_0_started_is_found_after_its_requeue(levin, run):
    levin.run("fit", *STEADY, "--max-steps=3")
    (run / ".run").unlink()
    (run / ".job").write_text("slurm-77")
    job = Job(levin)
    job.restarts = 1
    assert job.fit("--max-steps=5")["run_dir"] == "levin_logs/version_0"
