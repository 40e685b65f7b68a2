"""Sharding saves the memory that the ZeRO paper says it does."""

import pytest
from support.memory import MIB, peak_size

RANKS = 4
LAYERS, WIDTH, CONTEXT, VOCAB = 16, 512, 64, 256
BLOCK = 12 * WIDTH**2 + 13 * WIDTH
WEIGHTS = LAYERS * BLOCK + (VOCAB + CONTEXT + 2) * WIDTH
OPTIONS = [
    "--model=gpt", f"--model.layers={LAYERS}", f"--model.width={WIDTH}", "--model.heads=8",
    f"--model.context={CONTEXT}", f"--model.vocab={VOCAB}", "--batch-size=1", f"--devices={RANKS}",
    "--accelerator=cpu", "--data.val-samples=4", "--data.test-samples=4", "--max-steps=2",
]  # fmt: skip


@pytest.mark.parametrize(
    ("strategy", "bytes_per_weight", "whole_blocks"),
    [
        ("deepspeed_stage_1", 8 + 8 / RANKS, 0),
        ("deepspeed", 4 + 12 / RANKS, 1),
        ("ddp_sharded", 4 + 12 / RANKS, 1),
        ("deepspeed_stage_3", 16 / RANKS, 2),
        ("ddp_fully_sharded", 16 / RANKS, 2),
    ],
)
def test_planned_state_is_the_papers_and_the_block_at_work(levin, strategy, bytes_per_weight, whole_blocks):
    planned = levin.json("plan", *OPTIONS, f"--strategy={strategy}")["memory"]["state_bytes"]
    assert planned == pytest.approx(bytes_per_weight * WEIGHTS + 4 * whole_blocks * BLOCK, rel=0.02)


@pytest.mark.parametrize(
    ("strategy", "bytes_per_weight", "bytes_per_block_weight"),
    [
        ("deepspeed_stage_1", 6 + 12 / RANKS, 0),
        ("ddp_sharded", 2 + 16 / RANKS, 4),
        ("ddp_fully_sharded", 18 / RANKS, 6),
    ],
)
def test_in_mixed_precision_only_bf16_weights_are_gathered(levin, strategy, bytes_per_weight, bytes_per_block_weight):
    planned = levin.json("plan", *OPTIONS, f"--strategy={strategy}", "--precision=bf16-mixed")["memory"]["state_bytes"]
    assert planned == pytest.approx(bytes_per_weight * WEIGHTS + bytes_per_block_weight * BLOCK, rel=0.02)


@pytest.mark.release
@pytest.mark.parametrize(("strategy", "most_mib"), [("ddp_sharded", 1850), ("ddp_fully_sharded", 1250)])
def test_peak_memory_is_bounded_and_predicted_saving_and_loading_included(levin, strategy, most_mib):
    options = [*OPTIONS, f"--strategy={strategy}"]
    planned = RANKS * levin.json("plan", *options)["memory"]["total_bytes"]
    for run in ([], ["--ckpt-path=last", "--max-steps=3"]):
        peak = peak_size(levin, *options, *run)
        print(f"{strategy} {' '.join(run)}: peak {peak / MIB:.0f} MiB, planned {planned / MIB:.0f} MiB")
        assert peak <= most_mib * MIB
        assert planned == pytest.approx(peak, rel=0.15)


@pytest.mark.release
def test_the_average_of_the_weights_is_sharded_also_while_it_is_validated(levin):
    options = [*OPTIONS, "--strategy=ddp_fully_sharded"]
    added = peak_size(levin, *options, "--callbacks=ema") - peak_size(levin, *options)
    print(f"ema adds {added / MIB:.0f} MiB to {4 * WEIGHTS / MIB:.0f} MiB of weights")
    # One copy over all ranks, and on each rank the two copies of a block that change places.
    assert added <= 4 * (WEIGHTS + 2 * RANKS * BLOCK)
