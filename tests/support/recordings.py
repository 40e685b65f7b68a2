"""Repeats in Levin a training that tests/reference/recording.py recorded in PyTorch. Needs NumPy only."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np

from support import tensors
from support.command import SOURCE

FIXTURES = Path(__file__).resolve().parents[1] / "reference" / "fixtures" / "pt2"
QUIET = ["--threads=1", "--enable-progress-bar=false"]

# Listed here, since the modules that define them import PyTorch.
ZOO = """resnet18 mobilenet_v3_small efficientnet_b0 convnext_tiny timm_resnet18 timm_vit bert distilbert gpt2 llama
    qwen2 llama_lora t5 whisper unet vae transformer_encoder lstm two_tower clip lightning""".split()  # noqa: SIM905
FAMILIES = re.findall(r'^FAMILIES\["(\w+)"\]', (SOURCE / "tests/reference/operator_cases.py").read_text(), re.MULTILINE)

SCALAR_TOLERANCE = 1e-4
# What rounding alone leaves in a scalar near 0; and in a tensor whose true gradient is 0, or whose values are large.
SCALAR_FLOOR, TENSOR_FLOOR = 2e-5, 1e-6


class Recording:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.expected = json.loads((self.folder / "expected.json").read_text())
        self.data = f"--data={self.folder / 'data.npz'}"

    def arguments(self, model="model.pt2"):
        return [f"--model={self.folder / model}", self.data, *self.expected["options"], *QUIET]

    def explained(self, name):
        """A name, with the text of the operator case that it belongs to."""
        number = re.match(r"(?:case_|cases\.)(\d+)", name)
        return f"{name} ({self.expected['legend'][f'case_{number[1]}']})" if number else name

    def scalar_faults(self, when, found, prefix, expected):
        for name, value in expected.items():
            actual = float(found[prefix + name])
            if not abs(actual - value) <= SCALAR_TOLERANCE * abs(value) + SCALAR_FLOOR:
                yield f"{when}, {self.explained(name)} is {actual}, not {value}"

    def tensor_faults(self, exported):
        expected = tensors.load(self.folder / "expected.safetensors")
        assert {name: x.shape for name, x in exported.items()} == {name: x.shape for name, x in expected.items()}
        for name, tensor in expected.items():
            change = self.expected["changes"][name]
            error = np.abs(exported[name].astype(float) - tensor.astype(float)).max()
            if not error <= self.expected["tolerance"] * change + TENSOR_FLOOR * max(1, np.abs(tensor).max()):
                yield f"{self.explained(name)} is off by {error:.2g}, after a change of {change:.2g}"

    def check(self, levin, *more, model="model.pt2"):
        """Each step's scalars, the final weights and buffers, and an evaluation. Returns the exported file."""
        report = levin.json("fit", *self.arguments(model), *more)
        checkpoint = f"--ckpt-path={report['checkpoint']}"
        rows = [row for row in levin.rows(report) if row.get("train_loss")]
        assert len(rows) == len(self.expected["steps"])
        faults = []
        for step, (row, expected) in enumerate(zip(rows, self.expected["steps"])):
            faults += self.scalar_faults(f"at step {step + 1}", row, "train_", expected)
        levin.run("export", checkpoint, "--output=exported.safetensors")
        faults += self.tensor_faults(tensors.load(levin.folder / "exported.safetensors"))
        evaluated = levin.json("validate", checkpoint, self.data, "--batch-size=16", *QUIET)["metrics"]
        faults += self.scalar_faults("in evaluation", evaluated, "val_", self.expected["evaluation"])
        assert not faults, "\n".join(faults[:20])
        return levin.folder / "exported.safetensors"


def read_archive(path):
    """A .pt2 file's entries by their names below its root folder, with JSON parsed."""
    with zipfile.ZipFile(path) as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: json.loads(data) if name.endswith(".json") else data for name, data in entries.items()}


def write_archive(path, entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            content = data if isinstance(data, bytes) else json.dumps(data)
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), content, compression)
    return path
