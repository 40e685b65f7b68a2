"""The release tarball: what it holds, and a build of it with nothing optional."""

import os
import shutil
import tarfile
from types import SimpleNamespace

import pytest
from support.command import BUILD, SOURCE
from support.installed import call
from support.release import assert_stands_alone, files_in, make, unpack

pytestmark = pytest.mark.release
MINIMAL = ["--without-cuda", "--without-mpi", "--without-gloo"]


def broken(folder, names, text):
    """A folder of files that fail whoever uses them, to stand before the real ones in a search path."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


def test_it_holds_every_tracked_file_but_those_for_a_checkout(tarball, require):
    require((SOURCE / ".git").exists(), "the source is not a git checkout")
    tracked = call("git", "ls-files", cwd=SOURCE).splitlines()
    wanted = {name for name in tracked if "/." not in f"/{name}" and name != "build-aux/lint"}
    with tarfile.open(tarball) as archive:
        held = {member.name.partition("/")[2] for member in archive if not member.isdir()}
    assert wanted - held == set()
    generated = {name for name in held - wanted if not name.startswith("build-aux/")}
    assert generated == {"Makefile.in", "aclocal.m4"}


@pytest.mark.parametrize(
    ("headers", "options", "packages"),
    [
        (["yaml.h", "dnnl.h", "zip.h"], [*MINIMAL, "--with-libzip"], "libyaml-dev libdnnl-dev libzip-dev"),
        (["gloo/alltoall.h"], ["--with-gloo"], "libgloo-dev"),
        (["mpi.h"], ["--with-mpi"], "libopenmpi-dev"),
    ],
)
def test_configure_names_the_packages_that_are_missing(levin, tarball, headers, options, packages):
    absent = broken(levin.folder / "absent", headers, "#error This header is missing.\n")
    configure = unpack(tarball, levin.folder) / "configure"
    stderr = levin.run(*options, f"CPPFLAGS=-I{absent}", program=configure, status=1).stderr
    assert f"apt-get install {packages}" in stderr


def test_configure_refuses_a_library_that_is_too_old(levin, tarball):
    older = "#include_next <xxhash.h>\n#undef XXH_VERSION_NUMBER\n#define XXH_VERSION_NUMBER 703\n"
    headers = broken(levin.folder / "older", ["xxhash.h"], older)
    configure = unpack(tarball, levin.folder) / "configure"
    stderr = levin.run(*MINIMAL, f"CPPFLAGS=-I{headers}", program=configure, status=1).stderr
    assert "missing or too old: xxHash 0.8 or later." in stderr


def test_a_missing_optional_library_leaves_out_only_its_plugins(levin, tarball):
    absent = broken(levin.folder / "absent", ["zip.h", "zlib.h"], "#error This header is missing.\n")
    source = unpack(tarball, levin.folder)
    summary = call("./configure", "-q", *MINIMAL, f"CPPFLAGS=-I{absent}", "CFLAGS=-O0", cwd=source)
    assert "no (install libzip-dev, or conda-forge's libzip), so without data/arrays" in summary
    make(source)
    program = source / "bin" / "levin"
    assert levin.json("fit", "--max-steps=2", program=program)["global_step"] == 2
    assert "built without zlib" in levin.refusal("fit", "--data=idx", program=program)
    (levin.folder / "data.npz").write_bytes(b"PK\3\4\0\0")
    assert "built without some" in levin.refusal("fit", "--data=data.npz", program=program)


def test_distcheck_passes():
    assert "archives ready for distribution" in make(BUILD, "distcheck")


@pytest.fixture(scope="module")
def minimal(tarball, tmp_path_factory):
    """One build, outside its source and without the autotools. The last test deletes it."""
    trees = tmp_path_factory.mktemp("trees")
    source, build, root = unpack(tarball, trees), trees / "build", tmp_path_factory.mktemp("prefix")
    unpacked = files_in(source)
    tools = broken(trees / "tools", ["aclocal", "autoconf", "autoheader", "automake", "libtoolize"], "exit 127\n")
    env = {"PATH": f"{tools}:{os.environ['PATH']}"}
    build.mkdir()
    summary = call(source / "configure", "-q", "--enable-werror", f"--prefix={root}", *MINIMAL, cwd=build, env=env)
    make(build, env=env)
    return SimpleNamespace(trees=trees, source=source, build=build, root=root, unpacked=unpacked, summary=summary)


def test_a_minimal_build_says_what_it_left_out(levin, minimal):
    assert all(f"no ({option})" in minimal.summary for option in MINIMAL)
    plugins = levin.json("plugins", program=minimal.build / "bin" / "levin")
    assert [plugin["name"] for plugin in plugins if plugin["kind"] == "collective"] == ["shm"]
    message = levin.refusal("fit", "--accelerator=cuda", program=minimal.build / "bin" / "levin")
    assert "this Levin was built without CUDA" in message


def test_a_minimal_build_passes_make_check_and_writes_nothing_into_the_source(minimal):
    assert " passed" in make(minimal.build, "check")
    assert files_in(minimal.source) == minimal.unpacked


def test_destdir_takes_everything_and_uninstall_leaves_nothing(minimal, tmp_path):
    make(minimal.build, "install", f"DESTDIR={tmp_path}")
    staged = tmp_path / minimal.root.relative_to("/")
    assert {"bin/levin", "share/man/man1/levin.1", "share/doc/levin/docs/clusters/slurm.md"} <= files_in(staged)
    assert len(files_in(tmp_path)) == len(files_in(staged))
    assert list(minimal.root.iterdir()) == []
    make(minimal.build, "uninstall", f"DESTDIR={tmp_path}")
    assert files_in(tmp_path) == set()
    assert list(staged.rglob("*levin*")) == []


def test_a_minimal_build_trains_once_installed_with_both_trees_deleted(levin, minimal):
    make(minimal.build, "install")
    make(minimal.build, "distclean")
    assert files_in(minimal.build) == set()
    shutil.rmtree(minimal.trees)
    assert_stands_alone(levin, minimal.root)
