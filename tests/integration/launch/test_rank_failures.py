"""Ranks that Levin starts itself: whatever befalls one, the job ends, says why once, and leaves nothing."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from support.command import wait_until
from support.ranks import (
    ENDLESS,
    TINY,
    TROUBLE,
    await_end,
    complaints,
    has_plugin,
    is_alive,
    pids,
    places,
    state,
    trouble,
)

PROCESSES = ["ddp", "ddp_spawn"]


def start(levin, strategy, *more):
    process = levin.start("fit", *ENDLESS, f"--strategy={strategy}", "--devices=3", *more)
    return process, pids(levin, 3)


def await_trouble(levin):
    wait_until((levin.folder / "troubled").exists)


@pytest.mark.parametrize(("strategy", "victim"), [("ddp", 2), ("ddp_spawn", 0), ("ddp_spawn", 1)])
def test_a_killed_rank_ends_the_job_and_is_named_once(levin, strategy, victim):
    process, ranks = start(levin, strategy)
    os.kill(ranks[victim], signal.SIGKILL)
    await_end([process.pid, *ranks], 2)
    (line,) = complaints(levin.finish(process, status=1).stderr, "killed")
    assert f"rank {victim} (" in line
    assert f"pid {ranks[victim]}) was killed by SIGKILL" in line
    assert not any(Path(f"/proc/{pid}").exists() for pid in ranks)


@pytest.mark.parametrize("strategy", PROCESSES)
def test_children_die_with_their_parent(levin, strategy):
    process, ranks = start(levin, strategy, *trouble(1, "hang"))
    await_trouble(levin)
    process.kill()
    await_end(ranks, 2)


@pytest.mark.parametrize(("strategy", "busy"), [("ddp", 0), ("ddp_spawn", 1)])
def test_a_death_ends_even_a_rank_that_is_busy(levin, strategy, busy):
    process, ranks = start(levin, strategy, *trouble(busy, "hang"))
    await_trouble(levin)
    os.kill(ranks[2], signal.SIGKILL)
    await_end([process.pid, *ranks], 2)
    assert len(complaints(levin.finish(process, status=1).stderr, "rank 2 (")) == 1


def test_a_rank_that_exits_quietly_is_no_success(levin):
    stderr = levin.run("fit", *ENDLESS, "--devices=2", *trouble(1, "exit"), status=1).stderr
    assert "exited with status 0" in complaints(stderr, "rank 1 (")[0]


@pytest.mark.parametrize(
    ("strategy", "deed", "status", "message"),
    [
        ("ddp", "refuse", 2, "levin: rank 1: the input is wrong."),
        ("ddp_spawn", "fail", 1, "levin: rank 1: the disk is on fire."),
        ("dp", "refuse", 2, "levin: rank 1: the input is wrong."),
    ],
)
def test_one_ranks_fault_gives_the_job_its_status_and_message(levin, strategy, deed, status, message):
    stderr = levin.run(
        "fit", *ENDLESS, f"--strategy={strategy}", "--devices=3", *trouble(1, deed), status=status
    ).stderr
    assert complaints(stderr, "rank 1") == [message]
    assert stderr.endswith(message + "\n")


def test_a_stalled_rank_is_named_after_the_timeout(levin, tmp_path):
    """The cases only wait, so they run side by side."""
    cases = [("ddp", 0, True), ("ddp", 2, True), ("ddp_spawn", 0, True)]
    cases += [("ddp", 0, False), ("ddp", 1, False), ("ddp_spawn", 2, False), ("dp", 1, False)]
    jobs = []
    for number, (strategy, rank, stopped) in enumerate(cases):
        levin.folder = tmp_path / str(number)
        levin.folder.mkdir()
        process, ranks = start(levin, strategy, "--timeout=2", *([] if stopped else trouble(rank, "hang")))
        if stopped:
            os.kill(ranks[rank], signal.SIGSTOP)
        jobs.append((process, ranks))
    for (process, ranks), case in zip(jobs, cases, strict=True):
        stderr = levin.finish(process, status=1, timeout=30).stderr
        named = complaints(stderr, "stalled")
        assert len(named) == 1, (case, stderr)
        assert named[0].startswith(f"levin: rank {case[1]} ("), (case, stderr)
        assert not any(map(is_alive, ranks))


@pytest.mark.parametrize("strategy", PROCESSES)
def test_ctrl_c_reaches_the_whole_group_and_counts_once(levin, strategy):
    shared_before = set(os.listdir("/dev/shm"))
    process, ranks = start(levin, strategy, "--trouble.pace=0.1")
    os.killpg(process.pid, signal.SIGINT)
    levin.finish(process, status=130)
    assert (levin.folder / "levin_logs/version_0/checkpoints/last.safetensors").exists()
    assert not any(Path(f"/proc/{pid}").exists() for pid in ranks)
    assert not [name for name in set(os.listdir("/dev/shm")) - shared_before if "levin" in name]


@pytest.mark.parametrize("strategy", PROCESSES)
def test_a_second_ctrl_c_does_not_wait_for_the_step(levin, strategy):
    process, ranks = start(levin, strategy, *trouble(1, "hang"))
    await_trouble(levin)
    os.killpg(process.pid, signal.SIGINT)
    time.sleep(0.2)
    assert process.poll() is None
    os.killpg(process.pid, signal.SIGINT)
    await_end([process.pid, *ranks], 2)
    levin.finish(process, status=130)


def test_a_signal_to_the_forking_parent_alone_stops_the_ranks(levin):
    process, _ = start(levin, "ddp_spawn")
    process.terminate()
    levin.finish(process, status=143)
    assert (levin.folder / "levin_logs/version_0/checkpoints/last.safetensors").exists()


def test_ranks_on_one_machine_share_the_data_and_use_no_network(levin, tmp_path):
    (tmp_path / "table.csv").write_text("a,b,y\n" + "".join(f"{i % 7},{i % 5},{i % 3}\n" for i in range(300)))
    options = [word for word in ENDLESS if not word.startswith("--data.")]
    levin.start("fit", *options, "--data=table.csv", "--devices=3")
    shares = []
    for pid in pids(levin, 3):
        held = {os.path.realpath(link).rpartition(":[")[2][:-1] for link in Path(f"/proc/{pid}/fd").iterdir()}
        for table in Path(f"/proc/{pid}/net").glob("[tu][cd]p*"):
            assert not held & {line.split()[9] for line in table.read_text().splitlines()[1:]}
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        shares.append({line.split()[4] for line in maps if "levin-share" in line})
    assert shares[0]
    assert shares[0] == shares[1] == shares[2]


def test_runs_on_one_machine_do_not_collide(levin):
    runs = [levin.start("fit", *TINY, f"--strategy={name}", "--devices=2", "--json") for name in PROCESSES * 2]
    reports = [json.loads(levin.finish(run).stdout) for run in runs]
    assert len({report["run_dir"] for report in reports}) == 4
    assert len({report["metrics"]["test_loss"] for report in reports}) == 1


def test_threads_follow_the_affinity_mask(levin):
    options = [word for word in TINY if not word.startswith("--threads")]
    levin.run("fit", *options, *TROUBLE, prefix=["taskset", "-c", min(os.sched_getaffinity(0))])
    assert places(levin, 1)[0]["threads"] == 1


def test_a_job_that_is_suspended_for_longer_than_the_timeout_continues(levin, tmp_path):
    """One rank is slow, so the others are suspended in a collective. The cases only wait, so they run side by side."""
    cases = [("ddp", "shm"), ("ddp_spawn", "shm"), ("dp", "shm")] + [("ddp", "gloo")] * has_plugin("collective_gloo")
    jobs = []
    for strategy, collective in cases:
        levin.folder = tmp_path / f"{strategy}-{collective}"
        levin.folder.mkdir()
        process, _ = start(levin, strategy, f"--collective={collective}", "--timeout=3", *trouble(1, "suspend"))
        jobs.append((process, levin.folder))
    for process, _ in jobs:
        wait_until(lambda pid=process.pid: state(pid) == "T")
    time.sleep(3.2)
    for process, _ in jobs:
        os.killpg(process.pid, signal.SIGCONT)
    for process, folder in jobs:
        wait_until(lambda process=process, folder=folder: (folder / "continued").exists() or process.poll())
        process.terminate()
        assert "Saved " in levin.finish(process, status=143).stderr
