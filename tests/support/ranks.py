"""Finds a job's processes, makes them misbehave, and gives them a network of their own."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from collections import namedtuple
from pathlib import Path

from support.command import BUILD, PLUGINS, wait_until

TROUBLE = [f"--plugin-dir={BUILD / 'tests' / 'cluster' / '.libs'}", "--callbacks=trouble"]
TINY = ["--model.hidden=8", "--data.samples=256", "--data.val-samples=0", "--data.test-samples=32", "--threads=1"]
ENDLESS = [*TINY, *TROUBLE, "--trouble.pace=0.01", "--max-epochs=1000000", "--enable-progress-bar=false"]

# tests/cluster/caller.c
CALLER = BUILD / "tests" / "cluster" / "caller"
CALLER_ENV = {"LEVIN_PLUGIN_PATH": PLUGINS}
Call = namedtuple("Call", "deed is_rank_zero pid status world_size loss message")


def calls(output):
    rows = (line.split("|") for line in output.splitlines() if line.count("|") == 6)
    return [Call(row[0], *map(int, row[1:5]), float(row[5]), row[6]) for row in rows]


def trouble(rank, deed):
    return [f"--trouble.rank={rank}", f"--trouble.deed={deed}"]


def places(levin, count):
    """What the trouble callback recorded of each rank, once all of them are training."""

    def read():
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            return [json.loads((levin.folder / f"rank-{rank}").read_text()) for rank in range(count)]

    return wait_until(read)


def pids(levin, count):
    return [place["pid"] for place in places(levin, count)]


def state(pid):
    """The letter that ps shows, or X if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def is_alive(pid):
    return state(pid) not in "ZX"


def await_end(processes, seconds):
    wait_until(lambda: not any(map(is_alive, processes)), seconds)


def complaints(stderr, words):
    return [line for line in stderr.splitlines() if words in line]


def free_port(family=socket.AF_INET, address="127.0.0.1"):
    with socket.socket(family) as probe:
        probe.bind((address, 0))
        return probe.getsockname()[1]


def has_plugin(name):
    return (PLUGINS / f"{name}.so").exists()


class Host:
    """A network namespace and a host name. It starts with loopback alone, and has no route out."""

    def __init__(self, require, name="localhost"):
        require(os.geteuid() == 0, "network namespaces need root")
        for tool in ("unshare", "nsenter", "ip"):
            require(shutil.which(tool), f"{tool} is missing (Debian: util-linux iproute2)")
        # The holder ends with its input, so the namespace cannot outlive the tests.
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", 'hostname "$0" && echo ready && exec cat', name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        require(self.holder.stdout.readline() == b"ready\n", "this machine refuses to make a network namespace")
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]
        self.ip("link set lo up")
        # Slurm and Open MPI resolve no name while 127.0.0.1 is the only address.
        self.ip("addr add 127.0.0.2/8 dev lo")

    def ip(self, words):
        subprocess.run([*self.prefix, "ip", *words.split()], check=True, timeout=30)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.holder.communicate(timeout=30)


@contextlib.contextmanager
def two_hosts(require):
    """Joined by a cable, `wire`. They are 192.0.2.1 and 192.0.2.2, or 2001:db8::1 and 2001:db8::2."""
    with Host(require, "first") as first, Host(require, "second") as second:
        first.ip(f"link add wire type veth peer name wire netns {second.holder.pid}")
        for number, host in enumerate((first, second), 1):
            host.ip(f"addr add 192.0.2.{number}/24 dev wire")
            host.ip("link set wire up")
        yield first, second


def with_names(file):
    """A prefix for a command that finds hosts by the names in `file`, in place of /etc/hosts."""
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', file]
