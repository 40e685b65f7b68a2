"""Times a workload in Lightning or in a tuned PyTorch loop, and prints one line of JSON.

    python peer.py mlp --engine lightning --devices 2
    torchrun --standalone --nproc-per-node 2 peer.py gpt --engine compiled

Each gets its best case: whole batches already in memory, the fused optimizer, no logger. Without a
workload it takes one such command line after another from standard input, so that a long benchmark
imports and compiles only once.
"""

import argparse
import functools
import json
import logging
import math
import os
import re
import shlex
import sys
import time
import warnings
from pathlib import Path

import torch
from workloads import CLASSES, POOL, VOCABULARY, WARMUP, WORKLOADS

sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))
from models import CNN, GPT, MLP, loss  # noqa: E402

ENVIRONMENT = dict(os.environ)  # Lightning removes WORLD_SIZE after a fit, and the next run needs it.


def build(workload):
    if workload.model == "mlp":
        return MLP(math.prod(workload.image), outputs=CLASSES, **workload.sizes)
    if workload.model == "cnn":
        return CNN(workload.image, CLASSES, **workload.sizes)
    return GPT(VOCABULARY, **workload.sizes)


def batches(workload, count):
    def draw():
        if workload.model == "gpt":
            shape = (workload.batch, workload.sizes["context"])
            return torch.randint(VOCABULARY, shape), torch.randint(VOCABULARY, shape)
        return torch.rand(workload.batch, math.prod(workload.image)), torch.randint(CLASSES, (workload.batch,))

    pool = [draw() for _ in range(min(POOL, count))]
    return [pool[step % POOL] for step in range(count)]


@functools.cache
def tuned(name, engine):
    """The model and its step, kept so that the step is compiled once."""
    model = build(WORKLOADS[name])
    if WORKLOADS[name].model == "cnn":
        model = model.to(memory_format=torch.channels_last)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    initial = [parameter.detach().clone() for parameter in model.parameters()]
    return model, initial, torch.compile(loss, dynamic=False) if engine == "compiled" else loss


def run_torch(options, data):
    model, initial, step_loss = tuned(options.workload, options.engine)
    # A model that has learnt its few batches by heart has denormal gradients, which are slow.
    with torch.no_grad():
        for parameter, values in zip(model.parameters(), initial):
            parameter.copy_(values)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    marks = []
    for x, y in data:
        optimizer.zero_grad()
        step_loss(model, x, y).backward()
        optimizer.step()
        marks.append(time.perf_counter())
    parallel = isinstance(model, torch.nn.parallel.DistributedDataParallel)
    return marks, int(os.environ.get("RANK", 0)), torch.distributed.get_world_size() if parallel else 1


def run_lightning(options, data):
    import pytorch_lightning as pl

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    marks = []

    class Task(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = build(WORKLOADS[options.workload])

        def training_step(self, batch, _):
            return loss(self.model, *batch)

        def on_train_batch_end(self, *_):
            marks.append(time.perf_counter())

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), fused=True)

    devices = int(os.environ.get("WORLD_SIZE", options.devices))
    trainer = pl.Trainer(
        accelerator="cpu", devices=devices, strategy="ddp" if devices > 1 else "auto", max_epochs=1,
        logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
    )  # fmt: skip
    trainer.fit(Task(), train_dataloaders=iter(data))
    return marks, trainer.global_rank, trainer.world_size


def measure(options):
    os.environ.update(ENVIRONMENT)
    torch.set_num_threads(options.threads)
    workload = WORKLOADS[options.workload]
    data = batches(workload, options.warmup + (workload.steps if options.steps is None else options.steps))
    marks, rank, ranks = (run_lightning if options.engine == "lightning" else run_torch)(options, data)
    timed = len(marks) - options.warmup
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    step_ms = (marks[-1] - marks[options.warmup - 1]) / timed * 1e3 if timed else None
    if rank == 0:
        print(json.dumps({"ranks": ranks, "step_ms": step_ms, "peak_rss_mib": [int(peak[1]) / 1024]}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS)
    parser.add_argument("--engine", choices=["lightning", "eager", "compiled"], default="lightning")
    parser.add_argument("--devices", type=int, default=1, help="ranks that Lightning starts")
    parser.add_argument("--threads", type=int, default=1, help="threads per rank")
    parser.add_argument("--warmup", type=int, default=WARMUP, help="untimed steps, at least 1")
    parser.add_argument("--steps", type=int, help="timed steps")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for each in [options] if options.workload else (parser.parse_args(shlex.split(line)) for line in sys.stdin):
        measure(each)


if __name__ == "__main__":
    main()
