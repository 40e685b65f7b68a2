"""The manual's recipe for a user without root: conda-forge's packages alone, on glibc 2.28."""

import os
import platform
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support import pages
from support.command import SOURCE
from support.installed import Prefix, call
from support.parity import MODELS, assert_parity

pytestmark = pytest.mark.release


@pytest.fixture
def home(require):
    """A home folder, outside pytest's, which only their owner can enter."""
    require(shutil.which("micromamba"), "micromamba is missing")
    require((SOURCE / ".git").exists(), "the source is not a git checkout")
    require(platform.machine() == "x86_64", "the recipe is for x86-64")
    with tempfile.TemporaryDirectory(prefix="levin-home-") as folder:
        yield Path(folder)


def follow_recipe(home):
    call("git", "clone", "--quiet", SOURCE.as_uri(), home / "source")
    [recipe] = [block for block in pages.blocks(pages.DOCS / "guides/install.md") if block.title]
    as_user = []
    if os.getuid() == 0:
        call("chown", "-R", "nobody", home)
        as_user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
    # The sysroot holds a real glibc 2.28, and with its loader the program runs on that one.
    glibc = home / "levin" / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    env = {
        "HOME": home,
        "PATH": f"{Path(shutil.which('micromamba')).parent}:/usr/bin:/bin",
        "LDFLAGS": f"-Wl,--dynamic-linker={glibc}/ld-linux-x86-64.so.2 -Wl,-rpath,{glibc}",
        "with_cuda": "no",
    }
    call(*as_user, "sh", "-ec", recipe.text, cwd=home / "source", env=env)
    shutil.rmtree(home / "source")
    return Prefix(home / "levin")


def test_the_recipe_gives_a_levin_that_trains_with_no_library_of_the_system(levin, home):
    prefix = follow_recipe(home)
    plugins = levin.json("plugins", program=prefix.program)
    assert {plugin["status"] for plugin in plugins} == {"ok"}
    assert {"idx", "arrays", "csv", "images"} <= {plugin["name"] for plugin in plugins}
    for model in MODELS:
        layout = ["--strategy=ddp_sharded", "--devices=2"]
        env = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": levin.folder / "loader"}
        assert_parity(levin, model, "sgd", *layout, program=prefix.program, env=env)
    traces = "".join(path.read_text() for path in levin.folder.glob("loader.*"))
    loaded = {Path(path).resolve() for path in re.findall(r"calling init: (\S+)", traces)}
    assert "libc-2.28.so" in {path.name for path in loaded}
    assert [path for path in loaded if not path.is_relative_to(prefix.root.resolve())] == []
