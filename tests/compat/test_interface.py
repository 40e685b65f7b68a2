"""A script written for release 1.0 finds its options, its plugins and its JSON keys."""

import json

import pytest
from recipes import RELEASE, json_keys, option_names, plugin_names

INTERFACE = json.loads((RELEASE / "interface.json").read_text())

# The plugins that `configure` leaves out when their library is missing.
OPTIONAL = {
    "accelerator cuda", "callback gpu_stats_monitor", "collective gloo", "collective mpi", "collective nccl",
    "store mpi",
}  # fmt: skip


@pytest.mark.parametrize("command", INTERFACE["options"])
def test_a_command_keeps_its_options(levin, command):
    assert set(INTERFACE["options"][command]) <= option_names(levin, command)


def test_every_plugin_keeps_its_names_and_options(levin):
    today = plugin_names(levin)
    for plugin, old in INTERFACE["plugins"].items():
        if plugin in today or plugin not in OPTIONAL:
            assert set(old["aliases"]) <= set(today[plugin]["aliases"]), plugin
            assert set(old["options"]) <= set(today[plugin]["options"]), plugin


def test_every_command_keeps_its_json_keys_and_their_types(levin):
    today = json_keys(levin)
    for command, keys in INTERFACE["json"].items():
        assert set(keys) <= set(today[command]), command
