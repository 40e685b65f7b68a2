"""The Trainer: what a program calls, and what it reads afterwards."""

import dataclasses
import math
import os
import warnings
from pathlib import Path
from typing import Any

import numpy
import torch

from levin import _abi, _arguments, _callbacks, _hooks, _programs
from levin._arguments import Arguments, as_list
from levin._call import Call
from levin._errors import LevinError, UnsupportedError
from levin._library import Library
from levin._ranks import Ranks, choose_strategy
from levin._steps import PREDICTION

CheckpointPath = str | os.PathLike[str] | None


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Trainer(Arguments):
    """Takes the arguments of Lightning's Trainer, with their meanings there. docs/reference/lightning.md lists them.

    What Levin cannot honour, in the arguments or in the module, is listed in one UnsupportedError by the first call.
    """

    progress_bar_callback = None  # LightningModule.print looks for it.

    def __post_init__(self) -> None:
        _arguments.apply_shorthands(self)
        self._problems = _arguments.check(self)
        self._layout = _arguments.layout_options(self, self._problems)
        try:
            self.strategy = choose_strategy(self._layout)
        except UnsupportedError as error:
            raise UnsupportedError(*error.problems, *self._problems) from None
        self._ranks = Ranks(self.strategy, self._layout)
        self.world_size, self.is_global_zero = self.strategy.world_size, self.strategy.is_global_zero
        self.global_rank, self.local_rank = self.strategy.global_rank, self.strategy.local_rank
        self.node_rank, self.num_devices = self.strategy.node_rank, self.world_size // self.num_nodes
        self._logs_csv = self.logger is None or self.logger is True
        self.loggers: list[Any] = [] if isinstance(self.logger, bool) else as_list(self.logger)
        self.logger = next(iter(self.loggers), None)
        self.callbacks = as_list(self.callbacks)

        self.lightning_module: Any = None
        self.datamodule: Any = None
        self.train_dataloader: Any = None
        self.num_training_batches = self.global_step = self.current_epoch = 0
        self.callback_metrics: dict[str, torch.Tensor] = {}
        self.ckpt_path: str | None = None
        self.log_dir: str | None = None
        self.interrupted = False
        self._last_checkpoint: str | None = None

    @property
    def checkpoint_callback(self) -> Any:
        return next((each for each in self.callbacks if type(each).__name__ == "ModelCheckpoint"), None)

    @property
    def estimated_stepping_batches(self) -> int | float:
        steps = math.ceil(self.num_training_batches / self.accumulate_grad_batches)
        by_epochs = steps * max(self.max_epochs, 1) if self.max_epochs and self.max_epochs > 0 else math.inf
        return by_epochs if self.max_steps == -1 else min(by_epochs, self.max_steps)

    def fit(
        self,
        model: torch.nn.Module,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
        ckpt_path: CheckpointPath = None,
    ) -> None:
        """Trains the module, which holds the trained weights afterwards, also after a KeyboardInterrupt."""
        call = self._begin("fit", model, train_dataloaders, datamodule)
        if self.global_step and ckpt_path is None:
            call.problems.append("a second fit on one Trainer. Give ckpt_path to continue, or make another Trainer.")
        call.options["ckpt-path"] = self.ckpt_path = self._find_checkpoint(ckpt_path, resumes=True)
        call.prepare({"train": train_dataloaders, "val": val_dataloaders})
        with call.library() as library:
            try:
                library.run("fit")
            finally:
                # A run that a signal stopped has results, and one that failed has none.
                if library.report:
                    self._take_fit(call, library)
        call.end()

    def validate(
        self,
        model: torch.nn.Module | None = None,
        dataloaders: Any = None,
        ckpt_path: CheckpointPath = None,
        verbose: bool = True,
        datamodule: Any = None,
    ) -> list[dict[str, float]]:
        """Returns what `validation_step` logs, over the samples of all ranks."""
        return self._evaluate("validate", model, dataloaders, ckpt_path, verbose, datamodule)

    def test(
        self,
        model: torch.nn.Module | None = None,
        dataloaders: Any = None,
        ckpt_path: CheckpointPath = None,
        verbose: bool = True,
        datamodule: Any = None,
    ) -> list[dict[str, float]]:
        """Returns what `test_step` logs, over the samples of all ranks."""
        return self._evaluate("test", model, dataloaders, ckpt_path, verbose, datamodule)

    def predict(
        self,
        model: torch.nn.Module | None = None,
        dataloaders: Any = None,
        datamodule: Any = None,
        return_predictions: bool | None = None,
        ckpt_path: CheckpointPath = None,
    ) -> list[Any] | None:
        """Returns what `predict_step` returns for each batch. Each rank that runs the program gets its own share."""
        call = self._begin("predict", model, dataloaders, datamodule)
        call.prepare({"predict": dataloaders}, self._weights_for(model, ckpt_path))
        predictions = []
        if call.streams:
            device = self.strategy.root_device
            call.options |= {"strategy": "single_device", "num-nodes": 1, "prediction": PREDICTION}
            call.options["devices"] = 1 if device.index is None else f"{device.index},"
            with call.library() as library:
                library.set("output", library.folder / "output.npy")
                library.run("predict")
                rows = torch.from_numpy(numpy.load(library.folder / "output.npy"))
            batches = rows.reshape(len(rows), -1).split(call.streams[_abi.PART_PREDICT].loader.batch_size)
            predictions = [call.steps["predict"].unpack(batch) for batch in batches]
        call.end()
        return None if return_predictions is False else predictions

    def save_checkpoint(self, filepath: str | os.PathLike[str], weights_only: bool | None = None) -> None:
        """Writes the weights and hyperparameters in Lightning's format, for `load_from_checkpoint`."""
        module = self.lightning_module
        if not weights_only:
            warnings.warn("This file has no optimizer state. Resume from the run's last.safetensors.", stacklevel=2)
        if self.is_global_zero:
            Path(filepath).parent.mkdir(parents=True, exist_ok=True)
            contents = {
                "pytorch-lightning_version": _hooks.lightning_of(module).__version__,
                "epoch": self.current_epoch,
                "global_step": self.global_step,
                "state_dict": module.state_dict(),
                "hparams_name": getattr(module, "_hparams_name", None),
                "hyper_parameters": dict(module.hparams),
            }
            torch.save(contents, filepath)

    def _begin(self, command: str, module: Any, loaders: Any, datamodule: Any) -> Call:
        module = self.lightning_module if module is None else module
        if module is None:
            raise TypeError(f"{command}() needs a model, since this Trainer has not had one.")
        lightning = _hooks.lightning_of(module)
        if isinstance(loaders, lightning.LightningDataModule):
            datamodule = loaders
        if datamodule is not None:
            self.datamodule, datamodule.trainer = datamodule, self
        self.lightning_module, module.trainer = module, self
        lightning.utilities.rank_zero_only.rank = self.global_rank
        own = as_list(module.configure_callbacks())
        self.callbacks = [each for each in self.callbacks if type(each) not in map(type, own)] + own
        return Call(self, command)

    def _take_metrics(self, call: Call, library: Library) -> dict[str, float]:
        metrics = call.metrics(library)
        self.callback_metrics = {name: torch.tensor(value) for name, value in metrics.items()}
        return metrics

    def _take_fit(self, call: Call, library: Library) -> None:
        self._take_metrics(call, library)
        _programs.load_weights(self.lightning_module, library.weights(), "the run's result")
        outcome = library.outcome
        self.global_step = outcome.global_step
        epochs = self.global_step / math.ceil(self.num_training_batches / self.accumulate_grad_batches)
        # Lightning counts an epoch that a limit or a callback cut short, but not one that a signal did.
        self.current_epoch = math.floor(epochs) if outcome.exit_status else math.ceil(epochs)
        self.log_dir = outcome.run_dir and os.fsdecode(outcome.run_dir)
        self._last_checkpoint = outcome.checkpoint and os.fsdecode(outcome.checkpoint)
        if self.log_dir and self.checkpoint_callback:
            _callbacks.update_checkpoint_callback(self.checkpoint_callback, Path(self.log_dir))

    def _evaluate(
        self, command: str, model: Any, loaders: Any, ckpt_path: CheckpointPath, verbose: bool, datamodule: Any
    ) -> list[dict[str, float]]:
        call = self._begin(command, model, loaders, datamodule)
        call.prepare({"val" if command == "validate" else "test": loaders}, self._weights_for(model, ckpt_path))
        results = []
        if call.streams:
            with call.library() as library:
                library.run(command)
                results = [self._take_metrics(call, library)]
        for name, value in results[0].items() if results and verbose and self.is_global_zero else ():
            print(f"{name}: {value:.6g}")
        call.end()
        return results

    def _weights_for(self, model: object, ckpt_path: CheckpointPath) -> str | None:
        """Without a model or a path, Lightning evaluates the best checkpoint of the fit before."""
        if ckpt_path is None and model is None and self._last_checkpoint and not self.fast_dev_run:
            ckpt_path = "best"
        self.ckpt_path = self._find_checkpoint(ckpt_path, resumes=False)
        return self.ckpt_path

    def _find_checkpoint(self, path: CheckpointPath, resumes: bool) -> str | None:
        if path is None or path not in ("best", "last"):
            return None if path is None else os.fspath(path)
        best = self.checkpoint_callback and self.checkpoint_callback.best_model_path
        found = (path == "best" and best) or self._last_checkpoint
        if resumes and (path == "last" or not found):
            return str(path)
        if not found:
            raise LevinError(f"ckpt_path={path!r}, but no fit of this Trainer has saved a checkpoint. Give its path.")
        return str(found)
