"""Translates Lightning's built-in callbacks into Levin's."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from levin._errors import Problems
from levin._hooks import is_lightnings

Options = dict[str, object]


def _model_checkpoint(callback: Any) -> Options:
    return {
        "monitor": callback.monitor,
        "mode": callback.mode,
        "save-top-k": callback.save_top_k,
        "every-n-train-steps": callback._every_n_train_steps,
    }


def _early_stopping(callback: Any) -> Options:
    return {
        "monitor": callback.monitor,
        "mode": callback.mode,
        "patience": callback.patience,
        "min-delta": abs(callback.min_delta),
    }


def _ema(callback: Any) -> Options:
    # The callback keeps only the function that averages.
    one, zero = torch.ones((), dtype=torch.float64), torch.zeros((), dtype=torch.float64)
    decay = float(callback._kwargs["avg_fn"](one, zero, 1))
    return {"decay": decay, "start-step": (callback.update_starting_at_step or 0) + 1}


# By class: Levin's callback, its options, and the values that the other attributes must have.
_CALLBACKS: dict[str, tuple[str, Callable[[Any], Options], dict[str, tuple[object, ...]]]] = {
    "ModelCheckpoint": (
        "model_checkpoint",
        _model_checkpoint,
        {
            "dirpath": (None,),
            "filename": (None,),
            "_every_n_epochs": (0, 1),
            "_train_time_interval": (None,),
            "save_on_exception": (False,),
        },
    ),
    "EarlyStopping": (
        "early_stopping",
        _early_stopping,
        {"stopping_threshold": (None,), "divergence_threshold": (None,), "check_finite": (True,)},
    ),
    "EMAWeightAveraging": ("ema", _ema, {"update_every_n_steps": (1,), "update_starting_at_epoch": (None,)}),
    "LearningRateMonitor": ("lr_monitor", lambda _: {}, {"log_momentum": (False,), "log_weight_decay": (False,)}),
    "ModelSummary": ("model_summary", lambda _: {}, {}),
    "RichModelSummary": ("model_summary", lambda _: {}, {}),
    "TQDMProgressBar": ("progress_bar", lambda _: {}, {}),
    "RichProgressBar": ("progress_bar", lambda _: {}, {}),
    "ThroughputMonitor": ("throughput", lambda _: {}, {}),
}


def check(callbacks: Sequence[Any], module: torch.nn.Module) -> Problems:
    problems = Problems()
    kinds = [type(callback) for callback in callbacks]
    for callback, kind in zip(callbacks, kinds):
        name = kind.__name__
        if not is_lightnings(kind) or name not in _CALLBACKS:
            problems.append(f"the callback {name}. Levin has {', '.join(_CALLBACKS)}, and callbacks written in C.")
            continue
        if kinds.count(kind) > 1:
            problems.append(f"more than one {name}.")
        for key, allowed in _CALLBACKS[name][2].items():
            if getattr(callback, key, allowed[0]) not in allowed:
                problems.append(f"{name}({key.lstrip('_')}={getattr(callback, key)!r}).")
        if name == "ModelCheckpoint" and callback.monitor and callback._every_n_train_steps:
            problems.append("ModelCheckpoint with both monitor and every_n_train_steps.")
        if getattr(callback, "_use_buffers", False) and list(module.buffers()):
            problems.append(f"{name}(use_buffers=True) for a module that has buffers.")
    return problems


def monitors(callbacks: Sequence[Any]) -> list[str]:
    return [callback.monitor for callback in callbacks if getattr(callback, "monitor", None)]


def translate(callbacks: Sequence[Any], metrics: Mapping[str, str]) -> tuple[list[str], Options]:
    """The names of Levin's callbacks, and their options."""
    names, options = [], {}
    for callback in callbacks:
        name, settings, _ = _CALLBACKS[type(callback).__name__]
        names.append(name)
        for key, value in settings(callback).items():
            options[f"{name}.{key}"] = metrics[str(value)] if key == "monitor" and value else value
    return names, options


def update_checkpoint_callback(callback: Any, run_dir: Path) -> None:
    """Fills in the attributes that a script reads after `fit`."""
    callback.last_model_path = str(run_dir / "checkpoints" / "last.safetensors")
    listing = run_dir / "kept_checkpoints.json"
    kept = json.loads(listing.read_text())["checkpoints"] if listing.exists() else []
    paths = [str(run_dir / "checkpoints" / Path(entry["file"]).name) for entry in kept]
    callback.best_model_path = next(iter(paths), "")
    if callback.monitor and kept:
        callback.best_k_models = {path: torch.tensor(entry["value"] or 0.0) for path, entry in zip(paths, kept)}
        callback.best_model_score = callback.best_k_models[paths[0]]
