"""The rendezvous of tasks that are started by hand on loopback: missing ranks, foreign clients, differing options."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import struct
from datetime import timedelta

import pytest
from support.command import wait_until
from support.parity import Case
from support.ranks import ENDLESS, TINY, await_end, complaints, free_port, has_plugin, pids, places

VALIDATE = struct.pack("=BI", 0, 0x3C85F7CE)


class Job:
    def __init__(self, levin, size, family=socket.AF_INET, address="127.0.0.1"):
        self.levin = levin
        self.place = (address, free_port(family, address))
        self.env = {"WORLD_SIZE": size, "MASTER_ADDR": address, "MASTER_PORT": self.place[1]}

    def start(self, rank, *options, **variables):
        return self.levin.start("fit", *options, env=self.env | {"RANK": rank} | variables)

    def connect(self, port=None):
        def attempt():
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection((self.place[0], port or self.place[1]), timeout=30)

        return wait_until(attempt)

    def coordinator_port(self):
        key = blob(b"/levin-coordinator-1")
        with self.connect() as store, store.makefile("rb") as replies:
            store.sendall(VALIDATE + struct.pack("=BQ", 6, 1) + key + b"\3" + key)
            _, size = struct.unpack("=BQ", replies.read(9))
            return int(replies.read(size).split()[1])


def blob(data):
    return struct.pack("=Q", len(data)) + data


def is_dropped(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_tasks_meet_over_ipv6_in_any_order(levin):
    try:
        job = Job(levin, 3, socket.AF_INET6, "::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    case = Case(levin.folder, "mlp")
    tasks = [job.start(rank, *case.arguments, "--json") for rank in (2, 1, 0)]
    outputs = [levin.finish(task).stdout for task in tasks]
    assert outputs[:2] == ["", ""]
    case.check(levin, json.loads(outputs[2]))


def test_nodes_by_hand_each_start_their_own_ranks(levin, require):
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    case = Case(levin.folder, "mlp")
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    options = [*case.arguments, "--num-nodes=2", "--devices=2", "--json"]
    nodes = [levin.start("fit", *options, env=rendezvous | {"NODE_RANK": node}) for node in range(2)]
    report = json.loads(levin.finish(nodes[0]).stdout)
    levin.finish(nodes[1])
    assert (report["world_size"], report["collective"]) == (4, "gloo")
    case.check(levin, report)


def test_ranks_that_never_arrive_are_listed(levin):
    job, orphan = Job(levin, 6), Job(levin, 2)
    tasks = [job.start(rank, *TINY, "--timeout=2") for rank in (0, 2)]
    lonely = orphan.start(1, *TINY, "--timeout=1")
    for task in tasks:
        assert "ranks 1, 3-5 did not arrive within 2 s" in levin.finish(task, status=1).stderr
    stderr = levin.finish(lonely, status=1).stderr
    assert "rank 0 did not arrive within 1 s" in stderr
    assert f"127.0.0.1, port {orphan.place[1]}" in stderr


def test_the_wait_for_other_ranks_can_be_interrupted(levin):
    job = Job(levin, 2)
    task = job.start(0, *TINY)
    job.coordinator_port()
    task.terminate()
    assert "before the ranks had met" in levin.finish(task, status=143, timeout=30).stderr


def test_ranks_with_different_options_are_refused_with_the_difference(levin):
    job = Job(levin, 2)
    for task in [job.start(rank, *TINY, f"--optimizer.lr={rate}") for rank, rate in enumerate((0.25, 0.5))]:
        stderr = levin.finish(task, status=2).stderr
        assert "optimizer.lr=0.5, but rank 0 has " in stderr
        assert "optimizer.lr=0.25" in stderr
    assert not (levin.folder / "levin_logs").exists()


@pytest.mark.usefixtures("needs_gloo")
def test_ranks_with_different_data_are_refused_with_the_difference(levin, tmp_path):
    job = Job(levin, 2)
    tasks = []
    for rank, rows in enumerate((40, 41)):
        levin.folder = tmp_path / str(rank)
        levin.folder.mkdir()
        (levin.folder / "table.csv").write_text("a,y\n" + "".join(f"{i % 7},{i % 2}\n" for i in range(rows)))
        tasks.append(job.start(rank, "--data=table.csv", NODE_RANK=rank))
    for task in tasks:
        difference = levin.finish(task, status=2).stderr.partition("the ranks differ")[2]
        assert "41" in difference
        assert "40" in difference


def test_tasks_of_one_machine_that_open_different_files_are_refused_at_once(levin):
    """The second cannot map the first's copy of the data."""
    job = Job(levin, 2)
    for name, rows in (("a.csv", 40), ("b.csv", 41)):
        (levin.folder / name).write_text("a,y\n" + "".join(f"{i % 7},{i % 2}\n" for i in range(rows)))
    for task in [job.start(rank, f"--data={name}") for rank, name in enumerate(("a.csv", "b.csv"))]:
        assert "the ranks differ" in levin.finish(task, status=2, timeout=30).stderr


@pytest.mark.parametrize(
    ("option", "lacking"),
    [("--config=run.yaml", 0), ("--config=run.yaml", 2), ("--init-weights=w.safetensors", 1), ("--data=table.csv", 1)],
)
@pytest.mark.usefixtures("needs_gloo")
def test_a_file_that_one_task_lacks_is_named_by_all(levin, tmp_path, option, lacking):
    """Each task has a folder of its own, and two ranks."""
    name = option.partition("=")[2]
    (tmp_path / "run.yaml").write_text("max-steps: 1\n")
    (tmp_path / "table.csv").write_text("a,y\n" + "".join(f"{i % 7},{i % 2}\n" for i in range(40)))
    levin.run("fit", "--max-steps=1")
    levin.run("export", "--ckpt-path=last", "--output=w.safetensors")
    job = Job(levin, 3)
    tasks = []
    for task in range(3):
        levin.folder = tmp_path / str(task)
        levin.folder.mkdir()
        if task != lacking:
            shutil.copy(tmp_path / name, levin.folder)
        tasks.append(job.start(task, option, "--devices=2", NODE_RANK=task, LOCAL_WORLD_SIZE=1))
    for number, task in enumerate(tasks):
        (line,) = complaints(levin.finish(task, status=2, timeout=30).stderr, name)
        assert number == lacking or line.startswith(f"levin: task {lacking} (") or name == "table.csv"


def test_a_task_that_fails_with_nobody_to_tell_keeps_its_own_message(levin):
    tasks = [Job(levin, 2).start(rank, "--model=absent", "--timeout=0.5") for rank in range(2)]
    for task in tasks:
        assert "absent" in levin.finish(task, status=2, timeout=30).stderr


def test_foreign_clients_do_not_disturb_the_run(levin):
    case = Case(levin.folder, "mlp")
    job = Job(levin, 2)
    first = job.start(0, *case.arguments, "--json")
    junk = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n",
        b"\xff" + random.Random(0).randbytes(4096),
        VALIDATE + b"\1" + b"\xff" * 64,
        b"\3" + blob(b"/" + b"unvalidated" * 9),
    ]
    with contextlib.ExitStack() as stack:
        for port in (job.place[1], job.coordinator_port()):
            for data in junk:
                with job.connect(port) as client:
                    client.sendall(data)
                    assert is_dropped(client), data
            # More than there is room for, and all of them silent or stuck in mid-request.
            for number in range(150):
                stack.enter_context(job.connect(port)).sendall(VALIDATE[: number % 6])
        other_job = levin.finish(job.start(1, *case.arguments, WORLD_SIZE=3), status=2).stderr
        assert "rank 1 counts 3 ranks, but rank 0 counts 2" in other_job
        other_job = job.start(1, *case.arguments, TORCHELASTIC_RUN_ID="another")
        assert "belongs to another job" in levin.finish(other_job, status=2).stderr
        assert "Set MASTER_PORT to a free one" in levin.finish(job.start(0, *case.arguments), status=1).stderr
        levin.finish(job.start(1, *case.arguments))
        case.check(levin, json.loads(levin.finish(first).stdout))


@pytest.mark.parametrize("victim", [0, 2])
def test_every_survivor_names_a_killed_task_but_not_for_a_duplicate(levin, victim):
    job = Job(levin, 3)
    tasks = [job.start(rank, *ENDLESS) for rank in range(3)]
    ranks = pids(levin, 3)
    assert [(place["local_rank"], place["local_size"]) for place in places(levin, 3)] == [(0, 3), (1, 3), (2, 3)]
    assert "already has a rank 1" in levin.finish(job.start(1, *ENDLESS), status=2).stderr
    os.kill(ranks[victim], signal.SIGKILL)
    await_end(ranks, 2)
    del tasks[victim]
    for task in tasks:
        stderr = levin.finish(task, status=1).stderr
        assert f"rank {victim} (" in stderr
        assert f"pid {ranks[victim]}) was lost" in stderr


@pytest.mark.cluster
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_one_machine_brings_up_64_ranks(levin, strategy):
    case = Case(levin.folder, "mlp")
    report = levin.json("fit", *case.arguments, f"--strategy={strategy}", "--devices=64")
    assert report["world_size"] == 64
    case.check(levin, report)


@pytest.mark.peers
def test_pytorchs_own_client_can_use_the_server(levin):
    from torch.distributed import TCPStore

    job = Job(levin, 2)
    job.start(0, *TINY)
    job.coordinator_port()
    store = TCPStore(*job.place, is_master=False, timeout=timedelta(seconds=30))
    assert not store.check(["large"])
    store.set("large", b"\0\1" * 400_000)
    store.wait(["large", "levin-coordinator-1"])
    assert store.get("large") == b"\0\1" * 400_000
    assert [store.add("count", amount) for amount in (5, -7)] == [5, -2]
    assert store.get("count") == b"-2"
