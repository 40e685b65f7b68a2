"""The Python state that a module's attributes lead to. An exported step can neither change nor follow it."""

import collections
import contextlib
import logging
import pathlib
import random
import types
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy
import torch

from levin._errors import UnsupportedError

# Larger tensors and arrays are not copied.
_COPY_LIMIT = 2**20
_VALUES = (int, float, complex, str, bytes, type(None))
_NOT_ENTERED = (
    *_VALUES, type, types.ModuleType, types.FunctionType, logging.Logger, pathlib.PurePath,
    torch.utils.data.Dataset, torch.utils.data.DataLoader,
)  # fmt: skip
# A step sees a trainer of its own, and the library keeps the buffers.
_SKIPPED_ATTRIBUTES = ("_trainer", "_buffers")
_ABSENT = object()
_SCHEDULED = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
_ADVANCING = (Iterator, random.Random, numpy.random.Generator, numpy.random.RandomState)


class _Refusing:
    """Stands in for an object that changes from step to step."""

    def __init__(self, name: str, value: object) -> None:
        self._problem = f"it uses {name} ({type(value).__name__}), which an exported step cannot follow."

    def _refuse(self, *arguments: object) -> NoReturn:
        raise UnsupportedError(self._problem)

    __call__ = __getattr__ = __getitem__ = __iter__ = __next__ = _refuse


def _changes_unseen(value: object) -> bool:
    is_parameter_group = isinstance(value, dict) and "lr" in value and isinstance(value.get("params"), list)
    return is_parameter_group or isinstance(value, (*_SCHEDULED, *_ADVANCING))


def _same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _VALUES) and a == b)


def same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.layout != torch.strided:
        a, b = a.to_sparse_coo().coalesce().values(), b.to_sparse_coo().coalesce().values()
    return bool(a.shape == b.shape and ((a == b) | (a.isnan() & b.isnan())).all())


class _Holder:
    """The items of a collection, or the attributes of an object, as they were."""

    def __init__(self, name: str, owner: Any, attributes: bool) -> None:
        self.name, self._owner, self.attributes = name, owner, attributes
        self.before = self.read()

    def read(self) -> dict[Any, Any]:
        owner = self._owner
        if self.attributes:
            bases = [vars(base) for base in type(owner).__mro__ if "__slots__" in vars(base)]
            slots = [key for base in bases for key in base if isinstance(base[key], types.MemberDescriptorType)]
            return {**getattr(owner, "__dict__", {}), **{k: getattr(owner, k) for k in slots if hasattr(owner, k)}}
        if isinstance(owner, set):
            return {item: item for item in owner}
        return dict(owner.items() if isinstance(owner, dict) else enumerate(owner))

    def write(self, items: dict[Any, Any]) -> None:
        owner = self._owner
        if self.attributes:
            now = self.read()
            for key in now.keys() - items.keys():
                object.__delattr__(owner, key)
            for key, value in items.items():
                if now.get(key, _ABSENT) is not value:
                    object.__setattr__(owner, key, value)
        elif not isinstance(owner, tuple):
            owner.clear()
            if isinstance(owner, dict):
                for key, value in items.items():
                    owner[key] = value
            else:
                (owner.update if isinstance(owner, set) else owner.extend)(items.values())

    def name_of(self, key: Any) -> str:
        if self.name.endswith(("._modules", "._parameters")):
            return f"{self.name.rpartition('.')[0]}.{key}"
        return f"{self.name}.{key}".replace("._hparams", ".hparams") if self.attributes else f"{self.name}[{key!r}]"

    def changes(self) -> dict[Any, Any]:
        now = self.read()
        keys = [key for key in self.before | now if not _same(self.before.get(key, _ABSENT), now.get(key, _ABSENT))]
        return {key: now.get(key, _ABSENT) for key in keys}


class _Contents:
    """The elements of a tensor or an array, or the state of a torch.Generator, as they were."""

    def __init__(self, name: str, owner: Any) -> None:
        self.name, self._owner = name, owner
        self._version, self._copy = self._read()

    def _read(self) -> tuple[int, Any]:
        owner = self._owner
        if isinstance(owner, torch.Generator):
            return 0, owner.get_state()
        if isinstance(owner, numpy.ndarray):
            return 0, owner.copy() if owner.size <= _COPY_LIMIT else None
        if owner.is_inference():
            return 0, None
        is_copied = owner.numel() <= _COPY_LIMIT and owner.layout == torch.strided and not owner.is_meta
        return owner._version, owner.detach().clone() if is_copied else None

    def has_changed(self) -> bool:
        (version, now), before = self._read(), self._copy
        if version != self._version or now is None or before is None:
            return version != self._version
        if isinstance(now, numpy.ndarray):
            return bool(now.tobytes() != before.tobytes())
        return not same_elements(now, before)

    def restore(self) -> None:
        if isinstance(self._owner, torch.Generator):
            self._owner.set_state(self._copy)
        elif self._copy is not None:
            (self._owner.data if isinstance(self._owner, torch.Tensor) else self._owner)[...] = self._copy


class Snapshot:
    """All of it but the buffers, each part under the shortest expression that leads to it."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._holders: list[_Holder] = []
        self._contents: list[_Contents] = []
        self._unseen: list[tuple[_Holder, Any]] = []
        for each in module.modules():
            getattr(each, "hparams", None)  # Lightning makes it at the first use, which is no change.
        queue, seen = collections.deque([("self", module)]), {id(module)}
        while queue:
            for holder in self._record(*queue.popleft()):
                for key, value in holder.before.items():
                    if isinstance(value, _NOT_ENTERED) or (holder.attributes and key in _SKIPPED_ATTRIBUTES):
                        continue
                    value = value.__self__ if isinstance(value, types.MethodType | types.BuiltinMethodType) else value
                    if _changes_unseen(value):
                        self._unseen.append((holder, key))
                    elif id(value) not in seen and not isinstance(value, _NOT_ENTERED):
                        seen.add(id(value))
                        queue.append((holder.name_of(key), value))

    def _record(self, name: str, value: Any) -> list[_Holder]:
        if isinstance(value, torch.Tensor | torch.Generator | numpy.ndarray):
            self._contents.append(_Contents(name, value))
            return []
        is_collection = isinstance(value, dict | list | tuple | set | collections.deque)
        holders = [_Holder(name, value, attributes=False)] if is_collection else []
        if hasattr(type(value), "__slots__") or type(value).__dictoffset__:
            holders.append(_Holder(name, value, attributes=True))
        self._holders += holders
        return holders

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Refuses any use of an optimizer, a scheduler, an iterator or a random generator of Python's or NumPy's."""
        stand_ins = [(h, key, _Refusing(h.name_of(key), h.before[key])) for h, key in self._unseen]
        for holder, key, stand_in in stand_ins:
            holder.write(holder.read() | {key: stand_in})
        try:
            yield
        finally:
            for holder, key, stand_in in stand_ins:
                holder.write({k: holder.before[key] if v is stand_in else v for k, v in holder.read().items()})

    def changes(self) -> tuple[list[str], dict[str, torch.Tensor]]:
        """The names of what has changed, and apart from them the tensors that were assigned to a name."""
        names = [contents.name for contents in self._contents if contents.has_changed()]
        assigned = {}
        for holder in self._holders:
            for key, value in holder.changes().items():
                is_named = holder.attributes or isinstance(key, str)
                if is_named and isinstance(value, torch.Tensor):
                    assigned[holder.name_of(key)] = value
                else:
                    names.append(holder.name_of(key) if is_named else holder.name)
        return list(dict.fromkeys(names)), assigned

    def restore(self) -> None:
        for holder in self._holders:
            if holder.changes():
                holder.write(holder.before)
        for contents in self._contents:
            if contents.has_changed():
                contents.restore()
