"""The images plugin against torchvision's loader with Pillow, and its time to open a large folder.

    make tests/bench/fill && LEVIN_BUILD=. "$(build-aux/install-peers)/python" tests/bench/images.py [loading|opening]

Both sides read, decode, crop at random, resize, flip, normalise and collate batches of 64 on one thread. They
take turns, and each figure is the best of three, in processor time. The photographs are the two of scikit-learn.
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import datasets, transforms

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.command import BUILD, PLUGINS

FASHION = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")
ROUNDS = 3
LINKS_PER_FILE = 50_000  # ext4 allows 65,000.


def levin_seconds(folder, samples, *options):
    """To open the folder, and to fill that many samples."""
    words = [BUILD / "tests/bench/fill", PLUGINS / "data_images.so", folder, str(samples), *options]
    return [float(word) for word in subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout.split()]


def torchvision_seconds(folder, size, interpolation):
    steps = [
        transforms.RandomResizedCrop(size, interpolation=transforms.InterpolationMode(interpolation)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    loader = torch.utils.data.DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), batch_size=64)
    begun = time.process_time()
    for _ in loader:
        pass
    return time.process_time() - begun


def save_folder(folder, pictures, suffix, count, **saving):
    (folder / "a").mkdir(parents=True)
    for i in range(count):
        if i < len(pictures):
            pictures[i].save(folder / f"a/{i}.{suffix}", **saving)
        else:
            os.link(folder / f"a/{i % len(pictures)}.{suffix}", folder / f"a/{i}.{suffix}")


def loading(scratch):
    torch.set_num_threads(1)
    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    typical, large = ([photo.resize(size) for photo in photos] for size in ((500, 375), (2000, 1500)))
    clothes = np.frombuffer(gzip.decompress(FASHION.read_bytes()), np.uint8, 64 * 784, 16).reshape(-1, 28, 28)
    cases = [
        ("JPEG 500x375", typical, "jpg", 512, 224, "bilinear", {"quality": 90}),
        ("JPEG 500x375", typical, "jpg", 512, 224, "bicubic", {"quality": 90}),
        ("JPEG 2000x1500", large, "jpg", 64, 224, "bicubic", {"quality": 90}),
        ("PNG 500x375", typical, "png", 128, 224, "bicubic", {}),
        ("WebP 500x375", typical, "webp", 128, 224, "bicubic", {"quality": 80}),
        ("PNG 28x28", [Image.fromarray(pixels) for pixels in clothes], "png", 2048, 32, "bicubic", {}),
    ]
    print("| Files | To | Levin, images/s | torchvision | Ratio |\n|---|---|---|---|---|")
    for number, (name, pictures, suffix, count, size, interpolation, saving) in enumerate(cases):
        folder = scratch / str(number)
        save_folder(folder, pictures, suffix, count, **saving)
        options = (f"--data.size={size}", f"--data.interpolation={interpolation}")
        turns = [
            (levin_seconds(folder, count, *options)[1], torchvision_seconds(folder, size, interpolation))
            for _ in range(ROUNDS)
        ]
        ours, theirs = count / np.min(turns, axis=0)
        print(f"| {name} | {size}, {interpolation} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |", flush=True)


def opening(scratch):
    print("| Files | Seconds to open | Microseconds a file |\n|---|---|---|")
    folder, made = scratch / "many", 0
    for count in (100_000, 1_000_000):
        for i in range(made, count):
            original = scratch / f"{i // LINKS_PER_FILE}.png"
            if i % LINKS_PER_FILE == 0:
                Image.new("L", (1, 1)).save(original)
            if i < 100:
                (folder / f"class_{i}").mkdir(parents=True)
            os.link(original, f"{folder}/class_{i % 100}/image_{i}.png")
        made = count
        seconds = min(levin_seconds(folder, 0)[0] for _ in range(ROUNDS))
        print(f"| {count:,} | {seconds:.3f} | {seconds / count * 1e6:.2f} |", flush=True)


if __name__ == "__main__":
    for benchmark in (loading, opening):
        if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
            with tempfile.TemporaryDirectory() as temporary:
                benchmark(Path(temporary))
