"""The runs and the interface that are recorded of a release, shared by record.py and the tests."""

import re
from dataclasses import dataclass
from pathlib import Path

from support.installed import build_plugin

RELEASE = Path(__file__).with_name("1.0")

# The portable kernels on one thread give the same bits on every x86-64 processor.
PORTABLE = ["--accelerator=cpu", "--accelerator.instructions=portable", "--threads=1"]
SIZES = "--data.samples=43 --data.val-samples=9 --data.test-samples=7"


@dataclass
class Recipe:
    stored: str  # The options that a checkpoint supplies.
    repeated: str  # The options that a resume must give again.
    stop: int  # The step of the first checkpoint.
    end: int
    exact: bool = True  # False if it calls oneDNN, whose kernels depend on the processor.

    def resuming(self, steps=None):
        return [*self.repeated.split(), "--log-every-n-steps=1", f"--max-steps={steps or self.end}"]

    def starting(self, steps=None):
        return [*self.stored.split(), *self.resuming(steps)]


RECIPES = {
    "cnn": Recipe(
        f"--model=cnn --model.channels=3,4 --model.hidden=7 --model.dropout=0.25 {SIZES} --data.shape=2,8,8 "
        "--data.classes=3 --batch-size=4 --accumulate-grad-batches=2 --seed=3 --optimizer=sgd --optimizer.lr=0.05 "
        "--optimizer.momentum=0.9 --lr-scheduler=linear --lr-scheduler.total-steps=14",
        "",
        stop=4,
        end=14,
    ),
    "gpt": Recipe(
        f"--model=gpt --model.layers=1 --model.heads=2 --model.width=8 --model.context=6 --model.vocab=256 {SIZES} "
        "--batch-size=8 --seed=4 --gradient-clip-val=0.5 --freeze=wte --no-decay=*.bias,*ln_* --optimizer.eps=1e-4 "
        "--lr-scheduler=cosine --lr-scheduler.warmup-steps=2 --lr-scheduler.total-steps=14",
        "",
        stop=8,
        end=14,
    ),
    # Early stopping ends this run, with a count of bad epochs that began before the first checkpoint.
    "table": Recipe(
        "--data.target=kind --data.ignore=id --val-split=0.25 --model.hidden=6 --batch-size=10 --seed=5 "
        "--optimizer=adam --optimizer.lr=0.05 --lr-scheduler=step --lr-scheduler.total-steps=60",
        "--data=table.csv --callbacks=lr_monitor --model-checkpoint.monitor=val_loss "
        "--model-checkpoint.save-top-k=3 --early-stopping.patience=3 --early-stopping.min-delta=0.05",
        stop=6,
        end=60,
    ),
    "every_layer": Recipe(
        f"--model=every_layer {SIZES} --data.shape=2,6,6 --data.classes=3 --batch-size=8 --seed=6 "
        "--optimizer=sgd --optimizer.lr=0.05 --lr-scheduler.total-steps=9",
        "--plugin-dir=.",
        stop=4,
        end=9,
        exact=False,
    ),
}


def provide_inputs(name, folder):
    """Puts the files that a recipe needs into the folder where it runs."""
    if name == "table":
        (folder / "table.csv").write_bytes((RELEASE / "table.csv").read_bytes())
    if name == "every_layer":
        # Its dropout is keyed by the order in which the compiler evaluates arguments, and GCC's was recorded.
        source, plugin = RELEASE / "every_layer.c", folder / "every_layer.so"
        build_plugin(source, plugin, "-lm", include=RELEASE / "include", compiler=["gcc"])


def key_paths(value, path=""):
    """Each key of a JSON value, as `outer.inner: type`."""
    if isinstance(value, dict):
        return {each for key in value for each in key_paths(value[key], f"{path}.{key}".lstrip("."))}
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, f"{path}[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def json_keys(levin):
    """The keys of each command's --json."""
    gpt = RECIPES["gpt"]
    reports = {"fit": levin.json("fit", *gpt.starting(1), "--data=synthetic"), "plan": levin.json("plan")}
    stored = f"--ckpt-path={reports['fit']['checkpoint']}"
    reports["validate"] = levin.json("validate", stored)
    reports["test"] = levin.json("test", stored)
    reports["predict"] = levin.json("predict", stored, "--output=predictions.csv")
    reports["export"] = levin.json("export", stored, "--output=weights.safetensors")
    reports["plugins"] = levin.json("plugins")
    [sgd] = [entry["path"] for entry in reports["plugins"] if entry["name"] == "sgd"]
    reports["check-plugin"] = levin.json("check-plugin", sgd)
    return {command: sorted(key_paths(report)) for command, report in reports.items()}


def option_names(levin, *arguments):
    return set(re.findall(r"^  (--[\w.-]+)", levin.run(*arguments, "--help").stdout, re.M))


def plugin_names(levin):
    """Each plugin's aliases and options, by `kind name`."""
    plugins = {}
    for entry in levin.json("plugins"):
        kind, name = entry["kind"], entry["name"]
        option = {"callback": "callbacks", "schedule": "lr-scheduler"}.get(kind, kind)
        own = f"--{name.replace('_', '-') if kind in ('logger', 'callback') else option}."
        choice = f"--{option}={name}"
        # No option chooses these: the environment does, or a model's name.
        options = [] if kind in ("store", "hub") else option_names(levin, "fit", choice)
        plugins[f"{kind} {name}"] = {
            "aliases": sorted(re.findall(r"[\w-]+", entry["aliases"] or "")),
            "options": sorted(option for option in options if option.startswith(own)),
        }
    return plugins
