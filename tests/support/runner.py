"""Runs graphs, and single operations and instructions, on one accelerator, through tests/ops/runner.c."""

import json
import os
import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.command import BUILD
from support.graphs import FUNCTIONS, I64, INSTRUCTIONS, LAYERS, TYPES

TRAIN, EVALUATE, PREDICT = 1, 2, 3
ALIGNMENT = 256


def instruction_sets():
    flags = set(Path("/proc/cpuinfo").read_text().split()) if platform.machine() == "x86_64" else set()
    needs = {"portable": set(), "avx2": {"avx2", "fma"}, "avx512": {"avx2", "fma", "avx512f", "avx512dq"}}
    return [name for name, needed in needs.items() if needed <= flags]


INSTRUCTION_SETS = instruction_sets()


class Refusal(Exception):
    """An error of the compiler, of the accelerator, or of the runner's checks."""


class Positions(NamedTuple):
    """An instruction's input that has no data."""

    start: int
    shape: tuple
    strides: list


class Memory(bytearray):
    """The arrays of a request."""

    def add(self, array):
        place = {"offset": len(self), "type": TYPES[array.dtype], "shape": array.shape}
        self.extend(array.tobytes() + bytes(-array.nbytes % ALIGNMENT))
        return place

    def add_view(self, view):
        """Adds all of the array that a view is of."""
        if view is None:
            return {}
        if isinstance(view, Positions):
            return view._asdict() | {"type": I64}
        whole = view if view.base is None else view.base
        offset = self.add(whole.ravel("K"))["offset"] + view.ctypes.data - whole.ctypes.data
        strides = [stride // view.itemsize for stride in view.strides]
        return {"offset": offset, "type": TYPES[view.dtype], "shape": view.shape, "strides": strides}


def read(memory, place, dtype=np.float32):
    return np.frombuffer(memory, dtype, int(np.prod(place["shape"])), place["offset"]).reshape(place["shape"])


class Runner:
    """`kernels` is "all", "layers" (those of ABI 1.0) or "primitives"."""

    def __init__(self, accelerator="cpu", instructions="auto", threads=1, precision="32", kernels="all", env=None):
        self.words = [accelerator, instructions, str(threads), precision, kernels]
        self.instructions, self.threads, self.kernels = instructions, threads, kernels
        self.env = (env or os.environ) | {"LEVIN_BUILD": str(BUILD)}
        self.process = None
        self.used = set()  # Such as "OP 3" and "FN 32": the codes that have run.

    def __repr__(self):
        return "/".join(self.words)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.close()

    def close(self):
        process, self.process = self.process, None
        if process:
            process.communicate(timeout=120)
            assert process.returncode == 0, f"{self} exited with status {process.returncode}"

    def request(self, memory, **request):
        if not self.process:
            words = [BUILD / "tests/ops/runner", *self.words]
            self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.env)
        self.process.stdin.write(json.dumps(request | {"bytes": len(memory)}).encode() + b"\n" + memory)
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        if not line:
            self.close()
        reply = json.loads(line)
        self.used.update(reply["used"])
        if "error" in reply:
            raise Refusal(f"{self}: {reply['error']}")
        return reply, self.process.stdout.read(reply["bytes"])

    def run(self, graph, mode, split=False, recompute=False, checks=True, weights=None):
        """Returns the prediction as "y"; or else the loss, any accuracy, and from training each parameter's
        gradient and each buffer. With `split`, independent samples run as two uneven micro-batches."""
        memory, count = Memory(), graph.samples
        weights = graph.weights | (weights or {})
        cuts = (
            [slice(0, count - count // 3), slice(count - count // 3, count)] if split and count > 2 else [slice(count)]
        )
        places = {
            "totals": memory.add(np.zeros(4)),
            "weights": [memory.add(values) for values in weights.values()],
            "gradients": [memory.add(values) for values in graph.weights.values() if mode == TRAIN],
            "batches": [{name: memory.add(values[cut]) for name, values in graph.fields.items()} for cut in cuts],
        }
        settings = {"mode": mode, "samples": count, "recompute": int(recompute), "checks": int(checks), "random_key": 7}
        reply, after = self.request(memory, script=graph.entries, **settings, **places)
        if reply["coupled"] and len(cuts) > 1:
            return self.run(graph, mode, False, recompute, checks, weights)
        if mode == PREDICT:
            return {"y": read(after, {"offset": len(memory), "shape": reply["prediction"]})}
        loss, weight, correct, judged = read(after, places["totals"], np.float64)
        results = {"loss": np.array(loss / weight)} | ({"accuracy": np.array(correct / judged)} if judged else {})
        for name, place in zip(weights, places["gradients"], strict=False):
            if name not in graph.frozen:
                results[name] = read(after, place) / weight
        offset = len(memory)
        for name, values in graph.buffers.items() if mode == TRAIN else ():
            results[name] = read(after, {"offset": offset, "shape": values.shape})
            offset += values.nbytes
        return results

    def apply(self, name, *arrays, gradients=(), **attributes):
        """Runs an operation of operation.h on its inputs and its output. Returns them as it left them, and then
        any gradients of the inputs."""
        memory, count, arrays = Memory(), len(arrays), [*arrays, *gradients]
        places = [None if array is None else memory.add(array) for array in arrays]
        _, after = self.request(
            memory, code=LAYERS[name], arrays=places[:count], gradients=places[count:], **attributes
        )
        return [place and read(after, place, array.dtype) for place, array in zip(places, arrays, strict=True)]

    def execute(self, name, inputs, outputs, steps=(), **attributes):
        """Runs an instruction on NumPy's views, and returns the outputs that are not None. Nothing else may change.
        A step is a function's name, a type, the arguments, and its integer or real."""
        memory = Memory()
        views = [memory.add_view(view) for view in (*inputs, *outputs)]
        attributes |= {"inputs": len(inputs), "steps": [(FUNCTIONS[function], *rest) for function, *rest in steps]}
        _, after = self.request(memory, instruction=INSTRUCTIONS[name], views=views, checks=1, **attributes)
        results = []
        for view, place in zip(outputs, views[len(inputs) :], strict=True):
            if view is None:
                continue
            old, new = (
                np.ndarray(view.shape, view.dtype, each, place["offset"], view.strides) for each in (memory, after)
            )
            old[...] = new
            results.append(new)
        assert memory == after, "it wrote beside its outputs"
        return results
