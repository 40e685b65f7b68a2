"""Freezes the newest of the releases in tests/compat, from its source tree and an installation of it:

PYTHONPATH=tests python3 tests/compat/record.py PREFIX/bin/levin
"""

import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path

from recipes import PORTABLE, RECIPES, json_keys, option_names, plugin_names, provide_inputs
from support.abi import RELEASES
from support.command import SOURCE, Levin

VERSION, RELEASE = [*RELEASES.items()][-1]
COMMANDS = "fit validate test predict export plan runs tokenize plugins new-plugin check-plugin".split()  # noqa: SIM905


def record_run(levin, name):
    """The run folder of a run that was stopped, and that of one that ran to its end without a break."""
    recipe = RECIPES[name]
    provide_inputs(name, levin.folder)
    for part, steps in (("stopped", recipe.stop), ("finished", recipe.end)):
        report = levin.json("fit", *recipe.starting(steps), *PORTABLE)
        ignored = shutil.ignore_patterns(".*", "previous.*", *(["epoch=*"] if part == "finished" else []))
        shutil.copytree(levin.folder / report["run_dir"], RELEASE / "runs" / name / part, ignore=ignored)
    result = {key: report[key] for key in ("global_step", "metrics", "samples")}
    (RELEASE / "runs" / name / "result.json").write_text(json.dumps(result, indent=2) + "\n")


def record_interface(levin):
    options = {command: sorted(option_names(levin, command)) for command in COMMANDS}
    interface = {"json": json_keys(levin), "options": options, "plugins": plugin_names(levin)}
    (RELEASE / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


def main():
    for part in ("include", "templates", "examples"):
        shutil.copytree(SOURCE / "sdk" / part, RELEASE / part)
    names = [name for name, recipe in RECIPES.items() if recipe.release == VERSION]
    for record in [record_interface, *(functools.partial(record_run, name=name) for name in names)]:
        with tempfile.TemporaryDirectory(prefix="levin-") as folder:
            levin = Levin(folder)
            levin.start = functools.partial(levin.start, program=Path(sys.argv[1]).absolute())
            record(levin)


if __name__ == "__main__":
    main()
