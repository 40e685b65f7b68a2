"""A network namespace with loopback and nothing else, for launchers that listen widely or call home."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from support.command import wait_until
from support.ranks import Host


class IsolatedHost(Host):
    """`prefix` runs a command inside. Leaving the `with` block ends every process there."""

    def __init__(self, require):
        super().__init__(require)
        self.name = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        assert self.name != os.readlink("/proc/self/ns/net")
        assert subprocess.check_output([*self.prefix, "ip", "route", "show"]) == b""

    def processes(self):
        """The command line of each process inside, by its id."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(entry / "ns" / "net") == self.name and int(entry.name) != self.holder.pid:
                    found[int(entry.name)] = (entry / "cmdline").read_text(errors="replace").split("\0")
        return found

    def clear(self):
        found = self.processes()
        for process in found:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        return not found

    def __exit__(self, *exception):
        # The holder goes last: while it lives, no other namespace can have this one's name.
        wait_until(self.clear)
        super().__exit__(*exception)
