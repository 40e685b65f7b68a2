"""Ordinary Lightning modules, and a way to train one with either Trainer."""

import importlib
import os

import levin
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

L = importlib.import_module(os.environ.get("LIGHTNING_PACKAGE", "pytorch_lightning"))
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
NO_FILES = QUIET | {"logger": False, "enable_checkpointing": False}
# A child that is forked after OpenMP's threads have started would wait for them.
torch.set_num_threads(1)


def points(count, seed=0):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, inputs[:, :3].argmax(1))


def loader(count=40, batch_size=8, **settings):
    return DataLoader(points(count), batch_size, **settings)


class Points(L.LightningDataModule):
    """Neither the batch size nor two ranks divide the parts."""

    def __init__(self, **settings):
        super().__init__()
        self.settings = settings

    def setup(self, stage):
        self.train, self.val = random_split(points(75), [53, 22])

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=8, shuffle=True, **self.settings)

    def val_dataloader(self):
        return DataLoader(self.val, batch_size=16)

    def test_dataloader(self):
        return DataLoader(points(30, seed=1), batch_size=7)


class Classifier(L.LightningModule):
    def __init__(self, optimize=None, middle=nn.Identity):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), middle(16), nn.Tanh(), nn.Linear(16, 3))
        self.optimize = optimize or (lambda self: torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9))

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self(x), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx, stage="val"):
        x, y = batch
        logits = self(x)
        metrics = {f"{stage}_loss": F.cross_entropy(logits, y), f"{stage}/acc": (logits.argmax(1) == y).float().mean()}
        self.log_dict(metrics, sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.validation_step(batch, batch_idx, "test")

    def predict_step(self, batch):
        logits = self(batch[0])
        return {"logits": logits, "class": logits.argmax(1)}

    def configure_optimizers(self):
        return self.optimize(self)


class Autoencoder(L.LightningModule):
    """Its loss is a sum, which DDP averages over the ranks."""

    def __init__(self, width=4):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.Sequential(nn.Linear(8, width), nn.ReLU())
        self.decoder = nn.Linear(width, 8)

    def training_step(self, batch, batch_idx):
        x, _ = batch
        x = x.view(x.size(0), -1)
        return F.mse_loss(self.decoder(self.encoder(x)), x, reduction="sum")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


def fit(trainer_class, make_module, make_data=Points, ckpt_path=None, **arguments):
    L.seed_everything(3, workers=True, verbose=False)
    module, trainer = make_module(), trainer_class(**NO_FILES | arguments)
    trainer.fit(module, make_data(), ckpt_path=ckpt_path)
    return module, trainer


def assert_as_lightning(make_module, make_data=Points, buffers=True, **arguments):
    """Returns Levin's module and trainer, and Lightning's."""
    theirs, their_trainer = fit(L.Trainer, make_module, make_data, **arguments)
    ours, trainer = fit(levin.Trainer, make_module, make_data, **arguments)
    tensors = nn.Module.state_dict if buffers else lambda module: dict(module.named_parameters())
    torch.testing.assert_close(tensors(ours), tensors(theirs), rtol=0, atol=1e-5)
    return ours, trainer, theirs, their_trainer
