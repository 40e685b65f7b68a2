"""Times whole Lightning scripts, imports included, with only the Trainer changed, and compares their weights.

    PYTHONPATH=$PWD/sdk/python/src PATH=$PWD/bin:$PATH python tests/bench/python_trainer.py [--epochs N]

The data is Debian's dataset-fashion-mnist.
"""

import argparse
import gzip
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytorch_lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

FOLDER = "/usr/share/datasets/fashion-mnist"


def read(name, header):
    with gzip.open(f"{FOLDER}/train-{name}-ubyte.gz") as file:
        return torch.from_numpy(np.frombuffer(file.read(), np.uint8, offset=header).copy())


class Fashion(L.LightningDataModule):
    def setup(self, stage):
        samples = TensorDataset(read("images-idx3", 16).view(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long())
        self.train, self.val = random_split(samples, [55000, 5000])

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=64, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, batch_size=64)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.GELU(), nn.Linear(256, 10))

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self.net(x), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.log("val_acc", (self.net(x).argmax(1) == y).float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


class Autoencoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, 64), nn.Tanh(), nn.Linear(64, 3))
        self.decoder = nn.Sequential(nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 784))

    def training_step(self, batch, batch_idx):
        x = batch[0].flatten(1)
        loss = F.mse_loss(self.decoder(self.encoder(x)), x)
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def train(which, model, ranks, epochs):
    L.seed_everything(0)
    module = {"classifier": Classifier, "autoencoder": Autoencoder}[model]()
    layout = {"strategy": "ddp", "devices": ranks} if ranks > 1 else {}
    trainer = __import__(which).Trainer(accelerator="cpu", max_epochs=epochs, enable_progress_bar=False, **layout)
    trainer.fit(module, Fashion())
    if trainer.is_global_zero:
        torch.save(nn.utils.parameters_to_vector(module.parameters()), f"{which}.pt")
    # Lightning does not wait for the ranks that it started, and their time would not be counted.
    for process in getattr(getattr(trainer.strategy, "launcher", None), "procs", ()):
        process.wait()


def measure(folder, *words):
    """Wall and CPU seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, __file__, "--train", *map(str, words)], cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter() - start, sum(after[:2]) - sum(before[:2])])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--train", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.train:
        return train(*given.train[:2], *map(int, given.train[2:]))
    for model in ("classifier", "autoencoder"):
        for ranks in (1, 2):
            with tempfile.TemporaryDirectory() as folder:
                trainers = ("pytorch_lightning", "levin")
                theirs, ours = (measure(folder, which, model, ranks, given.epochs) for which in trainers)
                a, b = (torch.load(f"{folder}/{which}.pt") for which in trainers)
            wall, cpu = ours / theirs
            print(
                f"{model}, {ranks} rank(s): {wall:.2f} of Lightning's time and {cpu:.2f} of its {theirs[1]:.1f} CPU "
                f"seconds; weights within {(a - b).abs().max():.1e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
