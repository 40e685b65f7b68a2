"""The benchmark's sections on the models that people train, on one core a rank.

A step takes seconds, so few are taken: a peer stays alive from round to round, and Levin's steps are timed
by its log, after a single untimed one. The published models come from the hub, or from its cache.
"""

import argparse
import contextlib
import json
import shutil
import time
from pathlib import Path

import numpy as np
from runners import TIMEOUT, Peers, ratio, require, table
from support.command import PLUGINS
from workloads import CLASSES, LEARNING_RATE, PROMPT, REAL_MODELS, WARMUP, ZOO_BATCHES

PEER = Path(__file__).with_name("real_peer.py")
PEERS = "eager", "compiled"
ROUND_MS = 1000  # A round has as many steps as eager PyTorch takes in this time, and at least one.
QUIET = ["--accelerator=cpu", "--threads=1", "--enable-progress-bar=false"]


def add_options(parser):
    def some_of(choices):
        def parse(text):
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))}: choose from {', '.join(choices)}")
            return text.split(",")

        return parse

    group = parser.add_argument_group(f"for {', '.join(section.__name__ for section in SECTIONS)}")
    for name, choices, meaning in (
        ("models", list(REAL_MODELS | ZOO_BATCHES), "the models to run"),
        ("ranks", ["1", "2"], "the layouts"),
        ("also", ["compiled", "imported", "none"], "what runs beside Levin and eager PyTorch"),
    ):
        group.add_argument(f"--{name}", type=some_of(choices), default=choices, help=f"{meaning}: {','.join(choices)}")
    group.add_argument("--tiny", action="store_true", help="shrink the models, to test the benchmark itself")


def chosen(bench, names):
    return [name for name in names if name in bench.options.models]


def peers_of(bench):
    return ["eager", *(["compiled"] if "compiled" in bench.options.also else [])]


def start_peers(bench, ranks=1):
    # Compiling takes minutes, and PyTorch's own cache is lost with /tmp.
    cache = bench.command.env.get("TORCHINDUCTOR_CACHE_DIR", Path.home() / ".cache/levin/inductor")
    env = {"TORCHINDUCTOR_CACHE_DIR": cache, "OMP_NUM_THREADS": 1, "TORCHINDUCTOR_COMPILE_THREADS": 2}
    return contextlib.closing(Peers(bench, [[]] * ranks, env, PEER))


def save(bench, peers, name, export=False):
    """Has a peer write data.npz and model.pt2, and returns a published model's folder."""
    flags = f"--tiny={bench.options.tiny:d}", f"--export={export:d}"
    return peers.report(name, "eager", "--task=save", *flags)["folder"]


def fit_words(batch, ranks=1):
    layout = [f"--devices={ranks}", f"--strategy={'ddp' if ranks > 1 else 'auto'}", f"--batch-size={batch}"]
    fixed = ["--accumulate-grad-batches=1", "--optimizer=adamw", "--enable-checkpointing=false"]
    return ["fit", *layout, *fixed, f"--optimizer.lr={LEARNING_RATE}", *QUIET]


def built_in_words(name, folder):
    model = REAL_MODELS[name]
    words = [f"--model={folder or 'resnet'}"]
    words += [f"--data.classes={CLASSES}"] if name in ("resnet18", "distilbert") else []
    return words + ([f"--lora.rank={model.lora_rank}"] if model.lora_rank else [])


def run_levin(bench, words, steps):
    """A step's time, and the largest peak memory of a rank."""
    if steps > WARMUP:
        report = bench.command.json(*words, f"--max-steps={WARMUP + steps}", "--logger=false", timeout=TIMEOUT)
        return report["step_ms"], max(report["peak_rss_mib"])
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = [f"--max-steps={1 + steps}", "--logger=tensorboard", "--log-every-n-steps=1"]
    report = bench.command.json(*words, *logged, timeout=TIMEOUT)
    folder = bench.folder / report["run_dir"]
    times = [event.wall_time for event in EventAccumulator(str(folder)).Reload().Scalars("train_loss")]
    shutil.rmtree(folder)
    return (times[steps] - times[0]) / steps * 1e3, max(report["peak_rss_mib"])


def compare(bench, peers, name, engines, levins, bf16=False):
    """Each round's step time, and the peak memory, of the peers' `engines` and of each of `levins`' commands."""
    flags = f"--tiny={bench.options.tiny:d}", f"--bf16={bf16:d}"
    # The first steps create the optimizer's state and settle DDP's buckets. Compiling would raise the peak.
    first = peers.report(name, "eager", "--warmup=2", "--steps=1", *flags)
    steps, peaks = max(1, int(ROUND_MS / first["step_ms"])), {"eager": max(first["peak_rss_mib"])}
    if "compiled" in engines:
        peers.report(name, "compiled", "--warmup=1", "--steps=1", *flags)

    def measure(_, engine):
        if engine in engines:
            return peers.step_ms(name, engine, f"--steps={steps}", *flags)
        precision = f"--precision={'bf16-mixed' if bf16 else 32}"
        step_ms, peaks[engine] = run_levin(bench, [*levins[engine], "--data=data.npz", precision], steps)
        return step_ms

    samples = bench.samples(measure, [(name, engine) for engine in (*levins, *engines)])
    return {engine: values for (_, engine), values in samples.items()}, peaks


def best_peer(times):
    return min((times[engine] for engine in PEERS if engine in times), key=np.median)


def medians(times, *engines):
    return [np.median(times[engine]) if engine in times else None for engine in engines]


def real_runs(bench, layouts, imports, bf16=False):
    """Yields a title, the ranks, and what `compare` finds."""
    for name in chosen(bench, REAL_MODELS):
        model = REAL_MODELS[name]
        export = imports and not model.lora_rank
        with start_peers(bench) as peers:  # Not the one that trains, whose peak memory counts.
            folder = save(bench, peers, name, export)
        for ranks in layouts:
            levins = {"levin": [*fit_words(model.batch, ranks), *built_in_words(name, folder)]}
            if export:
                levins["imported"] = [*fit_words(model.batch, ranks), "--model=model.pt2"]
            with start_peers(bench, ranks) as peers:
                found = compare(bench, peers, name, peers_of(bench), levins, bf16)
            yield model.title, ranks, *found


def training(bench):
    """Real models: a step's time, and the peak memory of a rank"""
    imports = "imported" in bench.options.also and (PLUGINS / "model_pt2.so").exists()
    speed, memory = [], []
    for title, ranks, times, peaks in real_runs(bench, [int(each) for each in bench.options.ranks], imports):
        own, copy, best = times["levin"], times.get("imported"), best_peer(times)
        ratios = [ratio(best, own), copy and ratio(best, copy), copy and ratio(copy, own)]
        speed.append([title, ranks, *medians(times, "levin", "imported", *PEERS), *ratios])
        own, copy, eager = peaks["levin"], peaks.get("imported"), peaks["eager"]
        memory.append([title, ranks, own, copy, eager, own / eager, copy and copy / eager])
    times = ["Levin, ms", "Imported, ms", "Eager, ms", "Compiled, ms"]
    table(["Model", "Ranks", *times, "Over best PyTorch", "Imported, over it", "Imported's time over Levin's"], speed)
    sizes = ["Levin, MiB", "Imported, MiB", "Eager, MiB"]
    table(["Model", "Ranks", *sizes, "Levin over eager", "Imported over eager"], memory)


def bf16(bench):
    """`bf16-mixed` beside PyTorch's autocast, on one rank"""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    require(bench.options.tiny or flags & {"avx512_bf16", "amx_bf16", "bf16"}, "the processor has no bf16 instructions")
    rows = [
        [title, *medians(times, "levin", *PEERS), ratio(best_peer(times), times["levin"])]
        for title, _, times, _ in real_runs(bench, [1], imports=False, bf16=True)
    ]
    table(["Model", "Levin, ms", "Eager, ms", "Compiled, ms", "Over best PyTorch"], rows)


def generation(bench):
    """SmolLM2-135M's greedy generation, in tokens a second"""
    tokens, texts = 128, set()

    def levin_seconds(count):
        words = ["predict", f"--model={folder}", f"--prompt={PROMPT}", "--temperature=0", *QUIET]
        begin = time.perf_counter()
        report = bench.command.json(*words, f"--max-new-tokens={count}", timeout=TIMEOUT)
        return time.perf_counter() - begin, report["text"]

    def token_ms(engine):
        """After the first token, which comes with the loading and the prompt."""
        if engine == "levin":
            (first, _), (whole, text) = levin_seconds(1), levin_seconds(tokens)
            report = {"token_ms": (whole - first) / (tokens - 1) * 1e3, "text": text}
        else:
            report = peers.report(folder, engine, "--task=generate", f"--tokens={tokens}")
        # Equal texts show that Levin made as many tokens.
        texts.add(report["text"].removeprefix(PROMPT))
        if len(texts) > 1:
            raise RuntimeError(f"the engines wrote different texts: {texts}")
        return report["token_ms"]

    with start_peers(bench) as peers:
        folder, keys = save(bench, peers, "smollm2"), [(engine,) for engine in ("levin", *peers_of(bench))]
        bench.samples(token_ms, keys, rounds=1)
        times = {engine: values for (engine,), values in bench.samples(token_ms, keys).items()}
    rates = [each and 1e3 / each for each in medians(times, "levin", *PEERS)]
    heads = ["Levin", "`transformers`, eager", "Compiled, with a static cache", "Over the best"]
    table(heads, [[*rates, ratio(best_peer(times), times["levin"])]])


def first_step(bench):
    """From the command to the end of SmolLM2-135M's first step, with its files cached"""
    tokens = REAL_MODELS["smollm2"].size
    (bench.folder / "texts.jsonl").write_text(8 * (json.dumps({"text": " ".join([PROMPT] * tokens)}) + "\n"))
    with start_peers(bench) as peers:
        folder = save(bench, peers, "smollm2")

    def seconds(engine):
        begin = time.time()
        if engine == "levin":  # Its time includes its exit.
            words = [f"--model={folder}", "--data=texts.jsonl", f"--data.max-length={tokens}", "--logger=false"]
            bench.command.run(*fit_words(1), *words, "--max-steps=1", timeout=TIMEOUT)
            return time.time() - begin
        with start_peers(bench) as peers:
            return peers.report(folder, engine, "--task=first_step", f"--tokens={tokens}")["time"] - begin

    own, eager = bench.samples(seconds, [("levin",), ("eager",)], min(bench.rounds, 3)).values()
    heads = ["Levin, s", "`transformers`, s", "Levin over `transformers`"]
    table(heads, [[np.median(own), np.median(eager), ratio(own, eager)]])


def zoo(bench):
    """The zoo at realistic sizes, imported, on one rank"""
    require((PLUGINS / "model_pt2.so").exists(), "Levin was built without libzip")
    rows = []
    with start_peers(bench) as peers:
        for name in chosen(bench, ZOO_BATCHES):
            save(bench, peers, f"zoo/{name}", export=True)
            levins = {"levin": [*fit_words(ZOO_BATCHES[name]), "--model=model.pt2"]}
            times, _ = compare(bench, peers, f"zoo/{name}", ["eager"], levins)
            speed = ratio(times["eager"], times["levin"])
            rows.append([f"`{name}`", ZOO_BATCHES[name], *medians(times, "levin", "eager"), speed])
    table(["Model", "Batch", "Levin, ms", "Eager, ms", "Over eager"], rows)


SECTIONS = [training, generation, first_step, bf16, zoo]
