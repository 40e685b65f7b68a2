"""Where plugins are found, which one wins, and which files are refused without being run."""

import os
import shutil
import struct
from pathlib import Path

import pytest
from support.command import PLUGINS
from support.installed import build_plugin
from support.small import RUN

CANARY = Path(__file__).with_name("canary.c")

# Offsets in levin_identity, which follows the note's owner.
ABI_MAJOR, ABI_MINOR, KIND, NAME, VERSION = 0, 2, 4, 12, 108


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The bytes of the canary, and of its variants."""
    folder = tmp_path_factory.mktemp("canary")
    return {
        variant: build_plugin(CANARY, folder / f"{variant}.so", f"-D{variant.upper()}").read_bytes()
        for variant in ("sound", "foreign", "unresolved")
    }


def patch(data, offset, value):
    return data[:offset] + value + data[offset + len(value) :]


def with_identity(data, offset, value):
    return patch(data, data.index(b"Levin\0\0\0\1\0") + 8 + offset, value)


def drop(folder, data, name="callback_canary.so"):
    folder.mkdir(0o755, parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    (folder / name).chmod(0o644)
    return folder / name


def listed(levin, *options, **run):
    return {entry["path"]: entry for entry in levin.json("plugins", *options, **run)}


def logged_number(levin, *options, **run):
    return levin.json("fit", *RUN, *options, **run)["metrics"].get("number")


# The folder, and the options and variables that make Levin search it.
PLACES = {
    "option": ("given", ["--plugin-dir=given"], {}),
    "variable": ("second", [], {"LEVIN_PLUGIN_PATH": "{}/missing::{}/second"}),
    "xdg": ("xdg/levin/plugins", [], {}),
    "home": ("home/.local/share/levin/plugins", [], {"XDG_DATA_HOME": "", "HOME": "{}/home"}),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_file_in_a_searched_folder_is_listed_unloaded_and_can_be_selected(levin, built, place):
    folder, options, variables = PLACES[place]
    env = {name: value.replace("{}", str(levin.folder)) for name, value in variables.items()}
    path = drop(levin.folder / folder, built["sound"], "any name")
    entry = listed(levin, *options, env=env)[str(path)]
    assert [entry[key] for key in ("kind", "name", "version", "status")] == ["callback", "canary", "0.3", "ok"]
    assert logged_number(levin, *options, env=env) is None
    assert not (levin.folder / "loaded").exists()
    assert logged_number(levin, *options, "--callbacks=canary", env=env) == 7
    assert (levin.folder / "loaded").exists()


def test_an_alias_selects_it_with_either_dash(levin, built):
    drop(levin.folder / "given", built["sound"])
    assert logged_number(levin, "--plugin-dir=given", "--callbacks=yellow-bird", "--canary.number=3") == 3


def test_the_current_folder_is_never_searched(levin, built):
    drop(levin.folder, built["sound"])
    drop(levin.folder / "levin" / "plugins", built["sound"])
    message = levin.refusal("fit", "--callbacks=canary", env={"LEVIN_PLUGIN_PATH": ":", "XDG_DATA_HOME": "."})
    assert "there is no callback plugin 'canary'" in message


def test_a_missing_plugin_dir_is_an_error(levin):
    assert "nowhere" in levin.refusal("plugins", "--plugin-dir=nowhere")


def test_the_first_folder_wins_and_the_others_are_shadowed(levin, built):
    folders = ["one", "two", "three", "xdg/levin/plugins"]
    # Each copy has its own default, and the name of a built-in callback.
    renamed = with_identity(built["sound"], NAME, b"throughput\0")
    paths = [
        drop(levin.folder / folder, renamed.replace(b"7.000", b"%d.000" % index))
        for index, folder in enumerate(folders, 1)
    ] + [PLUGINS.resolve() / "callback_throughput.so"]
    env = {"LEVIN_PLUGIN_PATH": levin.folder / "three"}
    entries = listed(levin, "--plugin-dir=one,two", env=env)
    assert [entries[str(path)]["status"] for path in paths] == ["ok"] + ["shadowed"] * 4
    assert all(str(paths[0]) in entries[str(path)]["reason"] for path in paths[1:])
    assert logged_number(levin, "--callbacks=throughput", "--plugin-dir=two,one", env=env) == 2
    assert logged_number(levin, "--callbacks=throughput", env=env) == 3
    assert logged_number(levin, "--callbacks=throughput") == 4


def test_a_refused_file_shadows_nothing(levin, built):
    drop(levin.folder / "one", with_identity(built["sound"], ABI_MINOR, b"\x63"))
    drop(levin.folder / "two", built["sound"])
    assert logged_number(levin, "--plugin-dir=one,two", "--callbacks=canary") == 7


# How to make the file from the sound one, and the reason that is due.
FAULTS = {
    "text": (lambda _: b"not a library\n", "not an ELF shared object"),
    "empty": (lambda _: b"", "not an ELF shared object"),
    "header alone": (lambda data: data[:40], "truncated"),
    "half": (lambda data: data[: len(data) // 2], "truncated"),
    "last byte lost": (lambda data: data[:-1], "truncated"),
    "other machine": (lambda data: patch(data, 18, struct.pack("<H", 22)), "another kind of machine"),
    "other word size": (lambda data: patch(data, 4, b"\1"), "another kind of machine"),
    "object file": (lambda data: patch(data, 16, b"\1"), "link it with -shared"),
    "newer major": (lambda data: with_identity(data, ABI_MAJOR, b"\2"), "newer plugin ABI, 2.0"),
    "newer minor": (lambda data: with_identity(data, ABI_MINOR, b"\x63"), "newer plugin ABI, 1.99"),
    "unknown kind": (lambda data: with_identity(data, KIND, b"\x63"), "its kind, 99"),
    "odd name": (lambda data: with_identity(data, NAME, b"../\x1b"), "its name is not made of"),
    "endless version": (lambda data: with_identity(data, VERSION, b"9" * 16), "too long"),
}


def assert_refused(levin, path, reason):
    option = f"--plugin-dir={path.parent}"
    entry = listed(levin, option)[str(path)]
    assert entry["status"] == "refused" and reason in entry["reason"]
    message = levin.refusal("fit", option, "--callbacks=canary")
    assert reason in message and str(path) in message
    assert not (levin.folder / "loaded").exists()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_or_unsuitable_file_is_refused_before_it_runs(levin, built, fault):
    damage, reason = FAULTS[fault]
    assert_refused(levin, drop(levin.folder / "given", damage(built["sound"])), reason)


def test_a_foreign_library_is_refused_before_it_runs(levin, built):
    assert_refused(levin, drop(levin.folder / "given", built["foreign"]), "not a Levin plugin")


def test_what_anyone_could_replace_is_refused_before_it_runs(levin, built):
    path = drop(levin.folder / "given", built["sound"])
    path.chmod(0o646)
    assert_refused(levin, path, "it is world-writable")
    path.chmod(0o644)
    path.parent.chmod(0o1777)
    assert_refused(levin, path, "its folder is world-writable")
    link = levin.folder / "links" / path.name
    link.parent.mkdir(0o755)
    link.symlink_to(path)
    assert_refused(levin, link, "its folder is world-writable")


def test_a_pipe_is_refused_without_waiting_for_a_writer(levin):
    (levin.folder / "given").mkdir(0o755)
    os.mkfifo(levin.folder / "given" / "canary.so")
    assert_refused(levin, levin.folder / "given" / "canary.so", "not a regular file")


def test_a_bad_file_disturbs_no_run_that_does_not_need_it(levin, built):
    for index, (damage, _) in enumerate(FAULTS.values()):
        drop(levin.folder / "given", damage(built["sound"]), f"{index}.so")
    assert "refused" not in levin.run("fit", *RUN, "--plugin-dir=given").stderr
    table = levin.run("plugins", "--plugin-dir=given").stdout
    assert table.count("refused: ") == len(FAULTS) and "\x1b" not in table


def test_a_plugin_that_cannot_be_loaded_gets_the_loaders_reason(levin, built):
    drop(levin.folder / "given", built["unresolved"])
    assert "undefined symbol: defined_nowhere" in levin.refusal("fit", "--plugin-dir=given", "--callbacks=canary")


@pytest.fixture
def moved(levin, prefix):
    root = shutil.copytree(prefix.root, levin.folder / "else where", symlinks=True, copy_function=os.link)
    return root / "bin" / "levin", root / prefix.plugins.relative_to(prefix.root)


def test_a_moved_prefix_uses_its_own_plugins_also_through_a_link(levin, built, moved):
    program, plugins = moved
    drop(plugins, built["sound"])
    (levin.folder / "link").symlink_to(program)
    entries = listed(levin, program=levin.folder / "link")
    assert {(Path(path).parent, entry["status"]) for path, entry in entries.items()} == {(plugins, "ok")}
    assert logged_number(levin, "--callbacks=canary", "--strategy=ddp", program=program) == 7


def test_a_strangers_folder_beside_the_program_is_not_taken_for_the_installed_one(levin, moved, require):
    require(os.geteuid() == 0, "only root can give a folder away")
    program, plugins = moved
    os.chown(plugins, 65534, -1)
    assert not any(Path(path).parent == plugins for path in listed(levin, program=program))
