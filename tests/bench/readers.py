"""How the cost of opening a data file grows with its size.

    LEVIN_BUILD=build python3 tests/bench/readers.py

Runs one training step of a tiny model on each format at two sizes, ten times apart, and prints the
processor time and peak memory beyond those of a run on a file of a few samples. Ratios near or below
10 mean that the cost is in proportion.
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support import tensors
from support.command import Levin
from support.datasets import save_idx

RANDOM = np.random.default_rng(0)
MLP = ["--model.hidden=2"]
GPT = ["--model=gpt", "--model.layers=1", "--model.width=8", "--model.heads=1", "--model.context=8"]


def images(count):
    return {"x": RANDOM.integers(0, 16, (count, 28, 28), dtype=np.uint8), "y": np.arange(count, dtype=np.uint8) % 10}


def reals(count):
    return {"x": RANDOM.random((count, 100), dtype=np.float32), "y": np.arange(count) % 10}


def table(path, rows, columns):
    names = ",".join(f"c{i}" for i in range(columns))
    block = "".join(
        ",".join(f"{value:.4f}" for value in RANDOM.random(columns)) + f",kind{i},{i % 2}\n" for i in range(20)
    )
    path.write_text(f"{names},kind,y\n" + block * (rows // 20))


def column_major(path, count):
    np.savez(path, **{name: np.asfortranarray(array) for name, array in reals(count).items()})


# A file's name, what writes it, its usual size, and the model.
FORMATS = {
    "idx, gzipped": ("set", lambda path, n: save_idx(path, "train", *images(n).values(), compress=True), 20_000, MLP),
    "safetensors": ("a.safetensors", lambda path, n: tensors.save(path, reals(n)), 60_000, MLP),
    "npz, deflated": ("a.npz", lambda path, n: np.savez_compressed(path, **images(n)), 10_000, MLP),
    "npz, column-major": ("a.npz", column_major, 60_000, MLP),
    "csv, long": ("a.csv", lambda path, n: table(path, n, 20), 50_000, MLP),
    "csv, wide": ("a.csv", lambda path, n: table(path, 200, n), 5_000, MLP),
    "text": ("a.txt", lambda path, n: path.write_bytes(b"some words" * n), 2_000_000, GPT),
    "tokens": ("a.bin", lambda path, n: np.resize(np.arange(99, dtype="<u2"), n).tofile(path), 10_000_000, GPT),
}


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(name, write, size, model):
    """The least seconds and MiB of three runs."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, name), size)
        runs = []
        for _ in range(3):
            before = processor_seconds()
            report = Levin(folder).json("fit", f"--data={name}", *model, "--fast-dev-run", "--threads=1", timeout=600)
            runs.append((processor_seconds() - before, report["peak_rss_mib"][0]))
    return np.min(runs, axis=0)


def main():
    print(f"{'':18} {'seconds':>15} {'ratio':>6} {'MiB':>15} {'ratio':>6}")
    for title, (name, write, size, model) in FORMATS.items():
        base, usual, large = (cost(name, write, each, model) for each in (20, size, 10 * size))
        cells = (
            f"{a:7.2f} {b:7.2f} {f'{b / a:.1f}' if a > floor else '-':>6}"
            for a, b, floor in zip(usual - base, large - base, (0.005, 2))
        )
        print(f"{title:18}", *cells, flush=True)


if __name__ == "__main__":
    main()
