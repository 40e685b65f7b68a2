"""Levin beside Lightning and tuned PyTorch, as Markdown tables. It needs an idle machine with two
cores, and a Python with PyTorch and Lightning. Each single measurement goes to standard error.

    make bench PYTHON=... BENCH_FLAGS="--rounds=3 steps start"
    make bench PYTHON=... BENCH_FLAGS="--rounds=3 --models=resnet18,lora --ranks=1 training"
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import real_models
from runners import PEER, TIMEOUT, Bench, Unavailable, medians_of, ratio, require, table
from support.command import BUILD, PLUGINS, PROGRAM
from support.ranks import two_hosts
from support.recordings import read_archive
from workloads import MAIN, WORKLOADS

PROGRAMS = BUILD / "tests" / "bench"
GPT_GFLOP = 20.5  # A step's GEMMs, with attention's masked half left out.
LLAMA_LAYERS = 30, 300
LINK_RATE = "1gbit"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CELLS = [(name, ranks, threads) for name in MAIN for ranks, threads in ((1, 1), (2, 1), (1, 2))]


def output_of(bench, *words, **env):
    """The standard output of any other program."""
    env = {"LEVIN_BUILD": BUILD, **env}
    return bench.command.run(*words[1:], program=words[0], env=env, timeout=TIMEOUT).stdout


def machine(bench):
    return json.loads(output_of(bench, PROGRAMS / "kernels", "peak"))


def describe(bench):
    onednn = machine(bench)["onednn"]
    cpuinfo = Path("/proc/cpuinfo").read_text()
    processor = re.search(r"model name\s*: (.*)", cpuinfo)
    versions = [bench.command.run("--version").stdout.splitlines()[0], f"oneDNN {onednn}"]
    for package in ("torch", "pytorch-lightning", "transformers", "peft"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    # A virtual machine may give no more of a name than "AMD EPYC".
    found = re.search(r"cpu family\s*: (\d+)\s+model\s*: (\d+)", cpuinfo)
    details = [f"family {found[1]}, model {found[2]}"] if found else []
    details += [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd") if flag in cpuinfo.split()]
    name = processor[1] if processor else os.uname().machine
    print(f"{name} ({', '.join(details)}), {len(os.sched_getaffinity(0))} cores;", end=" ")
    print(f"{', '.join(versions)}.\n", flush=True)


def warm(bench):
    """Filling torch.compile's cache"""
    for name, ranks, threads in CELLS:
        bench.peers(ranks).step_ms(name, "compiled", f"--threads={threads}", "--steps=0", "--warmup=3")


def steps(bench):
    """Step time"""
    engines = ("levin", "lightning", "eager", "compiled")
    keys = [(engine, *cell) for cell in CELLS for engine in engines if engine != "lightning" or cell[2] == 1]
    samples = bench.samples(bench.step_ms, keys)
    found = medians_of(samples)
    rows = []
    for cell in CELLS:
        best = min("eager", "compiled", key=lambda engine: found[engine, *cell])
        peers = [samples.get((engine, *cell)) for engine in ("lightning", best)]
        ratios = [peer and ratio(peer, samples["levin", *cell]) for peer in peers]
        rows.append([f"`{cell[0]}`", *cell[1:], *(found.get((engine, *cell)) for engine in engines), *ratios])
    times = ["Levin, ms", "Lightning, ms", "Eager, ms", "Compiled, ms"]
    table(["Model", "Ranks", "Threads", *times, "Over Lightning", "Over best PyTorch"], rows)


def baseline(bench):
    """Step time, over that of another build"""
    require(bench.options.baseline, "--baseline names no other build")

    def step_ms(name, ranks, threads, program):
        words = bench.arguments(name, ranks, threads)
        return bench.command.json(*words, program=program, timeout=TIMEOUT)["step_ms"]

    rows = []
    for name, *layout in CELLS:
        keys = [(name, *layout, program) for program in (PROGRAM, bench.options.baseline)]
        own, other = bench.samples(step_ms, keys, 3 * bench.rounds).values()
        rows.append([f"`{name}`", *layout, np.median(own), np.median(other), ratio(own, other)])
    table(["Model", "Ranks", "Threads", "This build, ms", "The other, ms", "Over the other"], rows)


def scaling(bench):
    """Samples per second on two cores, over one core's"""

    def measure(name, layout):
        return bench.step_ms("levin", name, *layout) if layout else bench.independent_ms(name)

    rows = []
    for name in MAIN:
        keys = [(name, layout) for layout in ((2, 1), (1, 1), None, (1, 2))]
        ranks, one, apart, threads = bench.samples(measure, keys, 3 * bench.rounds).values()
        rows.append([f"`{name}`", 2 * ratio(one, ranks), 2 * ratio(one, apart), ratio(one, threads)])
    table(["Model", "Two ranks", "Two unrelated runs", "Two threads"], rows)


def distance(bench):
    """`mlp` on two cores over one, by how far apart the cores are"""

    def measure(*layout):
        before = float(output_of(bench, PROGRAMS / "core_latency"))
        step = bench.step_ms("levin", "mlp", *layout, steps=60)
        return step, before, float(output_of(bench, PROGRAMS / "core_latency"))

    ranks, one, threads = map(np.array, bench.samples(measure, [(2, 1), (1, 1), (1, 2)], 15 * bench.rounds).values())
    rows = []
    for label, runs, batches in (("Two ranks", ranks, 2), ("Two threads", threads, 1)):
        near = runs[:, 1:] < 2.5 * runs[:, 1:].min()
        # Runs during which the cores moved are left out.
        for steady in filter(np.any, (near.all(axis=1), ~near.any(axis=1))):
            gain = batches * ratio(one[steady, 0], runs[steady, 0])
            rows.append([label, np.median(runs[steady, 1:]), steady.sum(), gain])
    table(["Layout", "A cache line's trip, ns", "Runs", "Samples per second, over one core's"], rows)


def peak(bench):
    """`gpt` on one core, beside the core's peak"""

    def measure(what):
        return machine(bench)["peak_gflops"] if what == "peak" else GPT_GFLOP / bench.step_ms("levin", what) * 1e3

    best, own = bench.samples(measure, [("peak",), ("gpt",)], 3 * bench.rounds).values()
    shares = [f"{pick(np.divide(own, best)):.0%}" for pick in (np.median, min, max)]
    heads = ["Levin, GFLOP/s", "FMA peak, GFLOP/s", "Share", "Slowest round", "Fastest round"]
    table(heads, [[np.median(own), np.median(best), *shares]])


def start(bench):
    """Start to exit and peak memory, for two ranks"""

    def measure(engine, name, count):
        words = [sys.executable, PEER, name, "--devices=2", f"--warmup={count}", "--steps=0"]
        arguments = bench.arguments(name, ranks=2, max_steps=count)
        begin = time.perf_counter()
        if engine == "levin":
            report = bench.command.json(*arguments)
        else:
            report = json.loads(output_of(bench, *words, GLOO_SOCKET_IFNAME="lo").splitlines()[-1])
        return (time.perf_counter() - begin) * 1e3, max(report["peak_rss_mib"])

    engines = ("levin", "lightning")
    found = bench.medians(measure, [(engine, "mlp", 1) for engine in engines], 3)
    found |= bench.medians(measure, [(engine, "gpt", 3) for engine in engines], 1)
    rows = []
    for label, case, index in (
        ("`mlp`, one step, ms", ("mlp", 1), 0),
        ("`mlp`, MiB a rank", ("mlp", 1), 1),
        ("`gpt`, MiB a rank", ("gpt", 3), 1),
    ):
        levin, lightning = (found[engine, *case][index] for engine in engines)
        rows.append([label, levin, lightning, lightning / levin])
    table(["", "Levin", "Lightning", "Lightning over Levin"], rows)


def shapes(bench):
    """Other shapes and real data, on one core"""
    names = [f"odd {name}" for name in MAIN]
    found = bench.medians(bench.step_ms, [(engine, name) for name in names for engine in ("levin", "eager")], 3)
    rows = []
    for name in names:
        workload, levin, eager = WORKLOADS[name], found["levin", name], found["eager", name]
        sizes = ", ".join(f"{size} {value}" for size, value in workload.sizes.items())
        rows.append([f"`{workload.model}`, batch {workload.batch}, {sizes}", levin, eager, eager / levin])
    table(["Model", "Levin, ms", "Eager, ms", "Over eager"], rows)
    if FASHION_MNIST.exists():
        real = bench.step_ms("levin", "cnn", steps=100, data=FASHION_MNIST)
        print(f"On Fashion-MNIST instead of noise, Levin's `cnn` step takes {real:.1f} ms.\n")


def growth(bench):
    """Ten times the work, on one core"""

    def measure(name, scale):
        return bench.step_ms("levin", name, scale=scale, steps=max(1, WORKLOADS[name].steps // scale))

    rows = []
    for name in MAIN:
        keys = [(name, 1), (f"large {name}", 1), (name, 10)]
        usual, large, long = bench.medians(measure, keys, 1 if name == "gpt" else 3).values()
        state = [
            bench.command.json("plan", *bench.arguments(each)[1:])["memory"]["state_bytes"] for each, _ in keys[:2]
        ]
        rows.append([f"`{name}`", usual, state[1] / state[0], large / usual, long / usual])
    table(["Model", "Step, ms", "Parameters, times", "Its step, times", "Step at ten times the batch, times"], rows)


def imported(bench):
    """Imported models, on one core"""
    require((PLUGINS / "model_pt2.so").exists(), "Levin was built without libzip")
    output_of(bench, sys.executable, Path(__file__).with_name("exports.py"), *LLAMA_LAYERS)

    def step_ms(name, is_imported):
        words = bench.arguments(name)
        if is_imported:
            words = [*(word for word in words if not word.startswith("--model")), f"--model={name}.pt2"]
        return bench.command.json(*words, timeout=TIMEOUT)["step_ms"]

    rows = []
    for name in MAIN:
        own, copy = bench.samples(step_ms, [(name, False), (name, True)], 3 * bench.rounds).values()
        rows.append([f"`{name}`", np.median(own), np.median(copy), ratio(copy, own)])
    table(["Model", "Built in, ms", "Imported, ms", "Imported over built in"], rows)

    def plan_ms(layers):
        begin = time.perf_counter()
        bench.command.run("plan", f"--model=llama-{layers}.pt2", "--data=llama.npz", "--threads=1", timeout=TIMEOUT)
        return (time.perf_counter() - begin) * 1e3

    rows = []
    for (layers,), taken in bench.medians(plan_ms, [(layers,) for layers in LLAMA_LAYERS], 5).items():
        program = read_archive(bench.folder / f"llama-{layers}.pt2")["models/model.json"]
        nodes = len(program["graph_module"]["graph"]["nodes"])
        rows.append([layers, nodes, taken, taken / nodes])
    table(["Llama's layers", "Nodes", "`levin plan`, ms", "For each node, ms"], rows)


def strategies(bench):
    """Samples per second on two ranks, over `ddp`'s"""

    def measure(name, strategy):
        return bench.step_ms("levin", name, ranks=2, strategy=strategy)

    others = ("ddp_sharded", "ddp_fully_sharded", "dp")
    rows = []
    for name in MAIN:
        ddp, *rest = bench.samples(measure, [(name, each) for each in ("ddp", *others)], 3 * bench.rounds).values()
        rows.append([f"`{name}`", *(ratio(ddp, other) for other in rest)])
    table(["Model", *(f"`{other}`" for other in others)], rows)


def crowded(bench):
    """More ranks than cores, on `mlp`"""
    cores = len(os.sched_getaffinity(0))
    keys = [("levin", "mlp", cores * times) for times in (1, 2, 4)]
    found = bench.medians(bench.step_ms, keys, 3)
    rows = [[key[2], step, key[2] / step / (cores / found[keys[0]])] for key, step in found.items()]
    table(["Ranks", "Step, ms", "Samples per second, over a rank per core"], rows)


def busy(bench):
    """A thread for each core, beside other programs that never wait"""
    cores = len(os.sched_getaffinity(0))
    keys = [("levin", name, 1, threads) for name in MAIN for threads in (1, cores)]
    rows = []
    for programs in (cores // 2, cores, 3 * cores):
        with contextlib.ExitStack() as stack:
            for _ in range(programs):
                program = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(program.kill)
            times = list(bench.samples(bench.step_ms, keys).values())
        rows.append([programs, *map(ratio, times[1::2], times[::2])])
    table(["Other programs", *(f"`{name}`, time over one thread's" for name in MAIN)], rows)


def link(bench):
    """`gpt` on two ranks, across a rate-limited link"""

    def levin(*more):
        words = [*bench.arguments("gpt", ranks=2, devices=1, num_nodes=2), "--collective.interface=wire", *more]
        address = {"MASTER_ADDR": "192.0.2.1", "MASTER_PORT": 29400}
        ranks = [
            bench.command.start(*words, "--json", prefix=prefix, env={"NODE_RANK": rank, **address})
            for rank, prefix in enumerate(prefixes)
        ]
        return [bench.command.finish(rank, timeout=TIMEOUT) for rank in ranks][0]

    def measure(engine):
        return json.loads(levin().stdout)["step_ms"] if engine == "levin" else peers.step_ms("gpt", engine)

    with two_hosts(require) as hosts:
        prefixes = [host.prefix for host in hosts]
        limit = f"tc qdisc add dev wire root tbf rate {LINK_RATE} burst 256kb latency 100ms"
        for prefix in prefixes:
            subprocess.run([*prefix, *limit.split()], check=True)
        peers = bench.start_peers(prefixes, MASTER_ADDR="192.0.2.1", GLOO_SOCKET_IFNAME="wire")
        own, eager = bench.medians(measure, [("levin",), ("eager",)], 3).values()
        peers.close()
        hidden = re.search(r"\(([\d.]+%)\) were hidden", levin("--callbacks=profiler").stderr)[1]
    heads = ["Link", "Levin, ms", "PyTorch DDP, ms", "Over PyTorch", "Communication hidden"]
    table(heads, [[LINK_RATE, own, eager, eager / own, hidden]])


def kernels(bench):
    """Kernels, forward and backward, beside oneDNN's"""
    rows = []
    for line in output_of(bench, PROGRAMS / "kernels").splitlines()[1:]:
        name, gflop, own, other = json.loads(line).values()
        rows.append([name, gflop / own * 1e3, gflop / other * 1e3, other / own])
    table(["Kernel", "Levin, GFLOP/s", "oneDNN, GFLOP/s", "Over oneDNN"], rows)


def all_reduce(bench):
    """All-reduce on two ranks, in microseconds"""
    require((PROGRAMS / "all_reduce").exists(), "Levin was built without MPI")
    words = ["mpirun", "--allow-run-as-root", "-n", "2", PROGRAMS / "all_reduce", tempfile.mkdtemp(dir=bench.folder)]
    text = output_of(bench, *words, OMPI_MCA_oob_tcp_if_include="lo", OMPI_MCA_btl="self,vader")
    heads, *rows = (line.split() for line in text.splitlines())
    table(heads, rows)


def rendezvous(bench):
    """Bringing ranks together"""
    print(f"```text\n{output_of(bench, PROGRAMS / 'rendezvous', PLUGINS)}```\n")


def main():
    usual = [
        *real_models.SECTIONS,
        steps,
        baseline,
        scaling,
        distance,
        peak,
        start,
        shapes,
        growth,
        imported,
        strategies,
        crowded,
        busy,
        link,
    ]
    usual += [kernels, all_reduce, rendezvous]
    sections = {section.__name__: section for section in (*usual, warm)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)} (default: all but warm)")
    parser.add_argument("--rounds", type=int, default=5, help="runs behind a median; some sections take more or fewer")
    parser.add_argument("--baseline", type=os.path.abspath, metavar="LEVIN", help="another build's command")
    real_models.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section is called {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory() as folder, Bench(folder, options) as bench:
        describe(bench)
        for section in [sections[name] for name in options.sections] or usual:
            print(f"### {section.__doc__}\n", flush=True)
            try:
                section(bench)
            except Unavailable as reason:
                print(f"Skipped: {reason}.\n")


if __name__ == "__main__":
    main()
