"""Refusals, exceptions, signals, resuming, and `levin.export`."""

import itertools
import multiprocessing
import os
import random
import signal
import types

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchmetrics
from levin import Trainer, UnsupportedError, export
from lightning_modules import (
    NO_FILES,
    QUIET,
    Autoencoder,
    Classifier,
    L,
    Points,
    assert_as_lightning,
    fit,
    loader,
    points,
)
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, Dataset, IterableDataset

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]


def problems_of(module, data=None, **arguments):
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    with pytest.raises(UnsupportedError) as caught:
        Trainer(**NO_FILES, max_steps=1, **arguments).fit(module, loader() if data is None else data)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    return caught.value.problems


def test_all_that_cannot_be_honoured_is_named_at_once():
    class Endless(IterableDataset):
        __iter__ = None

    class Custom(Classifier):
        def on_train_epoch_end(self): ...
        def optimizer_step(self): ...
        def on_test_epoch_end(self): ...

    module = Custom(lambda self: torch.optim.RMSprop(self.parameters()))
    module.automatic_optimization = False
    callbacks = [L.callbacks.StochasticWeightAveraging(0.1), L.callbacks.EarlyStopping("a", stopping_threshold=1)]
    found = problems_of(module, DataLoader(Endless()), callbacks=callbacks, sync_batchnorm=True, precision="64-true")
    names = [
        "precision='64-true'", "sync_batchnorm=True", "StochasticWeightAveraging", "stopping_threshold=1",
        "Custom.on_train_epoch_end", "Custom.optimizer_step", "manual optimization", "Endless", "RMSprop",
    ]  # fmt: skip
    assert len(found) == len(names)
    assert all(name in problem for name, problem in zip(names, found))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def with_step(step):
    class Module(Classifier):
        def training_step(self, batch, batch_idx):
            return step(self, batch[0], batch_idx).square().mean()

    module = Module()
    module.seen, module.f1 = [], torchmetrics.F1Score("binary")
    return module


def reversing(self, x, index):
    return self.net[3](Reverse.apply(self.net[0](x)))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (reversing, "the gradient of net.0.weight, and 1 more, differs"),
        (lambda self, x, index: self(x) * (index > 3), "uses batch_idx"),
        (lambda self, x, index: self(x) * self.current_epoch, "`current_epoch`"),
        (lambda self, x, index: self(x) * random.random(), "Python's or NumPy's generator"),
        (lambda self, x, index: self(x) * np.random.rand(), "Python's or NumPy's generator"),
        (lambda self, x, index: self.seen.append(x) or self(x), "changes self.seen"),
        (lambda self, x, index: self(x) * self.f1(x, x > 0), "self.f1 (BinaryF1Score)"),
        (lambda self, x, index: self.log("a", x.max(), reduce_fx="max"), "reduce_fx='max'"),
        (lambda self, x, index: self(x) / len(x), "fixes the batch size"),
        (lambda self, x, index: self(x) if x.sum() > 0 else -self(x), "test_python_trainer.py"),
    ],
)
def test_a_step_that_would_train_differently_is_refused(step, message):
    [problem] = problems_of(with_step(step))
    assert problem.startswith("training_step: ") and message in problem


class Slotted:
    __slots__ = ("n",)


def test_changes_of_nested_state_are_named_and_undone():
    def step(self, x, index):
        self.state["n"] += 1
        self.state["outputs"][0].append(x)
        self.helper.slotted.n += 1
        self.helper.array += 1
        self.helper.count += 1
        self.hparams.n = 1
        return self(x)

    module = with_step(step)
    module.state = {"n": 0, "outputs": ([],)}
    helper = module.helper = types.SimpleNamespace(slotted=Slotted(), array=np.zeros(2), count=torch.tensor(0))
    helper.slotted.n, helper.cycle = 0, module
    assert {problem.split()[3].rstrip(",") for problem in problems_of(module)} == {
        "self.state['n']", "self.state['outputs'][0]", "self.helper.slotted.n", "self.helper.array",
        "self.helper.count", "self.hparams['n']",
    }  # fmt: skip
    assert module.state == {"n": 0, "outputs": ([],)} and not module.hparams
    assert helper.slotted.n == helper.array.sum() == helper.count == 0


def test_a_lazy_layer_is_refused_and_stays_lazy():
    module = Classifier(middle=torch.nn.LazyLinear)
    with pytest.raises(UnsupportedError, match="net.1.weight, of a lazy layer"):
        Trainer(**NO_FILES, max_steps=1).fit(module, loader())
    assert module.net[1].has_uninitialized_params()


def averaging(self, x, index):
    self.mean = 0.9 * getattr(self, "mean", 0) + 0.1 * x.mean()
    return self(x)


def hooking(self, x, index):
    y = self(x)
    y.register_hook(lambda gradient: gradient.clamp(-100, 100))
    return y


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, x, index: self(x) * (next(self.held["count"]) < 10), "uses self.held['count'] (count)"),
        (lambda self, x, index: self(x) * self.held["draw"](), "uses self.held['draw']"),
        (lambda self, x, index: self(x) * self.scheduler.get_last_lr()[0], "uses self.scheduler (ExponentialLR)"),
        (lambda self, x, index: self(x) * self.groups[0]["lr"], "uses self.groups[0]"),
        (lambda self, x, index: self.optimizers().param_groups, "calls self.optimizers()"),
        (averaging, "keeps self.mean for the next step"),
        (hooking, "registers a gradient hook"),
    ],
)
def test_a_step_that_reads_what_changes_between_steps_is_refused(step, message):
    def optimize(self):
        [optimizer], [config] = configured = exponential(self)
        self.scheduler, self.groups = config["scheduler"], optimizer.param_groups
        return configured

    module = with_step(step)
    module.optimize, module.held = optimize, {"count": itertools.count(), "draw": random.Random(0).random}
    [problem] = problems_of(module)
    assert message in problem
    assert next(module.held["count"]) == 0 and not hasattr(module, "mean")


def test_buffer_changes_that_would_be_lost_are_refused():
    class Counting(Classifier):
        def forward(self, x):
            self.n += 1
            return self.net(x)

    module = Counting(middle=torch.nn.BatchNorm1d)
    module.register_buffer("n", torch.zeros(()))
    found = problems_of(module, Points(), accumulate_grad_batches=2)
    expected = [f"{stage}_step: it changes the buffer self.n" for stage in ("training", "validation")]
    assert [problem.partition(",")[0] for problem in found] == expected


def test_hooks_on_the_optimizer_and_on_gradients_are_refused(request):
    class Hooked(Autoencoder):
        def configure_optimizers(self):
            self.optimizer = super().configure_optimizers()
            self.optimizer.register_step_post_hook(print)
            return self.optimizer

        def on_train_start(self):
            self.optimizer.register_step_pre_hook(print)
            self.decoder.bias.register_post_accumulate_grad_hook(print)
            self.encoder.register_full_backward_pre_hook(lambda *_: None)

    request.addfinalizer(register_optimizer_step_pre_hook(print).remove)
    assert set(problems_of(Hooked())) >= {
        "a gradient hook on decoder.bias.",
        "a gradient hook on encoder.",
        "an optimizer hook (register_step_pre_hook).",
        "an optimizer hook (register_step_post_hook).",
        "an optimizer hook (register_optimizer_step_pre_hook).",
    }


def test_weight_norm_trains_and_a_cut_epoch_counts_as_in_lightning():
    def make():
        return Classifier(middle=lambda width: torch.nn.utils.weight_norm(torch.nn.Linear(width, width)))

    _, ours, _, theirs = assert_as_lightning(make, loader, max_steps=7)
    assert ours.current_epoch == theirs.current_epoch == 2


@pytest.mark.release
def test_a_scheduler_of_the_weight_decay_is_refused():
    class Decaying(torch.optim.lr_scheduler.ConstantLR):
        def get_lr(self):
            self.optimizer.param_groups[0]["weight_decay"] += 0.1
            return super().get_lr()

    def optimize(module):
        optimizer = torch.optim.SGD(module.parameters())
        return [optimizer], [{"scheduler": Decaying(optimizer), "interval": "step"}]

    assert problems_of(Classifier(optimize)) == ("Decaying, which changes more than the learning rate.",)


def test_batches_of_different_shapes_are_refused():
    samples = [(torch.zeros(1 + index // 8, 8), 0) for index in range(16)]
    pad = lambda rows: (torch.nn.utils.rnn.pad_sequence([x for x, _ in rows], batch_first=True),)  # noqa: E731
    [problem] = problems_of(Classifier(), DataLoader(samples, 4, collate_fn=pad))
    assert "batch[0] is torch.float32 [4, 1, 8] in one, and torch.float32 [4, 2, 8]" in problem


@pytest.mark.release
def test_a_logged_sum_gets_a_warning_where_validation_has_another_batch_size():
    class Summing(Classifier):
        def validation_step(self, batch, batch_idx):
            self.log_dict({"mean": self(batch[0]).mean(), "sum": self(batch[0]).sum()})

    with pytest.warns(UserWarning, match="batches of 8, as it trains, and not of 16. That changes sum, which"):
        fit(Trainer, Summing, max_steps=1)


@pytest.mark.release
def test_lightnings_other_arguments_and_objects_reach_the_library(capfd):
    from lightning_fabric.plugins.environments import LightningEnvironment
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger = L.loggers.TensorBoardLogger("board")
    arguments = {
        "strategy": L.strategies.DDPStrategy(start_method="fork", find_unused_parameters=True),
        "plugins": LightningEnvironment(),
        "callbacks": [L.callbacks.LearningRateMonitor(), L.callbacks.TQDMProgressBar(), L.callbacks.ModelSummary()],
        "max_time": {"minutes": 10},
        "options": {"callbacks": "grad_norm"},
    }
    more = {"precision": "bf16-mixed", "profiler": "simple", "enable_progress_bar": True, "log_every_n_steps": 2}
    _, trainer = fit(Trainer, Classifier, devices=2, max_epochs=1, logger=logger, **arguments, **more)
    assert (trainer.strategy.name, trainer.global_step) == ("ddp_spawn", 4)
    stderr = capfd.readouterr().err
    assert all(text in stderr for text in ("net.0.weight", "Epoch 0", "exchange"))
    board = EventAccumulator(logger.log_dir).Reload()
    assert {"train_loss", "val/acc", "grad_norm"} <= set(board.Tags()["scalars"])
    assert [(event.step, event.value) for event in board.Scalars("lr")] == [(1, np.float32(0.1)), (3, np.float32(0.1))]


@pytest.mark.release
def test_a_checkpoint_of_lightnings_is_validated_as_there():
    _, theirs = fit(L.Trainer, Classifier, max_epochs=1)
    theirs.save_checkpoint("theirs.ckpt")
    [expected] = theirs.validate(theirs.lightning_module, loader(), verbose=False)
    assert Trainer(**NO_FILES).validate(Classifier(), loader(), "theirs.ckpt") == [pytest.approx(expected, abs=1e-6)]


def test_an_export_trains_under_the_command_as_under_lightning(levin):
    with pytest.raises(UnsupportedError, match="the gradient of net.0.weight"):
        export(with_step(reversing), points(4).tensors, "reversing.pt2")
    assert not (levin.folder / "reversing.pt2").exists()

    L.seed_everything(3, verbose=False)
    assert [path.name for path in export(Classifier(), points(4).tensors, "a.pt2")] == ["a.pt2", "a.eval.pt2"]
    x, y = points(40).tensors
    np.savez("data.npz", x=x.numpy(), y=y.numpy())
    options = ["--optimizer=sgd", "--optimizer.lr=0.1", "--optimizer.momentum=0.9", "--batch-size=8", "--shuffle=false"]
    report = levin.json("fit", "--model=a.pt2", "--model.eval=a.eval.pt2", "--data=data.npz", *options)
    expected, _ = fit(L.Trainer, Classifier, loader, max_epochs=1)
    trained = safetensors.torch.load_file(report["checkpoint"])
    torch.testing.assert_close({name: trained[name] for name in expected.state_dict()}, expected.state_dict())


class Missing(KeyError):
    pass


class Noisy(Dataset):
    """Draws from all three generators, and does something once it has given `after` samples."""

    def __init__(self, after=-1, then=None):
        self.samples, self.left, self.then = points(40), after, then

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.left -= 1
        if self.left == 0:
            self.then()
        x, y = self.samples[index]
        return x + torch.rand(8) * random.random() * np.random.rand(), y


def throw():
    raise Missing("sample 7", 7)


@pytest.mark.parametrize("ranks", [{}, {"strategy": "ddp_spawn", "devices": 2}], ids=["one", "forked"])
def test_a_data_sets_exception_comes_back_as_itself(ranks):
    with pytest.raises(Missing) as caught:
        fit(Trainer, Autoencoder, lambda: DataLoader(Noisy(30, throw), 4), max_epochs=2, **ranks)
    assert caught.value.args == ("sample 7", 7)


def exponential(module):
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.01)
    return [optimizer], [{"scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9), "interval": "step"}]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.release)


@pytest.mark.parametrize(
    ("in_training", "in_validation", "step", "ranks"),
    [(50, -99, 7, 1), slow(40, -99, 5, 1), slow(-99, 20, 5, 1), slow(-99, 40, 5, 1), slow(30, -99, 15, 2)],
)
def test_ctrl_c_saves_and_the_resumed_run_ends_as_an_unbroken_one(capfd, in_training, in_validation, step, ranks):
    def train(after=(-1, -1), ckpt_path=None):
        L.seed_everything(3, verbose=False)
        modules.append(Classifier(exponential, lambda _: torch.nn.Dropout(0.2)))
        loaders = [DataLoader(Noisy(n, interrupt), 8 // ranks**2, shuffle=True) for n in after]
        layout = {"strategy": "ddp_spawn", "devices": 2} if ranks > 1 else {}
        Trainer(**QUIET, **layout, max_epochs=3).fit(modules[-1], *loaders, ckpt_path=ckpt_path)

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)

    modules, examples = [], 3 * 8 // ranks**2
    with pytest.raises(KeyboardInterrupt, match=f"stopped by SIGINT at step {step}. Saved .*last.safetensors$"):
        train((examples + in_training, examples + in_validation))
    saved = safetensors.torch.load_file("levin_logs/version_0/checkpoints/last.safetensors")
    assert torch.equal(modules[0].net[0].weight, saved["net.0.weight"])
    train(ckpt_path="last")
    assert "warning" not in capfd.readouterr().err
    train()
    torch.testing.assert_close(modules[1].state_dict(), modules[2].state_dict(), rtol=0, atol=0)


@pytest.mark.release
def test_a_resume_with_persistent_workers_keeps_the_order():
    def train(steps, ckpt_path=None):
        make = lambda: Points(num_workers=1, persistent_workers=True)  # noqa: E731
        return fit(Trainer, Classifier, make, ckpt_path, max_steps=steps, enable_checkpointing=True)[0].state_dict()

    train(10)
    torch.testing.assert_close(train(20, "last"), train(20), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("times", "ranks"),
    [
        (2, {}),
        pytest.param(30, {}, marks=pytest.mark.release),
        pytest.param(15, {"strategy": "ddp_spawn", "devices": 2}, marks=pytest.mark.release),
    ],
)
def test_testing_with_loader_workers_ends_cleanly(times, ranks):
    module, trainer = Classifier(), Trainer(**NO_FILES, **ranks)
    x, y = points(40).tensors
    descriptors = []
    for index in range(times):
        [found] = trainer.test(module, loader(num_workers=2, persistent_workers=index % 2 == 1), verbose=False)
        assert found["test_loss"] == pytest.approx(F.cross_entropy(module(x), y).item(), abs=1e-6)
        assert not multiprocessing.active_children()
        descriptors.append(len(os.listdir("/proc/self/fd")))
    assert descriptors[-1] <= descriptors[0] + 8


@pytest.mark.release
def test_a_saved_checkpoint_loads_in_lightning():
    module, trainer = Autoencoder(width=3), Trainer(**QUIET, max_steps=2)
    trainer.fit(module, loader())
    trainer.save_checkpoint("weights.ckpt", weights_only=True)
    torch.testing.assert_close(Autoencoder.load_from_checkpoint("weights.ckpt").state_dict(), module.state_dict())
