"""Runs a levin command as a group of ranks on an existing Ray cluster. The ddp_ray strategy starts it.

It reserves a placement group, starts the command once in each bundle with the variables that the ray
environment reads, passes on output and signals, and exits with the job's status.
"""

from __future__ import annotations

import argparse
import ctypes
import logging
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Any, NamedTuple

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# nohup ignores SIGHUP, so that the run outlives its terminal.
HANGUP = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)
# Ranks that have met end together. This is for those that one of them left waiting before they met.
GRACE_SECONDS = 5.0
PR_SET_PDEATHSIG = 1


class Failure(Exception):
    """Ends the driver with a message and one of levin's exit statuses."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Place(NamedTuple):
    node: str
    address: str
    free_port: int


class Worker:
    """A Ray actor that holds one bundle and runs one rank. Ray sends it by value, so no node needs this file."""

    process: subprocess.Popen[bytes]

    def locate(self) -> tuple[str, str, int]:
        import ray

        address = ray.util.get_node_ip_address()
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
            return ray.get_runtime_context().get_node_id(), address, probe.getsockname()[1]

    def start(self, command: list[str], folder: str, variables: dict[str, str]) -> str | None:
        """Returns why the command could not start, if it could not."""
        prctl = ctypes.CDLL(None).prctl

        def prepare() -> None:
            # However the actor ends, the rank ends with it. Ray's workers block SIGINT, which a child inherits.
            prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
            signal.pthread_sigmask(signal.SIG_SETMASK, [])

        try:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                preexec_fn=prepare,
            )
        except OSError as error:
            return str(error)
        return None

    def poll(self, signals: list[int]) -> tuple[bytes, bytes, int | None]:
        """Delivers signals, and returns new output, with the exit status once there is no more."""
        for number in signals:
            self.process.send_signal(number)
        status = self.process.poll()
        pipes = [pipe.fileno() for pipe in (self.process.stdout, self.process.stderr) if pipe]
        ready = select.select(pipes, [], [], 0.1 if status is None else 0)[0]
        output, messages = (os.read(pipe, 1 << 16) if pipe in ready else b"" for pipe in pipes)
        return output, messages, None if output or messages else status


def say(message: str) -> None:
    print(f"levin: {message}", file=sys.stderr, flush=True)


def connect(settings: argparse.Namespace) -> Any:
    try:
        import ray
    except ImportError as error:
        raise Failure(
            2, f"{sys.executable} cannot import Ray ({error}). Install it, or name another with --strategy.python."
        ) from error

    # Without an address, Ray would quietly start a cluster of its own.
    address = settings.address or os.environ.get("RAY_ADDRESS") or "auto"
    advice = "Start one with `ray start --head`, or name one with --strategy.address."

    def give_up() -> None:
        say(f"no Ray cluster answered at {address} within {settings.timeout:g} s. {advice}")
        os._exit(1)

    watchdog = threading.Timer(settings.timeout, give_up)
    watchdog.start()
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise Failure(2, f"cannot join the Ray cluster ({address}): {str(error).rstrip('.')}. {advice}") from error
    finally:
        watchdog.cancel()
    return ray


class Job:
    def __init__(self, ray: Any, settings: argparse.Namespace) -> None:
        self.ray = ray
        self.settings = settings
        self.workers: list[Any] = []
        self.signals: list[int] = []
        for number in STOPPING + HANGUP:
            signal.signal(number, lambda caught, _: self.signals.append(caught))
        bundle = {"CPU": settings.cpus, **({"GPU": settings.gpus} if settings.gpus else {})}
        self.group = ray.util.placement_group([bundle] * settings.workers, strategy=settings.placement.upper())

    def close(self) -> None:
        for worker in self.workers:
            self.ray.kill(worker)
        self.ray.util.remove_placement_group(self.group)

    def shortage(self) -> str:
        wanted, total, free = self.settings, self.ray.cluster_resources(), self.ray.available_resources()
        return (
            f"{wanted.workers} workers with {wanted.cpus:g} CPUs and {wanted.gpus} GPUs each ({wanted.placement}); "
            f"the cluster has {free.get('CPU', 0):g} of {total.get('CPU', 0):g} CPUs "
            f"and {free.get('GPU', 0):g} of {total.get('GPU', 0):g} GPUs free"
        )

    def place(self) -> list[Place]:
        """Starts the workers, and puts them in the order of their ranks: node by node."""
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        settings = self.settings
        actor = self.ray.remote(num_cpus=settings.cpus, num_gpus=settings.gpus)(Worker)
        for index in range(settings.workers):
            bundle = PlacementGroupSchedulingStrategy(self.group, placement_group_bundle_index=index)
            self.workers.append(actor.options(scheduling_strategy=bundle).remote())
        answers = [worker.locate.remote() for worker in self.workers]
        began, has_said = time.monotonic(), False
        while self.ray.wait(answers, num_returns=len(answers), timeout=0.1)[1]:
            waited = time.monotonic() - began
            if self.signals:
                raise Failure(128 + self.signals[0], "stopped while waiting for Ray to place the workers.")
            if waited > settings.timeout:
                raise Failure(
                    1,
                    f"within {settings.timeout:g} s Ray did not place {self.shortage()}. "
                    "Lower --devices or --strategy.cpus-per-worker, or raise --timeout.",
                )
            if waited > 10 and not has_said:
                say(f"waiting for Ray to place {self.shortage()}.")
                has_said = True
        places = [Place(*answer) for answer in self.ray.get(answers)]
        nodes = [place.node for place in places]
        order = sorted(range(len(places)), key=lambda index: nodes.index(nodes[index]))
        self.workers = [self.workers[index] for index in order]
        return [places[index] for index in order]

    def start(self, places: list[Place]) -> None:
        nodes = [place.node for place in places]
        common = {
            "LEVIN_RAY_JOB": self.group.id.hex(),
            "LEVIN_RAY_NODES": len(set(nodes)),
            "LEVIN_RAY_THREADS": max(1, math.floor(self.settings.cpus)),
            "WORLD_SIZE": len(places),
            "MASTER_ADDR": places[0].address,
            "MASTER_PORT": places[0].free_port,
            **{name: os.environ[name] for name in ("LEVIN_PLUGIN_PATH",) if name in os.environ},
        }
        starts = []
        for rank, worker in enumerate(self.workers):
            variables = {
                **common,
                "RANK": rank,
                "LOCAL_RANK": rank - nodes.index(nodes[rank]),
                "LOCAL_WORLD_SIZE": nodes.count(nodes[rank]),
                "NODE_RANK": len(set(nodes[: rank + 1])) - 1,
            }
            texts = {name: str(value) for name, value in variables.items()}
            starts.append(worker.start.remote(self.settings.command, os.getcwd(), texts))
        for rank, reason in enumerate(self.ray.get(starts, timeout=self.settings.timeout)):
            if reason:
                raise Failure(
                    2,
                    f"cannot start rank {rank} on {places[rank].address}: {reason}. Every node needs this folder, "
                    "and levin at the same path or at --strategy.program.",
                )

    def follow(self, places: list[Place]) -> int:
        """Relays until all ranks have ended, and returns the first status that is not 0."""
        delivered = [0] * len(self.workers)
        polls = {worker.poll.remote([]): rank for rank, worker in enumerate(self.workers)}
        status, deadline = 0, math.inf
        while polls and time.monotonic() < deadline:
            for answer in self.ray.wait(list(polls), timeout=0.5)[0]:
                rank = polls.pop(answer)
                ended = self.relay(answer, f"rank {rank} ({places[rank].address})")
                if ended is None:
                    signals = self.signals[delivered[rank] :]
                    delivered[rank] += len(signals)
                    polls[self.workers[rank].poll.remote(signals)] = rank
                elif ended and not status:
                    # After a stop by signal, another rank may still be writing the checkpoint.
                    status = ended
                    deadline = time.monotonic() + (self.settings.timeout if ended > 128 else GRACE_SECONDS)
        return status

    def relay(self, answer: Any, who: str) -> int | None:
        try:
            output, messages, status = self.ray.get(answer)
        except self.ray.exceptions.RayActorError as error:
            say(f"Ray lost the worker of {who}: {error}")
            return 1
        for stream, data in ((sys.stdout, output), (sys.stderr, messages)):
            stream.buffer.write(data)
            stream.flush()
        if status is None:
            return None
        if status >= 0:
            return int(status)
        say(f"{who} was killed by signal {-status} ({signal.strsignal(-status)}).")
        return 1


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--timeout", type=float, required=True)
    parser.add_argument("--address")
    parser.add_argument("--cpus", type=float, required=True)
    parser.add_argument("--gpus", type=int, required=True)
    parser.add_argument("--placement", required=True)
    parser.add_argument("command", nargs="+")
    return parser.parse_args()


def run(settings: argparse.Namespace) -> int:
    ray = connect(settings)
    try:
        job = Job(ray, settings)
        try:
            places = job.place()
            job.start(places)
            return job.follow(places)
        finally:
            job.close()
    except (ray.exceptions.RayError, ValueError) as error:
        raise Failure(1, f"Ray failed: {error}") from error
    finally:
        ray.shutdown()


def main() -> int:
    # Until there are ranks to tell, a signal simply ends the driver.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return run(parse())
    except Failure as failure:
        say(str(failure))
        return failure.status


if __name__ == "__main__":
    sys.exit(main())
