"""Builds Levin afresh from a copy of its source, for the release tests."""

import os
from pathlib import Path

from support.installed import Prefix, call
from support.parity import assert_parity


def make(folder, *words, env=None):
    # A build that lacks an optional part must skip that part's tests, which CI would forbid. The
    # flags that picked a release test would pick none of the inner ones.
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    return call("make", "-s", jobs, *words, cwd=folder, env={"CI": "", "PYTEST_FLAGS": ""} | (env or {}))


def unpack(tarball, folder):
    call("tar", "-xf", tarball, cwd=folder)
    return folder / tarball.name.removesuffix(".tar.gz")


def files_in(folder):
    """Everything but the folders, by relative name."""
    found = (path for path in Path(folder).rglob("*") if path.is_symlink() or not path.is_dir())
    return {str(path.relative_to(folder)) for path in found}


def assert_stands_alone(levin, root):
    """The Levin installed in `root` trains as PyTorch does, and a plugin can be made for it."""
    prefix = Prefix(root)
    plugins = levin.json("plugins", program=prefix.program)
    assert {(plugin["status"], Path(plugin["path"]).parent) for plugin in plugins} == {("ok", prefix.plugins)}
    levin.run("new-plugin", "strategy", "mine", program=prefix.program)
    make(levin.folder / "mine", "install", env=prefix.env | {"XDG_DATA_HOME": levin.env["XDG_DATA_HOME"]})
    for model, strategy in [("cnn", "ddp"), ("gpt", "ddp_fully_sharded"), ("mlp", "mine")]:
        report = assert_parity(levin, model, "sgd", f"--strategy={strategy}", "--devices=2", program=prefix.program)
        assert (report["strategy"], report["world_size"]) == (strategy, 2)
