"""Runs Levin and its peers on a workload, for the sections of the benchmark."""

import contextlib
import functools
import json
import os
import select
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from support import tensors
from support.command import Levin
from workloads import CLASSES, POOL, VOCABULARY, WARMUP, WORKLOADS

PEER = Path(__file__).with_name("peer.py")
TIMEOUT = 900  # Seconds for any one run; the first compilation takes minutes on a small machine.
COOL_DOWN = 0.3  # Seconds for a peer's other ranks to finish, and for its threads to stop spinning.


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Peers:
    """A process of a peer's script for each rank, which sleeps between requests."""

    def __init__(self, bench, prefixes, env, script=PEER):
        self.log = bench.folder / f"peers-{free_port()}.log"
        rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
        self.ranks = []
        with open(self.log, "w") as log:
            for rank, prefix in enumerate(prefixes):
                layout = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": len(prefixes), **rendezvous, **env}
                self.ranks.append(
                    subprocess.Popen(
                        [*prefix, sys.executable, script],
                        cwd=bench.folder,
                        env=bench.command.env | {name: str(value) for name, value in layout.items()},
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=log,
                        text=True,
                    )
                )

    def report(self, name, engine, *options):
        for rank in self.ranks:
            print(shlex.join([name, f"--engine={engine}", *options]), file=rank.stdin, flush=True)
        output = self.ranks[0].stdout
        while select.select([output], [], [], TIMEOUT)[0] and (line := read_line(output)):
            if line.startswith("{"):
                report = json.loads(line)
                if report["ranks"] != len(self.ranks):
                    raise RuntimeError(f"{engine} ran {name} on {report['ranks']} ranks, not {len(self.ranks)}")
                time.sleep(COOL_DOWN)
                return report
        raise RuntimeError(f"{engine} failed on {name}:\n{self.log.read_text()[-3000:]}")

    def step_ms(self, *request):
        return self.report(*request)["step_ms"]

    def close(self):
        for rank in self.ranks:
            rank.stdin.close()
        for rank in self.ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                rank.wait(20)
            rank.kill()
            rank.wait()


def read_line(stream):
    """Without a buffer, which would hide a second line from select."""
    line = b""
    while not line.endswith(b"\n") and (byte := os.read(stream.fileno(), 1)):
        line += byte
    return line.decode(errors="replace")


class Bench(contextlib.ExitStack):
    def __init__(self, folder, options):
        super().__init__()
        self.folder, self.options, self.rounds = Path(folder), options, options.rounds
        self.command = Levin(folder)
        self.callback(self.command.close)
        self.peers = functools.cache(lambda ranks: self.start_peers([[]] * ranks))

    def start_peers(self, prefixes, **env):
        peers = Peers(self, prefixes, env)
        self.callback(peers.close)
        return peers

    def data(self, workload, samples):
        """Noise, as the peers get, in a file of the kind that a user would bring."""
        random = np.random.default_rng(0)
        if workload.model == "gpt":
            count = samples * workload.sizes["context"] + 1
            path = self.folder / f"{count}.bin"
            random.integers(VOCABULARY, size=count, dtype="<u2").tofile(path)
            return path
        shape = (samples, *workload.image)
        path = self.folder / ("-".join(map(str, shape)) + ".safetensors")
        if not path.exists():
            labels = random.integers(CLASSES, size=samples, dtype="<i4")
            tensors.save(path, {"x": random.random(shape, dtype="<f4"), "y": labels})
        return path

    def arguments(self, name, ranks=1, threads=1, steps=None, scale=1, **changes):
        """The words of `levin fit` for a workload, with `scale` times its batch."""
        workload = WORKLOADS[name]
        options = {
            "model": workload.model,
            "data": self.data(workload, POOL * workload.batch * max(ranks, scale)),
            "batch_size": workload.batch * scale,
            "max_steps": WARMUP + (steps or workload.steps),
            "strategy": "ddp" if ranks > 1 else "auto",
            "accelerator": "cpu",
            "devices": ranks,
            "threads": threads,
            "logger": "false",
            "enable_checkpointing": "false",
            "enable_progress_bar": "false",
            **{f"model.{size}": ",".join(map(str, np.ravel(value))) for size, value in workload.sizes.items()},
            **({"model.vocab": VOCABULARY} if workload.model == "gpt" else {}),
            **changes,
        }
        return ["fit", *(f"--{option.replace('_', '-')}={value}" for option, value in options.items())]

    def levin(self, name, **how):
        return self.command.json(*self.arguments(name, **how), timeout=TIMEOUT)

    def independent_ms(self, name):
        """The slower of two runs that share nothing but the machine."""
        words = self.arguments(name)
        runs = [self.command.start(*words, "--json") for _ in range(2)]
        return max(json.loads(self.command.finish(run, timeout=TIMEOUT).stdout)["step_ms"] for run in runs)

    def step_ms(self, engine, name, ranks=1, threads=1, **how):
        if engine == "levin":
            return self.levin(name, ranks=ranks, threads=threads, **how)["step_ms"]
        # Their processes are warm, and DDP has settled its buckets by the third step.
        return self.peers(ranks).step_ms(name, engine, f"--threads={threads}", "--warmup=3")

    def samples(self, measure, keys, rounds=None):
        """Measures every key in turn, round after round, so that drift touches all alike."""
        found = {key: [] for key in keys}
        for _ in range(rounds or self.rounds):
            for key, values in found.items():
                values.append(measure(*key))
                print(*key, np.round(values[-1], 3), file=sys.stderr)
        return found

    def medians(self, measure, keys, most_rounds):
        return medians_of(self.samples(measure, keys, min(self.rounds, most_rounds)))


class Unavailable(Exception):
    """What a section needs and this machine does not have."""


def require(present, reason):
    if not present:
        raise Unavailable(reason)


def table(heads, rows):
    def text(value):
        if isinstance(value, float):
            return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
        return "" if value is None else str(value)

    for row in (heads, ["---"] * len(heads), *rows):
        print("| " + " | ".join(map(text, row)) + " |")
    print(flush=True)


def medians_of(samples):
    return {key: np.median(values, axis=0) for key, values in samples.items()}


def ratio(numerators, denominators):
    """The median of each round's own ratio, in which a slow minute of the machine cancels out."""
    return np.median(np.divide(numerators, denominators))
