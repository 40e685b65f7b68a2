"""--precision=bf16-mixed on the CPU: one result on any layout, exact resume, and PyTorch's accuracy."""

import signal

import pytest
from support import autocast, tensors
from support.runs import meddle, ranks, state

GPT = [
    "fit", "--model=gpt", "--model.layers=2", "--model.width=32", "--model.heads=2", "--model.context=8",
    "--data.samples=24", "--data.val-samples=2", "--data.test-samples=2",
    "--global-batch-size=6", "--batch-size=3", "--max-steps=4", "--precision=bf16-mixed",
]  # fmt: skip


def test_every_degree_of_sharding_gives_the_same_bits_also_across_a_resume(levin):
    """A sum over two ranks has no order."""
    expected = state(levin, levin.json(*GPT, *ranks(2)))
    levin.run(*GPT, *ranks(2, "ddp_fully_sharded"), *meddle(step=1, rank=0, signal=signal.SIGTERM), status=143)
    tensors.assert_same(state(levin, levin.json(*GPT, *ranks(2, "ddp_sharded"), "--ckpt-path=last")), expected)


@pytest.mark.peers
@pytest.mark.parametrize("name", autocast.TRANSFORMERS)
def test_gradients_are_as_accurate_as_those_of_pytorchs_autocast(levin, torch, name):
    autocast.check_gradients(levin, name)
