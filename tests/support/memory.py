"""The memory that a run really takes, over all its ranks."""

import contextlib
import time
from pathlib import Path

MIB = 1 << 20


def proportional_size(pid):
    """The bytes of a process and its descendants, with shared pages counted once."""
    with contextlib.suppress(OSError, StopIteration):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        own = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
        children = [
            child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
        ]
        return own + sum(map(proportional_size, children))
    return 0


def peak_size(levin, *options):
    return peak_of(levin, levin.start("fit", *options))


def peak_of(levin, process):
    peak = 0
    while process.poll() is None:
        peak = max(peak, proportional_size(process.pid))
        time.sleep(0.02)
    levin.finish(process)
    return peak
