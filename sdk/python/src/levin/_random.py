"""The random generators that a data set may draw from."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import torch


def python_state() -> Any:
    """The state of Python's and NumPy's generators, in JSON's types."""
    version, words, gaussian = random.getstate()
    name, key, *rest = numpy.random.get_state()
    return [[version, list(words), gaussian], [name, key.tolist(), *rest]]


def state(generators: Sequence[torch.Generator] = ()) -> Any:
    tensors = [generator.get_state() for generator in (torch.default_generator, *generators)]
    return [*python_state(), [tensor.numpy().tobytes().hex() for tensor in tensors]]


def restore(saved: Any, generators: Sequence[torch.Generator] = ()) -> None:
    (version, words, gaussian), of_numpy, texts = saved
    random.setstate((version, tuple(words), gaussian))
    numpy.random.set_state(tuple(of_numpy))
    for generator, text in zip((torch.default_generator, *generators), texts):
        generator.set_state(torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8))


@contextlib.contextmanager
def isolated(generators: Sequence[torch.Generator] = ()) -> Iterator[None]:
    """Keeps a block from changing the numbers that the program draws after it."""
    saved = state(generators)
    try:
        yield
    finally:
        restore(saved, generators)
