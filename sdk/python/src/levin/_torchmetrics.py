"""torchmetrics keeps its state in Python, so an exported step computes a batch's value in its place.

That gives the epoch's value only for a metric that is a mean over samples, and the others are refused.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn
from unittest import mock

import torch

from levin._errors import UnsupportedError


def is_metric(value: object) -> bool:
    return "torchmetrics" in sys.modules and isinstance(value, sys.modules["torchmetrics"].Metric)


def _multiclass_accuracy(preds: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return ((preds.argmax(1) if preds.dim() > target.dim() else preds) == target).float().mean()


def _binary_accuracy(threshold: float, preds: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if preds.is_floating_point():
        are_logits = ((preds < 0) | (preds > 1)).float().amax() > 0
        preds = torch.where(are_logits, preds.sigmoid(), preds) > threshold
    return (preds.long() == target.long()).float().mean()


def _formula(metric: Any) -> Callable[..., torch.Tensor] | None:
    kind, settings = type(metric), vars(metric)
    plain = {"average": "micro", "top_k": 1, "ignore_index": None, "multidim_average": "global", "squared": True}
    if not kind.__module__.startswith("torchmetrics.") or settings.get("num_outputs", 1) != 1:
        return None
    if any(settings.get(name, value) != value for name, value in plain.items()):
        return None
    formulas: dict[str, Callable[..., torch.Tensor]] = {
        "MulticlassAccuracy": _multiclass_accuracy,
        "BinaryAccuracy": functools.partial(_binary_accuracy, settings.get("threshold", 0.5)),
        "MeanSquaredError": lambda preds, target: (preds - target).square().mean(),
        "MeanAbsoluteError": lambda preds, target: (preds - target).abs().mean(),
        "MeanMetric": lambda value: value.float().mean(),
    }
    return formulas.get(kind.__name__)


def _stand_in(name: str, metric: Any, values: dict[int, torch.Tensor]) -> dict[str, Callable[..., torch.Tensor]]:
    formula = _formula(metric)

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(
            f"the torchmetrics state of self.{name} ({type(metric).__name__}). A step may log only a mean over "
            "samples, such as Accuracy, updated once; compute others from trainer.predict."
        )

    def update(*arguments: Any, **keywords: Any) -> torch.Tensor:
        values[id(metric)] = (formula if formula and id(metric) not in values else refuse)(*arguments, **keywords)
        return values[id(metric)]

    return {"forward": update, "update": update, "compute": refuse}


def replace(module: torch.nn.Module, stack: contextlib.ExitStack) -> dict[int, torch.Tensor]:
    """Until `stack` closes, each metric of the module leaves its batch's value in the result, under its `id`."""
    values: dict[int, torch.Tensor] = {}
    for name, metric in module.named_modules():
        if is_metric(metric):
            stack.enter_context(mock.patch.dict(vars(metric), _stand_in(name, metric, values)))
    return values


def skip_value_checks(stack: contextlib.ExitStack) -> None:
    """The function `accuracy` looks at its arguments' values, which an export cannot. The eager step has done so."""
    if functions := sys.modules.get("torchmetrics.functional.classification.accuracy"):
        checks = {name: lambda *_, **__: None for name in vars(functions) if name.endswith("_tensor_validation")}
        stack.enter_context(mock.patch.dict(vars(functions), checks))
