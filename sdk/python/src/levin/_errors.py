"""The package's exceptions."""

import contextlib
from collections.abc import Iterator


class LevinError(RuntimeError):
    """The library, or another rank, has failed."""


class UnsupportedError(LevinError):
    """Something cannot be done as Lightning would do it. `problems` names each such thing."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "Levin cannot honour:" + "".join(f"\n  - {problem}" for problem in self.problems)


class Problems(list[str]):
    """Collects refusals, so that one message can list them all."""

    @contextlib.contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.extend(error.problems)

    def check(self) -> None:
        if self:
            raise UnsupportedError(*dict.fromkeys(self))
