"""A clone of the committed source, built in its own tree with Clang."""

import shutil

import pytest
from support.command import SOURCE
from support.installed import call
from support.release import assert_stands_alone, make

pytestmark = pytest.mark.release


@pytest.fixture
def clone(require, tmp_path):
    require((SOURCE / ".git").exists(), "the source is not a git checkout")
    call("git", "clone", "--quiet", SOURCE.as_uri(), tmp_path / "clone")
    return tmp_path / "clone"


def test_configure_names_the_autotools_that_are_missing(levin, clone):
    tools = levin.folder / "tools"
    tools.mkdir()
    for name in ("dirname", "autoconf", "pkg-config"):
        (tools / name).symlink_to(shutil.which(name))
    stderr = levin.run(program=clone / "configure", env={"PATH": tools}, status=1).stderr
    assert stderr.endswith("apt-get install automake libtool\n")


def test_a_clang_build_passes_leaves_git_clean_and_trains_once_the_clone_is_deleted(levin, clone, require):
    require(shutil.which("clang++"), "Clang is missing (Debian: clang libomp-dev)")
    root = levin.folder / "prefix"
    call("./configure", "-q", "--enable-werror", f"--prefix={root}", "CC=clang", "CXX=clang++", cwd=clone)
    assert " passed" in make(clone, "check")
    make(clone, "install")
    assert call("git", "status", "--porcelain", cwd=clone) == ""
    shutil.rmtree(clone)
    assert "clang version" in call("readelf", "--string-dump=.comment", root / "bin" / "levin")
    assert_stands_alone(levin, root)
