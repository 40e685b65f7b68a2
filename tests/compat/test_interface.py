"""A script written for any release finds its options, its plugins and its JSON keys."""

import json

import pytest
from recipes import json_keys, option_names, plugin_names
from support.abi import RELEASES

INTERFACES = [json.loads((release / "interface.json").read_text()) for release in RELEASES.values()]

# The plugins that `configure` leaves out when their library is missing.
OPTIONAL = {
    "accelerator cuda", "callback gpu_stats_monitor", "collective gloo", "collective mpi", "collective nccl",
    "store mpi", "data images", "hub hf", "logger mlflow", "model pt2", "tokenizer huggingface",
}  # fmt: skip


@pytest.mark.parametrize("command", INTERFACES[-1]["options"])
def test_a_command_keeps_its_options(levin, command):
    old = {option for interface in INTERFACES for option in interface["options"].get(command, [])}
    assert old <= option_names(levin, command)


def test_every_plugin_keeps_its_names_and_options(levin):
    today = plugin_names(levin)
    for plugin, old in (entry for interface in INTERFACES for entry in interface["plugins"].items()):
        if plugin in today or plugin not in OPTIONAL:
            assert set(old["aliases"]) <= set(today[plugin]["aliases"]), plugin
            assert set(old["options"]) <= set(today[plugin]["options"]), plugin


def test_every_command_keeps_its_json_keys_and_their_types(levin):
    today = json_keys(levin)
    for command, keys in (entry for interface in INTERFACES for entry in interface["json"].items()):
        assert set(keys) <= set(today[command]), command
