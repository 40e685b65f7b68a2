"""Times a model's training step in bf16-mixed: Levin beside PyTorch, eager and compiled. Then profiles Levin's.

tests/gpu/run starts it. Each engine has its own process, random weights of the same shapes, random data and AdamW.
Levin uploads each batch, and PyTorch does not. The slowest to compile comes last, and gets whatever time is left.
"""

import argparse
import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from support.command import Levin
from support.gpus import Gpus


@dataclass(frozen=True)
class Workload:
    model: str
    sizes: dict  # Levin's options, and the peer's arguments.
    classes: int
    batch: int
    side: int = 0  # Of an image.
    fixed: dict = field(default_factory=dict)  # Further options, which the peer has built in.
    steps: int = 30

    WARMUP = 5  # The steps that Levin's step_ms leaves out.

    def model_options(self):
        values = self.sizes | self.fixed | ({} if self.side else {"vocab": self.classes})
        texts = {name.replace("_", "-"): ",".join(map(str, np.atleast_1d(value))) for name, value in values.items()}
        return [f"--model={self.model}", *(f"--model.{name}={text}" for name, text in texts.items())]

    def write_data(self, folder):
        """Enough for one epoch, since an epoch's end waits for the GPU. Returns the options that read it."""
        random, steps = np.random.default_rng(0), self.WARMUP + self.steps
        if not self.side:
            tokens = random.integers(self.classes, size=steps * self.batch * self.sizes["context"] + 1)
            tokens.astype("<u2").tofile(folder / "tokens.bin")
            return ["--data=tokens.bin", "--data.dtype=uint16"]
        images = random.integers(256, size=(steps * self.batch, 3, self.side, self.side), dtype=np.uint8)
        np.savez(folder / "images.npz", x=images, y=random.integers(self.classes, size=len(images)))
        return ["--data=images.npz", f"--data.classes={self.classes}", f"--num-workers={min(os.cpu_count(), 8)}"]


TIED, BOTTLENECKS = {"tie_embeddings": "true"}, {"depth": 50}
WORKLOADS = {
    "gpt2": Workload("gpt", {"context": 1024, "width": 768, "heads": 12, "layers": 12}, 50257, 16),
    "smollm2": Workload(
        "llama", {"context": 1024, "width": 576, "heads": 9, "kv_heads": 3, "mlp_width": 1536, "layers": 30}, 49152, 16,
        fixed=TIED,
    ),
    "resnet50": Workload(
        "resnet", {"blocks": [3, 4, 6, 3], "channels": [64, 128, 256, 512]}, 1000, 256, side=224, fixed=BOTTLENECKS
    ),
}  # fmt: skip
SMALL_SIZES = {
    "context": 8, "width": 16, "heads": 2, "kv_heads": 1, "mlp_width": 8, "layers": 1, "blocks": [1] * 4,
    "channels": [2] * 4,
}  # fmt: skip


def shrunk(work):
    """For the stand-in."""
    sizes = {name: SMALL_SIZES[name] for name in work.sizes}
    return replace(work, sizes=sizes, classes=51, batch=2, side=min(work.side, 8), steps=1)


def profile_of(trace, work):
    """A timed step by operation. The profiler's own report would include the first step's compiling."""
    spans = [span for span in json.loads(trace.read_text())["traceEvents"] if span["ph"] == "X"]
    warm = sorted(span["ts"] + span["dur"] for span in spans if span["name"] == "update")[work.WARMUP - 1]
    calls, microseconds = Counter(), Counter()
    for span in spans:
        if span["ts"] >= warm and (span["cat"] == "operation" or span["name"] == "data"):
            calls[span["name"]] += 1
            microseconds[span["name"]] += span["dur"]
    rows = [
        f"{total / 1e3 / work.steps:25.3f} ms {calls[name] / work.steps:5.0f} calls  {name}"
        for name, total in microseconds.most_common()
    ]
    return "\n".join(["A step by operation. Each is waited for, and so includes a launch's latency:", *rows])


def run_levin(work, real, *options):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Levin(folder)) as levin:
        Gpus(levin, real)
        result = levin.run(
            "fit", *work.model_options(), *work.write_data(levin.folder), f"--batch-size={work.batch}", "--gpus=1",
            "--precision=bf16-mixed", "--optimizer=adamw", f"--max-steps={work.WARMUP + work.steps}", "--shuffle=false",
            "--enable-checkpointing=false", "--enable-progress-bar=false", "--json", *options, timeout=600,
        )  # fmt: skip
        report = json.loads(result.stdout)
        profiles = [profile_of(path, work) for path in levin.folder.glob("levin_logs/*/trace.json")]
    warnings = [line for line in result.stderr.splitlines() if "warning" in line]
    return {"step_ms": report["step_ms"], "loss": report["metrics"]["train_loss"], "notes": warnings + profiles}


LEVIN = {
    "levin": [],
    "levin, no graphs": ["--accelerator.graphs=false"],
    "levin, profiled": ["--callbacks=profiler", "--profiler.max-spans=1000000"],
}
COMPILE_MODES = ["reduce-overhead", "default", "max-autotune"]
ENGINES = ["levin", "eager", COMPILE_MODES[0], "levin, profiled", "levin, no graphs", *COMPILE_MODES[1:]]


def measure(engine, work, real):
    if engine in LEVIN:
        return run_levin(work, real, *LEVIN[engine])
    import peers

    return peers.time_step(work, engine, "cuda" if real else "cpu")


def in_child(engine, seconds):
    """Its result, or why it has none. The interrupt lets it end the processes that it started."""
    command = [sys.executable, __file__, *sys.argv[1:], f"--engine={engine}"]
    if seconds <= 0:
        return {"failure": "out of time"}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            output = child.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)
            child.kill()
            return {"failure": "out of time"}
    if child.returncode:
        return {"failure": f"exit status {child.returncode}"}
    result = json.loads(output.splitlines()[-1])
    return result if math.isfinite(result["loss"] or math.nan) else {"failure": "the loss is not finite"}


def describe(engine, result):
    if "failure" in result:
        return f"{engine:>16}  no time: {result['failure']}"
    return f"{engine:>16}  {result['step_ms']:8.2f} ms a step  loss {result['loss']:.3f}  {result.get('on', '')}"


def compare(results):
    """Prints the table, and returns whether Levin, eager PyTorch and some compiled PyTorch all ran."""
    print(*(describe(engine, result) for engine, result in results.items()), sep="\n")
    times = {engine: result["step_ms"] for engine, result in results.items() if "failure" not in result}
    best = min(times.keys() & COMPILE_MODES, key=times.get, default=None)
    if "levin" in times and best:
        print(
            f"Levin's speed is {times[best] / times['levin']:.2f} times that of compiled PyTorch at its best ({best})"
        )
    return bool(best) and times.keys() >= {"eager", *LEVIN}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--engine", choices=ENGINES)
    options = parser.parse_args()
    real = int(os.environ["LEVIN_REAL_GPUS"])
    work = WORKLOADS[options.workload] if real else shrunk(WORKLOADS[options.workload])
    work = replace(work, batch=options.batch or work.batch)
    if options.engine:
        print(json.dumps(measure(options.engine, work, real)))
        return 0

    print(work if real else f"{work}: a rehearsal, whose times mean nothing")
    deadline, results = time.monotonic() + options.seconds, {}
    for engine in ENGINES:
        # One that hangs must leave time for the others.
        share = 1 if engine == ENGINES[-1] else 0.6 if engine in COMPILE_MODES else 0.3
        results[engine] = in_child(engine, share * (deadline - time.monotonic()))
        print(describe(engine, results[engine]), *results[engine].get("notes", []), sep="\n")
    print(f"\n{options.workload}, at a batch of {work.batch}:")
    return 0 if compare(results) else 1


if __name__ == "__main__":
    sys.exit(main())
