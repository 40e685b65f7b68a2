"""The ddp_ray strategy, and its workers on a real Ray cluster of two nodes."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.command import PROGRAM, Levin, wait_until
from support.conda import conda_prefix
from support.isolation import IsolatedHost
from support.parity import Case, assert_parity
from support.ranks import has_plugin

CLUSTER = """
import sys
from ray.cluster_utils import Cluster

sizes = {"num_cpus": 2, "resources": {"TPU": 0}, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args={**sizes, "num_gpus": 0, "include_dashboard": False})
cluster.add_node(**sizes, num_gpus=0)
print(cluster.address, flush=True)
sys.stdin.read()
"""


@pytest.mark.usefixtures("needs_gloo")
def test_a_worker_is_one_rank_whatever_devices_says(levin):
    variables = {"LEVIN_RAY_JOB": "a", "LEVIN_RAY_NODES": 2, "NODE_RANK": 1, "RANK": 1, "WORLD_SIZE": 2}
    variables |= {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
    variables |= {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 5, "SLURM_PROCID": 4}
    plan = levin.json("plan", "--strategy=ddp_ray", "--devices=2", env=variables)
    assert [plan[key] for key in ("environment", "strategy", "world_size", "global_rank")] == ["ray", "ddp_ray", 2, 1]


def test_a_missing_python_is_named(levin):
    message = levin.refusal("fit", "--strategy=ddp_ray", "--strategy.python=absent; python")
    assert "cannot run absent; python" in message


def test_a_python_without_ray_is_named(levin):
    (levin.folder / "ray.py").write_text("raise ImportError('it is not installed')")
    options = ("--strategy=ddp_ray", f"--strategy.python={sys.executable}")
    assert "cannot import Ray" in levin.refusal("fit", *options, env={"PYTHONPATH": levin.folder})


@pytest.fixture(scope="module")
def clusters():
    """Keeps the cluster from test to test. It is started by `ray`, which can skip."""
    with contextlib.ExitStack() as stack:
        yield SimpleNamespace(stack=stack, running=None)


def start_cluster(stack, python, require):
    # Short, since the paths of Ray's sockets go below it.
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")))
    # Even with usage reports off, Ray asks the clouds' metadata addresses where it is, unless this file says.
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    variables = {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray still reports, once, that reports are off. This is no URL, so that goes nowhere.
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        # Off, Ray takes loopback for its address instead of looking for the route to a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ADDRESS": "",
    }
    isolated = stack.enter_context(IsolatedHost(require))
    head = subprocess.Popen(
        [*isolated.prefix, python, "-c", CLUSTER],
        env={name: value for name, value in Levin(home).env.items() if "proxy" not in name.lower()} | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    stack.callback(head.wait)
    stack.callback(head.kill)
    address = head.stdout.readline().strip()
    assert address.startswith("127.0.0.1:")
    return SimpleNamespace(
        isolated=isolated,
        options=["--strategy=ddp_ray", f"--strategy.python={python}", f"--strategy.address={address}"],
        inside={"prefix": isolated.prefix, "env": variables},
    )


def leftovers(ray):
    """The ranks, drivers and actors that are running."""
    return {
        process: words
        for process, words in ray.isolated.processes().items()
        if words[0] == str(PROGRAM) or words[0].startswith("ray::Worker") or "levin_ray.py" in "".join(words[:2])
    }


@pytest.fixture
def ray(clusters, require):
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    if not clusters.running:
        python = conda_prefix(require, "ray", "python=3.11", "ray-default=2.54") / "bin" / "python"
        clusters.running = start_cluster(clusters.stack, python, require)
    yield clusters.running
    wait_until(lambda: not leftovers(clusters.running), timeout=30)


def start_training(levin, ray):
    """Returns the command's process and its two ranks' ids, once they are training."""
    options = ("--devices=2", "--max-time=100", "--log-every-n-steps=1", "--model.hidden=8")
    process = levin.start("fit", *ray.options, *options, **ray.inside)
    wait_until(lambda: process.poll() is not None or list(levin.folder.glob("levin_logs/*/metrics.csv")))
    ranks = [rank for rank, words in leftovers(ray).items() if words[0] == str(PROGRAM) and rank != process.pid]
    assert len(ranks) == 2, levin.finish(process).stderr
    return process, ranks


@pytest.mark.release
def test_three_workers_on_two_nodes_match_pytorch(levin, ray):
    report = assert_parity(levin, "gpt", "sgd", *ray.options, "--devices=3", **ray.inside)
    chosen = [report[key] for key in ("environment", "strategy", "collective", "world_size")]
    assert chosen == ["ray", "ddp_ray", "gloo", 3]


@pytest.mark.release
@pytest.mark.parametrize(("placement", "collective"), [("strict_pack", "shm"), ("strict_spread", "gloo")])
def test_testing_with_loader_threads_gives_one_process_its_numbers(levin, ray, placement, collective):
    case = Case(levin.folder, "mlp")
    arguments = ("test", f"--ckpt-path={levin.json('fit', *case.arguments)['checkpoint']}", f"--data={case.data}")
    alone = levin.json(*arguments)
    layout = ("--devices=2", f"--strategy.placement={placement}", "--num-workers=2")
    placed = levin.json(*arguments, *ray.options, *layout, **ray.inside)
    assert (placed["world_size"], placed["collective"]) == (2, collective)
    assert placed["samples"] == alone["samples"]
    assert placed["metrics"] == pytest.approx(alone["metrics"], rel=1e-5)


@pytest.mark.release
@pytest.mark.parametrize(
    ("option", "words"),
    [("--data=broken.safetensors", "broken.safetensors"), ("--strategy.program=/absent", "cannot start rank 0")],
)
def test_a_workers_error_comes_back(levin, ray, option, words):
    (levin.folder / "broken.safetensors").write_text("Only a worker opens the data.")
    assert words in levin.refusal("fit", *ray.options, option, **ray.inside)


@pytest.mark.release
def test_a_request_that_cannot_be_placed_says_what_the_cluster_has(levin, ray):
    options = ("--strategy.gpus-per-worker=1", "--timeout=6")
    message = levin.run("fit", *ray.options, *options, status=1, **ray.inside).stderr
    assert "2 workers with 1 CPUs and 1 GPUs each" in message
    assert "0 of 0 GPUs free" in message


@pytest.mark.release
def test_a_cluster_that_does_not_answer_is_named(levin, ray):
    options = ("--strategy.address=127.0.0.1:1", "--timeout=1")
    assert "answered at 127.0.0.1:1" in levin.run("fit", *ray.options, *options, status=1, **ray.inside).stderr


@pytest.mark.release
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_the_ranks_which_save(levin, ray, number):
    process, _ = start_training(levin, ray)
    os.killpg(process.pid, number)
    levin.finish(process, status=128 + number, timeout=60)
    assert list(levin.folder.glob("levin_logs/*/checkpoints/last.safetensors"))


@pytest.mark.release
def test_a_killed_rank_ends_the_job(levin, ray):
    process, ranks = start_training(levin, ray)
    os.kill(ranks[1], signal.SIGKILL)
    assert "was killed by signal 9" in levin.finish(process, status=1, timeout=60).stderr


@pytest.mark.release
def test_nothing_outlives_a_killed_command(levin, ray):
    process, _ = start_training(levin, ray)
    process.kill()
    levin.finish(process, status=-signal.SIGKILL, timeout=60)
    wait_until(lambda: not leftovers(ray), timeout=30)
