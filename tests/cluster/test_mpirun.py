"""Open MPI's mpirun, on one host and across two network namespaces."""

import os
import shlex
import shutil
import signal
import time

import pytest
from support.jobs import JobFiles
from support.parity import assert_parity
from support.ranks import (
    CALLER,
    CALLER_ENV,
    ENDLESS,
    TINY,
    TROUBLE,
    calls,
    has_plugin,
    pids,
    places,
    trouble,
    two_hosts,
)

pytestmark = pytest.mark.cluster
PERMISSIONS = ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1"]


@pytest.fixture(autouse=True)
def open_mpi(require):
    require(shutil.which("mpirun"), "mpirun is missing (Debian: openmpi-bin)")
    require(has_plugin("store_mpi"), "Levin was built without MPI")


@pytest.fixture
def mpirun(require):
    # mpirun does not start on a host with loopback alone.
    with two_hosts(require) as (host, _):
        yield [*host.prefix, "env", *PERMISSIONS, "mpirun"]


@pytest.fixture
def first_of_two(require, tmp_path):
    """A prefix for commands on a host from which mpirun can reach another."""
    with two_hosts(require) as (first, second):
        remote_shell = tmp_path / "remote-shell"
        remote_shell.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(second.prefix)} sh -c "$*"\n')
        remote_shell.chmod(0o755)
        yield [*first.prefix, "env", *PERMISSIONS, f"OMPI_MCA_plm_rsh_agent={remote_shell}"]


@pytest.mark.parametrize(("asked", "chosen"), [("mpi", "mpi"), ("auto", "shm")])
def test_three_ranks(levin, mpirun, asked, chosen):
    report = assert_parity(levin, "mlp", "sgd", f"--collective={asked}", prefix=[*mpirun, "-n", 3])
    assert (report["environment"], report["collective"], report["world_size"]) == ("mpi", chosen, 3)


@pytest.mark.parametrize(
    ("tasks", "options", "collective"), [(["-n", 4], [], "mpi"), (["-npernode", 1], ["--devices=2"], "gloo")]
)
def test_two_hosts(levin, first_of_two, tasks, options, collective):
    mpirun = [*first_of_two, "mpirun", "--host", "192.0.2.1:2,192.0.2.2:2", *tasks]
    report = assert_parity(levin, "mlp", "sgd", *TROUBLE, *options, prefix=mpirun)
    assert (report["collective"], report["world_size"]) == (collective, 4)
    assert [(place["node_rank"], place["local_rank"]) for place in places(levin, 4)] == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize(("script", "loads_mpi"), [("train.sh", True), ("without-mpi.sh", False)])
def test_the_manuals_job_files(levin, first_of_two, script, loads_mpi):
    job = JobFiles(levin, "clusters/mpi.md")
    (levin.folder / "hosts").write_text("192.0.2.1\n192.0.2.2\n")
    # The loader's log of each process on the first host.
    env = job.env | {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": levin.folder / "loaded"}
    levin.run(script, program="bash", prefix=first_of_two, env=env)
    job.check([2, 2])
    assert any("libmpi.so" in log.read_text() for log in levin.folder.glob("loaded.*")) == loads_mpi


def test_a_program_makes_several_calls(levin, mpirun):
    words = [*TINY, "--collective=mpi", "fit", "test", "gather"]
    made = calls(levin.run(*words, program=CALLER, env=CALLER_ENV, prefix=[*mpirun, "-n", 2]).stdout)
    assert [(call.status, call.world_size) for call in made] == [(0, 2)] * 6


def test_tasks_that_are_suspended_for_longer_than_the_timeout_continue(levin, mpirun):
    """The first to be stopped is the last to continue, so that the others are in an exchange."""
    process = levin.start("fit", *ENDLESS, "--collective=mpi", "--timeout=4", prefix=[*mpirun, "-n", 3])
    ranks = pids(levin, 3)
    for order, number, pause in ((ranks, signal.SIGSTOP, 4.2), (ranks[::-1], signal.SIGCONT, 0)):
        for rank in order:
            os.kill(rank, number)
            time.sleep(0.2)
        time.sleep(pause)
    process.send_signal(signal.SIGUSR1)
    assert "stopped by SIGUSR1 at step" in levin.finish(process, status=128 + signal.SIGUSR1).stderr


def test_a_stalled_rank_is_named(levin, mpirun):
    options = [*ENDLESS, "--collective=mpi", "--timeout=4", *trouble(2, "hang")]
    stderr = levin.run("fit", *options, prefix=[*mpirun, "-n", 3], status=1).stderr
    assert "levin: rank 2 (" in stderr
    assert ") stalled" in stderr
