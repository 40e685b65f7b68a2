"""The same script under Lightning's Trainer and under Levin's."""

import functools

import levin
import pytest
import torch
import torch.nn.functional as F
import torchmetrics
from lightning_modules import NO_FILES, Autoencoder, Classifier, L, Points, assert_as_lightning, loader, points
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, WeightedRandomSampler

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]
TWO_RANKS = {"strategy": "ddp_fork", "devices": 2}


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.release)


def test_a_classifier_with_a_data_module_fits_tests_and_predicts_as_in_lightning():
    with_batch_norm = functools.partial(Classifier, middle=nn.BatchNorm1d)
    ours, trainer, theirs, their_trainer = assert_as_lightning(with_batch_norm, max_epochs=3)
    torch.testing.assert_close(trainer.callback_metrics, their_trainer.callback_metrics)
    assert (trainer.global_step, trainer.current_epoch, ours.training) == (21, 3, True)
    [expected] = their_trainer.test(theirs, Points(), verbose=False)
    assert trainer.test(ours, Points()) == [pytest.approx(expected, abs=1e-5)]
    torch.testing.assert_close(trainer.predict(ours, loader(19)), their_trainer.predict(theirs, loader(19)))


@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        pytest.param(Autoencoder, TWO_RANKS | {"accumulate_grad_batches": 3}, id="autoencoder-two-ranks"),
        pytest.param(functools.partial(Classifier, middle=nn.BatchNorm1d), TWO_RANKS, id="batch-norm-two-ranks"),
        slow(Autoencoder, {}, id="autoencoder"),
        slow(Classifier, TWO_RANKS, id="classifier-two-ranks"),
        slow(Classifier, TWO_RANKS | {"use_distributed_sampler": False}, id="own-sampler"),
        slow(Classifier, {"accumulate_grad_batches": 2, "val_check_interval": 6}, id="accumulation"),
        slow(Classifier, {"limit_train_batches": 0.5, "limit_val_batches": 1, "gradient_clip_val": 0.1}, id="limits"),
        slow(Classifier, {"check_val_every_n_epoch": None, "val_check_interval": 5}, id="across-epochs"),
        slow(Classifier, {"check_val_every_n_epoch": 2, "max_steps": 17}, id="max-steps"),
        slow(Classifier, {"fast_dev_run": 2}, id="fast-dev-run"),
    ],
)
def test_arguments_have_lightnings_meanings(make, arguments):
    # DDP keeps rank 0's running statistics, and Levin the mean over the ranks.
    assert_as_lightning(make, buffers=False, max_epochs=3, **arguments)


@pytest.mark.release
@pytest.mark.parametrize("start", [None, 5])
def test_the_module_ends_with_the_moving_average(start):
    def make():
        module = Classifier()
        module.configure_callbacks = lambda: L.callbacks.EMAWeightAveraging(decay=0.8, update_starting_at_step=start)
        return module

    _, trainer, _, their_trainer = assert_as_lightning(make, max_epochs=2)
    torch.testing.assert_close(trainer.callback_metrics, their_trainer.callback_metrics)


class PersistentValidation(Points):
    def val_dataloader(self):
        return DataLoader(self.val, batch_size=5, num_workers=1, persistent_workers=True)


def weighted():
    return DataLoader(points(50), 8, sampler=WeightedRandomSampler(torch.arange(50.0), 37))


@pytest.mark.release
@pytest.mark.parametrize("ranks", [{}, TWO_RANKS], ids=["one", "two"])
@pytest.mark.parametrize(
    "make_data",
    [
        lambda: Points(drop_last=True),
        lambda: Points(num_workers=2),
        lambda: Points(num_workers=1, persistent_workers=True),
        PersistentValidation,
        lambda: loader(shuffle=True, generator=torch.Generator().manual_seed(1)),
        lambda: loader(5, batch_size=1),
        weighted,
    ],
    ids=["drop-last", "workers", "persistent", "persistent-validation", "generator", "one-sample", "sampler"],
)
def test_loaders_give_lightnings_batches(make_data, ranks):
    assert_as_lightning(Classifier, make_data, max_epochs=3, **ranks)


def groups(module):
    first, last = module.net[0], module.net[3]
    return [{"params": [first.weight], "lr": 0.003}, {"params": last.parameters(), "weight_decay": 0.3}]


def one_cycle(module):
    optimizer = optim.AdamW(groups(module))
    steps = module.trainer.estimated_stepping_batches
    scheduler = lr_scheduler.OneCycleLR(optimizer, [0.01, 0.05], total_steps=steps)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def per_epoch(module):
    optimizer = optim.SGD(groups(module), lr=0.1, momentum=0.5, nesterov=True)
    return [optimizer], [lr_scheduler.CosineAnnealingLR(optimizer, 3, eta_min=0.001)]


def plateau(module):
    optimizer = optim.Adam(module.parameters(), lr=0.01, weight_decay=0.01)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
    return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}


def every_third_step(module):
    optimizer = optim.SGD(module.parameters(), lr=0.2)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: step / (1 + step * step))
    return [optimizer], [{"scheduler": scheduler, "interval": "step", "frequency": 3}]


@pytest.mark.parametrize(
    "optimize",
    [
        one_cycle,
        slow(plateau, id="plateau"),
        slow(per_epoch, id="per_epoch"),
        slow(every_third_step, id="every_third_step"),
        slow(lambda module: optim.AdamW(groups(module), lr=0.01), id="groups"),
    ],
)
def test_optimizers_groups_and_schedulers_act_as_in_lightning(optimize):
    ours, *_ = assert_as_lightning(lambda: Classifier(optimize), max_epochs=4)
    assert all(parameter.requires_grad for parameter in ours.parameters())


class Habits(Classifier):
    """Tied weights, a dict for a batch, torchmetrics, `item`, padding, and a step that depends on the mode."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.register_buffer("offset", torch.arange(8.0) / 8, persistent=False)

    def forward(self, x):
        return self.net(self.second(self.first(x + self.offset))) * (1 if self.training else 2)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch["point"]), batch["label"], ignore_index=0)
        self.log("loss", loss.item(), on_step=True, on_epoch=True)
        return {"loss": loss}

    def validation_step(self, batch, batch_idx):
        logits = self(batch["point"])
        self.accuracy(logits, batch["label"])
        self.log("accuracy", self.accuracy)
        self.log("val_acc", torchmetrics.functional.accuracy(logits, batch["label"], "multiclass", num_classes=3))
        self.log("val_loss", F.cross_entropy(logits, batch["label"], reduction="sum"))

    def train_dataloader(self):
        samples = [{"point": x, "label": y, "name": f"point {i}"} for i, (x, y) in enumerate(points(45))]
        return DataLoader(samples, batch_size=16)

    val_dataloader = train_dataloader


def test_the_usual_habits_give_lightnings_weights_and_metrics():
    _, trainer, _, their_trainer = assert_as_lightning(Habits, lambda: None, max_epochs=2)
    torch.testing.assert_close(trainer.callback_metrics, their_trainer.callback_metrics)


def test_early_stopping_and_the_best_checkpoint_follow_a_logged_name(tmp_path):
    results = []
    for trainer_class in (L.Trainer, levin.Trainer):
        L.seed_everything(3, verbose=False)
        best = L.callbacks.ModelCheckpoint(monitor="val/acc", mode="min")
        callbacks = [L.callbacks.EarlyStopping("val/acc", mode="min", patience=2), best]
        logger = L.loggers.CSVLogger(tmp_path / trainer_class.__module__)
        arguments = {"enable_checkpointing": True, "callbacks": callbacks, "logger": logger, "log_every_n_steps": 7}
        trainer = trainer_class(**NO_FILES | arguments, max_epochs=9)
        trainer.fit(Classifier(), Points())
        [tested] = trainer.test(datamodule=Points(), verbose=False)
        assert trainer.ckpt_path == best.best_model_path
        with open(f"{logger.log_dir}/metrics.csv") as file:
            columns = sorted(file.readline().strip().split(","))
            rows = sum(1 for _ in file)
        results.append((trainer.global_step, float(best.best_model_score), tested["test_loss"], rows, *columns))
    assert results[0][0] < 9 * 7
    assert results[1] == pytest.approx(results[0], abs=1e-5)
