"""A data plugin over the program's own DataLoaders.

The loaders do the sampling, so the order is the one that Lightning would see. The library is told not to shuffle, and
asks for each rank's samples in turn; a `Stream` answers with the next rows that the rank's loader yields.
"""

import ctypes
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import data

from levin import _abi, _random
from levin._batches import Example
from levin._errors import LevinError, UnsupportedError
from levin._library import DTYPES, PLUGIN_NAME, Library

# A further field: the factor that turns the library's weighting of a batch into Lightning's.
SCALE_FIELD = "levin_scale"
_TYPES = {dtype: code for code, dtype in DTYPES.items()}


def _field_dtype(tensor: torch.Tensor) -> torch.dtype:
    if tensor.is_floating_point():
        return torch.float32
    return tensor.dtype if tensor.dtype in _TYPES else torch.int64


class Stream:
    """One rank's samples of one part, as rows. `make_loader` takes the rank, which a forked one learns late."""

    def __init__(self, make_loader: Callable[[int], data.DataLoader], example: Example, batches: int, rank: int):
        self._make_loader, self.example, self.batches = make_loader, example, batches
        self.loader, self._rank = make_loader(rank), rank
        self.samples: int = min(len(self.loader.sampler), batches * self.loader.batch_size)
        self._iterator: Any = None
        self._rows: list[torch.Tensor] = []  # What is left of the loader's latest batch.
        self._offset = 0
        self.pass_state: Any = None  # Of the generators, when the latest pass began.
        self.was_iterated = (
            False  # Lightning's sanity check, or the run before a resume, would have started its workers.
        )

    def read(self, rank: int, epoch: int, offset: int, count: int) -> list[torch.Tensor]:
        if offset == 0 or self._iterator is None:
            self._start(rank, epoch, offset)
        if offset != self._offset:
            raise LevinError(f"the library asks for sample {offset}, and the DataLoader is at {self._offset}.")
        rows = self._take(count)
        if self._offset == self.samples:
            self._iterator = None
        return rows

    def close(self) -> None:
        for iterator in (self._iterator, self.loader._iterator):
            getattr(iterator, "_shutdown_workers", int)()
        self._iterator = self.loader._iterator = None

    def generators(self) -> list[torch.Generator]:
        return list(filter(None, (self.loader.generator, getattr(self.loader.sampler, "generator", None))))

    def _start(self, rank: int, epoch: int, offset: int) -> None:
        if rank != self._rank:
            self.loader, self._rank = self._make_loader(rank), rank
        generators = self.generators()
        getattr(self.loader.sampler, "set_epoch", int)(epoch)
        # A loader draws a seed when it starts workers, which persistent ones have then had.
        if self.was_iterated and self.loader.persistent_workers and self.loader._iterator is None:
            with _random.isolated(generators):
                iter(self.loader)
        self._rows, self._offset = [], 0
        if offset == 0:
            self.pass_state = _random.state(generators)
            self._iterator = iter(self.loader)
            return
        # A resumed pass draws what the interrupted one drew, and drops it.
        with _random.isolated(generators):
            _random.restore(self.pass_state, generators)
            self._iterator = iter(self.loader)
            while self._offset < offset:
                self._take(min(self.loader.batch_size, offset - self._offset))

    def _take(self, count: int) -> list[torch.Tensor]:
        pieces = []
        while count > 0:
            if not self._rows:
                self._rows = self._next_batch()
            size = len(self._rows[0])
            if size <= count:
                pieces.append(self._rows)
                self._rows = []
            else:
                pieces.append([tensor[:count] for tensor in self._rows])
                self._rows = [tensor[count:] for tensor in self._rows]
            self._offset += min(size, count)
            count -= size
        return pieces[0] if len(pieces) == 1 else [torch.cat(parts) for parts in zip(*pieces)]

    def _next_batch(self) -> list[torch.Tensor]:
        rows = self.example.flatten(next(self._iterator))
        wanted = min(self.loader.batch_size, self.samples - self._offset)
        if any(tensor.shape[:1] != (wanted,) for tensor in rows):
            raise UnsupportedError(f"a batch of {wanted} samples with the shapes {[list(t.shape) for t in rows]}.")
        return rows


class DataPlugin:
    """The first stream sets the batch size. Every part declares the fields of all, and a program reads its own."""

    def __init__(self, streams: Mapping[int, Stream], world_size: int, accumulation: int = 1) -> None:
        self.streams, self._world_size, self._accumulation = streams, world_size, accumulation
        self._batch_size: int = next(iter(streams.values())).loader.batch_size
        tensors = {SCALE_FIELD: torch.ones(1)}
        self._slots: dict[int, list[tuple[int, torch.dtype]]] = {}
        for part, stream in streams.items():
            fields = stream.example.fields
            self._slots[part] = list(enumerate(map(_field_dtype, fields.values()), len(tensors)))
            tensors |= fields
        self._fields = (_abi.Field * len(tensors))(
            *(
                _abi.Field(name.encode(), _TYPES[_field_dtype(t)], t.dim() - 1, tuple(t.shape[1:]))
                for name, t in tensors.items()
            )
        )

    def attach(self, library: Library) -> None:
        library.register(_abi.KIND_DATA, _abi.Data, open=self._open, fill=self._fill)
        library.set("data", PLUGIN_NAME)
        library.set("shuffle", False)
        library.set("num-workers", 0)
        library.set("batch-size", self._batch_size)
        library.set("global-batch-size", self._batch_size * self._accumulation * self._world_size)

    def close(self) -> None:
        for stream in self.streams.values():
            stream.close()

    def _open(self, host: Any, request: Any, opened: Any) -> None:
        part, dataset = request.contents.part, opened.contents
        if stream := self.streams.get(part):
            dataset.count = stream.samples * self._world_size
            dataset.handle = part + 1
            dataset.fields, dataset.field_count = self._fields, len(self._fields)
            dataset.flags = _abi.DATASET_EQUAL_SHARES
            # These decide which samples a position in the epoch stands for.
            layout = repr((len(stream.loader.dataset), self._world_size, self._batch_size, self._accumulation))
            dataset.fingerprint = int.from_bytes(hashlib.sha256(layout.encode()).digest()[:8])

    def _fill(self, host: Any, handle: int, wanted: Any) -> None:
        part, batch, run = handle - 1, wanted.contents, host.contents.run.contents
        stream, count, rooms = self.streams[part], batch.count, batch.fields
        per_step = self._batch_size * self._accumulation
        step, within = divmod(batch.indices[0], per_step * self._world_size)
        share = min(per_step, stream.samples - step * per_step)
        rows = stream.read(run.rank, run.epoch, step * per_step + within - run.rank * share, count)
        for (slot, dtype), tensor in zip(self._slots[part], rows):
            if room := rooms[slot]:
                tensor = tensor.to("cpu", dtype).contiguous()
                ctypes.memmove(room, tensor.data_ptr(), tensor.nbytes)
        if room := rooms[0]:
            # The library weights a batch by count / share, and Lightning by 1 / accumulation.
            scale = share / (count * self._accumulation)
            (ctypes.c_float * count).from_address(room)[:] = [scale] * count
