"""A small run with everything that makes resuming hard, for the trainer's tests."""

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
