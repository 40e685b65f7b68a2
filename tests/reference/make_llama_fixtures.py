"""Records how `transformers` trains the models of tests/support/llamas.py. Run it again after changing one:

python tests/reference/make_llama_fixtures.py
"""

import copy
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support import llamas, tensors


def make_samples():
    """Token sequences of several lengths, whose first few labels are masked as a prompt's are."""
    ids = [torch.randint(llamas.VOCAB, (int(length),)) for length in torch.randint(4, 12, (llamas.SAMPLES,))]
    return ids, [torch.where(torch.arange(len(row)) < i % 3, -100, row) for i, row in enumerate(ids)]


def loss_of(model, ids, labels):
    mask = pad_sequence([torch.ones_like(row) for row in ids], True)
    return model(pad_sequence(ids, True), attention_mask=mask, labels=pad_sequence(labels, True, -100)).loss


def record(name, seed=0):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(**copy.deepcopy(llamas.CONFIGS[name]))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    fixture = {}
    # At its usual scale attention is nearly uniform, and would hide a fault.
    for key, weights in model.named_parameters():
        steps = ((weights.detach() + 0.3 * torch.randn_like(weights)) / llamas.QUANTUM).round().clamp(-127, 127)
        weights.data = steps * llamas.QUANTUM
        fixture[f"initial/{key}"] = steps.to(torch.int8)
    ids, labels = make_samples()
    offsets = torch.tensor(np.cumsum([0, *map(len, ids)]))
    fixture |= {"data/input_ids": torch.cat(ids), "data/input_ids_offsets": offsets}
    fixture |= {"data/labels": torch.cat(labels), "data/labels_offsets": offsets}

    optimizer, losses = torch.optim.SGD(model.parameters(), llamas.RATE), []
    for first in [*range(0, llamas.SAMPLES, llamas.GLOBAL_BATCH)] * llamas.EPOCHS:
        batch = slice(first, first + llamas.GLOBAL_BATCH)
        optimizer.zero_grad()
        loss = loss_of(model, ids[batch], labels[batch])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    fixture |= {f"weights/{key}": weights.detach() for key, weights in model.named_parameters()}
    return {key: value.numpy() for key, value in (fixture | {"losses": torch.tensor(losses)}).items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    recorded = {f"{name}/{key}": value for name in llamas.CONFIGS for key, value in record(name).items()}
    notes = {"made_by": f"make_llama_fixtures.py with transformers {transformers.__version__}"}
    tensors.save(llamas.FIXTURES / "llamas.safetensors", recorded, notes)
