"""A small run with everything that makes resuming hard, for the trainer's tests."""

import json

from support import tensors
from support.command import BUILD

MEDDLER = f"--plugin-dir={BUILD / 'tests' / 'integration' / 'trainer' / '.libs'}"

# 103 shuffled samples make 7 steps an epoch, and the last has 7 samples.
STEPS_PER_EPOCH = 7
SMALL = [
    "--model.hidden=17,9",
    "--model.dropout=0.25",
    "--data.samples=103",
    "--data.val-samples=21",
    "--data.test-samples=13",
    "--data.shape=11",
    "--data.classes=3",
    "--global-batch-size=16",
    "--lr-scheduler=cosine",
    "--lr-scheduler.warmup-steps=3",
    "--seed=5",
]
QUIET = ["--threads=1", "--enable-progress-bar=false"]


def ranks(count, strategy="ddp"):
    return [f"--strategy={strategy}", f"--devices={count}"] if count > 1 else []


def meddle(**settings):
    return [MEDDLER, *(f"--meddler.{name.replace('_', '-')}={int(value)}" for name, value in settings.items())]


def state(levin, report):
    """The weights and optimizer state that a run ended with."""
    return tensors.load(levin.folder / report["checkpoint"])


def saved_step(path):
    """The step that a checkpoint holds."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return json.loads(header["__metadata__"]["levin.position"])["step"]


def contents(folder):
    """The bytes of every file below a folder, by relative name, apart from the locks."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
