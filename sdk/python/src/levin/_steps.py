"""Turns a LightningModule's step into a function from named fields to named outputs."""

import contextlib
import dataclasses
import functools
import inspect
import re
import warnings
from collections.abc import Mapping
from typing import Any, NoReturn
from unittest import mock

import torch

from levin import _torchmetrics
from levin._batches import Example, Unavailable, map_leaves, tensors_of
from levin._data import SCALE_FIELD
from levin._errors import UnsupportedError

METHODS = {"train": "training_step", "val": "validation_step", "test": "test_step", "predict": "predict_step"}
PREDICTION = "prediction"


@dataclasses.dataclass
class _Logged:
    value: Any
    on_step: bool
    on_epoch: bool


class _TrainerInStep:
    """What a step sees as `self.trainer`: only what stays the same for a whole run, and on every rank."""

    _CONSTANT = ("max_epochs", "max_steps", "world_size", "accumulate_grad_batches", "datamodule")

    def __init__(self, trainer: Any, stage: str) -> None:
        vars(self).update({name: getattr(trainer, name) for name in self._CONSTANT if trainer})
        self.training, self.validating = stage == "train", stage == "val"
        self.testing, self.predicting = stage == "test", stage == "predict"
        self.sanity_checking = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise UnsupportedError(f"the step uses the trainer's `{name}`, which an exported step cannot follow.")


def _refuse_call(method: str, *arguments: object, **keywords: object) -> NoReturn:
    raise UnsupportedError(
        f"it calls self.{method}(), which an exported step cannot follow. LearningRateMonitor logs the rate."
    )


class Step:
    """Calling it runs the module's step. `names` then maps each name that it logged to the library's metric."""

    def __init__(self, module: Any, stage: str, example: Example, scaled: bool) -> None:
        self.module, self.stage, self.example = module, stage, example
        self.method = METHODS[stage]
        self.inputs = example.fields | ({SCALE_FIELD: torch.ones(example.size)} if scaled else {})
        self.names: dict[str, str] = {}
        self.returned: Any = None
        self._logged: dict[str, _Logged] = {}
        self._metric_values: dict[int, torch.Tensor] = {}

    def __call__(self, fields: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        returned = self._run(self.example.rebuild(fields))
        if self.stage == "predict":
            return {PREDICTION: self._pack(returned)}
        loss: Any = returned.get("loss") if isinstance(returned, Mapping) else returned
        has_loss = isinstance(loss, torch.Tensor) and loss.dim() <= 1 and loss.is_floating_point()
        has_loss = has_loss and all(isinstance(size, int) and size == 1 for size in loss.shape)
        if self.stage == "train" and not has_loss:
            raise UnsupportedError(f"it returns {type(returned).__name__}, and no scalar loss.")
        outputs = ({"loss": loss.reshape(())} if has_loss else {}) | self._outputs(loss)
        if SCALE_FIELD in fields:
            outputs = self._weighted(outputs, fields[SCALE_FIELD])
        if "loss" not in outputs:
            # Every program has a loss. A mean over no elements has no weight, and is not logged.
            nothing = min(fields.values(), key=torch.Tensor.dim).float() > torch.inf
            outputs["loss"] = nothing.float().sum() / nothing.sum()
        return outputs

    def _weighted(self, outputs: dict[str, torch.Tensor], scale: torch.Tensor) -> dict[str, torch.Tensor]:
        """Lightning weights each batch's value by its samples, whatever it is a mean or a sum of. The library does
        so for a product of two means. Only the gradient is scaled, and no value changes."""
        one = (scale > 0).float().mean()
        weighted = {name: value.detach() * one for name, value in outputs.items()}
        if self.stage == "train":
            weighted["loss"] = weighted["loss"] + (outputs["loss"] - outputs["loss"].detach()) * scale.mean()
        return weighted

    def unpack(self, rows: torch.Tensor) -> Any:
        """What `predict_step` returns for the samples of which `rows` is the program's output."""
        parts = iter(rows.split([tensor[0].numel() for _, tensor in tensors_of(self.returned)], 1))

        def restore(path: object, like: Any) -> Any:
            if like is None:
                return None
            part = next(parts)
            if not like.is_floating_point() and part.abs().max() >= 2**24:
                raise UnsupportedError("predict_step returns integers of 2^24 or more, which float32 cannot carry.")
            return part.reshape(-1, *like.shape[1:]).to(like.dtype).clone()

        return map_leaves(restore, self.returned)

    def _run(self, batch: Any) -> Any:
        method = getattr(self.module, self.method)
        parameters = inspect.signature(method).parameters
        if "dataloader_iter" in parameters:
            raise UnsupportedError("it takes `dataloader_iter`.")
        self._logged = {}
        with contextlib.ExitStack() as stack:
            self._metric_values = _torchmetrics.replace(self.module, stack)
            inside: dict[str, Any] = {"log": self._log, "_trainer": _TrainerInStep(self.module._trainer, self.stage)}
            inside |= {name: functools.partial(_refuse_call, name) for name in ("optimizers", "lr_schedulers")}
            for each in self.module.modules():
                if hasattr(each, "training_step"):
                    stack.enter_context(mock.patch.multiple(each, **inside))
            return method(batch, Unavailable("batch_idx")) if len(parameters) > 1 else method(batch)

    def _log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: Any = "mean",
        batch_size: Any = None,
        **others: object,
    ) -> None:
        trains = self.stage == "train"
        if reduce_fx not in ("mean", "avg", torch.mean):
            raise UnsupportedError(f"self.log({name!r}, reduce_fx={reduce_fx!r}). Levin takes the mean.")
        if not trains and on_epoch is False:
            raise UnsupportedError(f"self.log({name!r}, on_epoch=False). Levin logs an evaluation at its end.")
        if not trains and on_step:
            warnings.warn(f"Levin logs {name!r} at the end of an evaluation, and not on_step.", stacklevel=2)
        if isinstance(batch_size, int) and batch_size != self.example.size:
            warnings.warn(f"Levin weights {name!r} by each batch's samples, and not by batch_size.", stacklevel=2)
        if _torchmetrics.is_metric(value):
            if id(value) not in self._metric_values:
                raise UnsupportedError(f"self.log({name!r}) of a metric that this step does not update.")
            value = self._metric_values[id(value)]
        self._logged[name] = _Logged(
            value, trains if on_step is None else on_step, not trains if on_epoch is None else on_epoch
        )

    def _outputs(self, loss: Any) -> dict[str, torch.Tensor]:
        """The library names a metric STAGE_OUTPUT, so `val_acc` and `val/acc` become the output `acc`."""
        outputs: dict[str, torch.Tensor] = {}
        self.names = {}
        for name, logged in self._logged.items():
            output = re.sub(f"^{self.stage}[_/]", "", name)
            is_loss = self.stage == "train" and logged.value is loss
            while output in outputs or (output == "loss" and self.stage == "train" and not is_loss):
                output = f"logged_{output}"
            value = logged.value if isinstance(logged.value, torch.Tensor) else torch.scalar_tensor(logged.value)
            outputs[output] = value.float().reshape(())
            metric = f"{self.stage}_{output}"
            of_epoch = f"{metric}_epoch" if self.stage == "train" else metric
            if logged.on_step and logged.on_epoch:
                self.names[f"{name}_epoch"] = of_epoch
                if self.stage == "train":
                    self.names[f"{name}_step"] = metric
            self.names[name] = of_epoch if logged.on_epoch else metric
        return outputs

    def _pack(self, returned: Any) -> torch.Tensor:
        """The library writes one output, so all the tensors of a sample go into one row."""

        def check(path: object, leaf: Any) -> Any:
            is_rows = isinstance(leaf, torch.Tensor) and leaf.dim() > 0 and leaf.shape[0] == size
            if not is_rows and (leaf is not None or leaf is returned):
                raise UnsupportedError("it returns something else than tensors with a row for each sample.")
            return leaf

        size = self.example.size
        if not torch.compiler.is_exporting():
            self.returned = map_leaves(check, returned)
        return torch.cat([tensor.reshape(tensor.shape[0], -1).float() for _, tensor in tensors_of(returned)], 1)
