"""Records PyTorch's results for tests/support/parity.py. Run it again after changing a recipe:

python tests/reference/make_fixtures.py
"""

import copy
import sys
from pathlib import Path

import torch
from models import CNN, GPT, MLP
from train import fit, windows

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support import parity, tensors

CLASSES = 5


def make_problem(name):
    """A model of the sizes in parity.MODELS, its data as stored, and as inputs and targets."""
    if name == "gpt":
        tokens = torch.randint(parity.VOCAB, (parity.SAMPLES * parity.CONTEXT + 3,))
        model = GPT(parity.VOCAB, parity.CONTEXT, width=9, heads=3, layers=2)
        # At its usual scale attention is nearly uniform, and would hide a fault.
        for weights in model.parameters():
            weights.data += 0.2 * torch.randn_like(weights)
        return model, {"tokens": tokens.short()}, *windows(tokens, parity.CONTEXT)
    y = torch.arange(parity.SAMPLES)[torch.randperm(parity.SAMPLES)] % CLASSES
    if name == "mlp":
        x = torch.randn(parity.SAMPLES, 13) + y[:, None]
        return MLP(13, [19, 11], CLASSES), {"x": x, "y": y}, x, y
    pixels = torch.randint(256, (parity.SAMPLES, 2, 9, 11), dtype=torch.uint8)
    return CNN((2, 9, 11), CLASSES, (3, 5), 7), {"x": pixels, "y": y}, pixels / 255, y


def record(name, seed=0):
    torch.manual_seed(seed)
    initial, data, x, y = make_problem(name)
    fixture = {f"data/{key}": value for key, value in data.items()}
    fixture |= {f"initial/{key}": value for key, value in initial.state_dict().items()}
    for title, recipe in parity.RECIPES.items():
        model = copy.deepcopy(initial)
        kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[recipe.optimizer]
        optimizer = kind(model.parameters(), **recipe.settings)
        losses = fit(model, optimizer, x, y, recipe.global_batch, parity.EPOCHS, recipe.clip)
        fixture[f"{title}/losses"] = torch.tensor(losses)
        if recipe.optimizer == "sgd":
            fixture |= {f"{title}/weights/{key}": value for key, value in model.state_dict().items()}
    return {key: value.numpy() for key, value in fixture.items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    parity.FIXTURES.mkdir(exist_ok=True)
    for model_name in parity.MODELS:
        notes = {"made_by": f"make_fixtures.py with PyTorch {torch.__version__}"}
        tensors.save(parity.FIXTURES / f"{model_name}.safetensors", record(model_name), notes)
