"""Exports a step, and checks the result against the eager step.

An export can lose a custom backward pass or freeze a Python value, and nothing in the file shows it. So the step runs
once eagerly and once as exported, from the same random state, and its outputs and gradients must agree.
"""

import contextlib
import os
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from levin import _hooks, _random, _torchmetrics
from levin._batches import Example
from levin._errors import Problems, UnsupportedError
from levin._state import Snapshot, same_elements
from levin._steps import Step

TOLERANCE = 1e-4
_BATCH_NORM_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
Function = Callable[[Mapping[str, torch.Tensor]], Mapping[str, torch.Tensor]]


class _Root(torch.nn.Module):  # type: ignore[misc]
    """Has the step as its `forward`, and the module's own tensors and children, so that they keep their names."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        for name in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
            object.__setattr__(self, name, getattr(step.module, name))
        self._step = step

    def forward(self, batch: Mapping[str, torch.Tensor]) -> Any:
        with _ItemsStayTensors():
            return self._step(batch)


class _ItemsStayTensors(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Lets `self.log("loss", loss.item())` be exported."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.Tensor.item:
            return arguments[0].detach().reshape(())
        return function(*arguments, **(keywords or {}))


@contextlib.contextmanager
def _unchanged(module: torch.nn.Module, evaluates: bool) -> Iterator[None]:
    """Restores the modes, the buffers, the Python state and the random state."""
    modes = [(each, each.training) for each in module.modules()]
    buffers = [(m, name, b, b.clone()) for m in module.modules() for name, b in m._buffers.items() if b is not None]
    if evaluates:
        module.eval()
    state = Snapshot(module)
    try:
        with _random.isolated(), torch.enable_grad():
            yield
    finally:
        state.restore()
        for each, training in modes:
            each.training = training
        for owner, name, buffer, values in buffers:
            owner._buffers[name] = buffer
            buffer.data.copy_(values)


class _Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes a step's gradient hooks, and its uses of the tensors that the step before has `kept`."""

    def __init__(self, problems: Problems, kept: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._problems, self._kept = problems, {id(tensor): name for name, tensor in kept.items()}

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.Tensor.register_hook:
            self._problems.append("it registers a gradient hook, which an export loses.")
        for leaf in torch.utils._pytree.tree_leaves((arguments, keywords)) if self._kept else ():
            if name := self._kept.pop(id(leaf), None):
                self._problems.append(f"it keeps {name} for the next step. Make it a buffer, and change it in place.")
        return function(*arguments, **(keywords or {}))


def _check_buffers(step: Step, before: Mapping[str, torch.Tensor], problems: Problems) -> None:
    """The library changes a buffer once in an optimizer step, and never in an evaluation."""
    accumulates = getattr(step.module._trainer, "accumulate_grad_batches", 1) > 1
    for name, buffer in step.module.named_buffers():
        if name in before and same_elements(buffer, before[name]):
            continue
        if step.stage != "train":
            problems.append(f"it changes the buffer self.{name}, which only training_step may do.")
        elif accumulates and not name.endswith(_BATCH_NORM_BUFFERS):
            problems.append(
                f"it changes the buffer self.{name}, which with accumulate_grad_batches would happen once for each "
                "optimizer step, and not for each batch."
            )


def _results(step: Step, function: Function, owner: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The outputs and, for training, the gradients."""
    with _unchanged(step.module, step.stage != "train"):
        outputs = function({name: tensor.clone() for name, tensor in step.inputs.items()})
        results = {f"the value of `{name}`": value.detach() for name, value in outputs.items()}
        if step.stage != "train":
            return results
        weights = {name: p for name, p in owner.named_parameters(remove_duplicate=False) if p.requires_grad}
        if not outputs["loss"].requires_grad:
            raise UnsupportedError("no gradient of its loss reaches a parameter that the optimizer has.")
        gradients = torch.autograd.grad(outputs["loss"], list(weights.values()), materialize_grads=True)
    if any(gradient.is_sparse for gradient in gradients):
        raise UnsupportedError("it has sparse gradients.")
    return results | {f"the gradient of {name}": gradient for name, gradient in zip(weights, gradients)}


def _run_eagerly(step: Step, problems: Problems) -> dict[str, torch.Tensor]:
    def watched(fields: Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor]:
        state, generators = Snapshot(step.module), _random.python_state()
        buffers = {name: buffer.clone() for name, buffer in step.module.named_buffers()}
        with state.guarded(), _Watch(problems, {}):
            outputs = step(fields)
        changed, kept = state.changes()
        problems.extend(f"it changes {name}, and an exported step runs no Python." for name in changed)
        _check_buffers(step, buffers, problems)
        # Weight normalisation, for one, assigns a tensor in every step and never reads the old one.
        if kept and not problems:
            with _unchanged(step.module, evaluates=False), _Watch(problems, kept):
                step({name: tensor.clone() for name, tensor in step.inputs.items()})
        if _random.python_state() != generators:
            problems.append("it draws from Python's or NumPy's generator, which an export freezes. Use torch.rand.")
        return outputs

    return _results(step, watched, step.module)


def _explain(error: Exception) -> str:
    """The error's first lines, and the last line of the program's own that led to it."""
    libraries = (
        os.path.dirname(os.path.dirname(torch.__file__)),
        os.path.dirname(os.__file__),
        os.path.dirname(__file__),
    )
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    place = f" ({own[-1].filename}:{own[-1].lineno}: {own[-1].line})" if own else ""
    text = " ".join(str(error).split())
    if "specialized it to be a constant" in text:
        return "it fixes the batch size. Write x.shape[0] for len(x), and for a batch size that the module holds."
    return f"torch.export fails with {type(error).__name__}: {text[:240]}{place}"


def _trace(step: Step) -> torch.export.ExportedProgram:
    dynamic = {name: {0: torch.export.Dim.DYNAMIC} for name in step.inputs}
    inputs = {name: tensor.clone() for name, tensor in step.inputs.items()}
    with _unchanged(step.module, step.stage != "train"), contextlib.ExitStack() as stack:
        _torchmetrics.skip_value_checks(stack)
        try:
            program = torch.export.export(_Root(step), (inputs,), dynamic_shapes=(dynamic,), strict=False)
        except UnsupportedError:
            raise
        except Exception as error:
            raise UnsupportedError(_explain(error)) from error
    for size, allowed in program.range_constraints.items():
        if size.is_Symbol and str(size).startswith("s") and (allowed.lower > 2 or allowed.upper < 2**30):
            raise UnsupportedError(f"it takes another path for batches outside {allowed.lower} to {allowed.upper}.")
    return program


def _compare(eager: Mapping[str, torch.Tensor], exported: Mapping[str, torch.Tensor]) -> None:
    def differs(name: str) -> bool:
        a, b = eager[name].double().nan_to_num(), exported[name].double().nan_to_num()
        # A gradient that is zero but for rounding is measured against the others.
        floor = 1e-2 * largest if name.startswith("the gradient") else 1e-2
        return a.shape != b.shape or float((a - b).norm()) > TOLERANCE * max(float(a.norm()), floor)

    largest = max((float(value.norm()) for name, value in eager.items() if name.startswith("the gradient")), default=0)
    if wrong := [name for name in eager if name not in exported or differs(name)]:
        more = f", and {len(wrong) - 1} more," if len(wrong) > 1 else ""
        raise UnsupportedError(
            f"{wrong[0]}{more} differs between the exported program and eager PyTorch. An export loses the backward "
            "of a torch.autograd.Function, gradient hooks, and what Python keeps from one call to the next."
        )


def export_step(step: Step) -> torch.export.ExportedProgram:
    """The module's own exceptions pass through. What only an export cannot do is an UnsupportedError."""
    for name, tensor in (*step.module.named_parameters(), *step.module.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor):
            raise UnsupportedError(f"{name}, of a lazy layer that has no shape yet. Call the module on a batch first.")
    problems = Problems()
    with problems.collect():
        eager = _run_eagerly(step, problems)
        if not problems:
            program = _trace(step)
            exported = program.module()
            _compare(eager, _results(step, exported, exported))
    if problems:
        raise UnsupportedError(*(f"{step.method}: {problem}" for problem in problems))
    return program


def depends_on_batch_size(step: Step) -> list[str]:
    """The logged values that are not the mean of their values for two parts of the example."""

    def run(rows: slice) -> Mapping[str, torch.Tensor]:
        return step({name: tensor[rows].clone() for name, tensor in step.inputs.items()})

    size = step.example.size
    with _unchanged(step.module, evaluates=True), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        generator = torch.get_rng_state()
        whole, first, rest = map(run, (slice(None), slice(size // 2), slice(size // 2, None)))
        if not torch.equal(generator, torch.get_rng_state()):
            return []
    means = {name: torch.lerp(rest[name], first[name], size // 2 / size) for name in whole}
    differing = [name for name in whole if not torch.isclose(whole[name], means[name], 1e-3, 1e-5)]
    return [name for name, metric in step.names.items() if metric.removeprefix(f"{step.stage}_") in differing]


def export(module: torch.nn.Module, example_batch: Any, path: str | os.PathLike[str]) -> list[Path]:
    """Saves a LightningModule's `training_step`, with its weights, for `levin fit --model=PATH`.

    If it has a `validation_step`, that goes to a second file, for `--model.eval`: `model.eval.pt2` beside `model.pt2`.
    `example_batch` is what the steps take, with two samples or more. Returns the paths that it wrote.
    """
    problems = Problems(_hooks.check_module(module, "fit") + _hooks.check_gradient_hooks(module))
    files = {"train": Path(path)}
    if _hooks.overrides(module, "validation_step"):
        files["val"] = Path(path).with_suffix(".eval.pt2")
    programs = {}
    for stage, file in files.items():
        with problems.collect():
            example = Example(example_batch)
            if example.size < 2:
                raise UnsupportedError("an example batch of one sample, which would fix the batch size.")
            programs[file] = export_step(Step(module, stage, example, scaled=False))
    problems.check()
    for file, program in programs.items():
        torch.export.save(program, file)
    return list(programs)
