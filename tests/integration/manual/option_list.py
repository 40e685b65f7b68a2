"""Writes the manual's reference of options from the tables in the code. `make option-list` runs it.

A plugin that this build left out keeps the table that the page has for it.
"""

import json
import re
import tempfile
from itertools import groupby
from typing import Any

from support.command import BUILD, PLUGINS, Levin
from support.pages import DOCS

PAGE = DOCS / "reference" / "options.md"
HEAD = """# Options

<!-- `make option-list` writes this page from the tables in the code. -->

These are the options of the core, and then those of [the built-in plugins](#options-of-plugins).
`levin fit --help` lists the same, for the plugins that you name. [Commands](commands.md#writing-options)
says how to write them, on the command line or in a file. A plural is a list, with commas between its items.
"""
PLUGINS_HEAD = """
## Options of plugins

`levin plugins` also lists those that have no options.
"""
# By the values of LEVIN_OPTION_*.
TYPES = {1: "Text", 2: "Boolean", 3: "Integer", 4: "Number", 5: "Duration", 6: "Path"}
LIST = 0x100

Option = dict[str, Any]
Plugin = tuple[str, str]  # Its kind and name.


def range_of(interval: str) -> str:
    low, high = interval[1:-1].split(",")
    # A bound in the billions only guards against overflow.
    if high and float(high) < 1e9:
        return f"in {interval[0]}{low}, {high}{interval[-1]}"
    return f"{'≥' if interval[0] == '[' else '>'} {low}"


def values_of(option: Option) -> str:
    kind, is_list, allowed = TYPES[option["type"] & ~LIST], option["type"] & LIST, option["allowed"]
    if kind == "Text" and allowed:
        return ("Any of " if is_list else "") + ", ".join(f"`{choice}`" for choice in allowed.split("|"))
    return kind + ("s" if is_list else "") + (f" {range_of(allowed)}" if allowed else "")


def table_of(options: list[Option]) -> str:
    rows = ["| Option | Default | Values | Meaning |\n|---|---|---|---|\n"]
    for option in options:
        default = f"`{option['default']}`" if option["default"] else ""
        meaning = re.sub(r"(?<![\w`])(--[\w.=-]*\w)", r"`\1`", option["help"]).replace("*", r"\*").replace("|", r"\|")
        rows.append(f"| `--{option['name']}` | {default} | {values_of(option)} | {meaning} |\n")
    return "".join(rows)


def tables_in(page: str) -> dict[Plugin, str]:
    sections = re.findall(r"^### (\w+): (.*)\n\n((?:\|.*\n)+)", page, re.MULTILINE)
    return {(kind.lower(), name): table for kind, names, table in sections for name in names.split(", ")}


def updated(levin: Levin, page: str) -> str:
    old = tables_in(page)
    plugins = sorted({(each["kind"], each["name"]) for each in levin.json("plugins")} | set(old))
    dumped = levin.run(
        *(word for plugin in plugins for word in plugin),
        program=BUILD / "tests" / "integration" / "manual" / "option_tables",
        env={"LEVIN_PLUGIN_PATH": PLUGINS},
    )
    core, *declared = map(json.loads, dumped.stdout.splitlines())
    sharing: dict[tuple[str, str], list[str]] = {}
    for (kind, name), options in zip(plugins, declared):
        if options != []:
            sharing.setdefault((kind, table_of(options) if options else old[kind, name]), []).append(name)
    parts = [HEAD]
    parts += (f"\n## {title}\n\n{table_of(list(rows))}" for title, rows in groupby(core, lambda row: row["title"]))
    parts.append(PLUGINS_HEAD)
    parts += (f"\n### {kind.title()}: {', '.join(names)}\n\n{table}" for (kind, table), names in sharing.items())
    return "".join(parts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        PAGE.write_text(updated(Levin(folder), PAGE.read_text()))
