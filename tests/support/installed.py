"""Installs the build under test, and compiles against the result as an outsider would."""

import os
import shlex
import subprocess
from pathlib import Path

from support.command import BUILD, SOURCE

CC = shlex.split(os.environ.get("CC", "cc"))
CXX = shlex.split(os.environ.get("CXX", "c++"))
SANITIZERS = shlex.split(os.environ.get("LEVIN_SANITIZERS", ""))
CFLAGS = ["-O0", "-Wall", "-Wextra", "-Werror", *SANITIZERS]

# What an outer make hands down would make an inner one join its jobs and take its variables.
MAKE_VARIABLES = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")


def call(*words, env=None, cwd=None):
    """Runs a tool that must succeed, and returns its standard output."""
    inherited = {name: value for name, value in os.environ.items() if name not in MAKE_VARIABLES}
    done = subprocess.run(
        [str(word) for word in words],
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"{shlex.join(done.args)} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


class Prefix:
    """An installed Levin: `root` is the prefix, and `env` makes a shell and pkg-config find it."""

    def __init__(self, root):
        self.root = Path(root)
        self.program = self.root / "bin" / "levin"
        [pkgconfig] = self.root.glob("lib*/**/pkgconfig")
        self.lib = pkgconfig.parent
        self.plugins = self.lib / "levin" / "plugins"
        self.include = self.root / "include"
        self.examples = self.root / "share" / "doc" / "levin" / "examples"
        self.env = {
            "PATH": f"{self.program.parent}{os.pathsep}{os.environ['PATH']}",
            "PKG_CONFIG_PATH": str(pkgconfig),
        }

    def flags(self, *arguments):
        """What pkg-config answers, as words."""
        return shlex.split(call("pkg-config", *arguments, env=self.env))


def install(staging):
    """Runs `make install` with `staging` as DESTDIR. So the prefix is also one that was moved."""
    one_at_a_time = ["flock", BUILD / "Makefile"]
    call(*one_at_a_time, "make", "-s", "-C", BUILD, f"-j{os.cpu_count()}", "install", f"DESTDIR={staging}")
    [program] = Path(staging).glob("**/bin/levin")
    return Prefix(program.parents[1])


def build_plugin(source, output, *flags, include=SOURCE / "sdk" / "include", compiler=CC):
    call(*compiler, *CFLAGS, f"-I{include}", "-fPIC", "-fvisibility=hidden", "-shared", source, "-o", output, *flags)
    Path(output).chmod(0o644)
    return Path(output)
