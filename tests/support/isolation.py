"""A network namespace with loopback and nothing else, for launchers that listen widely or call home."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from support.command import wait_until


def can_isolate():
    if not all(shutil.which(tool) for tool in ("unshare", "nsenter", "ip", "hostname")):
        return False
    return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


class Island:
    """`prefix` runs a command inside. Leaving the `with` block ends every process there."""

    def __enter__(self):
        # With this host name, nothing asks a name server for it.
        script = "ip link set lo up && hostname localhost && echo up && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self.holder.stdout.readline() == "up\n"
        self.name = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        assert self.name != os.readlink("/proc/self/ns/net")
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]
        assert subprocess.check_output([*self.prefix, "ip", "route", "show"]) == b""
        return self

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

    def __exit__(self, *_):
        # The holder goes last: while it lives, no other namespace can have this one's name.
        wait_until(self.clear)
        self.holder.communicate()
