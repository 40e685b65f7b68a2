"""Compares a run with PyTorch's, as tests/reference/make_fixtures.py recorded it. Needs NumPy only.

    assert_parity(levin, "gpt", "sgd", "--strategy=ddp", "--devices=3")

or, where a launcher stands in between:

    case = Case(levin.folder, "gpt", "sgd")
    report = levin.json("fit", *case.arguments, "--strategy=ddp", prefix=launcher)
    case.check(levin, report)
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from support import tensors

FIXTURES = Path(__file__).resolve().parents[1] / "reference" / "fixtures"

# A prime, so that each epoch ends with a batch of one or two, which leaves ranks without samples.
SAMPLES = 97
EPOCHS = 2
CONTEXT = 7
VOCAB = 37

MODELS = {
    "mlp": ["--model.hidden=19,11"],
    "cnn": ["--model.channels=3,5", "--model.hidden=7"],
    "gpt": [
        "--model.layers=2",
        "--model.heads=3",
        "--model.width=9",
        f"--model.context={CONTEXT}",
        f"--model.vocab={VOCAB}",
    ],
}


@dataclass(frozen=True)
class Recipe:
    optimizer: str
    global_batch: int
    settings: dict = field(default_factory=dict)
    clip: float | None = None


RECIPES = {
    "sgd": Recipe("sgd", 19, {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}),
    "clipped": Recipe("sgd", 12, {"lr": 0.1}, clip=0.3),
    "adamw": Recipe("adamw", 19, {"lr": 0.003, "weight_decay": 0.1}),
}


def section(fixture, prefix):
    return {name.removeprefix(prefix): tensor for name, tensor in fixture.items() if name.startswith(prefix)}


class Case:
    """One recorded run. Its data and initial weights are written into `folder`.

    `arguments` fixes the mathematics and leaves the layout open. `without_batch` also leaves out
    --global-batch-size, for a test that makes up `global_batch` from --batch-size and accumulation.
    """

    def __init__(self, folder, model, recipe="sgd", fixture=None):
        fixture = fixture or tensors.load(FIXTURES / f"{model}.safetensors")
        self.losses = fixture[f"{recipe}/losses"]
        self.weights = section(fixture, f"{recipe}/weights/")
        self.initial = section(fixture, "initial/")
        self.init_weights = tensors.save(Path(folder) / f"{model}-initial.safetensors", self.initial)
        if model == "gpt":
            self.data = Path(folder) / "gpt-data.bin"
            fixture["data/tokens"].astype("<u2").tofile(self.data)
        else:
            self.data = tensors.save(Path(folder) / f"{model}-data.safetensors", section(fixture, "data/"))

        chosen = RECIPES[recipe]
        self.global_batch = chosen.global_batch
        self.without_batch = [
            f"--model={model}",
            *MODELS[model],
            f"--data={self.data}",
            f"--init-weights={self.init_weights}",
            f"--optimizer={chosen.optimizer}",
            *(f"--optimizer.{name.replace('_', '-')}={value}" for name, value in chosen.settings.items()),
            *([f"--gradient-clip-val={chosen.clip}"] if chosen.clip else []),
            f"--max-epochs={EPOCHS}",
            "--shuffle=false",
            "--log-every-n-steps=1",
        ]
        self.arguments = [*self.without_batch, f"--global-batch-size={self.global_batch}"]

    def check(self, levin, report):
        """Within rounding: every step's loss and, with SGD, every final weight."""
        assert report["global_step"] == len(self.losses)
        np.testing.assert_allclose(levin.losses(report), self.losses, rtol=1e-4, equal_nan=False)
        if self.weights:
            tensors.assert_same(tensors.weights(levin.folder / report["checkpoint"]), self.weights, 1e-5)


def assert_parity(levin, model, recipe, *layout, **run):
    """Trains a recorded case with the given layout options, checks it, and returns the report."""
    case = Case(levin.folder, model, recipe)
    report = levin.json("fit", *case.arguments, *layout, **run)
    case.check(levin, report)
    return report
