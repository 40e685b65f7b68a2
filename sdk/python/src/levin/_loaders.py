"""Checks a DataLoader, and makes the copy of it that Lightning would give a rank."""

import copy
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data

from levin import _random
from levin._batches import Example
from levin._errors import UnsupportedError

EXAMPLE_SIZE = 8


def check_loader(loader: Any, name: str) -> data.DataLoader:
    if isinstance(loader, list | tuple) and len(loader) == 1:
        [loader] = loader
    if not isinstance(loader, data.DataLoader):
        raise UnsupportedError(f"{name} is a {type(loader).__name__}, and Levin takes one DataLoader.")
    if isinstance(loader.dataset, data.IterableDataset):
        kind = type(loader.dataset).__name__
        raise UnsupportedError(f"{name} reads {kind}, an IterableDataset. Levin takes map-style data sets.")
    if loader.batch_size is None:
        raise UnsupportedError(f"{name} has a batch_sampler or batch_size=None. Give it a batch_size.")
    if len(loader) == 0:
        raise UnsupportedError(f"{name} has no batches.")
    return loader


def take_example(loader: data.DataLoader, prefix: str) -> Example:
    """Collates a few batches without the sampler or workers, to see that they agree."""
    count, size = len(loader.dataset), min(max(loader.batch_size, 2), EXAMPLE_SIZE)
    with _random.isolated():
        first, *others = (
            loader.collate_fn([loader.dataset[(start + i) % count] for i in range(size)])
            for start in (0, count // 2, count - 1)
        )
    example = Example(first, prefix)
    if example.size != size:
        raise UnsupportedError(f"a collate_fn that makes {example.size} rows of {size} samples.")
    for other in others:
        example.flatten(other)
    return example


class _SharedSampler:
    """A rank's part of any sampler's draw, as Lightning's DistributedSamplerWrapper takes it."""

    def __init__(self, sampler: Any, positions: data.DistributedSampler) -> None:
        self._sampler, self._positions = sampler, positions

    def set_epoch(self, epoch: int) -> None:
        self._positions.set_epoch(epoch)
        getattr(self._sampler, "set_epoch", int)(epoch)

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[int]:
        drawn = list(self._sampler)
        return (drawn[position] for position in self._positions)


def with_sampler(loader: data.DataLoader, sampler: Any) -> data.DataLoader:
    made = copy.copy(loader)
    batches = data.BatchSampler(sampler, loader.batch_size, loader.drop_last)
    vars(made).update(sampler=sampler, batch_sampler=batches, _iterator=None)
    return made


def shard(loader: data.DataLoader, rank: int, world_size: int, trains: bool) -> data.DataLoader:
    """A copy of the loader with the sampler that Lightning gives a rank. It always shuffles for training."""
    sampler = loader.sampler
    if isinstance(sampler, data.DistributedSampler):
        if (sampler.rank, sampler.num_replicas) != (rank, world_size):
            raise UnsupportedError(
                f"a DistributedSampler for rank {sampler.rank} of {sampler.num_replicas}, on rank {rank} of "
                f"{world_size}. Leave it out, and Levin adds one."
            )
        return with_sampler(loader, sampler)
    shuffles = trains or isinstance(sampler, data.RandomSampler)
    over = functools.partial(
        data.DistributedSampler,
        num_replicas=world_size,
        rank=rank,
        shuffle=shuffles,
        seed=int(os.environ.get("PL_GLOBAL_SEED", 0)),
    )
    if isinstance(sampler, data.RandomSampler | data.SequentialSampler):
        return with_sampler(loader, over(loader.dataset))
    return with_sampler(loader, _SharedSampler(sampler, over(range(len(sampler)))))


def limit_batches(limit: float | None, batches: int, name: str) -> int:
    if limit is None:
        return batches
    if isinstance(limit, int) or limit > 1:
        return min(batches, int(limit))
    if limit > 0 and int(batches * limit) == 0:
        raise UnsupportedError(f"{name}={limit}, which is less than one of the {batches} batches.")
    return int(batches * limit)


def start_worker(initialise: Callable[[int], None] | None, worker: int) -> None:
    """A scheduler sends SIGTERM to every process, and the rank needs its workers to finish the step and save."""

    def obey_only_the_rank() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=obey_only_the_rank, daemon=True).start()
    if initialise:
        initialise(worker)
