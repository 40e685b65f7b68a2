"""Times a training step of GPT-2 124M in bf16-mixed: Levin, then PyTorch eager and compiled.

tests/gpu/run starts it. Each has its own process, the same weights' shapes and tokens, and AdamW. PyTorch
gets its best case: fused AdamW, its own choice of attention, and batches that are already on the GPU.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support.command import Levin
from support.gpus import Gpus

WARMUP = 5  # The steps that Levin's step_ms leaves out.
TIMEOUT = 300


@dataclass(frozen=True)
class Workload:
    vocab: int = 50257
    context: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12
    batch: int = 16
    steps: int = WARMUP + 40

    def tokens(self):
        return np.random.default_rng(0).integers(self.vocab, size=self.steps * self.batch * self.context + 1)


SMOKE_TEST = Workload(vocab=51, context=8, width=8, heads=2, layers=1, batch=2, steps=WARMUP + 2)


def time_levin(work, standin):
    with tempfile.TemporaryDirectory() as folder:
        levin = Levin(folder)
        Gpus(levin, real=not standin)
        work.tokens().astype("<u2").tofile(Path(folder) / "tokens.bin")
        shape = [f"--model.{name}={getattr(work, name)}" for name in ("vocab", "context", "width", "heads", "layers")]
        try:
            report = levin.json(
                "fit", "--model=gpt", *shape, "--data=tokens.bin", f"--batch-size={work.batch}", "--gpus=1",
                "--precision=bf16-mixed", f"--max-steps={work.steps}", "--shuffle=false", "--logger=false",
                "--enable-checkpointing=false", "--enable-progress-bar=false", timeout=TIMEOUT - 10,
            )  # fmt: skip
        finally:
            levin.close()
    return {"step_ms": report["step_ms"], "loss": report["metrics"]["train_loss"]}


def time_pytorch(work, standin, compiled):
    import torch
    from models import GPT, loss
    from train import windows

    device = "cpu" if standin else "cuda"
    wait = torch.cpu.synchronize if standin else torch.cuda.synchronize
    model = GPT(work.vocab, work.context, work.width, work.heads, work.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    inputs, targets = windows(torch.from_numpy(work.tokens()).to(device), work.context)
    step_loss = torch.compile(loss, backend="aot_eager" if standin else "inductor") if compiled else loss
    start = math.nan
    for step, (x, y) in enumerate(zip(inputs.split(work.batch), targets.split(work.batch), strict=True)):
        if step == WARMUP:
            wait()
            start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            value = step_loss(model, x, y)
        value.backward()
        optimizer.step()
    wait()
    step_ms = 1e3 * (time.perf_counter() - start) / (work.steps - WARMUP)
    name = "no GPU" if standin else torch.cuda.get_device_name()
    return {"step_ms": step_ms, "loss": value.item(), "on": f"PyTorch {torch.__version__}, {name}"}


ENGINES = {
    "levin": time_levin,
    "eager": lambda work, standin: time_pytorch(work, standin, compiled=False),
    "compiled": lambda work, standin: time_pytorch(work, standin, compiled=True),
}


def in_child(engine):
    """None if it fails, so that the others are still timed."""
    command = [sys.executable, __file__, *sys.argv[1:], f"--engine={engine}"]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT).stdout
    except subprocess.SubprocessError as failure:
        print(failure, file=sys.stderr)
        return None
    result = json.loads(output.splitlines()[-1])
    return result if result["loss"] is not None and math.isfinite(result["loss"]) else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--standin", action="store_true")
    parser.add_argument("--engine", choices=ENGINES)
    options = parser.parse_args()
    work = SMOKE_TEST if options.standin else Workload(batch=int(os.environ.get("GPT2_BATCH", Workload.batch)))
    if options.engine:
        print(json.dumps(ENGINES[options.engine](work, options.standin)))
        return 0

    print(f"{work}{': a smoke test, whose times mean nothing' if options.standin else ''}")
    results = {}
    for engine in ENGINES:
        result = results[engine] = in_child(engine)
        if not result:
            print(f"{engine:>8}  FAILED")
            continue
        speed = work.batch * work.context / result["step_ms"] * 1e3
        line = f"{engine:>8}  {result['step_ms']:8.2f} ms a step  {speed:9.0f} tokens/s  loss {result['loss']:.3f}"
        if engine != "levin" and results["levin"]:
            line += f"  Levin's speed is {result['step_ms'] / results['levin']['step_ms']:.2f} times this"
        print(line + (f"  ({result['on']})" if "on" in result else ""))
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
