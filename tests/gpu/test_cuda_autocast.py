"""--precision=bf16-mixed on CUDA: what is stored as bf16, the optimizer's copies of the weights, and the accuracy."""

import re

import pytest
from support import autocast, tensors
from support.runs import SMALL, state

MIXED = ["--gpus=1", "--precision=bf16-mixed"]
# Instructions that only move a tensor of the batch: casts, transposes and zero fills.
MOVES = re.compile(r"  (copy|fill):.*-> block\d+ \w+\[B,")


def block_of(levin, unit, *model):
    """The instructions of one unit, forward and backward."""
    lines, inside = [], False
    for line in levin.run("plan", *model, *MIXED, "--dump-graph").stdout.splitlines():
        inside = line.startswith(f"unit {unit} ") if not line.startswith("  ") else inside
        lines += [line] * (inside and line.startswith("  ") and "only to accumulate" not in line)
    return lines


@pytest.mark.parametrize(
    ("model", "unit", "passes"),
    [
        # Two residuals, and the GELU both ways.
        (["--model=gpt"], 3, 4),
        # The rotation of queries, that of keys, and the gate, each both ways.
        (["--model=llama", "--model.kv-heads=2"], 2, 6),
        # The sum of the two gradients of the block's input.
        (["--model=resnet", "--model.depth=50", "--data.shape=3,64,64"], 3, 1),
    ],
    ids=["gpt", "llama", "resnet"],
)
def test_a_block_casts_and_copies_nothing(levin, model, unit, passes):
    lines = block_of(levin, unit, *model)
    assert not [line for line in lines if MOVES.match(line) or re.search(r"weight f32\[\d+,", line)]
    kernels = r"  (matmul|convolution|attention|norm|batch_norm)\w*:"
    assert len([line for line in lines if "[B," in line and not re.match(kernels, line)]) <= passes


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_optimizer_rounds_the_weights_as_loading_them_does(levin, gpus, optimizer):
    """With more parameters than one launch takes, and sizes that no vector width divides."""
    deep = ["--model.hidden=" + ",".join(["19"] * 31), "--model.dropout=0", f"--optimizer={optimizer}"]
    options = ["fit", *SMALL, *deep, *MIXED, "--lr-scheduler=constant", "--gradient-clip-val=0.1"]
    expected = state(levin, levin.json(*options, "--max-steps=2"))
    levin.run(*options, "--max-steps=1")
    tensors.assert_same(state(levin, levin.json(*options, "--max-steps=2", "--ckpt-path=last")), expected)


@pytest.mark.peers
@pytest.mark.parametrize("name", [*autocast.TRANSFORMERS, "unet"])
def test_gradients_are_as_accurate_as_those_of_pytorchs_autocast(levin, gpus, torch, name):
    autocast.check_gradients(levin, name, "--gpus=1")
