"""Exports what the benchmark's section on imported models runs, into the current folder."""

import sys
from pathlib import Path

import numpy as np
import torch
from workloads import CLASSES, MAIN, VOCABULARY, WORKLOADS

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "reference"))
import models
import recording
import zoo


class Trained(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, y):
        return models.loss(self.model, x, y)


def export_copy(name):
    """The PyTorch definition of a built-in model, at the workload's sizes."""
    sizes, image = WORKLOADS[name].sizes, WORKLOADS[name].image
    example = dict(x=torch.rand(2, *image), y=torch.randint(CLASSES, (2,)))
    if name == "gpt":
        model = models.GPT(VOCABULARY, **sizes)
        example = {field: torch.randint(VOCABULARY, (2, sizes["context"])) for field in "xy"}
    elif name == "cnn":
        model = models.CNN(image, CLASSES, **sizes)
    else:
        model = models.MLP(int(np.prod(image)), sizes["hidden"], CLASSES)
    recording.export(Trained(model), example, f"{name}.pt2")


def export_llama(layers):
    """Narrow, so that its time is that of its nodes and not of its weights."""
    model = zoo.hf("CausalLM", "llama", **dict(zoo.DECODER, num_hidden_layers=layers))
    samples = zoo.text(4)
    recording.export(zoo.Loss(model), samples, f"llama-{layers}.pt2")
    np.savez("llama.npz", **samples["batch"])


if __name__ == "__main__":
    for name in MAIN:
        export_copy(name)
    for layers in sys.argv[1:]:
        export_llama(int(layers))
