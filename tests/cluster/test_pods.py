"""Two hosts in network namespaces, with the variables that Kubeflow gives its pods."""

import importlib.util
import time

import pytest
from support.jobs import JobFiles
from support.parity import Case
from support.ranks import ENDLESS, await_end, has_plugin, pids, two_hosts, with_names

pytestmark = pytest.mark.cluster


@pytest.fixture
def hosts(require):
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    with two_hosts(require) as pair:
        yield pair


def train_job(pod, address="192.0.2.1", processes=2):
    return {
        "PET_NNODES": 2,
        "PET_NODE_RANK": pod,
        "PET_NPROC_PER_NODE": processes,
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": 29500,
    }


def pytorch_job(pod, address="192.0.2.1", processes=2):
    return train_job(pod, address, processes) | {
        "KUBERNETES_PORT": "tcp://unused:443",
        "MASTER_ADDR": address,
        "MASTER_PORT": 23456,
        "WORLD_SIZE": 2 * processes,
        "RANK": pod,
    }


def train(levin, hosts, kind, address, around_worker=(), before_master=lambda: None):
    """The worker starts well before the master."""
    case = Case(levin.folder, "mlp")
    worker = levin.start("fit", *case.arguments, env=kind(1, address), prefix=[*hosts[1].prefix, *around_worker])
    time.sleep(0.5)
    before_master()
    report = levin.json("fit", *case.arguments, env=kind(0, address), prefix=hosts[0].prefix)
    levin.finish(worker)
    assert (report["environment"], report["collective"], report["world_size"]) == ("kubeflow", "gloo", 4)
    case.check(levin, report)


def test_a_pytorch_job_whose_master_has_no_name_at_first(levin, hosts):
    names = levin.folder / "hosts"
    names.write_text("")
    own_names = with_names(names)
    train(levin, hosts, pytorch_job, "job-master-0", own_names, lambda: names.write_text("192.0.2.1 job-master-0\n"))


def pods_of(manifest):
    """The command and the variables that the operator would give each pod."""
    spec = manifest["spec"]
    if manifest["kind"] == "TrainJob":
        trainer = spec["trainer"]
        processes = trainer["numProcPerNode"]
        return [(trainer["command"], train_job(pod, processes=processes)) for pod in range(trainer["numNodes"])]
    roles = [spec["pytorchReplicaSpecs"][role] for role in ("Master", "Worker")]
    containers = [role["template"]["spec"]["containers"][0] for role in roles for _ in range(role["replicas"])]
    assert {container["name"] for container in containers} == {"pytorch"}
    processes = int(spec["nprocPerNode"])
    return [(container["command"], pytorch_job(pod, processes=processes)) for pod, container in enumerate(containers)]


@pytest.mark.peers
@pytest.mark.parametrize("manifest", ["pytorchjob.yaml", "trainjob.yaml"])
def test_the_manuals_manifests(levin, hosts, require, manifest):
    require(importlib.util.find_spec("yaml"), "PyYAML is missing")
    import yaml

    job = JobFiles(levin, "clusters/kubeflow.md")
    pods = zip(hosts, pods_of(yaml.safe_load((levin.folder / manifest).read_text())), strict=True)
    started = [
        levin.start(*command[1:], program=command[0], prefix=host.prefix, env=job.env | variables)
        for host, (command, variables) in reversed(list(pods))
    ]
    assert " under kubeflow," in "".join(levin.finish(pod).stderr for pod in started)
    job.check([2, 2])


def test_a_train_job_on_ipv6(levin, hosts):
    for number, host in enumerate(hosts, 1):
        host.ip(f"addr add 2001:db8::{number}/64 dev wire nodad")
    train(levin, hosts, train_job, "2001:db8::1")


def test_cutting_the_link_ends_both_and_each_names_the_other(levin, hosts):
    pods = [
        levin.start("fit", *ENDLESS, "--timeout=3", env=pytorch_job(pod, processes=1), prefix=host.prefix)
        for pod, host in enumerate(hosts)
    ]
    ranks = pids(levin, 2)
    hosts[1].ip("link set wire down")
    await_end(ranks, 3 + 1)
    assert f"rank 1 (second, pid {ranks[1]}) stalled or was lost" in levin.finish(pods[0], status=1).stderr
    assert f"rank 0 (first, pid {ranks[0]}) stalled or was lost" in levin.finish(pods[1], status=1).stderr
