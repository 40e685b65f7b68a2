"""The headers and the exported symbols: fit for any compiler, and only ever grown since 1.0."""

import re
import struct

import pytest
from support.abi import RELEASES, Abi
from support.command import SOURCE
from support.installed import CC, CXX, SANITIZERS, build_plugin, call
from support.small import RUN

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wundef", "-Werror"]


@pytest.fixture(scope="module")
def today(prefix, tmp_path_factory):
    return Abi(prefix.include, tmp_path_factory.mktemp("abi"))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return {version: Abi(folder / "include", tmp_path_factory.mktemp("abi")) for version, folder in RELEASES.items()}


@pytest.fixture(params=RELEASES)
def frozen(request, released):
    return released[request.param]


@pytest.mark.parametrize("compiler", [[*CC, "-xc", "-std=c11"], [*CXX, "-xc++", "-std=c++17"]], ids=["C11", "C++17"])
def test_each_header_is_installed_and_compiles_on_its_own(prefix, tmp_path, compiler):
    for header in (SOURCE / "sdk" / "include" / "levin").iterdir():
        (tmp_path / f"{header.stem}.c").write_text(f"#include <levin/{header.name}>\n" * 2)
    call(*compiler, *STRICT, *prefix.flags("--cflags", "levin-plugin"), "-fsyntax-only", *tmp_path.iterdir())


def test_a_plugin_in_cxx_loads_and_runs(levin, prefix):
    source = SOURCE / "tests" / "integration" / "sdk" / "programs" / "in_cxx.cpp"
    build_plugin(source, levin.folder / "in_cxx.so", "-std=c++17", *STRICT, include=prefix.include, compiler=CXX)
    report = levin.json("fit", *RUN, "--plugin-dir=.", "--callbacks=in_cxx")
    assert report["metrics"]["steps_seen"] == report["global_step"] == 4


def test_structs_have_only_grown_and_only_those_that_may(today, frozen):
    assert len(frozen.structs) > 40
    for name, old in frozen.structs.items():
        new = today.structs[name]
        assert new.fields[: len(old.fields)] == old.fields, name
        assert old.grows or new == old, name
        assert all(offset >= old.size for _, _, offset, _ in new.fields[len(old.fields) :]), name


def test_a_struct_that_may_grow_ends_without_padding_and_is_held_by_pointer(today):
    growing = {name: each for name, each in today.structs.items() if each.grows}
    for name, each in growing.items():
        _, _, offset, size = each.fields[-1]
        assert offset + size == each.size or struct.calcsize("P") < 8, name
    declarations = " ".join(
        [*today.prototypes, *(field[1] for each in today.structs.values() for field in each.fields)]
    )
    assert not re.findall(rf"\b({'|'.join(growing)}) \w", declarations)


def test_constants_functions_and_names_are_as_they_were(today, frozen):
    assert len(frozen.constants) > 100 and len(frozen.prototypes) > 20
    assert frozen.constants.items() <= today.constants.items()
    assert frozen.prototypes <= today.prototypes
    assert frozen.names <= today.names


def symbols(path, *options):
    """The global symbols that a file defines, but for those that a sanitizer adds."""
    lines = call("nm", "--defined-only", "--extern-only", "--format=posix", *options, path).splitlines()
    names = {line.split()[0] for line in lines if not line.endswith(":")}
    return {name for name in names if not (SANITIZERS and "asan" in name)}


def test_the_libraries_export_what_the_headers_declare_under_the_maps_versions(prefix, today, released):
    nodes = re.findall(r"(LEVIN_[\d.]+) {\s*global:(.*?)(?:local:|})", (SOURCE / "sdk" / "levin.map").read_text(), re.S)
    versions = {name: version for version, body in nodes for name in re.findall(r"\w+", body)}
    assert versions.keys() == today.functions.keys() - {"levin_plugin_entry_v1"}
    for version, frozen in released.items():
        so_far = {name for name in versions if versions[name] <= f"LEVIN_{version}"}
        assert so_far == versions.keys() & frozen.functions.keys()
    exported = {name for name in symbols(prefix.lib / "liblevin.so", "--dynamic") if not name.startswith("LEVIN_")}
    assert exported == {f"{name}@@{version}" for name, version in versions.items()}
    assert symbols(prefix.lib / "liblevin.a") == versions.keys()
    assert "[liblevin.so.1]" in call("readelf", "--dynamic", prefix.lib / "liblevin.so")


def test_a_built_in_plugin_asks_for_its_own_releases_abi(prefix):
    """It reads the newest fields without a test, so an older Levin must not load it."""
    note = re.compile(rb"\x01\0\0\0Levin\0\0\0(....)", re.S)
    asked = {struct.unpack("HH", note.search(path.read_bytes())[1]) for path in prefix.plugins.glob("*.so")}
    header = (prefix.include / "levin" / "types.h").read_text()
    assert asked == {tuple(map(int, re.findall(r"#define LEVIN_ABI_M\w+ (\d+)", header)))}


def test_a_built_in_plugin_exports_its_entry_alone_and_needs_nothing_of_the_core(prefix):
    plugins = sorted(prefix.plugins.glob("*.so"))
    entries = []
    for line in call("nm", "--dynamic", "--format=posix", "--print-file-name", *plugins).splitlines():
        path, name, kind = re.match(r"(.*): (\S+) (\S)", line).groups()
        if kind in "Uwv":
            assert not name.startswith("levin_"), line
        elif not (SANITIZERS and "asan" in name):
            entries.append((path, name))
    assert entries == [(str(path), "levin_plugin_entry_v1") for path in plugins] != []
