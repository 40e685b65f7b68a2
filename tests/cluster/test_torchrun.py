"""PyTorch's torchrun, inside a network namespace."""

import importlib.util
import json
import sys

import pytest
from support.jobs import JobFiles
from support.parity import Case
from support.ranks import TROUBLE, Host, trouble, two_hosts, with_names

pytestmark = pytest.mark.cluster
RESUMED = "last.safetensors at step 2"


@pytest.fixture(autouse=True)
def pytorch(require):
    require(importlib.util.find_spec("torch"), "PyTorch is missing")


@pytest.fixture
def host(require):
    with Host(require) as made:
        yield made


@pytest.fixture
def torchrun(host):
    return [*host.prefix, sys.executable, "-m", "torch.distributed.run", "--no-python"]


def test_the_manuals_standalone_command(levin, host):
    job = JobFiles(levin, "clusters/torchrun.md")
    stderr = levin.run("standalone.sh", program="bash", prefix=host.prefix, env=job.env).stderr
    assert " under torchelastic," in stderr
    job.check([2])


def test_the_manuals_job_file_on_two_hosts_survives_a_killed_worker(levin, require):
    job = JobFiles(levin, "clusters/torchrun.md", *trouble(3, "die"), "--model-checkpoint.every-n-train-steps=2")
    names = levin.folder / "hosts"
    names.write_text("127.0.0.1 localhost\n192.0.2.1 first\n192.0.2.2 second\n")
    with two_hosts(require) as hosts:
        agents = [
            levin.start(
                program="./train.sh", prefix=[*host.prefix, *with_names(names)], env=job.env | {"HEAD": "first"}
            )
            for host in hosts
        ]
        stderr = "".join(levin.finish(agent, timeout=240).stderr for agent in agents)
    assert RESUMED in stderr
    job.check([2, 2])


def test_two_agents_whose_workers_start_their_own_ranks(levin, torchrun):
    case = Case(levin.folder, "mlp")
    rendezvous = [*torchrun, "--nnodes=2", "--master-addr=127.0.0.1", "--master-port=29500"]
    agents = [
        levin.start("fit", *case.arguments, "--devices=2", "--json", prefix=[*rendezvous, f"--node-rank={node}"])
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
    assert RESUMED in finished.stderr
    report = json.loads(finished.stdout)
    assert report["run_dir"].endswith("version_0")
    case.check(levin, report)
