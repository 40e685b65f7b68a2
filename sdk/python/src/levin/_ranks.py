"""Where this process stands among the ranks, and what they exchange outside a run."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterator, Mapping

import torch

from levin._errors import LevinError, UnsupportedError
from levin._library import Library


@dataclasses.dataclass(frozen=True)
class Strategy:
    """`trainer.strategy`: what Levin chose, as this process sees it."""

    name: str
    environment: str
    root_device: torch.device
    world_size: int
    global_rank: int
    local_rank: int
    node_rank: int

    @property
    def is_global_zero(self) -> bool:
        return self.global_rank == 0

    @property
    def forks(self) -> bool:
        """The ranks are children that last for one call, and this process is none of them."""
        return self.name.endswith("_spawn")


def _plan(options: Mapping[str, object]) -> Strategy:
    with Library(options) as library:
        library.run("plan")
        found = library.outcome
        names = found.strategy.decode(), found.environment.decode(), torch.device(found.device.decode())
        return Strategy(*names, found.world_size, found.rank, found.local_rank, found.node_rank)


def choose_strategy(options: dict[str, object]) -> Strategy:
    """Adjusts `options` where Lightning would choose otherwise than the `levin` command."""
    chosen = _plan(options)
    is_local = chosen.environment == "local"
    if is_local and chosen.root_device.type == "cpu" and options["devices"] is None and chosen.world_size > 1:
        options["devices"] = 1
        chosen = _plan(options)
    if chosen.name in ("dp", "ddp_ray"):
        raise UnsupportedError(f"strategy={chosen.name!r}, whose ranks cannot run this program's data loaders.")
    script = getattr(sys.modules["__main__"], "__file__", "<stdin>")
    is_interactive = hasattr(sys, "ps1") or (script == "<stdin>" and sys.argv[0] != "-c")
    if is_local and is_interactive and chosen.world_size > 1 and not chosen.forks:
        if options["strategy"] != "auto":
            raise UnsupportedError(
                f"strategy={chosen.name!r} in an interactive program, since it runs a script again. Use 'ddp_spawn'."
            )
        options["strategy"] = "ddp_spawn"
        chosen = _plan(options)
    return chosen


class Ranks:
    """The processes that run this program. With forked ranks there is only one."""

    def __init__(self, strategy: Strategy, options: Mapping[str, object]) -> None:
        self._strategy, self._options = strategy, options
        self.count = 1 if strategy.forks else strategy.world_size

    def broadcast(self, sent: bytes) -> bytes:
        if self.count == 1:
            return sent
        with Library(self._options) as library:
            return library.broadcast(sent)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A block that all ranks leave at once. If one raises they all do, so none is left waiting."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(LevinError):
                self._first_failure(error)
            raise
        if failure := self._first_failure(None):
            text, *problems = json.loads(failure)
            raise UnsupportedError(*problems) if problems else LevinError(text)

    def _first_failure(self, error: Exception | None) -> bytes:
        if self.count == 1:
            return b""
        text = f"rank {self._strategy.global_rank} raised {type(error).__name__}: {error}"
        problems = error.problems if isinstance(error, UnsupportedError) else ()
        with Library(self._options) as library:
            failures = library.gather(json.dumps([text, *problems]).encode() if error else b"")
            return library.broadcast(next(filter(None, failures), b""))
