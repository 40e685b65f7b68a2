"""Which of a LightningModule's and a LightningDataModule's methods Levin calls. Overriding another is refused."""

import importlib
from typing import Any

import torch

# Levin calls these itself, or Lightning does not call them.
_HONOURED = (
    "prepare_data", "setup", "teardown", "configure_model", "configure_optimizers", "configure_callbacks", "forward",
    "train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader", "training_step", "validation_step",
    "test_step", "predict_step", "on_fit_start", "on_fit_end", "on_train_start", "on_train_end", "on_test_start",
    "on_test_end", "on_predict_start", "on_predict_end",
)  # fmt: skip
# Hooks besides those whose names start with `on_`.
_TRAINING = (
    "backward", "optimizer_step", "optimizer_zero_grad", "lr_scheduler_step", "configure_gradient_clipping",
    "clip_gradients", "on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad",
    "on_save_checkpoint",
)  # fmt: skip
_ALWAYS = ("transfer_batch_to_device", "configure_sharded_model", "log")
_OF_DATA = ("state_dict", "load_state_dict")
# Lightning 2 refuses these too.
_REMOVED = ("training_epoch_end", "validation_epoch_end", "test_epoch_end")


def _base(value: object) -> type:
    """Lightning's own class, from whichever of its two packages `value` comes."""
    for base in type(value).__mro__:
        if base.__name__ in ("LightningModule", "LightningDataModule") and is_lightnings(base):
            return base
    raise TypeError(f"{type(value).__name__} is no LightningModule or LightningDataModule.")


def is_lightnings(kind: type) -> bool:
    return kind.__module__.startswith(("pytorch_lightning.", "lightning.pytorch."))


def lightning_of(module: object) -> Any:
    return importlib.import_module(_base(module).__module__.removesuffix(".core.module"))


def overrides(value: object, name: str) -> bool:
    method = getattr(value, name, None)
    return method is not None and getattr(method, "__func__", method) is not getattr(_base(value), name, None)


def _is_called(hook: str, command: str) -> bool:
    if hook in _TRAINING or "train" in hook and "model_train" not in hook:
        return command == "fit"
    stages = {"validation": ("fit", "validate"), "test": ("test",), "predict": ("predict",)}
    return all(command in commands for stage, commands in stages.items() if stage in hook)


def check_hooks(value: object, command: str) -> list[str]:
    is_module = isinstance(value, torch.nn.Module)
    hooks = [name for name in dir(_base(value)) if name.startswith("on_") and name != "on_gpu"]
    hooks += [*_TRAINING, *_ALWAYS, *_REMOVED] if is_module else [_ALWAYS[0], *_OF_DATA]
    return [
        f"{type(value).__name__}.{hook}, a hook that Levin does not call."
        for hook in dict.fromkeys(hooks)
        if hook not in _HONOURED and _is_called(hook, command) and overrides(value, hook)
    ]


def check_module(module: Any, command: str) -> list[str]:
    problems = check_hooks(module, command)
    if command == "fit" and not module.automatic_optimization:
        problems.append("manual optimization (automatic_optimization = False).")
    if dtypes := {str(p.dtype) for p in module.parameters() if p.requires_grad} - {"torch.float32"}:
        problems.append(f"parameters of {', '.join(sorted(dtypes))}. Levin trains float32, and has `precision`.")
    return problems


def check_gradient_hooks(module: torch.nn.Module) -> list[str]:
    hooked = [name for name, p in module.named_parameters() if p._backward_hooks or p._post_accumulate_grad_hooks]
    hooked += [name or "the module" for name, m in module.named_modules() if m._backward_hooks or m._backward_pre_hooks]
    if torch.nn.modules.module._global_backward_hooks or torch.nn.modules.module._global_backward_pre_hooks:
        hooked.append("all modules")
    return [f"a gradient hook on {name}." for name in hooked]
