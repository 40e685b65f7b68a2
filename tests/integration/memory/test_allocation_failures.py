"""Each allocation of a small fit fails in turn: a clear error, no crash, no leak, and no damaged checkpoint."""

import re
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from support import field_models, tensors
from support.command import BUILD, PLUGINS, SOURCE
from support.installed import SANITIZERS
from support.recordings import FIXTURES

PROGRAM = BUILD / "tests" / "integration" / "memory" / "failing_fit"
LAST = "levin_logs/version_0/checkpoints/last.safetensors"

SYNTHETIC = "--data.samples=8 --data.val-samples=4 --data.test-samples=4 --global-batch-size=4"
TABLE = (
    "--data=../table.csv --data.ignore=id --val-split=0.25 --model.hidden=3 --batch-size=15 --logger=csv,tensorboard "
    "--model-checkpoint.monitor=val_loss --early-stopping.patience=5 --callbacks=lr_monitor "
    "--lr-scheduler=plateau --ema.decay=0.5 --param-groups.lr-factor=layers.0=0.5"
)
FIELDS = "--model=tagger --data=../fields.safetensors --val-split=2"
# The options of each fit, and those of a fit that came before it in the same folder.
FITS = {
    "table": (f"{TABLE} --max-epochs=2", None),
    "resume": (f"{TABLE} --max-epochs=2 --ckpt-path=last", f"{TABLE} --max-epochs=1"),
    "gpt": (f"--config=../gpt.yaml {SYNTHETIC} --num-workers=1 --gradient-clip-val=1 --freeze=wpe", None),
    "cnn": (f"--model=cnn --model.channels=2 --model.hidden=3 --data.shape=1,4,4 {SYNTHETIC}", None),
    "pt2": ("--model=../two_tower/model.pt2 --data=../two_tower/data.npz --batch-size=6", None),
    "fields": (f"{FIELDS} --max-epochs=2 --ckpt-path=last", f"{FIELDS} --max-epochs=1"),
}
COMMON = [f"--plugin-dir={PLUGINS},{field_models.FOLDER}", "--accelerator=cpu", "--threads=1"]


@dataclass
class Outcome:
    allocations: int
    status: int
    leaked: int
    message: str


class FailingFits:
    """Drives failing_fit.c. Each fit runs in a fresh copy of the folder `before`."""

    def __init__(self, levin, process):
        self.levin, self.process, self.folder = levin, process, levin.folder / "fit"
        self.intact = set()
        self.run(0)
        self.clean = self.run(0)
        assert (self.clean.status, self.clean.leaked) == (0, 0), self.clean
        self.weights = tensors.load(self.folder / LAST)
        self.files = self.list_files()
        self.log = (self.folder / LAST).parents[1].joinpath("metrics.csv").read_text()

    def run(self, failing):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.levin.folder / "before", self.folder)
        print(failing, self.folder, file=self.process.stdin, flush=True)
        *numbers, message = self.process.stdout.readline().rstrip("\n").split(" ", 3)
        return Outcome(*map(int, numbers), message)

    def list_files(self):
        return {path.name for path in self.folder.rglob("*") if "tfevents" not in path.name}

    def check(self, outcome):
        assert outcome.status >= 0, outcome.message
        # libzip leaks some blocks that it never hands out, when its own allocation fails.
        assert outcome.leaked == 0 or b"libzip.so" in (self.folder / "stderr").read_bytes(), (
            f"{outcome.leaked} blocks leaked"
        )
        if outcome.status == 0:  # The allocation was one that can be done without.
            tensors.assert_same(tensors.load(self.folder / LAST), self.weights)
            assert (self.folder / LAST).parents[1].joinpath("metrics.csv").read_text() == self.log, "another log"
            assert self.list_files() == self.files, "other files"
        else:
            assert re.search("out of memory|[Cc]annot allocate", outcome.message), outcome.message
        assert not list(self.folder.rglob("*.damaged")), "a checkpoint was taken for damaged"
        assert (self.folder / LAST).exists() or not (self.levin.folder / "before" / LAST).exists(), "no checkpoint"
        for path in self.folder.rglob("*.safetensors"):
            if (content := path.read_bytes()) not in self.intact:
                self.levin.run("validate", f"--ckpt-path={path}", COMMON[0])
                self.intact.add(content)


def find_faults(levin, fit, stride):
    options, earlier = FITS[fit]
    shutil.copy(SOURCE / "tests" / "compat" / "1.0" / "table.csv", levin.folder)
    shutil.copytree(FIXTURES / "two_tower", levin.folder / "two_tower")
    (levin.folder / "gpt.yaml").write_text("model: gpt\nmodel.layers: 1\nmodel.width: 4\nmodel.context: 3\n")
    tokens, lengths = np.arange(18).reshape(6, 3) % 6 + 1, np.arange(6) % 3 + 1
    fields = {"tokens": tokens, "tokens_lengths": lengths, "labels": tokens, "labels_lengths": lengths}
    tensors.save(levin.folder / "fields.safetensors", fields)
    (levin.folder / "before").mkdir()
    if earlier:
        levin.run("fit", *earlier.replace("../", "").split(), *COMMON, "--default-root-dir=before/levin_logs")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "errors": "replace"}
    with subprocess.Popen([PROGRAM, *options.split(), *COMMON], env=levin.env, **pipes) as process:
        fits = FailingFits(levin, process)
        assert fits.clean.allocations > 100
        faults = []
        for failing in range(1, fits.clean.allocations + 1, stride):
            try:
                fits.check(fits.run(failing))
            except (AssertionError, OSError, ValueError) as fault:
                kept = shutil.copytree(fits.folder, levin.folder / f"failing-{failing}")
                faults.append(f"{kept}/stderr: {str(fault).splitlines()[0]}")
    return faults


@pytest.mark.parametrize("fit", FITS)
def test_a_sample_of_the_allocations_can_fail(levin, fit):
    faults = find_faults(levin, fit, stride=211 if SANITIZERS else 53)
    assert not faults, "\n".join(faults)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "fit", [pytest.param(name, marks=[pytest.mark.release] if name == "fields" else []) for name in FITS]
)
def test_every_allocation_can_fail(levin, fit):
    faults = find_faults(levin, fit, stride=1)
    assert not faults, "\n".join(faults)
