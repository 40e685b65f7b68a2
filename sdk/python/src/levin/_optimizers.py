"""Translates what `configure_optimizers` returns.

The optimizer becomes one of Levin's. The scheduler stays PyTorch's own object: a schedule plugin steps it when
Lightning would, and hands on the rates that it sets, so any scheduler gives the rates that it gives there.
"""

import ctypes
import json
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from levin import _abi
from levin._arguments import as_list
from levin._errors import LevinError, Problems, UnsupportedError
from levin._library import PLUGIN_NAME, Library, read, write

# Each optimizer's settings that all groups must share, and those that must keep their default.
_ADAM = (("betas", "eps"), {"amsgrad": False, "maximize": False, "differentiable": False})
_OPTIMIZERS: dict[type, tuple[tuple[str, ...], dict[str, Any]]] = {
    torch.optim.SGD: (("momentum", "nesterov"), {"dampening": 0, "maximize": False, "differentiable": False}),
    torch.optim.Adam: _ADAM,
    torch.optim.AdamW: _ADAM,
}


def _unpack(configured: Any) -> tuple[Any, dict[str, Any] | None]:
    """The optimizer and the scheduler's configuration, from any of Lightning's forms."""
    items = as_list(configured)
    if len(items) == 2 and isinstance(items[0], list):
        optimizers, schedulers = items[0], as_list(items[1])
    else:
        optimizers = [item["optimizer"] if isinstance(item, Mapping) else item for item in items]
        schedulers = [item["lr_scheduler"] for item in items if isinstance(item, Mapping) and "lr_scheduler" in item]
    if len(optimizers) != 1 or len(schedulers) > 1:
        raise UnsupportedError(
            f"configure_optimizers returns {len(optimizers)} optimizers and {len(schedulers)} schedulers. Levin takes "
            "one optimizer, and at most one scheduler, which may be a SequentialLR or ChainedScheduler."
        )
    if not schedulers:
        return optimizers[0], None
    monitor = items[0].get("monitor") if isinstance(items[0], Mapping) else None
    given = schedulers[0] if isinstance(schedulers[0], Mapping) else {"scheduler": schedulers[0]}
    return optimizers[0], {"interval": "epoch", "frequency": 1, "monitor": monitor, "strict": True, **given}


def _cycles_momentum(scheduler: Any) -> bool:
    nested = getattr(scheduler, "_schedulers", ())
    return getattr(scheduler, "cycle_momentum", False) or any(map(_cycles_momentum, nested))


class Optimization:
    def __init__(self, module: Any, batches: int, accumulation: int) -> None:
        self.optimizer, self._config = _unpack(module.configure_optimizers())
        self._batches, self._accumulation = batches, accumulation
        self._groups: list[dict[str, Any]] = self.optimizer.param_groups
        self._names = {id(parameter): name for name, parameter in module.named_parameters()}
        self._trained = {id(parameter) for group in self._groups for parameter in group["params"]}
        self.left_out = [p for p in module.parameters() if p.requires_grad and id(p) not in self._trained]
        self._is_plateau = bool(self._config) and (
            isinstance(self._scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
            or bool((self._config or {}).get("reduce_on_plateau"))
        )
        self._steps = 0
        self._watched: list[float] = []  # The metric at each step of a plateau scheduler.
        self._metric = b""
        self._fixed = self._unscheduled()

    @property
    def _scheduler(self) -> Any:
        return self._config and self._config["scheduler"]

    @property
    def monitor(self) -> str | None:
        return self._config["monitor"] if self._config and self._is_plateau else None

    def options(self) -> dict[str, object]:
        kind, first = type(self.optimizer), self._groups[0]
        if kind not in _OPTIMIZERS:
            raise UnsupportedError(f"the optimizer {kind.__name__}. Levin has torch.optim's SGD, Adam and AdamW.")
        shared, fixed = _OPTIMIZERS[kind]
        problems = Problems()
        for group in self._groups:
            problems += [f"{kind.__name__}({key}={group[key]})." for key in fixed if group[key] != fixed[key]]
            problems += [
                f"parameter groups that differ in {key}. They may differ in lr and weight_decay."
                for key in (*shared, "decoupled_weight_decay")
                if group.get(key) != first.get(key)
            ]
        if self._trained - self._names.keys():
            problems.append("an optimizer with tensors that are no parameters of the module.")
        if any(self.optimizer.state.values()):
            problems.append("an optimizer that already has state. Resume with ckpt_path.")
        if self._config and self._config["interval"] not in ("step", "epoch"):
            problems.append(f"a scheduler's interval of {self._config['interval']!r}.")
        if self._is_plateau and not self.monitor:
            problems.append("ReduceLROnPlateau without a `monitor`.")
        problems.check()

        # The schedule plugin is asked for a base rate, not a group, so there group i has the base rate i + 1.
        rates = [i + 1 if self._config else float(group["lr"]) for i, group in enumerate(self._groups)]
        base = next(filter(None, rates), 1)
        return {
            "optimizer": "adamw" if first.get("decoupled_weight_decay") else kind.__name__.lower(),
            "optimizer.lr": base,
            "optimizer.weight-decay": first["weight_decay"],
            **{f"optimizer.{key}": first[key] for key in shared},
            "param-groups.lr-factor": self._by_name([rate / base for rate in rates], 1),
            "param-groups.weight-decay": self._by_name(
                [g["weight_decay"] for g in self._groups], first["weight_decay"]
            ),
        }

    def check_hooks(self) -> list[str]:
        """The optimizer object never steps, so nothing that is attached to it runs."""
        own = vars(self.optimizer)
        hooks = {
            f"register{name.removeprefix('_optimizer').removesuffix('s')}": value
            for name, value in own.items()
            if name.startswith("_optimizer_") and name.endswith("_hooks")
        }
        hooks["register_optimizer_step_pre_hook"] = _global_optimizer_pre_hooks
        hooks["register_optimizer_step_post_hook"] = _global_optimizer_post_hooks
        problems = [f"an optimizer hook ({name})." for name, registered in hooks.items() if registered]
        if "step" in own and not hasattr(own["step"], "_wrapped_by_lr_sched"):
            problems.append("an optimizer whose `step` was replaced.")
        return problems

    def attach(self, library: Library, metrics: Mapping[str, str]) -> None:
        if not self._config:
            return
        self._metric = metrics.get(self.monitor or "", "").encode()
        # Otherwise the scheduler warns that the optimizer has not stepped.
        self.optimizer._opt_called = True
        library.set("lr-scheduler", PLUGIN_NAME)
        library.register(
            _abi.KIND_SCHEDULE,
            _abi.Schedule,
            flags=lambda host: _abi.SCHEDULE_SETS_MOMENTUM if _cycles_momentum(self._scheduler) else 0,
            evaluate=self._evaluate,
            event=self._on_event,
            save_state=lambda host, sink: write(sink, [self._steps, self._watched]),
            load_state=self._replay,
        )

    def _by_name(self, values: list[float], usual: float) -> list[str] | None:
        return [
            f"{self._names[id(parameter)]}={value!r}"
            for group, value in zip(self._groups, values)
            for parameter in group["params"]
            if value != usual and parameter.numel()
        ] or None

    def _evaluate(self, host: Any, asked: Any) -> None:
        point = asked.contents
        group = self._groups[round(point.base_rate) - 1]
        point.rate = float(group["lr"])
        point.momentum = group["betas"][0] if "betas" in group else group["momentum"]

    def _on_event(self, host: Any, happened: Any) -> None:
        event, config = happened.contents, self._config or {}
        if event.kind == _abi.EVENT_STEP_END and config["interval"] == "step":
            count = min(event.batch * self._accumulation, self._batches)
        elif event.kind == _abi.EVENT_EPOCH_END and config["interval"] == "epoch":
            count = host.contents.run.contents.epoch + 1
        else:
            return
        if count % config["frequency"]:
            return
        if self._is_plateau:
            # The host has train_loss only as of the last logged step.
            value = ctypes.c_double(event.loss)
            if self._metric != b"train_loss" and not host.contents.metric(host, self._metric, value):
                if config["strict"]:
                    raise LevinError(f"ReduceLROnPlateau monitors {self.monitor}, which has not been logged yet.")
                warnings.warn(f"{self.monitor} has not been logged yet, so the rate stays.", stacklevel=1)
                return
            self._watched.append(value.value)
        self._step()

    def _step(self) -> None:
        self._scheduler.step(*self._watched[self._steps : self._steps + 1])
        self._steps += 1
        if self._unscheduled() != self._fixed:
            raise UnsupportedError(f"{type(self._scheduler).__name__}, which changes more than the learning rate.")

    def _unscheduled(self) -> list[object]:
        """The settings that the library has taken for the whole run."""
        keys = ["weight_decay", "eps"] + ([] if _cycles_momentum(self._scheduler) else ["momentum", "betas"])
        return [group.get(key) for group in self._groups for key in keys]

    def _replay(self, host: Any, state: _abi.Bytes) -> None:
        """A scheduler's state would need a pickle, so a resumed run steps a new one as far as the old one came."""
        steps, self._watched = json.loads(read(state))
        while self._steps < steps:
            self._step()
