"""Exports a module, trains it in eager PyTorch, and leaves both for Levin to repeat.

    python recording.py FOLDER [NAME...]      records models of the zoo, each in FOLDER/NAME

A recording's folder holds:

    model.pt2               the export, with the initial weights and with randomness off
    random.pt2              the export as the module came, if it has randomness
    data.npz                the samples, an array for each input
    expected.safetensors    the state dict after training
    expected.json           Levin's options for that training, each step's scalar outputs, those of an
                            evaluation on all samples, and each tensor's largest change
"""

import json
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch.utils import _pytree as pytree

# Three steps, of which the last is short.
SAMPLES, BATCH = 11, 4
LEARNING_RATE, MOMENTUM = 0.01, 0.9
# A trained tensor's error, over the largest change that training made to it.
TOLERANCE = 2e-3

# Deep networks with batch norm over 4 samples magnify rounding: at the usual rate, PyTorch's own float32 run differs
# from its float64 run by 12% of a tensor's change in resnet18, and 1.6% in efficientnet_b0. A lower rate mends the
# second. In the others, any ReLU whose input rounds to the other side of 0 still moves a gradient by about 1%.
KINKED = dict(learning_rate=1e-3, tolerance=0.05)
SETTINGS = dict(
    resnet18=KINKED,
    timm_resnet18=KINKED,
    mobilenet_v3_small=KINKED,
    efficientnet_b0=dict(learning_rate=1e-4),
    convnext_tiny=dict(learning_rate=1e-4),  # At the usual rate, its loss falls to 0.
)

# The attributes in which torch.nn, torchvision, timm, transformers and the zoo keep a rate of randomness.
RATES = "p", "dropout", "attention_dropout", "activation_dropout", "drop_prob", "noise"


def export(module, batch, path, training=True, dynamic_axes=(0,)):
    """The example needs two samples or more: export fixes an axis whose size is 1."""
    shapes = torch.export.ShapesCollection()
    for tensor in pytree.tree_leaves(batch):
        shapes[tensor] = {axis: torch.export.Dim.DYNAMIC for axis in dynamic_axes if axis < tensor.dim()}
    torch.export.save(torch.export.export(module.train(training), (), batch, dynamic_shapes=shapes), path)


def rates(module):
    """Each (submodule, attribute) that makes the module random."""
    found = ((child, name) for child in module.modules() for name in RATES)
    return [(child, name) for child, name in found if isinstance(vars(child).get(name), float) and vars(child)[name]]


def fields(samples):
    """The tensors of nested arguments, by their innermost keys."""
    return {path[-1].key: tensor for path, tensor in pytree.tree_leaves_with_path(samples)}


def batches(samples, size=BATCH):
    count = len(pytree.tree_leaves(samples)[0])
    return [pytree.tree_map(lambda x, i=i: x[i : i + size].clone(), samples) for i in range(0, count, size)]


def scalars_of(module, batch):
    outputs = module(**batch)
    return outputs if isinstance(outputs, dict) else {"loss": outputs}


def numbers(scalars):
    return {name: value.item() for name, value in scalars.items()}


def train(module, steps, learning_rate=LEARNING_RATE):
    """Trains in place on each of the batches, and returns each step's scalar outputs."""
    optimizer = torch.optim.SGD(module.train().parameters(), learning_rate, MOMENTUM)
    history = []
    for batch in steps:
        optimizer.zero_grad()
        scalars = scalars_of(module, batch)
        scalars["loss"].backward()
        optimizer.step()
        history.append(numbers(scalars))
    return history


def state_of(module):
    return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in module.state_dict().items()}


def record(
    folder, module, samples, learning_rate=LEARNING_RATE, tolerance=TOLERANCE, with_random=True, dynamic_axes=(0,)
):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    example = batches(samples, 3)[0]
    if with_random and rates(module):
        export(module, example, folder / "random.pt2")
    for child, name in rates(module):
        setattr(child, name, 0.0)
    export(module, example, folder / "model.pt2", dynamic_axes=dynamic_axes)
    np.savez(folder / "data.npz", **{name: tensor.numpy() for name, tensor in fields(samples).items()})

    initial = state_of(module)
    steps = train(module, batches(samples), learning_rate)
    with torch.no_grad():
        evaluation = numbers(scalars_of(module.eval(), batches(samples, SAMPLES)[0]))
    state = state_of(module)
    safetensors.torch.save_file(state, folder / "expected.safetensors")
    options = [
        "--optimizer=sgd",
        f"--optimizer.lr={learning_rate}",
        f"--optimizer.momentum={MOMENTUM}",
        f"--batch-size={BATCH}",
        "--max-epochs=1",
        "--shuffle=false",
        "--log-every-n-steps=1",
    ]
    changes = {name: (state[name].double() - initial[name].double()).abs().max().item() for name in state}
    legend = module.legend() if hasattr(module, "legend") else {}
    expected = dict(options=options, steps=steps, evaluation=evaluation, changes=changes, legend=legend)
    (folder / "expected.json").write_text(json.dumps(expected | dict(tolerance=tolerance), indent=1) + "\n")
    return folder


if __name__ == "__main__":
    import zoo

    for name in sys.argv[2:] or zoo.ZOO:
        record(Path(sys.argv[1]) / name, *zoo.build(name, SAMPLES), **SETTINGS.get(name, {}))
        print(name, flush=True)
