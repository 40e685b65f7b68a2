"""A batch is any nesting of sequences and mappings. The library sees its tensors as named fields."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NoReturn

import torch

from levin import _abi
from levin._errors import UnsupportedError

Path = tuple[Any, ...]


class Unavailable:
    """Stands for a Python value that changes from batch to batch. An export would freeze it, so any use is refused."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *arguments: object) -> NoReturn:
        raise UnsupportedError(f"the step uses {self._name}, which is no tensor and would keep its first value.")


for _method in (
    "bool", "int", "float", "index", "len", "iter", "getitem", "hash", "str", "format", "eq", "ne", "lt", "le", "gt",
    "ge", "neg", "add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "floordiv", "rfloordiv", "mod",
    "rmod", "pow", "rpow",
):  # fmt: skip
    setattr(Unavailable, f"__{_method}__", Unavailable._refuse)


def map_leaves(function: Callable[[Path, Any], Any], value: Any, path: Path = ()) -> Any:
    """A sequence of texts or numbers, as collating makes of file names, is one leaf."""
    if isinstance(value, Mapping):
        items = {key: map_leaves(function, item, (*path, key)) for key, item in value.items()}
        if not isinstance(value, MutableMapping):
            return items
        same_type = copy.copy(value)
        for key, item in items.items():
            same_type[key] = item
        return same_type
    if isinstance(value, list | tuple) and any(isinstance(i, torch.Tensor | Mapping | list | tuple) for i in value):
        parts = [map_leaves(function, item, (*path, index)) for index, item in enumerate(value)]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return function(path, value)


def tensors_of(batch: Any) -> list[tuple[Path, torch.Tensor]]:
    leaves: list[tuple[Path, Any]] = []
    map_leaves(lambda path, leaf: leaves.append((path, leaf)), batch)
    return [(path, leaf) for path, leaf in leaves if isinstance(leaf, torch.Tensor)]


def describe(path: Path) -> str:
    return "batch" + "".join(f"[{key!r}]" for key in path)


def _field_name(path: Path) -> str:
    """A pair is `x` and `y`, and a mapping gives its keys, as in Levin's own data."""
    if path in ((), (0,), (1,)):
        return "y" if path == (1,) else "x"
    name = "_".join(map(str, path))
    return name if isinstance(path[0], str) else f"batch_{name}"


class Example:
    """One batch, whose nesting, types and sample shapes all the others must have."""

    def __init__(self, batch: Any, prefix: str = "") -> None:
        self._batch = batch
        self._tensors = dict(tensors_of(batch))
        sizes = {tuple(tensor.shape[:1]) for tensor in self._tensors.values()}
        if len(sizes) != 1 or sizes == {()}:
            found = ", ".join(f"{describe(path)} is {list(t.shape)}" for path, t in self._tensors.items())
            raise UnsupportedError(f"a batch that is not tensors with one batch axis first: {found or type(batch)}.")
        self.size: int = sizes.pop()[0]
        self._names = {path: prefix + _field_name(path) for path in self._tensors}
        self.fields = {self._names[path]: tensor.cpu() for path, tensor in self._tensors.items()}
        if len(self.fields) < len(self._tensors) or any(len(name.encode()) > 63 for name in self.fields):
            raise UnsupportedError(f"a batch whose keys are too long or too alike: {list(self._names.values())}.")
        for path, tensor in self._tensors.items():
            if tensor.is_complex() or tensor.is_sparse or tensor.dim() > _abi.MAX_RANK + 1:
                raise UnsupportedError(f"{describe(path)}, which is complex, sparse or has over 7 axes.")

    def rebuild(self, fields: Mapping[str, torch.Tensor]) -> Any:
        return map_leaves(
            lambda path, _: fields[self._names[path]] if path in self._names else Unavailable(describe(path)),
            self._batch,
        )

    def flatten(self, batch: Any) -> list[torch.Tensor]:
        """Another batch's tensors, in the order of `fields`."""
        found = dict(tensors_of(batch))
        for path, known in self._tensors.items():
            tensor = found.get(path)
            if tensor is None or tensor.shape[1:] != known.shape[1:] or tensor.dtype != known.dtype:
                other = "missing" if tensor is None else f"{tensor.dtype} {list(tensor.shape)}"
                raise UnsupportedError(
                    f"batches that differ in shape or type: {describe(path)} is {known.dtype} {list(known.shape)} in "
                    f"one, and {other} in another. Pad all samples to one length."
                )
        return [found[path] for path in self._tensors]
