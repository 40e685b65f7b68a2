"""Compares the error of a step in bf16-mixed with that of PyTorch's autocast. Both are measured from fp32."""

import numpy as np

from support import tensors
from support.recordings import QUIET

TRANSFORMERS = ["gpt2", "llama", "bert"]
SAMPLES = 8
# So large that a weight's change is its gradient, and not the rounding of the weight.
RATE = 2.0**10


def gradients_in_pytorch(module, samples, mixed):
    import recording
    import torch

    module.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        loss = recording.scalars_of(module, samples)["loss"]
    loss.backward()
    return {name: each.grad.numpy().copy() for name, each in module.named_parameters() if each.grad is not None}


def typical_error(gradients, exact):
    """The median over the parameters of the relative error. A few gradients are 0 but for rounding."""
    return np.median([np.linalg.norm(gradients[name] - x) / np.linalg.norm(x) for name, x in exact.items() if x.any()])


def total_error(gradients, exact):
    return np.sqrt(sum(np.sum((gradients[name] - x) ** 2) for name, x in exact.items()))


def check_gradients(levin, name, *options):
    import recording
    import zoo

    module, samples = zoo.build(name, SAMPLES)
    for child, attribute in recording.rates(module):
        setattr(child, attribute, 0.0)
    recording.export(module, samples, levin.folder / "model.pt2")
    np.savez(levin.folder / "data.npz", **{field: x.numpy() for field, x in recording.fields(samples).items()})
    initial = recording.state_of(module)
    exact, theirs = (gradients_in_pytorch(module, samples, mixed) for mixed in (False, True))

    step = ["--optimizer=sgd", f"--optimizer.lr={RATE}", f"--batch-size={SAMPLES}", "--max-steps=1", *QUIET]
    levin.run("fit", "--model=./model.pt2", "--data=data.npz", "--precision=bf16-mixed", *step, *options)
    levin.run("export", "--ckpt-path=last", "--output=trained.safetensors")
    trained = tensors.load(levin.folder / "trained.safetensors")
    ours = {name: (initial[name].numpy() - trained[name]) / RATE for name in exact}
    for error in (typical_error, total_error):
        print(f"{name}, {error.__name__}: {error(ours, exact):.3g}, and under autocast {error(theirs, exact):.3g}")
        assert error(theirs, exact) / 20 < error(ours, exact) <= error(theirs, exact)
