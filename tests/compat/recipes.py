"""The runs and the interface that are recorded of a release, shared by record.py and the tests."""

import re
import shutil
from dataclasses import dataclass

from support.abi import RELEASES
from support.installed import build_plugin

# The portable kernels on one thread give the same bits on every x86-64 processor.
PORTABLE = ["--accelerator=cpu", "--accelerator.instructions=portable", "--threads=1"]
SIZES = "--data.samples=43 --data.val-samples=9 --data.test-samples=7"


@dataclass
class Recipe:
    stored: str  # The options that a checkpoint supplies.
    repeated: str  # The options that a resume must give again.
    stop: int  # The step of the first checkpoint.
    end: int
    exact: bool = True  # False if it calls oneDNN, whose kernels depend on the processor, or uses instructions.
    release: str = "1.0"
    needs: str = ""  # A plugin that a build may lack.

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
    # Adapters alone, which pin their bf16 base and its tokenizer; samples of several lengths with masked labels.
    "lora": Recipe(
        "--lora.rank=2 --lora.dropout=0.1 --val-split=0.25 --batch-size=4 --seed=7 --optimizer=sgd --optimizer.lr=0.1 "
        "--lr-scheduler=one_cycle --lr-scheduler.total-steps=8",
        "--model=./llama --data=chats.jsonl",
        stop=4,
        end=8,
        exact=False,
        release="1.1",
        needs="tokenizer_huggingface",
    ),
    # Named fields, coupled samples and parameter groups.
    "imported": Recipe(
        "--batch-size=4 --seed=8 --optimizer=sgd --optimizer.lr=0.02 --optimizer.momentum=0.9 "
        "--param-groups.lr-factor=*.bias=0.5 --lr-scheduler.total-steps=7",
        "--model=two_tower.pt2 --data=pairs.npz",
        stop=4,
        end=7,
        exact=False,
        release="1.1",
        needs="model_pt2",
    ),
    # Buffers, class names, augmentation, the loss's options and averaged weights.
    "images": Recipe(
        "--model=resnet --model.channels=3,4,4,5 --model.blocks=1,1,1,1 --data.size=48 --data.augment=crop,flip "
        "--val-split=0.25 --batch-size=6 --seed=9 --label-smoothing=0.1 --class-weights=balanced --optimizer=sgd "
        "--optimizer.lr=0.001 --lr-scheduler.total-steps=5",
        "--data=photos --callbacks=ema --ema.decay=0.5 --metrics=f1",
        stop=3,
        end=5,
        exact=False,
        release="1.1",
        needs="data_images",
    ),
    # A tokenizer of the user's, dropout over padded texts, and a schedule with a state.
    "texts": Recipe(
        "--model=bert --model.layers=1 --model.heads=2 --model.width=8 --model.context=12 --model.dropout=0.2 "
        "--val-split=0.25 --batch-size=5 --seed=10 --optimizer.lr=0.01 --optimizer.eps=1e-3 --lr-scheduler=plateau "
        "--lr-scheduler.patience=1 --lr-scheduler.threshold=0.5 --lr-scheduler.total-steps=12",
        "--data=texts.jsonl --tokenizer=tokenizer.json",
        stop=7,
        end=12,
        exact=False,
        release="1.1",
        needs="tokenizer_huggingface",
    ),
}


def provide_inputs(name, folder):
    """Puts the files that a recipe needs into the folder where it runs."""
    release = RELEASES[RECIPES[name].release]
    if (release / "inputs").exists():
        shutil.copytree(release / "inputs", folder, dirs_exist_ok=True)
    if name == "table":
        shutil.copy(release / "table.csv", folder)
    if name == "every_layer":
        # Its dropout is keyed by the order in which the compiler evaluates arguments, and GCC's was recorded.
        source, plugin = release / "every_layer.c", folder / "every_layer.so"
        build_plugin(source, plugin, "-lm", include=release / "include", compiler=["gcc"])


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
    reports["runs"] = levin.json("runs")
    (levin.folder / "a.txt").write_text("a b")
    tokenizer = f"--tokenizer={RELEASES['1.1'] / 'inputs' / 'tokenizer.json'}"
    reports["tokenize"] = levin.json("tokenize", tokenizer, "--data=a.txt", "--output=a.npy")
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
