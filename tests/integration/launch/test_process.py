"""Faults of the process itself: a crash, a lost terminal, closed streams and low limits."""

import os
import resource
import signal

import numpy as np
import pytest
from support.command import PROGRAM, wait_until
from support.ranks import ENDLESS, TINY, TROUBLE, complaints, pids, trouble

LAST = "levin_logs/version_0/checkpoints/last.safetensors"
# A sanitizer's handlers would take the place of Levin's.
CRASHING = {
    "env": {"ASAN_OPTIONS": "handle_segv=0:handle_sigbus=0:handle_sigfpe=0"},
    "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
}


@pytest.mark.parametrize(
    ("strategy", "rank", "deed", "status", "cause"),
    [
        ("single_device", 0, "segfault", -signal.SIGSEGV, "segmentation fault in /"),
        ("single_device", 0, "overflow", -signal.SIGSEGV, "segmentation fault in /"),
        ("single_device", 0, "jump", -signal.SIGSEGV, "segmentation fault"),
        ("ddp", 1, "segfault", 1, "segmentation fault in /"),
        ("ddp_spawn", 1, "abort", 1, "abort in /"),
        ("dp", 1, "segfault", -signal.SIGSEGV, "segmentation fault in /"),
    ],
)
def test_a_plugins_crash_names_the_rank_the_step_and_the_plugin(levin, strategy, rank, deed, status, cause):
    options = [*ENDLESS, f"--strategy={strategy}", *trouble(rank, deed)]
    (line,) = complaints(levin.run("fit", *options, status=status, **CRASHING).stderr, "crashed")
    assert line.startswith(f"levin: rank {rank} (")
    assert f"pid {pids(levin, rank + 1)[rank]}) crashed at step 4: {cause}" in line
    assert "callback_trouble.so" in line or deed == "jump"


def test_a_stack_overflow_under_a_low_limit_names_the_limit(levin):
    options = [*ENDLESS, *trouble(0, "overflow")]
    stderr = levin.run("fit", *options, prefix=["prlimit", "--stack=524288"], status=-signal.SIGSEGV, **CRASHING).stderr
    assert "The stack has only 512 KiB; raise `ulimit -s`" in stderr


@pytest.mark.parametrize("options", [["--num-workers=0"], ["--num-workers=2", "--devices=2"]])
def test_a_data_file_that_is_truncated_during_the_run_is_named(levin, options):
    path = levin.folder / "my tokens.bin"
    (np.arange(100_000, dtype=np.uint16) % 49 + 1).tofile(path)
    model = ["--model=gpt", "--model.layers=1", "--model.width=16", "--model.heads=2", "--model.context=8"]
    endless = [*TROUBLE, "--trouble.pace=0.01", "--max-epochs=1000", "--threads=1", *trouble(0, "nothing")]
    process = levin.start("fit", *model, f"--data={path}", *endless, *options, **CRASHING)
    wait_until(lambda: (levin.folder / "troubled").exists() or process.poll())
    os.truncate(path, 0)
    line = complaints(levin.finish(process, status=1).stderr, f"{path} was truncated")[0]
    assert line.startswith("levin: rank ")
    assert ") failed at step " in line


@pytest.mark.parametrize(
    ("strategy", "name"), [("single_device", "SIGHUP"), ("ddp", "SIGHUP"), ("ddp_spawn", "SIGXCPU")]
)
def test_a_hangup_or_the_cpu_time_limit_saves(levin, strategy, name):
    process = levin.start("fit", *ENDLESS, f"--strategy={strategy}")
    pids(levin, 1)
    os.killpg(process.pid, signal.Signals[name])
    assert f"stopped by {name} at step" in levin.finish(process, status=128 + signal.Signals[name]).stderr
    assert (levin.folder / LAST).exists()


def test_a_run_under_nohup_ignores_a_hangup(levin):
    process = levin.start("fit", *ENDLESS, "--devices=2", *trouble(0, "nothing"), "--trouble.step=30", prefix=["nohup"])
    pids(levin, 2)
    os.killpg(process.pid, signal.SIGHUP)
    wait_until(lambda: (levin.folder / "troubled").exists() or process.poll())
    os.killpg(process.pid, signal.SIGTERM)
    levin.finish(process, status=128 + signal.SIGTERM)


@pytest.mark.parametrize("strategy", ["single_device", "ddp"])
def test_closed_standard_streams_change_no_file(levin, strategy):
    options = [*TINY, f"--strategy={strategy}", "--max-epochs=2", "--log-every-n-steps=1"]
    levin.run("fit", *options)
    levin.run("fit", *options, prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    opened, closed = (
        {str(path.relative_to(run)): path.read_bytes() for path in run.rglob("*") if path.is_file()}
        for run in sorted(levin.folder.glob("levin_logs/version_*"))
    )
    assert closed.keys() == opened.keys()
    assert closed["metrics.csv"] == opened["metrics.csv"]
    assert not [name for name, content in closed.items() if b"levin: " in content]


@pytest.mark.parametrize(
    ("limit", "options", "advice"),
    [
        ("--nofile=4", [], "open files is 4; raise it with `ulimit -n`"),
        ("--nofile=12", ["--devices=4"], "open files is 12; raise it with `ulimit -n`"),
        ("--fsize=2000", [], "size is 2000 bytes; raise it with `ulimit -f`"),
        ("--as=20480000", [], "virtual memory is 20000 KiB; raise it with `ulimit -v`"),
        ("--data=102400000", ["--model.hidden=4000,4000"], "data is 100000 KiB; raise it with `ulimit -d`"),
        ("--nproc=1", ["--devices=2"], "processes and threads is 1; raise it with `ulimit -u`"),
        ("--nproc=1", ["--num-workers=1"], "processes and threads is 1; raise it with `ulimit -u`"),
    ],
)
def test_a_low_limit_is_named(levin, limit, options, advice):
    if b"libasan" in PROGRAM.read_bytes() and not limit.startswith("--fsize"):
        pytest.skip("the sanitizers cannot run under this limit")
    # The limit on processes holds for any real user but root, unless the process has capabilities.
    user = ["setpriv", "--ruid=54321", "--bounding-set=-all"] if os.geteuid() == 0 and "nproc" in limit else []
    finished = levin.run("fit", *TINY, *options, prefix=[*user, "prlimit", limit], status=None)
    assert finished.returncode in (1, 2)
    assert finished.stderr.count(advice) == 1
