"""One `levin_trainer`, with plugins that are written in Python.

An exception cannot pass through C. So a plugin's exception is kept, the plugin fails with its text, and the call raises
it again once the library has returned. A forked rank leaves its exception in a file for the caller.
"""

import contextlib
import ctypes
import json
import os
import pickle
import random
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import torch

from levin import _abi
from levin._errors import LevinError, UnsupportedError

DTYPES = {
    _abi.F32: torch.float32,
    _abi.I32: torch.int32,
    _abi.U8: torch.uint8,
    _abi.I64: torch.int64,
    _abi.BOOL: torch.bool,
    _abi.BF16: torch.bfloat16,
}
PLUGIN_NAME = "python"


class Stopped(LevinError):
    """A signal ended the run. Its outcome and weights are valid."""


def _text(value: object) -> bytes:
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return b",".join(map(_text, value)) if isinstance(value, list | tuple) else os.fsencode(str(value))


def read(given: _abi.Bytes) -> bytes:
    return bytes((ctypes.c_char * given.size).from_address(given.data)) if given.size else b""


def write(sink: Any, state: object) -> None:
    """Writes a plugin's state as JSON."""
    text, error = json.dumps(state).encode(), _abi.Error()
    if sink.contents.write(sink.contents.context, text, len(text), error) != _abi.OK:
        raise LevinError(error.message.decode(errors="replace"))


def flush_streams() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()


@_abi.Fork  # type: ignore[untyped-decorator]
def _fork() -> int:
    """A child of a plain fork(2) would wait for ever for the GIL, if another thread held it."""
    flush_streams()
    generator = random.getstate()
    try:
        return os.fork()
    except OSError:
        return -1
    finally:
        random.setstate(generator)  # Python seeds a child anew.


class Library:
    def __init__(self, options: Mapping[str, object], flags: int = _abi.TRAINER_FORGET_WEIGHTS) -> None:
        self._c = _abi.library()
        self._handle = ctypes.c_void_p()
        self._plugins: list[object] = []  # The library borrows them.
        self._raised: BaseException | None = None
        self._pid = os.getpid()
        self._folder = tempfile.TemporaryDirectory(prefix="levin-")
        self.folder = Path(self._folder.name)
        self._check(self._c.levin_trainer_create, flags, ctypes.byref(self._handle))
        for name, value in options.items():
            self.set(name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._c.levin_trainer_destroy(self._handle)
        self._plugins.clear()
        self._folder.cleanup()

    def set(self, name: str, value: object) -> None:
        if value is not None:
            self._check(self._c.levin_trainer_set, self._handle, name.encode(), _text(value))

    def register(self, kind: int, table_type: Any, **slots: Callable[..., Any]) -> None:
        """Adds the plugin `python` of a kind. Each slot gets the C arguments, without the error."""
        table, plugin = table_type(ctypes.sizeof(table_type)), _abi.Plugin(ctypes.sizeof(_abi.Plugin))
        for name, function in slots.items():
            owner = table if hasattr(table, name) else plugin
            slot: Any = type(getattr(owner, name))
            can_fail = slot._argtypes_[-1] is ctypes.POINTER(_abi.Error)
            setattr(owner, name, slot(self._guard(function) if can_fail else function))
        plugin.table = ctypes.addressof(table)
        identity = _abi.Identity(1, 1, kind, -1, PLUGIN_NAME.encode(), b"", b"1.0", b"Part of the Python package")
        self._plugins += [table, plugin]
        self._check(self._c.levin_trainer_register, self._handle, ctypes.byref(identity), ctypes.byref(plugin), None)

    def run(self, command: str, *arguments: object) -> None:
        self._c.levin_set_fork(_fork)
        flush_streams()
        try:
            with self._keep_unraisable():
                self._check(getattr(self._c, f"levin_trainer_{command}"), self._handle, *arguments)
        except LevinError:
            if not self._take_raised():
                raise
        if self._raised:
            raised, self._raised = self._raised, None
            raise raised

    def gather(self, mine: bytes) -> list[bytes]:
        """Every rank's bytes on rank 0, and an empty list elsewhere."""
        found = ctypes.POINTER(_abi.Bytes)()
        self.run("gather", _abi.Bytes(ctypes.cast(mine, ctypes.c_void_p), len(mine)), ctypes.byref(found))  # type: ignore[arg-type]
        return [read(found[rank]) for rank in range(self.outcome.world_size if found else 0)]

    def broadcast(self, sent: bytes) -> bytes:
        found = _abi.Bytes()
        self.run("broadcast", _abi.Bytes(ctypes.cast(sent, ctypes.c_void_p), len(sent)), ctypes.byref(found))  # type: ignore[arg-type]
        return read(found)

    @property
    def outcome(self) -> Any:
        return self._c.levin_trainer_outcome(self._handle).contents

    @property
    def report(self) -> Any:
        return json.loads(self.outcome.json or "{}")

    def weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Views of what the last call left, which are valid until the next one."""
        index = 0
        while name := self._c.levin_trainer_parameter(self._handle, index):
            view = _abi.Tensor()
            self._check(self._c.levin_trainer_weights, self._handle, name, ctypes.byref(view))
            dtype, shape = DTYPES[view.type], torch.Size(view.shape[: view.rank])
            memory = (ctypes.c_char * (shape.numel() * dtype.itemsize)).from_address(view.data)
            yield name.decode(), torch.frombuffer(memory, dtype=dtype).view(shape)
            index += 1

    def _check(self, function: Callable[..., int], *arguments: object) -> None:
        error = _abi.Error()
        status = function(*arguments, ctypes.byref(error))
        if status != _abi.OK:
            kinds = {_abi.INVALID: UnsupportedError, _abi.UNSUPPORTED: UnsupportedError, _abi.STOPPED: Stopped}
            raise kinds.get(status, LevinError)(error.message.decode(errors="replace"))

    def _guard(self, function: Callable[..., None]) -> Callable[..., int]:
        def slot(*arguments: Any) -> int:
            try:
                if not self._raised:
                    function(*arguments[:-1])
                    return _abi.OK
            except BaseException as raised:
                self._raised = raised
            if os.getpid() != self._pid:
                self._leave_for_caller(self._raised)
            text = f"{type(self._raised).__name__}: {self._raised}"
            arguments[-1].contents.message = text.encode(errors="replace")[:1000]
            return _abi.FAILED

        return slot

    @contextlib.contextmanager
    def _keep_unraisable(self) -> Iterator[None]:
        """A signal's Python handler may raise before a slot has reached its `try`. The next slot then fails."""

        def hook(unraisable: Any) -> None:
            if "ctypes callback" in (unraisable.err_msg or ""):
                self._raised = self._raised or unraisable.exc_value
            else:
                previous(unraisable)

        previous, sys.unraisablehook = sys.unraisablehook, hook
        try:
            yield
        finally:
            sys.unraisablehook = previous

    def _leave_for_caller(self, raised: BaseException) -> None:
        raised.add_note("In a forked rank:\n" + "".join(traceback.format_tb(raised.__traceback__)))
        # The caller has the text anyway, should the exception resist pickling.
        with contextlib.suppress(Exception):
            (self.folder / f"raised-{os.getpid()}").write_bytes(pickle.dumps(raised))

    def _take_raised(self) -> BaseException | None:
        for path in sorted(self.folder.glob("raised-*")):
            with contextlib.suppress(Exception):
                self._raised = self._raised or pickle.loads(path.read_bytes())
        return self._raised
