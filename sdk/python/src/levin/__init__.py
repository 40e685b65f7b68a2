"""Lightning's Trainer on the Levin library. See docs/guides/python.md."""

from levin._errors import LevinError, UnsupportedError
from levin._export import export
from levin._ranks import Strategy
from levin._trainer import Trainer

__all__ = ["LevinError", "Strategy", "Trainer", "UnsupportedError", "export"]
