"""PyTorch's torchrun, inside a network namespace."""

import importlib.util
import json
import sys

import pytest
from support.parity import Case, assert_parity
from support.ranks import TROUBLE, Host, trouble

pytestmark = pytest.mark.cluster


@pytest.fixture
def torchrun(require):
    require(importlib.util.find_spec("torch"), "PyTorch is missing")
    with Host(require) as host:
        yield [*host.prefix, sys.executable, "-m", "torch.distributed.run", "--no-python"]


def test_standalone(levin, torchrun):
    report = assert_parity(levin, "mlp", "sgd", prefix=[*torchrun, "--standalone", "--nproc-per-node=3"])
    assert (report["environment"], report["collective"], report["world_size"]) == ("torchelastic", "shm", 3)


def test_two_agents_whose_workers_start_their_own_ranks(levin, torchrun):
    case = Case(levin.folder, "mlp")
    meeting = [*torchrun, "--nnodes=2", "--master-addr=127.0.0.1", "--master-port=29500"]
    agents = [
        levin.start("fit", *case.arguments, "--devices=2", "--json", prefix=[*meeting, f"--node-rank={node}"])
        for node in range(2)
    ]
    report = json.loads(levin.finish(agents[0]).stdout)
    levin.finish(agents[1])
    assert (report["collective"], report["world_size"]) == ("gloo", 4)
    case.check(levin, report)


def test_a_killed_worker_is_restarted_and_the_run_resumes(levin, torchrun):
    """The agent's store outlives the workers, and still holds the first attempt's address."""
    case = Case(levin.folder, "mlp")
    options = [*TROUBLE, *trouble(1, "die"), "--model-checkpoint.every-n-train-steps=2", "--ckpt-path=last", "--json"]
    restarting = [*torchrun, "--nproc-per-node=3", "--master-port=29500", "--max-restarts=1"]
    finished = levin.run("fit", *case.arguments, *options, prefix=restarting)
    assert (levin.folder / "troubled").exists()
    report = json.loads(finished.stdout)
    assert report["run_dir"].endswith("version_0")
    case.check(levin, report)
